"""The guarantee, and the ways in which it could be lost."""

import numpy as np
import pytest

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
)
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.splits import set_aside
from tests.support import Blobs, at_least, check_outcomes, covered, log_density, outcome, scatter


@pytest.mark.promise
@pytest.mark.parametrize("rows", [9, 19])
@pytest.mark.parametrize("conformity", ["fused", "contrast", "density"])
@pytest.mark.parametrize("holdout", [False, True])
def test_every_class_is_covered_also_after_add_class(rows, conformity, holdout):
    results, sizes = [], []
    for seed in range(160 if (rows, conformity, holdout) == (9, "fused", False) else 80):
        blobs = Blobs(seed, classes=3, columns=[4, 64][seed % 2])
        (x, y), (held, _), (new, truth) = blobs.draw(rows), blobs.draw(rows), blobs.draw(100)
        model = CautiousClassifier(conformity=conformity).fit(x[y != 1], y[y != 1])
        if holdout:
            model.calibrate(held[y != 1], y[y != 1])
        before = covered(model, new[truth != 1], truth[truth != 1])
        model.add_class(1, x[y == 1], holdout=held[y == 1] if holdout else None)
        results.append(np.concatenate([before, covered(model, new, truth)]).reshape(5, -1).mean(1))
        sizes.append(outcome(model, new, truth)[1])
    assert at_least(results, 0.9, scatter(0.9, rows, 100))
    assert np.mean(results) < 0.93
    assert np.mean(sizes) < {"fused": 1.6, "contrast": 1.7, "density": 2.5}[conformity]


@pytest.mark.parametrize("conformity", ["contrast", "density"])
def test_thresholds_match_a_plain_implementation(conformity):
    blobs = Blobs(columns=3)
    (x, y), (held, held_y) = blobs.draw([19, 30, 45, 60]), blobs.draw(29)
    model = CautiousClassifier(conformity=conformity, bandwidth=0.7).fit(x, y)
    left_out = np.exp(log_density(x, x, y, 0.7, without_self=True))
    floor = np.exp(np.quantile(np.log(left_out.sum(1)), 0.05))

    def thresholds(p, labels):
        scores = np.log(p / (p.sum(1, keepdims=True) + floor) if conformity == "contrast" else p)
        return [
            np.sort(scores[labels == c, c])[((labels == c).sum() + 1) // 10 - 1] for c in range(4)
        ]

    np.testing.assert_allclose(model.thresholds_, thresholds(left_out, y), atol=1e-6)
    expected = thresholds(np.exp(log_density(held, x, y, 0.7)), held_y)
    np.testing.assert_allclose(model.calibrate(held, held_y).thresholds_, expected, atol=1e-6)
    at_once = CautiousClassifier(conformity=conformity, bandwidth=0.7).fit(
        x, y, holdout=(held, held_y)
    )
    np.testing.assert_array_equal(at_once.thresholds_, model.thresholds_)


@pytest.mark.promise
@pytest.mark.parametrize(
    ("model", "columns", "jitter", "rows"),
    [
        (CautiousClassifier(), 64, 0.1, 14),
        (CautiousClassifier(), 3, 0, 14),
        (ConformalClassifier(LinearProbe(), gate=True), 64, 0.1, 56),
        (ConformalClassifier(LinearProbe()), 40, 0, 56),
    ],
)
def test_near_copies_do_not_lower_coverage(model, columns, jitter, rows):
    results = []
    for seed in range(60):
        blobs = Blobs(seed, classes=3, columns=columns)
        model.fit(*blobs.frames(*blobs.draw(rows), 4, jitter))
        results.append(outcome(model, *blobs.draw(200)))
    check_outcomes(results, 1.8)


@pytest.mark.promise
def test_a_holdout_that_repeats_training_rows_does_not_lower_coverage():
    blobs = Blobs()
    x, y = blobs.draw(150)
    model = CautiousClassifier().fit(x, y).calibrate(*blobs.frames(x, y, 1))
    check_outcomes([outcome(model, *blobs.draw(500))], 1.2, 0.86)


@pytest.mark.promise
def test_groups_are_left_out_together():
    grouped, plain = [], []
    for seed in range(30):
        blobs = Blobs(seed, classes=2, columns=10)
        x, y = blobs.frames(*blobs.draw(20), 5, jitter=0.2)
        new = blobs.frames(*blobs.draw(200), 1, jitter=0.2)
        grouped.append(outcome(CautiousClassifier().fit(x, y, np.arange(len(y)) // 5), *new))
        plain.append(covered(CautiousClassifier().fit(x, y), *new).mean())
    check_outcomes(grouped, 1.2)
    assert np.mean(plain) < 0.5


def test_too_few_independent_rows_are_never_silent():
    blobs = Blobs()
    x, y = blobs.frames(*blobs.draw(5), 4)
    with pytest.warns(CautiousWarning, match="4 classes .* too few independent"):
        CautiousClassifier().fit(x, y)
    with pytest.raises(CautiousError, match="20 calibration rows, 5 of them independent"):
        CautiousClassifier(0.02).fit(x, y)
    with pytest.warns(CautiousWarning, match="guaranteed only to 83%"):
        CautiousClassifier().fit(x, y, np.arange(len(y)) // 4)
    with pytest.warns(CautiousWarning), pytest.raises(CautiousError, match="nothing left"):
        CautiousClassifier().fit(x, y, groups=y)


@pytest.mark.promise
def test_ties_in_discrete_data_are_not_copies():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=4000)
    x = (rng.random((4000, 3)) < 0.2 + 0.6 * y[:, None]).astype(float)
    kde = CautiousClassifier().fit(x[:1000], y[:1000]).calibrate(x[1000:2000], y[1000:2000])
    for model in (
        kde,
        CautiousClassifier().fit(x[:2000], y[:2000]),
        ConformalClassifier(LinearProbe()).fit(x[:2000], y[:2000]),
    ):
        assert covered(model, x[2000:], y[2000:]).mean() > 0.88
        assert model.predict_set(x[2000:]).sum(1).mean() < 1.4


def test_a_split_parts_no_copies_or_groups():
    blobs = Blobs(classes=2)
    x, y = blobs.frames(*blobs.draw(40), 3)
    photo = np.arange(len(y)) // 3
    groups = np.where(photo % 40 < 6, 1 + photo % 40, 0)
    aside = set_aside(Kin.find(x, y, groups, KinSettings()), 0.25)
    assert 0.2 < aside.mean() < 0.3
    assert not set(photo[aside]) & set(photo[~aside])
    assert not set(groups[aside]) & set(groups[~aside]) - {0}


@pytest.mark.promise
def test_alpha_per_class():
    blobs = Blobs(classes=2)
    model = CautiousClassifier({0: 0.02, 1: 0.4}).fit(*blobs.draw(1000))
    rates = covered(model, *blobs.draw(2000)).reshape(2, -1).mean(1)
    assert outcome(model, *blobs.draw(2000))[1] < 1
    assert rates == pytest.approx([0.98, 0.6], abs=0.06)  # Three standard errors at 0.6.
    with pytest.raises(CautiousError, match="no entry for '1'"):
        model.predict_set(blobs.outliers(1), {0: 0.1})


def test_sampling_a_large_class_keeps_its_share_of_the_pool():
    blobs = Blobs(classes=2, columns=2)
    x, y = blobs.draw([34_000, 6000])
    calibration = CautiousClassifier(per_class=False).fit(x, y).model_.calibration
    assert calibration.rows.classes.bincount().tolist() == [8500, 5000]
    assert calibration.rows.classes[calibration.units.pooled].bincount().tolist() == [8500, 1500]


def test_one_class_and_tiny_models_still_know_what_is_novel():
    blobs = Blobs(classes=1)
    model = CautiousClassifier().fit(*blobs.draw(9))
    odd = np.concatenate([blobs.outliers(5), np.zeros((1, 64))])
    assert {row.decision for row in model.decide(odd)} == {"unknown"}
    assert not model.predict_with_reject(odd, 100)[1].any()
