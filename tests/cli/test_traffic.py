"""Sites, strangers and verdicts through the commands."""

import csv

import numpy as np
import pytest

from cautious import load
from tests.estimators.test_sites import at_sites
from tests.support import Blobs


@pytest.fixture
def files(tmp_path):
    blobs = Blobs()
    for name in ("train", "test"):
        x, y, by = at_sites(blobs, 100)
        np.savez(tmp_path / name, features=x, labels=y, camera=by)
    np.savez(tmp_path / "noisy", features=x, labels=np.where(np.arange(len(y)) % 7, y, 9))
    return [tmp_path / name for name in ("m.safetensors", "train.npz", "test.npz", "noisy.npz")]


def test_the_model_remembers_its_sites_and_every_output_shows_them(cli, files, tmp_path):
    model, train, test, _ = files
    out = cli("calibrate", train, "-o", model, "--by", "camera", "--max-error-rate", 0.05).out
    assert "each was left out of a model in turn" in out
    assert out.count("\nhard ") == 2
    figures = cli("evaluate", model, test, "--json", "--report", tmp_path / "r.html").json
    assert list(figures["sites"]) == ["easy", "fair", "hard"]
    named = {(one["promise"], one["of"]) for one in figures["promises"]}
    assert named >= {("coverage", "site"), ("error rate", "site"), ("coverage", "class")}
    assert ">hard<" in (tmp_path / "r.html").read_text()
    cli("predict", model, test, "-o", tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert sum(row["decision"] == "answer" for row in rows) == figures["answers"]
    assert {row["site_promise"].lower() for row in rows} == {"true"}
    cli("calibrate", train, "-o", model, "--by", "shop", fails="shop")


def test_a_broken_error_rate_is_never_called_kept_and_a_holdout_mends_it(cli, files):
    model, train, _, noisy = files
    cli("calibrate", train, "-o", model, "--max-error-rate", 0.05)
    figures, text = cli("evaluate", model, noisy, "--json").json, cli("evaluate", model, noisy).out
    verdicts = {one["promise"]: one["verdict"] for one in figures["promises"] if one["of"] == "all"}
    assert (verdicts["error rate"], figures["verdict"]) == ("broken", "broken")
    assert verdicts["coverage"] != "broken"
    assert "at most 5% wrong answers is broken" in text
    assert "\nanswers " not in text
    assert "no class 9" in cli("calibrate", model, "--holdout", noisy, "-o", model).err
    assert cli("evaluate", model, noisy, "--json", "--include-seen").json["answers"] < 100


def test_a_folder_of_strangers_is_learned(cli, files, tmp_path):
    model, train, *_ = files
    np.savez(odd := tmp_path / "odd.npz", features=Blobs(5).draw(10)[0])
    cli("calibrate", train, "-o", model)
    assert "40 are of no class" in cli("update", model, odd, "--strangers").out
    assert len(load(model).classes_) == 4
    assert "nothing new" in cli("update", model, odd, "--strangers").out
