"""The real server through a shift, a restart and an update."""

import time

import pytest

from cautious import load
from tests.running import serving
from tests.serve.test_routes import png
from tests.support import COLOURS

httpx = pytest.importorskip("httpx")


def test_a_shift_is_steered_reported_remembered_and_learned(cli, model_path, tmp_path):
    path, seeds = tmp_path / "m.safetensors", iter(range(10**6))
    load(model_path).set_params(max_error_rate=0.05).save(path)

    def answered(client, colours, truth=None):
        """Labels every input, unless `truth` is None."""
        count = 0
        for colour in colours:
            reply = client.post("/predict", content=png(colour, next(seeds))).json()
            count += reply["decision"] == "answer"
            if truth is not None:
                given = {"id": reply["id"], "label": truth.get(colour, colour)}
                client.post("/feedback", json=given).raise_for_status()
        return count / len(colours)

    def health(client):
        found = client.get("/health").json()
        return found, [problem["status"] for problem in found["problems"]]

    usual, shifted = [*COLOURS] * 10, {"red": None}  # What looks red is now something else.
    with serving(path, "--audit", 1) as (_, address), httpx.Client(base_url=address) as client:
        assert answered(client, usual, {}) > 0.8
        assert health(client)[0]["status"] == "ok"
        answered(client, usual * 3, shifted)
        before, problems = health(client)
        assert (before["status"], before["steering"]["raised"]) == ("broken", True)
        assert "answers were wrong" in before["problems"][0]["why"]
        assert "cautious update" in before["problems"][0]["remedy"]
    with serving(path, "--audit", 1) as (_, address), httpx.Client(base_url=address) as client:
        after, remembered = health(client)
        assert (remembered, after["steering"]) == (problems, before["steering"])
        assert answered(client, ["red"] * 20) < 0.3
        assert "unchecked" in health(client)[1]
        assert "30 are of no class" in cli("update", path, tmp_path / "m.journal").out
        while health(client)[0]["model"]["id"] == before["model"]["id"]:
            time.sleep(0.05)
        answered(client, usual * 3, shifted)
        assert answered(client, ["red"] * 20, shifted) <= 0.2
        assert "broken" not in health(client)[1]
