"""Labelling a folder from nothing."""

import csv
import shutil

import numpy as np
import pytest

from cautious import load
from cautious.features.feature_set import FeatureSet
from cautious.jobs.label import write
from cautious.sources.detect import read_source
from cautious.sources.source import Source
from cautious.use.labelling import Folder, Plan
from tests.running import COMMAND, listening
from tests.serve.test_page import opened
from tests.serve.test_whole_loop import settled
from tests.support import Blobs, at_most, scatter

person = pytest.importorskip("benchmarks.labelling").person


def simulated(x, y, seed):
    folder = Folder(
        x, np.arange(len(y)).astype(str), np.random.default_rng(seed).permutation(len(y)), 0.05
    )
    plan = folder.plan(known := {})
    while plan.left(known):
        for _ in range(1 + len(known) // 8):
            if plan.left(known):
                row = next(folder.queue(plan, known))
                known[row] = str(y[row])
        plan = folder.plan(known) if plan.left(known) else plan
    rest = np.delete(np.arange(len(y)), list(known))
    assert plan.sample.tolist() == folder.order[: len(plan.sample)].tolist()
    return len(known) / len(y), (plan.guesses[rest] != y[rest].astype(str)).sum() / max(
        1, len(rest)
    )


@pytest.mark.promise
def test_the_rest_is_labelled_within_the_rate():
    own, wrong = np.transpose([simulated(*Blobs(n, spread=1.1).draw(400), n) for n in range(5)])
    assert at_most(wrong, 0.05, scatter(0.05, 150, 800))
    assert own.mean() < 0.7


def test_from_photos_through_a_kill_to_a_table_and_a_model(
    browser, cli, photos, tiny_flags, tmp_path
):
    (folder := tmp_path / "new").mkdir()
    for photo in photos.glob("*/*/*"):
        shutil.copy(photo, folder / f"{photo.parent.name}-{photo.parent.parent.name}{photo.name}")
    before, table = sorted(folder.iterdir()), tmp_path / "labels.csv"
    command = COMMAND, "label", folder, "-o", table, "--port", 0

    def truth(name):
        return None if name == "red-test000.png" else name.partition("-")[0]

    with (
        listening(*command, *tiny_flags) as (process, _),
        opened(browser, process.link, 360) as page,
    ):
        page.wait_for_selector("text=0 of 240 labelled")
        settled(page)
        page.fill("#search", page.inner_text("#name").partition("-")[0])
        page.click("#new")
        page.wait_for_selector("#candidates img")
        assert (len(person(process.link, truth, 20)), table.exists()) == (20, False)
    with listening(*command) as (process, _):
        asked = 21 + len(person(process.link, truth))
    rows = list(csv.DictReader(table.read_text().splitlines()))
    own = [row for row in rows if row["source"] == "person"]
    assert sorted(tmp_path / row["path"] for row in rows) == before == sorted(folder.iterdir())
    assert len(own) == asked < 120
    assert np.mean([row["label"] != row["path"][4:].partition("-")[0] for row in rows]) < 0.05
    drawn = [row["source"] for row in rows if row["random"] == "True"]
    assert (len(drawn) >= 40, set(drawn)) == (True, {"person"})
    cli("calibrate", table, "-o", tmp_path / "m", *tiny_flags)
    corpus = load(tmp_path / "m").model_.corpus
    assert (len(corpus), corpus.calibrates.sum()) == (asked, len(drawn))
    cli("label", photos / "test", "-o", table, "--port", 0, fails="the labels of other data")
    shutil.rmtree(table.with_suffix(".journal"))
    cli("label", folder, "-o", table, "--port", 0, fails="--overwrite")


def test_a_model_leaves_less_to_the_person(model_path, photos, tmp_path):
    table = tmp_path / "labels.csv"
    command = "label", photos / "holdout", "-o", table, "--model", model_path, "--port", 0
    with listening(COMMAND, *command, "--max-error-rate", 0.1) as (process, _):
        asked = len(person(process.link, lambda name: name.partition("/")[0].upper()))
    assert 20 <= asked < 45
    assert {row["label"] for row in csv.DictReader(table.read_text().splitlines())} == {
        "red",
        "green",
        "blue",
    }


def test_a_label_that_looks_like_a_formula_comes_back_from_the_table(tmp_path):
    data = FeatureSet(np.zeros((3, 1)), Source.of("", ["a", "b", "c"], [""] * 3), {})
    plan = Plan(None, np.array([None, None, "+"]), np.ones(3, bool), np.arange(0), np.arange(1))
    write(table := tmp_path / "labels.csv", data, plan, {0: "=1", 1: None})
    assert '"\'=1"' in table.read_text()
    assert read_source(table).column("label").tolist() == ["=1", "", "+"]
