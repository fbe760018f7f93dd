"""The review page in Chromium: two people, slips of the hand, and replies that get lost."""

import shutil
from contextlib import contextmanager

import pytest

from cautious import load
from tests.running import serving
from tests.serve.test_routes import png
from tests.serve.test_whole_loop import settled

httpx = pytest.importorskip("httpx")


@pytest.fixture
def server(model_path, tmp_path):
    path = shutil.copy(model_path, tmp_path / "m.safetensors")
    load(path).set_params(max_error_rate=0.05).save(path)
    with (
        serving(path, "--audit", 1) as (process, address),
        httpx.Client(base_url=address) as client,
    ):
        client.link = process.link
        client.labelled = lambda: client.get("/health").json()["journal"]["labelled"]
        yield client


def send(server, count, colour="red"):
    return [server.post("/predict", content=png(colour, n)).json()["id"] for n in range(count)]


@contextmanager
def opened(browser, link, width=1200):
    page, problems = browser.new_page(viewport={"width": width, "height": 700}), []
    page.set_default_timeout(15_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(link)
    yield page
    assert problems == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


def at(page, number):
    page.wait_for_selector(f'#item[data-id="{number}"]')
    settled(page)


def test_two_reviewers_a_conflict_and_an_old_correction(browser, server):
    send(server, 6)
    with opened(browser, server.link) as one:
        at(one, 1)
        with opened(browser, server.link) as other:
            at(other, 2)
            for number in (3, 4):
                one.keyboard.press("1")
                at(one, number)
            other.click("#labelled summary")
            other.locator("#history button").last.click()
            at(other, 1)
            other.keyboard.press("0")
            assert "has labelled this as “red”" in other.inner_text("#problem:visible")
            other.click("#keep")
            at(other, 2)
        one.reload()
        one.click("#labelled summary")
        one.locator("#history button").last.click()
        at(one, 1)
        one.keyboard.press("0")
        at(one, 4)
        assert (server.labelled(), server.get("/health").json()["audit"]["wrong"]) == (2, 1)
        send(server, 3, "blue")
        one.wait_for_selector("text=7 waiting")


def test_no_label_for_an_unseen_photo_or_an_unmeant_class(browser, server):
    server.post("/feedback", json={"id": send(server, 5)[-1], "label": "dandelion"})
    with opened(browser, server.link) as page:
        at(page, 1)
        assert page.locator("#candidates button").last.inner_text().split() == ["4", "dandelion"]
        page.evaluate("$('none').click(); setTimeout(() => $('none').click(), 290)")
        at(page, 2)
        page.click("#none")
        at(page, 3)
        page.keyboard.press("Enter")
        page.fill("#search", "lion")
        page.wait_for_selector("#matches >> text=dandelion")
        page.keyboard.press("Enter")
        page.wait_for_selector("text=No class has that very name")
        assert server.labelled() == 3
        page.keyboard.press("Escape")
        page.keyboard.press("s")
        at(page, 4)
        page.keyboard.press("4")
        at(page, 3)


def test_messages_are_true_and_in_sight(browser, server):
    send(server, 3)
    with opened(browser, server.link, 360) as page:

        def said(route, handler, words):
            page.route(route, handler, times=1)
            page.click("#none")
            box = page.wait_for_selector(f"#problem:has-text('{words}')").bounding_box()
            assert 0 <= box["y"] <= 700 - box["height"]

        at(page, 1)
        said("**/feedback", lambda route: route.fulfill(status=502, body="<h1>"), "status 502")
        said("**/feedback", lambda route: (route.fetch(), route.abort()), "cannot be reached")
        assert "may not have been saved" in page.inner_text("#problem")
        said("**/review?*", lambda route: route.abort(), "was saved, but the next photo")
        at(page, 2)
        assert (server.labelled(), page.is_hidden("#problem")) == (1, True)
        said("**/feedback", lambda route: None, "Waiting for the server")


def test_trying_a_photo_the_promise_and_teaching(browser, server):
    with opened(browser, server.link) as page:
        page.wait_for_selector("text=cannot be checked until audits are labelled")
        page.set_input_files(
            "#file", {"name": "a.png", "mimeType": "image/png", "buffer": png("blue", 1)}
        )
        page.wait_for_selector("text=The answer is “blue”")
        assert server.get("/health").json()["drift"]["inputs"] == 0
        for number in send(server, 30):
            server.post("/feedback", json={"id": number, "label": "pink"})
        assert number == 30
        page.reload()
        page.wait_for_selector("#promises :text('is broken')")
        assert page.locator("#plots svg circle").count() == 2
        model = server.get("/health").json()["model"]["id"]
        page.click("#teach")
        page.wait_for_selector("text=Of the latest 30 inputs, it answers")
        assert server.get("/health").json()["model"]["id"] != model
