"""Whatever is done to a model, it holds the rows that it should, and keeps its promise."""

import warnings
from contextlib import closing

import numpy as np
import pytest
import torch

from cautious import CautiousClassifier, CautiousError, CautiousWarning, extract, load
from cautious.model import build
from cautious.model.changes import update
from cautious.model.corpus import Given
from cautious.use.journal import Entry, Journal
from cautious.use.pilot import Ticket
from tests.support import Blobs, check_outcomes, outcome, unit

QUIET = pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")


class Ledger:
    """Changes a model, and notes each row that it should hold: path -> (row, label, role)."""

    def __init__(self, seed, path):
        self.blobs, self.path = Blobs(seed, classes=5, columns=[6, 80][seed % 2], spread=0.7), path
        self.rng, self.rows, self.removed, self.count = self.blobs.rng, {}, {3, 4}, 0
        self.model = CautiousClassifier(conformity=["fused", "contrast", "density"][seed % 3])
        self.aside = False
        self.fit()

    def draw(self, counts, role):
        x, y = self.blobs.draw(counts)
        names = [f"{self.count + number}.jpg" for number in range(len(y))]
        self.count += len(y)
        self.rows |= {
            name: (row, label, role) for name, row, label in zip(names, x, y, strict=True)
        }
        return x, y, names

    def present(self, count):
        return [0 if label in self.removed else count for label in range(5)]

    def fit(self):
        self.rows, self.aside, self.banned = {}, bool(self.rng.integers(2)), set()
        x, y, names = self.draw(self.present(19), "trains" if self.aside else "both")
        holdout = self.draw(self.present(19), "calibrates")[:2] if self.aside else None
        self.model.fit(x, y, holdout=holdout, paths=names)

    def calibrate(self):
        kept = {name: row for name, row in self.rows.items() if row[2] != "calibrates"}
        self.rows, self.aside = {name: (*row[:2], "trains") for name, row in kept.items()}, True
        self.model.calibrate(*self.draw(self.present(19), "calibrates")[:2])

    def update(self):
        sample = bool(self.rng.integers(2))
        role = ("calibrates" if self.aside else "both") if sample else "trains"
        counts = np.add(self.present(5), [5 * (label in self.banned) for label in range(5)])
        x, y, names = self.draw(counts, role)
        for name in (name for name in names if self.rows[name][1] in self.banned):
            row = self.rows.pop(name)
            self.rows |= {name: (*row[:2], "calibrates")} if sample else {}  # A stranger.
        for _ in range(self.rng.integers(1, 3)):
            self.model.update(x, y, random_sample=sample, paths=names)
        self.updated = names

    def withdraw(self):
        names = [name for name in getattr(self, "updated", [])[::2] if name in self.rows]
        labels = [self.rows[name][1] + (place == 0) for place, name in enumerate(names)]
        self.model.model_ = update(
            self.model.model_, Given([]), withdrawn=Given([], labels, None, names)
        )[0]
        self.rows = {name: row for name, row in self.rows.items() if name not in names[1:]}

    def add(self):
        if self.removed:
            self.banned -= {label := self.removed.pop()}
            self.rows = {name: row for name, row in self.rows.items() if row[1] != label}
            counts = 19 * (np.arange(5) == label)
            x, _, names = self.draw(counts, "trains" if self.aside else "both")
            holdout = self.draw(counts, "calibrates")[0] if self.aside else None
            self.model.add_class(label, x, holdout=holdout, paths=names)

    def remove(self):
        if len(self.removed) < 3:
            self.model.remove_class(label := int(self.rng.choice(self.model.classes_)))
            self.removed.add(label)
            self.banned.add(label)
            self.rows = {name: row for name, row in self.rows.items() if row[1] != label}

    def reload(self):
        self.model.save(self.path)
        self.model = load(self.path)

    def check(self):
        model = self.model.model_
        corpus, space = model.corpus, model.density.space
        held = (corpus.stack[corpus.places].points() + space.centre).numpy()
        names, (x, labels, roles) = list(self.rows), zip(*self.rows.values(), strict=True)
        gaps = np.linalg.norm(held[:, None] - (unit(x) if space.normalize else np.array(x)), axis=2)
        assert sorted(found := gaps.argmin(1)) == list(range(len(names)))
        assert gaps.min(1).max() < 0.02
        assert corpus.labels.tolist() == np.array(labels)[found].tolist()
        assert corpus.trains.tolist() == (np.array(roles)[found] != "calibrates").tolist()
        tried, strangers = np.array(roles) != "trains", np.isin(labels, list(self.banned))
        assert sorted(found[model.held.places]) == np.flatnonzero(tried & ~strangers).tolist()
        assert model.calibration.trials.strangers.sum() == strangers.sum()
        paths = [model.notes.paths[row] for row in corpus.ids[corpus.trains]]
        assert paths == np.array(names)[found[corpus.trains]].tolist()
        assert set(self.model.classes_) == set(range(5)) - self.removed


@QUIET
@pytest.mark.promise
def test_any_sequence_of_changes_ends_with_the_right_rows_and_the_promise(tmp_path):
    steps, results = ["update"] * 2 + ["withdraw", "add", "remove", "reload"], []
    for seed in range(48):
        ledger = Ledger(seed, tmp_path / "model")
        for step in ledger.rng.choice([*steps, *steps, "fit", "calibrate"], 8):
            getattr(ledger, step)()
            ledger.check()
        results.append(outcome(ledger.model, *ledger.blobs.draw(ledger.present(200))))
    check_outcomes(results, 1.9)


@QUIET
@pytest.mark.parametrize("conformity", ["fused", "contrast"])
@pytest.mark.parametrize("holdout", [False, True])
@pytest.mark.parametrize("columns", [5, 100])
def test_the_shortcut_equals_the_plain_way(conformity, holdout, columns, device, monkeypatch):
    """With groups, copies, a long burst, a copy under another label, a stray and a minor class."""
    blobs = Blobs(classes=5, columns=columns)
    x, y = blobs.frames(*blobs.draw([20, 20, 20, 300, 1]), 2, 0.05 * (columns > 5))
    x[120:400], x[41], x[42] = x[120], x[0], blobs.outliers(1)
    groups, (held, held_y) = np.where(np.arange(len(y)) % 7, "", y % 2), blobs.draw(12)
    first = np.isin(y, [0, 2])
    aside = (held[np.isin(held_y, [0, 2])], held_y[np.isin(held_y, [0, 2])]) if holdout else None
    model = CautiousClassifier(conformity=conformity, device=device)
    model.fit(x[first], y[first], groups[first], holdout=aside)
    shortcuts, mended, calibrated = [], build.mended, build.calibrated
    for label in (1, 3, 4, -1, -4, -3):

        def change(label=label, model=model):
            other = model._around(model.model_, {})
            if label < 0:
                return other.remove_class(-label)
            more = held[held_y == label] if holdout else None
            return other.add_class(label, x[y == label], groups[y == label], holdout=more)

        monkeypatch.setattr(
            build, "calibrated", lambda *given, mend, **rest: calibrated(*given, **rest)
        )
        plain = change().model_
        monkeypatch.setattr(build, "calibrated", calibrated)
        monkeypatch.setattr(build, "mended", lambda *given: shortcuts.append(1) or mended(*given))
        model = change()
        for name in ("classes", "scores", "own", "best", "top", "second", "familiarity"):
            found, expected = (getattr(m.calibration.rows, name) for m in (model.model_, plain))
            torch.testing.assert_close(found, expected, atol=5e-3, rtol=5e-3)
        copies, fewest = (m.calibration.units.copies for m in (model.model_, plain))
        assert (copies >= fewest).all() if label < 0 else copies.equal(fewest)
    assert len(shortcuts) == 6


@pytest.mark.parametrize("holdout", [False, True])
def test_a_random_sample_must_name_its_groups(holdout):
    blobs = Blobs(classes=2, columns=5)
    (x, y), new, groups = blobs.draw(60), blobs.draw(20), np.arange(120) // 2
    model = CautiousClassifier().fit(
        x, y, groups, holdout=(x + 0.1, y, -groups) if holdout else None
    )
    with pytest.raises(CautiousError, match="must name its own"):
        model.update(*new, random_sample=np.arange(40) == 0)
    with pytest.warns(CautiousWarning, match="the new rows have none"):
        model.update(*blobs.draw(5))
    assert len(model.update(*new, [""] * 40, random_sample=True).model_.calibration) == 160


def test_a_removed_class_stays_out_until_it_is_added(tmp_path):
    blobs = Blobs(classes=3, columns=5)
    CautiousClassifier().fit(*blobs.draw(20)).remove_class(1).save(tmp_path / "model")
    model, (x, y) = load(tmp_path / "model"), blobs.draw(30)
    with pytest.warns(CautiousWarning, match="rows of 1 teach nothing.*add_class"):
        model.update(x, y, random_sample=True)
    assert (model.calibrate(*blobs.draw(9)).classes_.tolist(), model.left_out_classes_) == (
        [0, 2],
        [1],
    )
    model.add_class(1, x[y == 1], holdout=blobs.draw([0, 9, 0])[0]).update(*blobs.draw(1))
    assert (model.model_.density.counts.tolist(), model.left_out_classes_) == ([51, 31, 51], [])


@pytest.mark.parametrize("sample", [False, True])
def test_a_small_class_waits_until_it_is_large_enough(sample, tmp_path):
    blobs = Blobs(classes=4, columns=5)
    with pytest.warns(CautiousWarning, match="fewer than 12 rows: 1"):
        model = CautiousClassifier(min_class_size=12).fit(*blobs.draw([20, 9, 20, 0]))
    with pytest.warns(CautiousWarning, match="fewer than 12 rows: 1, 3"):
        model.update(*blobs.draw([0, 2, 0, 1]), random_sample=sample).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model.classes_.tolist(), model.left_out_classes_) == ([0, 2], [1, 3])
    model.update(*blobs.draw([0, 1, 0, 0]), random_sample=sample)
    assert (model.model_.density.counts.tolist(), model.left_out_classes_) == ([20, 12, 20], [3])


def journal_of(folder, model, features, audited=False):
    journal = Journal(folder)
    entries = [
        Entry(None, {"answer": None}, row, Ticket(0.05, audited, audited), b"image")
        for row in features
    ]
    return journal, journal.record("model", model.backbone_, entries)


@pytest.mark.parametrize("holdout", [False, True])
def test_only_what_the_journal_added_can_be_withdrawn(cli, photos, tiny, holdout, tmp_path):
    train, held, test = (extract(photos / name, **tiny) for name in ("train", "holdout", "test"))
    model, path = CautiousClassifier(), tmp_path / "model"
    aside = (held.features, held.labels) if holdout else None
    model.fit(train.features, train.labels, holdout=aside, paths=train.paths).save(path)
    rows = np.stack([train.features[0], held.features[0], test.features[0], test.features[0]])
    journal, ids = journal_of(tmp_path / "journal", model, rows, audited=True)

    def holds(*labelled):
        for place, number in enumerate(ids):
            journal.set_label(number, "blue" if place in labelled else None, place in labelled)
        cli("update", path, tmp_path / "journal")
        return load(path).seen(rows[:3], ["blue"] * 3).tolist()

    with closing(journal):
        assert holds(0, 1, 2) == [True, True, True]
        assert holds(3) == [True, holdout, True]
        assert holds() == [True, holdout, False]
    assert len(load(path).model_.corpus) == 120 + 60 * holdout


def test_a_journal_only_trains_a_model_with_groups_and_a_slip_is_passed_over(
    cli, photos, tiny, tmp_path
):
    train, test = (extract(photos / name, **tiny) for name in ("train", "test"))
    model = CautiousClassifier().fit(train.features, train.labels, np.arange(120) // 2)
    model.save(tmp_path / "model")
    journal, ids = journal_of(tmp_path / "journal", model, test.features[:5], audited=True)
    with closing(journal), warnings.catch_warnings(action="always"):
        for number, label in zip(ids, ["blue"] * 4 + ["Blue"], strict=True):
            journal.set_label(number, label)
        said = cli("update", tmp_path / "model", tmp_path / "journal")
    assert "a journal has none, so its inputs only train" in said.err
    assert f"'Blue' from 'blue', so journal:{journal.name}/5 must be labelled again" in said.err
    updated = load(tmp_path / "model").model_
    assert (len(updated.corpus), len(updated.calibration), len(updated.classes)) == (124, 120, 3)
