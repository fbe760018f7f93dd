"""The promise, on rows that are not independent."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    evaluate,
    load,
)
from cautious.density.rows import Space
from cautious.kin.bursts import representative
from tests.support import Blobs, at_most, check_outcomes, discrete, empty_rate, outcome


@pytest.mark.promise
@pytest.mark.parametrize("columns", [16, 32, 48, 256])
def test_bursts_at_any_width(columns):
    results = []
    for seed in range(30):
        blobs = Blobs(seed, classes=3, columns=columns)
        model = CautiousClassifier().fit(*blobs.frames(*blobs.draw(30), 5, 0.2))
        results.append(outcome(model, *blobs.frames(*blobs.draw(200), 1, 0.2)))
    check_outcomes(results, {256: 2.2}.get(columns, 1.5))
    assert "100% of the rows have a near-copy in their class" in model.kin_


@pytest.mark.promise
def test_bursts_in_one_class_only_also_if_it_is_added(tmp_path):
    results = []
    for seed in range(20):
        blobs = Blobs(seed, classes=3)
        (x, y), (new, truth) = blobs.draw(40), blobs.draw(200)
        CautiousClassifier().fit(x[y != 1], y[y != 1]).save(tmp_path / "model")
        model = load(tmp_path / "model").add_class(1, blobs.frames(x[y == 1], y[y == 1], 4, 0.3)[0])
        results.append(outcome(model, *blobs.frames(new[truth == 1], truth[truth == 1], 1, 0.3)))
    check_outcomes(results, 1.6)


@pytest.mark.promise
@pytest.mark.parametrize(("frames", "classes"), [(100, [0]), (1000, [0]), (160, [0, 1])])
def test_a_class_that_is_mostly_one_burst(frames, classes):
    results = []
    for seed in range(8):
        blobs = Blobs(seed, classes=2, columns=128)
        (x, y), (new, truth) = blobs.draw(40), blobs.draw(300)
        burst, labels = blobs.frames(x[::40][classes], classes, frames, 0.1)
        model = CautiousClassifier().fit(np.concatenate([x, burst]), np.concatenate([y, labels]))
        results.append(outcome(model, new[truth == 0], truth[truth == 0]))
    check_outcomes(results, 1.5)


@pytest.mark.parametrize("columns", [32, 512])
@pytest.mark.parametrize("bursts", [2, 3, 6])
@pytest.mark.parametrize("jitter", [0.1, 0.3])
def test_a_few_long_bursts_are_refused(columns, bursts, jitter):
    blobs = Blobs(classes=2, columns=columns)
    with pytest.raises(
        CautiousError, match=f"{30 * bursts} calibration rows, [1-7] of them independent"
    ):
        CautiousClassifier(0.05).fit(*blobs.frames(*blobs.draw(bursts), 30, jitter))


@pytest.mark.promise
def test_a_class_of_several_kinds_as_tight_as_another_class_is_no_bursts():
    blobs = Blobs(classes=3, spread=0.1)
    (x, y), (new, truth) = blobs.draw(100), blobs.draw(300)
    check_outcomes([outcome(CautiousClassifier().fit(x, y == 0), new, truth == 0)], 1, 0.85)


def test_a_tight_class_with_misfiled_rows_or_outliers_is_no_burst():
    blobs = Blobs(columns=50, spread=0.05)
    x, y = blobs.draw(200)
    x[1::30], y[::6] = blobs.outliers(27), (y[::6] + 1) % 4
    assert representative(Space.around(torch.tensor(x), False).encode(x), y).all()


@pytest.mark.promise
@pytest.mark.parametrize("frames", [6, 25])
def test_shoots_are_announced_and_covered(frames):
    blobs = Blobs(classes=3, columns=256, spread=0.4)
    x, y = blobs.frames(*blobs.draw(40), frames, 0.35)
    new = blobs.frames(*blobs.draw(300), 1, 0.35)
    with pytest.warns(CautiousWarning, match="in shoots"):
        model = CautiousClassifier().fit(x, y)
    check_outcomes([outcome(model, *new)], 1.5, 0.84)
    assert outcome(CautiousClassifier(shoots=False).fit(x, y), *new)[0] < 0.3
    np.testing.assert_array_equal(
        CautiousClassifier(shoots=True).fit(x, y).thresholds_, model.thresholds_
    )
    assert "shoots" not in CautiousClassifier().fit(x, y, np.arange(len(y)) // frames).kin_


@pytest.mark.promise
@pytest.mark.parametrize("later", [False, True])
def test_an_image_under_two_labels_does_not_vouch_against_itself(later):
    blobs = Blobs(classes=3, columns=128, spread=0.5)
    (x, y), new = blobs.draw(300), blobs.draw(300)
    twice = np.flatnonzero(y != 2)[::30]
    x, y = np.concatenate([x, x[twice] + 0.01]), np.concatenate([y, 2 + 0 * twice])
    model = CautiousClassifier().fit(x[y < 3 - later], y[y < 3 - later])
    if later:
        model.add_class(2, x[y == 2])
    else:
        assert "under another label" in model.kin_
    scores = model.model_.calibration.rows
    assert (scores.best == scores.classes)[scores.classes != 2].double().mean() > 0.995
    check_outcomes([outcome(model, *new)], 1.05, 0.86)


@pytest.mark.promise
def test_rows_of_zeros_are_left_out_and_get_the_empty_set():
    blobs = Blobs()
    x, y = blobs.draw(100)
    x[::7] = 0
    with pytest.warns(CautiousWarning, match="58 rows are all zeros"):
        model = CautiousClassifier().fit(x, y, paths=list(map(str, range(len(y)))))
    assert empty_rate(model, np.concatenate([x[:1], blobs.outliers(50)])) == 1
    check_outcomes([outcome(model, *blobs.draw(300))], 1.4, 0.86)
    nearest = [row[0] for reasons in model.explain(x[1:7]) for row in reasons.values()]
    assert {(row.row, row.path) for row in nearest} >= {(3, "3")}


@pytest.mark.promise
def test_outlier_flags_count_a_group_once():
    flagged = []
    for seed in range(40):
        blobs = Blobs(seed, classes=2, columns=10)
        held = blobs.frames(*blobs.draw(10), 30, 0.1)
        model = CautiousClassifier().fit(*blobs.draw(100)).calibrate(*held, np.arange(600) // 30)
        new = blobs.draw(200)[0]
        assert model.novelty_p(np.concatenate([new, blobs.outliers(1)])).min() == 1 / 21
        flagged.append(model.predict_outliers(new, 0.1).any())
    assert at_most(flagged, 0.1, 0.1 * 0.9)


def test_a_group_that_spans_classes_counts_once_in_the_pool():
    blobs = Blobs()
    x, y = blobs.draw(60)
    model = CautiousClassifier().fit(x, y, np.arange(len(y)) % 15)
    assert model.novelty_p(blobs.outliers(1)) == 1 / 16
    assert model.predict_p(blobs.outliers(1)).min() == 1 / 16


@pytest.mark.promise
@pytest.mark.parametrize("named", [True, False])
def test_a_wrapped_holdout_that_shares_kin_with_the_training_rows(named):
    results = []
    for seed in range(12):
        blobs = Blobs(seed, classes=2, columns=10 if named else 40, spread=2.5)
        x, y = blobs.frames(*blobs.draw(100), 3, 0.3)
        groups, held = (
            np.arange(len(y)) // 3 if named else np.full(len(y), ""),
            np.arange(len(y)) % 3 == 0,
        )
        model = ConformalClassifier(RandomForestClassifier(30, random_state=0))
        with pytest.warns(CautiousWarning, match="left out"):
            model.fit(x[~held], y[~held], groups[~held], holdout=(x[held], y[held], groups[held]))
        results.append(outcome(model, *blobs.draw(300)))
    check_outcomes(results, 1.7)


def test_a_later_holdout_loses_the_rows_that_the_estimator_knows():
    blobs = Blobs(classes=2, columns=40, spread=2.5)
    (x, y), (held, held_y) = blobs.draw(200), blobs.draw(150)
    model = ConformalClassifier(KNeighborsClassifier(15, weights="distance")).fit(
        x, y, holdout=(held, held_y)
    )
    expected, again = model.thresholds_, blobs.frames(x, y, 1)
    with pytest.raises(CautiousError, match="400 of the holdout's 400 rows"):
        model.calibrate(*again)
    with pytest.warns(CautiousWarning, match="400 of the holdout's 700 rows"):
        model.calibrate(np.concatenate([held, again[0]]), np.concatenate([held_y, y]))
    np.testing.assert_allclose(model.thresholds_, expected)


def test_a_grouped_model_asks_for_groups():
    blobs = Blobs(columns=5)
    x, y = blobs.draw(60)
    model = CautiousClassifier().fit(x, y, np.arange(len(y)) // 2)
    with pytest.raises(CautiousError, match="must name its own"):
        model.add_class(9, x + 9)
    with pytest.warns(CautiousWarning, match="the holdout has none"):
        model.calibrate(*blobs.draw(20))


@pytest.mark.promise
@pytest.mark.parametrize("holdout", [False, True])
def test_discrete_rows_are_all_evaluated(holdout):
    rng = np.random.default_rng(0)
    model = CautiousClassifier().fit(
        *discrete(rng, 1000), holdout=discrete(rng, 1000) if holdout else None
    )
    x, y = discrete(rng, 2000)
    figures = evaluate(model, x, y)
    assert (figures["n"], figures["coverage"]) == (2000, outcome(model, x, y)[0])
    check_outcomes([outcome(model, x, y)], 1.5, 0.88)


def test_a_common_value_in_a_table_is_no_seen_row():
    blobs = Blobs(classes=2, columns=4)
    (x, y), (new, truth) = blobs.draw(200), blobs.draw(200)
    x[::4] = new[::4] = 0
    model = CautiousClassifier().fit(x, y)
    assert not model.seen(new, truth).any()
    assert model.seen(x, y).mean() == 0.75


@pytest.mark.promise
def test_equal_rows_do_not_overspend_a_budget_together():
    rng, errors = np.random.default_rng(0), []
    for _ in range(60):
        model = CautiousClassifier().fit(*discrete(rng, 300), holdout=discrete(rng, 1000))
        x, y = discrete(rng, 2000)
        labels, accepted = model.predict_with_reject(x, 20)
        errors.append((labels != y)[accepted].sum())
    assert at_most(errors, 20, 20 * (1 + 2000 / 1000))
    assert np.mean(errors) > 15
    assert np.std(errors) < 9
