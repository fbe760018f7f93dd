"""The real server: killed under load, and driven in Chromium."""

import itertools
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from cautious import load
from cautious.use.journal import Journal
from tests.running import serving
from tests.serve.test_routes import png

httpx = pytest.importorskip("httpx")
YELLOW, NEW = (220, 210, 40), "<img src=x onerror=window.ran=1>"


def settled(page):
    """Until the photo has been up for long enough to be labelled."""
    while not page.evaluate("Boolean(seen()) && !busy"):
        time.sleep(0.03)


def test_ten_kills_under_load_lose_no_acknowledged_label(model_path, tmp_path):
    acknowledged, numbers, image = [], itertools.count(), png("red", 0)

    def label_for_ever(address):
        with suppress(httpx.TransportError), httpx.Client(base_url=address) as client:
            while True:
                given = {"id": client.post("/predict", content=image).json()["id"]}
                given["label"] = f"label {next(numbers)}"
                client.post("/feedback", json=given).raise_for_status()
                acknowledged.append(given["label"])

    for pause in np.random.default_rng(0).uniform(0, 0.2, 10):
        with (
            ThreadPoolExecutor(4) as pool,
            serving(model_path, "--journal", tmp_path) as (_, address),
        ):
            enough, clients = (
                len(acknowledged) + 5,
                [pool.submit(label_for_ever, address) for _ in range(4)],
            )
            while len(acknowledged) < enough and not any(client.done() for client in clients):
                time.sleep(0.01)
            time.sleep(pause)
        assert [client.result() for client in clients] == [None] * 4
    with closing(Journal(tmp_path)) as journal:
        assert set(acknowledged) <= set(journal.labels(None)[0].labels)
    assert len(acknowledged) >= 50


@pytest.mark.parametrize("width", [1200, 380])
def test_from_a_request_through_review_and_update_to_another_answer(
    browser, cli, model_path, tmp_path, width
):
    path, keys = shutil.copy(model_path, tmp_path / "m.safetensors"), width > 1000
    headers = {"authorization": "Bearer secret"}
    with (
        serving(path, "--audit", 1, "--token", "secret") as (_, address),
        httpx.Client(base_url=address, headers=headers) as client,
    ):

        def answers():
            return [
                client.post("/predict", content=png(YELLOW, n)).json()["answer"]
                for n in range(90, 99)
            ]

        for seed in range(17):
            client.post(
                "/predict", content=png(YELLOW if seed > 1 else "red", seed), params={"name": NEW}
            )
        assert NEW not in answers()
        page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith((address, "data:")) or problems.append(r.url))
        page.goto(address)
        page.fill("#token", "secret")
        page.keyboard.press("Enter")

        def act(key, button, then):
            settled(page)
            page.keyboard.press(key) if keys else page.click(button)
            page.wait_for_selector(f'#item[data-id="{then}"]')

        page.wait_for_selector('#item[data-id="1"]')
        assert (page.text_content("#name"), page.locator("#candidates img").count()) == (NEW, 9)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        act("2", "#candidates button:nth-child(2)", 2)
        act("z", "#undo", 1)
        act("1", "#candidates button", 2)
        act("0", "#none", 3)
        page.fill("#search", NEW)
        settled(page)
        page.click("#new")
        for number in range(4, 18):
            page.wait_for_selector(f'#item[data-id="{number}"]')
            page.fill("#search", NEW.upper() if keys else "ONERR")
            page.wait_for_selector("#matches button:not(#new)")
            act("Enter", "#matches button", number + 1)
        assert page.evaluate("window.ran") is None

        assert "learned from 17 new inputs" in cli("update", path, tmp_path / "m.journal").out
        assert "nothing new" in cli("update", path, tmp_path / "m.journal").out
        assert load(path).model_.density.counts.tolist() == [15, 40, 40, 41]
        for _ in range(100):
            time.sleep(0.1 * (client.get("/health").json()["model"]["classes"] < 4))
        assert answers().count(NEW) >= 5
        assert len(client.get("/review").json()["item"]["candidates"][0]["photos"]) == 3

        page.goto(f"{address}/docs")
        page.wait_for_selector("text=/feedback")
        assert problems == []
        page.close()
