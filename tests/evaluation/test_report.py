"""The page, driven in headless Chromium."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from cautious import CautiousClassifier, load, read_features, write_report
from cautious.evaluation import gallery
from cautious.features.feature_set import FeatureSet
from cautious.sources.source import Source
from tests.support import Blobs, covered, picture, write_photos

COLOURS = {"<script>": (150, 90, 90), "$x^$ & <b>": (130, 110, 90), "plain": (110, 100, 130)}


@contextmanager
def opened(browser, path, width=1200):
    """A page that must make no request and log no error."""
    page, problems = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", path.as_uri())) or problems.append(request.url)
        ),
    )
    page.goto(path.as_uri())
    yield page
    assert problems == []
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


@pytest.fixture(scope="module")
def work(tmp_path_factory, tiny):
    from cautious import extract

    root = tmp_path_factory.mktemp("report")
    train = extract(write_photos(root / "train", 40, 0, COLOURS), **tiny)
    CautiousClassifier().fit(train.features, train.labels, paths=train.paths).save(root / "model")
    write_photos(root / "test", 30, 1, COLOURS)
    picture((0, 0, 0), 0).save(
        root / "test" / "plain" / '"><img src=x onerror=window.ran=1><!--<script>.png'
    )
    write_photos(root / "test", 6, 2, {"stray": (140, 100, 90)})
    extract(root / "test", root / "store", **tiny)
    return root


def shown(page):
    """How many inputs pass the filters."""
    return int(page.inner_text("#shown").split()[0].replace(",", ""))


def table(page):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return {name: rest for name, *rest in page.eval_on_selector_all("#classes tr", cells)}


def test_everything_follows_the_slider_as_evaluate_would(browser, cli, work):
    cli("evaluate", work / "model", work / "store", "--report", work / "evaluate.html")
    model, data = load(work / "model"), read_features(work / "store")
    with opened(browser, work / "evaluate.html") as page:
        assert page.inner_text("#level") == "90%"
        assert page.get_attribute("#slider", "max") == "21"  # From 50% to 97%, mostly over 80%.
        assert "98% would take 49" in page.inner_text("#limit")
        assert re.search(r"judged by model .* \d{4}-\d\d-\d\d", page.inner_text("#about"))
        for stop in (0, 9, 14, 21):
            page.fill("#slider", str(stop))
            alpha = round(1 - float(page.inner_text("#level")[:-1]) / 100, 3)
            figures = cli(
                "evaluate", work / "model", work / "store", "--alpha", alpha, "--json"
            ).json
            person, wrong = 97 - figures["answers"], figures["wrong_answers"]
            assert page.inner_text("h1").startswith(f"{person} of 97 photos need")
            assert f"with {wrong or 'no'} wrong answer" in page.inner_text("#answers")
            assert "6 photos of a class that the model lacks" in page.inner_text("#others")
            expected = {"wrong": wrong, "answered": figures["answers"] - wrong, "person": person}
            expected |= {"missed": round(91 * (1 - figures["coverage"])), "foreign": 6, "all": 97}
            for outcome, count in expected.items():
                page.select_option("#outcome", outcome)
                assert shown(page) == count
            while page.is_visible("#more"):
                page.click("#more")
            sets, rows = model.predict_set(data.features, alpha), table(page)
            assert page.locator(".label").count() == sets.sum()
            assert (next(iter(rows)), rows["stray"][:2]) == ("stray", ["6", "not in the model"])
            for label, own in figures["classes"].items():
                assert int(rows[label][1][:-1]) == pytest.approx(100 * own["coverage"], abs=0.51)
        page.fill("#slider", "9")
        alpha = round(1 - float(page.inner_text("#level")[:-1]) / 100, 3)
        answers = np.array([row.answer for row in model.decide(data.features, alpha)])
        counts = (answers[data.labels == "stray", None] == model.classes_).sum(0)
        rival = page.locator(
            "#classes tr:has(td:first-child :text-is('stray')) .words button"
        ).first
        assert rival.text_content() == f"{model.classes_[counts.argmax()]} ({counts.max()})"
        rival.click()
        assert shown(page) == counts.max()
        page.select_option("#class", "")
        page.fill("#search", "ONERROR")
        assert shown(page) == 1
        assert "onerror=window.ran=1><!--<script>.png" in page.inner_text("#gallery")


def test_a_miss_shows_its_evidence_and_a_wrong_answer_is_red(browser, cli, work):
    cli("evaluate", work / "model", work / "store", "--alpha", 0.3, "--report", work / "e.html")
    with opened(browser, work / "e.html") as page:
        page.select_option("#outcome", "missed")
        assert "Its set is empty" in page.inner_text("#gallery")
        for card in page.locator(".card").all():
            truth = re.search("Truly (.*), which the set missed", card.inner_text())[1]
            assert truth in card.locator(".evidence h3 b").all_text_contents()
        photo = page.locator(".evidence figure").first
        assert photo.locator("img").bounding_box()["width"] >= 96
        assert re.search(r"/0\d\d\.png$", photo.inner_text())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.select_option("#outcome", "wrong")
        colour = page.locator(".outcome").first.evaluate("one => getComputedStyle(one).color")
        red, green, _ = map(int, re.findall(r"\d+", colour))
        assert red > 3 * green


@pytest.mark.parametrize(
    ("count", "spread", "options", "verdict"),
    [
        (500, 0.9, [], "promise kept"),
        (500, 1.4, [], "promise broken"),
        (3, 1, [], "too few to tell"),
        (500, 0.9, ["--max-error-rate", 0.05], "promise kept"),
    ],
)
def test_the_verdict_on_rows_of_an_npz(browser, cli, tmp_path, count, spread, options, verdict):
    blobs = Blobs()
    for name, (size, blobs.spread) in {"train": (200, 1), "test": (count, spread)}.items():
        x, y = blobs.draw(size)
        np.savez(
            tmp_path / name, features=x, labels=y, paths=[f"{name}/{n}.jpg" for n in range(len(y))]
        )
    cli("calibrate", tmp_path / "train.npz", "-o", tmp_path / "m", *options)
    arguments = tmp_path / "m", tmp_path / "test.npz", "--report", tmp_path / "r.html", "--json"
    figures = cli("evaluate", *arguments).json
    with opened(browser, tmp_path / "r.html") as page:
        assert page.locator("#verdicts b").all_text_contents() == [
            f"{name}: {verdict}" for name in ["Error rate", "Coverage"][not options :]
        ]
        assert "gap" not in page.inner_text("#verdicts") or figures["coverage"] < 0.9
        assert ("--holdout" in page.inner_text("#verdicts")) == (verdict == "promise broken")
        answers = figures["budget"]["answered"] if options else figures["answers"]
        assert page.inner_text("h1").startswith(f"{4 * count - answers:,} of")
        assert re.fullmatch(r"train/\d+\.jpg", page.locator("figcaption").first.inner_text())


def test_sorting_searching_and_unreadable_files(browser, cli, work, tmp_path):
    test = shutil.copytree(work / "test", tmp_path / "test")
    (test / "plain" / "broken.png").write_text("broken")
    figures = cli("evaluate", work / "model", test, "--report", tmp_path / "r.html", "--json").json
    with opened(browser, tmp_path / "r.html", 360) as page:
        assert page.inner_text("h1").startswith(f"{98 - figures['answers']} of 98")
        worst = min(figures["classes"], key=lambda name: figures["classes"][name]["coverage"])
        assert page.inner_text("#worst button") == worst
        for header in page.locator("th[data-key]").all():
            assert 0 <= (box := header.bounding_box())["x"] <= 360 - box["width"]
        for order in (sorted, lambda counts: sorted(counts)[::-1])[::-1]:
            page.click("th[data-key=n] button")
            counts = [int(row[0]) for row in table(page).values()]
            assert counts == order(counts)
        page.click("#worst button")
        assert page.evaluate("document.activeElement.id") == "shown"
        page.fill("#search", str(test / "plain" / "broken.png"))
        assert (shown(page), page.inner_text("#hidden")[:24]) == (0, "The filters hide 1 match")
        page.click("#hidden button")
        assert page.inner_text(".outcome") == "Unreadable"
        page.fill("#search", "")
        page.select_option("#outcome", "wrong")
        for stop in range(22):
            page.fill("#slider", str(stop))
            for card in page.locator(".card").all():
                answer = card.locator(".outcome").inner_text().partition(": ")[2]
                assert answer in card.locator(".evidence h3 b").all_text_contents()


def test_one_input_is_singular(browser, cli, work):
    cli("predict", work / "model", work / "test" / "plain" / "001.png", "--report", work / "1.html")
    with opened(browser, work / "1.html") as page:
        assert not re.search(r"\b1 (photos|inputs|answers)", page.inner_text("body"))
        assert "of 1 photo need" in page.inner_text("h1")


@pytest.mark.parametrize(
    "command",
    [
        ["evaluate"],
        ["predict", "--class-alpha", "plain=0.3", "--max-errors", 2],
        ["outliers", "--noise", 60, "--fdr", 0.1],
    ],
)
def test_pages_fit_a_phone(browser, cli, work, command):
    cli(command[0], work / "model", work / "test", *command[1:], "--report", work / "other.html")
    with opened(browser, work / "other.html", 360) as page:
        assert page.locator(".head img").count() == page.locator(".card").count() == 48
        assert ("These inputs differ" in page.inner_text("body")) == (command[0] == "outliers")
        page.locator("#more").scroll_into_view_if_needed()
        for control in ("#slider", "#outcome", "#search"):
            box = page.locator(control).bounding_box()
            assert (box["height"] >= 44, 0 <= box["y"] < 120) == (True, True)


def test_another_page_is_not_overwritten(cli, work):
    (work / "mine.html").write_text("<p>mine")
    arguments = work / "model", work / "store", "--report", work / "mine.html"
    cli("evaluate", *arguments, fails="holds no report")


def test_50_000_inputs_are_all_there_in_under_15_mb(browser, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (160, 160, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(noise := tmp_path / "n.png")
    blobs = Blobs(classes=100, spread=1.2)
    (x, y), (new, truth) = blobs.draw(100), blobs.draw(500)
    model = CautiousClassifier().fit(x, y, paths=[noise] * len(y))
    names = [f"val/ILSVRC2012_val_{row:08}.JPEG" for row in range(len(new))]
    source = Source.of("", names, [str(noise)] * len(new), label=truth.astype(str))
    write_report(model, FeatureSet(new, source, {}), tmp_path / "report.html")
    assert gallery.PICTURE_BYTES < (tmp_path / "report.html").stat().st_size < 15e6
    with opened(browser, tmp_path / "report.html") as page:
        assert (shown(page), len(table(page))) == (50_000, 100)
        page.select_option("#outcome", "missed")
        assert shown(page) == (~covered(model, new, truth)).sum()
        page.select_option("#outcome", "all")
        row = np.flatnonzero(model.predict_set(new).sum(1) == 7)[-1]
        page.fill("#search", f"{row:08}")
        page.click("text=and 3 more")
        assert page.locator(".label:visible").count() == 7
