import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    evaluate,
    load,
)
from cautious.evaluation.outlook import forecast
from tests.support import Blobs, at_most, scatter

NAMES = np.array(["ant", "bee", "cat", "dog", None, None], dtype=object)
MODELS = {
    "density": lambda: CautiousClassifier(max_error_rate=0.05),
    "wrapper": lambda: ConformalClassifier(LogisticRegression(), max_error_rate=0.05),
}


def lookalikes(seed=0):
    """Each kind of stranger resembles a class."""
    blobs = Blobs(seed, classes=6, spread=0.7)
    blobs.centres[4:] = (blobs.centres[4:] + blobs.centres[:2]) / 2
    return blobs


def traffic(blobs, count, strangers=None):
    x, y = blobs.draw([count] * 4 + [count // 2 if strangers is None else strangers] * 2)
    return x, NAMES[y]


def rates(model, x, y):
    labels, answered = model.predict_with_reject(x)
    return (labels != y)[answered].sum() / max(1, answered.sum()), answered.mean()


@pytest.mark.promise
@pytest.mark.parametrize("kind", MODELS)
def test_a_cutoff_from_traffic_keeps_the_rate_on_the_rest(kind):
    before, after = [], []
    for seed in range(6):
        blobs = lookalikes(seed)
        model, test = MODELS[kind]().fit(*traffic(blobs, 100, 0)), traffic(blobs, 300)
        before.append(rates(model, *test)[0])
        after.append(rates(model.calibrate(*traffic(blobs, 300)), *test))
    assert np.mean(before) > 0.1
    assert at_most([wrong for wrong, _ in after], 0.05, scatter(0.05, 700, 700))
    assert np.mean(after, 0)[1] > 0.3


@pytest.mark.parametrize("kind", MODELS)
def test_they_set_no_threshold_and_no_level_of_novelty(kind):
    blobs = Blobs(classes=6)
    model, (x, y) = MODELS[kind]().fit(*traffic(blobs, 60, 0)), traffic(blobs, 60)
    known = np.not_equal(y, None)
    expected = model.calibrate(x[known], y[known]).predict_p(x), list(model.decide(x))
    with pytest.warns(CautiousWarning, match="no class 'eel', so 60 rows are taken for strangers"):
        model.calibrate(x, np.where(known, y, "eel"))
    np.testing.assert_array_equal(model.predict_p(x), expected[0])
    assert [row.novelty_p for row in model.decide(x)] == [row.novelty_p for row in expected[1]]
    for label, message in (("Ant ", "correct the label"), (" ", "blank"), (np.nan, "label")):
        with pytest.raises(CautiousError, match=message):
            model.calibrate(x, np.where(known, y, np.array(label, dtype=object)))


def test_training_on_them_turns_away_their_like_and_gains_answers(tmp_path):
    blobs = lookalikes()
    model, sample = MODELS["density"]().fit(*traffic(blobs, 100, 0)), traffic(blobs, 300)
    test, taught = traffic(blobs, 300), traffic(blobs, 0, 100)
    before = rates(model.calibrate(*sample), *test)[1]
    model.update(*taught).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert rates(loaded, *test) == rates(model, *test)
    assert rates(loaded, *test)[1] > before + 0.02
    assert loaded.classes_.tolist() == NAMES[:4].tolist()
    rows = list(loaded.decide(traffic(blobs, 0, 50)[0]))
    assert {row.decision for row in rows if "of no class" in (row.reason or "")} == {"unknown"}
    assert loaded.seen(*taught).all()
    assert evaluate(loaded, *test)["other_classes"]["(no class)"]["n"] == 300


def test_strangers_that_turn_out_to_be_a_new_class_are_let_go():
    blobs = Blobs(classes=6, spread=0.5)
    model = MODELS["density"]().fit(*traffic(blobs, 60, 0))
    eels = [blobs.draw([0, 0, 0, 0, 60, 0])[0] for _ in range(3)]
    model.update(eels[0], [None] * 60)
    with pytest.warns(CautiousWarning, match="strangers fit the new class eel"):
        model.add_class("eel", eels[1])
    assert np.mean([row.answer == "eel" for row in model.decide(eels[2])]) > 0.8


@pytest.mark.parametrize("count", [6, 100])
def test_recent_audits_are_not_swamped_by_older_rows(count):
    figures = []
    for seed in range(6):
        blobs = Blobs(seed, spread=0.9)
        model = MODELS["density"]().fit(*blobs.draw(500))
        blobs.centres = blobs.centres.mean(0) + 0.55 * (blobs.centres - blobs.centres.mean(0))
        before = rates(model, *(test := blobs.draw(400)))[0]
        model.update(*blobs.draw(count), random_sample=True)
        figures.append([before, *rates(model, *test), forecast(model.snapshot()).answered])
    before, wrong, answered, expected = np.mean(figures, 0)
    assert before > 0.15
    assert wrong < (0.07 if count == 100 else 0.8 * before)
    assert expected == pytest.approx(answered, abs=0.12)
