"""The page, driven in headless Chromium."""

from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from cautious import CautiousClassifier, load, read_features, write_report
from cautious.evaluation import gallery
from cautious.features.feature_set import FeatureSet
from cautious.sources.source import Source
from tests.support import Blobs, picture, write_photos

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
    extract(root / "test", root / "store", **tiny)
    return root


def test_the_slider_gives_the_figures_of_evaluate(browser, cli, work):
    cli("evaluate", work / "model", work / "store", "--report", work / "evaluate.html")
    model, data = load(work / "model"), read_features(work / "store")
    with opened(browser, work / "evaluate.html") as page:
        assert page.inner_text("#alpha-value") == "0.1"
        for stop in (0, 6, 22, 60):
            page.fill("#alpha", str(stop))
            alpha = float(page.inner_text("#alpha-value"))
            figures = cli(
                "evaluate", work / "model", work / "store", "--alpha", alpha, "--json"
            ).json
            tiles = page.eval_on_selector_all(
                "[data-figure]", "all => all.map(one => ({...one.dataset}))"
            )
            assert len(tiles) == 6
            assert all(
                float(tile["value"]) == pytest.approx(figures[tile["figure"]]) for tile in tiles
            )
            assert (
                page.locator(".label:visible").count()
                == model.predict_set(data.features, alpha).sum()
            )
            for decision in ("answer", "ambiguous", "unknown"):
                page.check(f"[value={decision}]")
                assert page.locator(".card:visible").count() == round(
                    91 * figures[f"{decision}_rate"]
                )
            page.check("[value=all]")
            page.check("[name=wrong]")
            assert page.locator(".card:visible").count() == round(91 * (1 - figures["coverage"]))
            page.uncheck("[name=wrong]")
        assert "<script>" in page.inner_text("#worst")
        assert "onerror=window.ran=1><!--<script>.png" in page.inner_text("#gallery")
        assert page.locator(".label").first.locator("img").count() == 3
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize(
    "command",
    [
        ["predict", "--class-alpha", "plain=0.3", "--max-errors", 2],
        ["outliers", "--noise", 60, "--fdr", 0.1],
    ],
)
def test_pages_without_labels_fit_a_phone(browser, cli, work, command):
    cli(command[0], work / "model", work / "test", *command[1:], "--report", work / "other.html")
    with opened(browser, work / "other.html", 360) as page:
        assert "a person should look" in page.inner_text("#verdict")
        assert page.locator(".head img").count() == page.locator(".card").count() >= 91
        assert ("These inputs differ" in page.inner_text("main")) == (command[0] == "outliers")


def test_another_page_is_not_overwritten(cli, work):
    (work / "mine.html").write_text("<p>mine")
    cli(
        "evaluate",
        work / "model",
        work / "store",
        "--report",
        work / "mine.html",
        fails="holds no report",
    )


def test_50_000_images_stay_under_15_mb(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (160, 160, 3), dtype=np.uint8)).save(
        noise := tmp_path / "n.png"
    )
    Image.open(noise).resize((56, 56), Image.Resampling.NEAREST).save(small := tmp_path / "s.png")
    blobs = Blobs(classes=100, spread=2)
    (x, y), (new, truth) = blobs.draw(100), blobs.draw(500)
    model = CautiousClassifier().fit(x, y, paths=[small] * len(y))
    source = Source.of(
        "", [str(noise)] * len(new), [str(noise)] * len(new), label=truth.astype(str)
    )
    write_report(model, FeatureSet(new, source, {}), tmp_path / "report.html")
    assert gallery.MAX_BYTES * 0.9 < (tmp_path / "report.html").stat().st_size < 15e6
