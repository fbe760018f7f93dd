"""Other people's models: rounded outputs, unnamed columns, one column, and plain objects."""

import re

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import expit, softmax

from cautious import CautiousClassifier, CautiousError, ConformalClassifier, load
from tests.support import Blobs, check_outcomes, outcome

ROUNDINGS = {
    "float64": lambda p: p,
    "float32": lambda p: p.astype(np.float32),
    "float16": lambda p: p.astype(np.float16),
    "bfloat16": lambda p: torch.tensor(p).bfloat16(),
    "bfloat16, cast back": lambda p: torch.tensor(p).bfloat16().float().numpy(),
    "two decimals": lambda p: p.round(2),
    "two decimals in float32": lambda p: p.astype(np.float32).round(2),
}


def logits(rng, count, classes=5, lead=3.0):
    y = np.arange(count) % classes
    return rng.normal(size=(count, classes)) + lead * np.eye(classes)[y], y


def covers(model, x, y):
    sets = np.asarray(model.predict_set(x))
    return sets[np.arange(len(y)), y].mean(), sets.sum(1).mean()


@pytest.mark.promise
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("lead", [7, 9, 13, 21])
@pytest.mark.parametrize("conformity", ["lac", "margin", "aps"])
def test_rounding_on_one_side_costs_no_coverage(rounding, lead, conformity, tmp_path):
    rng, rounded = np.random.default_rng(0), ROUNDINGS[rounding]
    (held, y), (new, truth) = logits(rng, 3000, lead=lead), logits(rng, 3000, lead=lead)
    held, new = softmax(held, 1), softmax(new, 1)
    ConformalClassifier(conformity=conformity).calibrate(rounded(held), y).save(tmp_path / "model")
    for rows in (new, new.astype(np.float32), rounded(new)):
        check_outcomes([covers(load(tmp_path / "model"), rows, truth)], 1.01, 0.87)
    model = ConformalClassifier(conformity=conformity).fit(held, y)
    check_outcomes([covers(model, rounded(new), truth)], 1.01, 0.87)


@pytest.mark.parametrize("conformity", ["lac", "margin", "aps", "raps"])
@pytest.mark.parametrize("outputs", ["votes", "rounded votes", "mixed", "many classes"])
def test_a_rows_result_never_depends_on_its_batch(conformity, outputs):
    rng, classes = np.random.default_rng(0), 12 if outputs == "many classes" else 3
    x, y = logits(rng, 800, classes, 4)
    held, new = np.split(softmax(x, 1), 2)
    if "votes" in outputs:
        held, new = (rng.multinomial(7, p) / 7 for p in (held, new))
    if outputs != "votes":
        new[:: 1 + (outputs == "mixed")] = new[:: 1 + (outputs == "mixed")].round(2)
    model = ConformalClassifier(conformity=conformity).fit(held, y[:400])
    for size in (1, 16):
        parts = [model.conformity_scores(new[at : at + size]) for at in range(0, 400, size)]
        np.testing.assert_array_equal(np.concatenate(parts), model.conformity_scores(new))
    if outputs == "votes" and conformity == "lac":
        np.testing.assert_array_equal(model.conformity_scores(new), new)


def test_many_classes_at_two_decimals_are_still_probabilities():
    x, y = logits(np.random.default_rng(0), 2000, 100, 7)
    p = softmax(x, 1).round(2)
    model = ConformalClassifier(per_class=False).fit(p, y)
    np.testing.assert_array_equal(model.predict_proba(p[:50]), p[:50])


def test_labels_that_the_columns_contradict_are_refused():
    rng = np.random.default_rng(0)
    x, y = logits(rng, 600, 12)
    three, first_two = logits(rng, 300, 3), np.arange(300) % 3 < 2
    for rows, labels, classes in [
        (x, y.astype(str), list(map(str, range(12)))),
        (three[0][first_two], three[1][first_two] + 1, [1, 2, 3]),
        (x[:, [0, 2, 1, *range(3, 12)]], y, [0, 2, 1, *range(3, 12)]),
    ]:
        with pytest.raises(CautiousError, match=r"do not match the columns.*classes="):
            ConformalClassifier(per_class=False).fit(rows, labels)
        model = ConformalClassifier(per_class=False, classes=classes).fit(rows, labels)
        assert model.score(rows, labels) > 0.85
    with pytest.raises(CautiousError, match="do not match the columns"):
        ConformalClassifier(classes=range(11, -1, -1)).fit(x, y)


@pytest.mark.parametrize(("rows", "classes"), [(20, 2), (90, 10), (1000, 100)])
def test_a_weak_or_lopsided_classifier_is_not_refused(rows, classes):
    for rng in map(np.random.default_rng, range(40)):
        x, y = logits(rng, rows, classes, lead=rng.choice([0, 0.5]))
        x[:, 0] += rng.choice([0, 4])
        assert len(ConformalClassifier().fit(x, y).classes_) == classes


@pytest.mark.parametrize("conformity", ["aps", "raps"])
def test_a_sure_row_gets_one_label_without_randomising(conformity):
    x, y = logits(np.random.default_rng(0), 300, 3)
    p = softmax(40 * x, 1)
    model = ConformalClassifier(conformity=conformity, randomize=False).fit(p, y)
    assert model.predict_set([[1.0, 0, 0]]).tolist() == [[True, False, False]]
    check_outcomes([outcome(model, p, y)], 1.1, 0.9)


@pytest.mark.parametrize("form", [expit, lambda z: z, lambda z: torch.tensor(z)[:, None]])
def test_one_column_is_the_second_of_two_classes(form, tmp_path):
    x, y = logits(np.random.default_rng(0), 400, 2, 2)
    names, z = np.array(["no", "yes"])[y], x[:, 1] - x[:, 0]
    ConformalClassifier().fit(form(z[:200]), names[:200]).save(tmp_path / "model")
    expected = ConformalClassifier().fit(x[:200], names[:200]).predict_set(x[200:])
    np.testing.assert_array_equal(load(tmp_path / "model").predict_set(form(z[200:])), expected)


class Plain:
    """No base class, no `classes_`, and only the second class's probability."""

    def __init__(self, centres):
        self.centres = centres

    def predict_proba(self, x):
        return softmax(-np.square(x[:, None] - self.centres).sum(2) / 2, 1)[:, 1].tolist()


class Trainable(Plain):
    def fit(self, x, y):
        self.centres = np.stack([x[y == label].mean(0) for label in np.unique(y)])


@pytest.mark.promise
@pytest.mark.parametrize("gate", [False, True])
def test_any_object_with_predict_proba(gate):
    blobs = Blobs(classes=2, columns=8)
    (x, y), (new, truth), names = blobs.draw(400), blobs.draw(500), np.array(["a", "b"])
    for model in (
        ConformalClassifier(Plain(blobs.centres), gate=gate).fit(x, names[y]),
        ConformalClassifier(Plain(blobs.centres), gate=gate).calibrate(x, names[y]),
        ConformalClassifier(Trainable(None), gate=gate, cv=3).fit(x, names[y]),
        ConformalClassifier(Trainable(None), gate=gate)
        .fit(x, names[y])
        .calibrate(new, names[truth]),
    ):
        check_outcomes([outcome(model, new, names[truth])], 1.2, 0.86)
        assert isinstance(model.estimator_, Plain)
    with pytest.raises(CautiousError, match="classes="):
        ConformalClassifier(Plain(blobs.centres), gate=gate).fit(x, names[1 - y])
    named = ConformalClassifier(Plain(blobs.centres), gate=gate, classes=["b", "a"])
    assert named.fit(x, names[1 - y]).score(new, names[1 - truth]) > 0.9


def test_advice_names_only_settings_that_work_for_the_estimator():
    x, y = logits(np.random.default_rng(0), 20, 2)
    precomputed = ConformalClassifier().fit(x, y)
    for call in (
        lambda: precomputed.predict_set(x, 0.001),
        lambda: precomputed.novelty_p(x),
        lambda: precomputed.explain(x),
        lambda: ConformalClassifier().fit(x[:4], y[:4]),
    ):
        with pytest.raises(CautiousError) as caught:
            call()
        assert not re.search("min.class.size|gate|near.copies", str(caught.value))


def test_sparse_rows_get_a_clear_error():
    x, y = Blobs().draw(20)
    for call in (
        CautiousClassifier().fit(x, y).predict_set,
        lambda x: CautiousClassifier().fit(x, y),
    ):
        with pytest.raises(CautiousError, match=r"sparse.*toarray"):
            call(sparse.csr_array(x))


def test_rows_are_recognised_in_a_large_class_also_from_other_hardware():
    blobs = Blobs(classes=1, columns=400)
    (x, y), new = blobs.draw(1100), blobs.draw(40)[0]
    again = x[:40] + 0.05 * blobs.rng.normal(size=(40, 400))
    seen = CautiousClassifier().fit(x, y).seen(np.concatenate([new, again]), y[:80])
    assert seen.tolist() == [False] * 40 + [True] * 40
