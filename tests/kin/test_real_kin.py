"""Kin in real features, through both backbones."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier

from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe, load
from tests.support import check_outcomes, empty_rate, outcome

BACKBONES = ["", "dinov2/"]


def halves(features, backbone, copies, columns=None, repeats=8):
    (x, y), crops = features(f"{backbone}flowers"), features(f"{backbone}flowers_crops")[0]
    x = np.concatenate([x, crops]).astype(np.float32)
    x = x if columns is None else PCA(columns, random_state=0).fit(x[:600]).transform(x)
    for seed in range(repeats):
        train, test = np.split(np.random.default_rng(seed).permutation(600), 2)
        rows = (train + 600 * np.arange(copies + 1)[:, None]).ravel()
        yield (x[rows], y[rows % 600]), (x[test], y[test])


@pytest.mark.promise
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("columns", [None, 32])
def test_cropped_copies(features, backbone, copies, columns):
    results = [
        outcome(CautiousClassifier().fit(*train), *test)
        for train, test in halves(features, backbone, copies, columns)
    ]
    check_outcomes(results, 1.05 if backbone else 1.7)


@pytest.mark.promise
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("estimator", [LinearProbe(), RandomForestClassifier(40, random_state=0)])
def test_cropped_copies_around_a_classifier(features, backbone, estimator):
    results = [
        outcome(ConformalClassifier(estimator).fit(*train), *test)
        for train, test in halves(features, backbone, 2, repeats=6)
    ]
    check_outcomes(results, 1.4 if backbone else 2.6)


@pytest.mark.promise
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_holdout_of_crops_of_the_training_photos(features, backbone):
    results = [
        outcome(CautiousClassifier().fit(x[:300], y[:300]).calibrate(x[300:], y[300:]), *test)
        for (x, y), test in halves(features, backbone, 1)
    ]
    check_outcomes(results, 1.1 if backbone else 1.9)


@pytest.mark.promise
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.filterwarnings("ignore:.*guaranteed only to")
def test_grocery_shoots(features, backbone):
    with pytest.warns(CautiousWarning, match="in shoots"):
        model = CautiousClassifier().fit(*features(f"{backbone}grocery"))
    check_outcomes([outcome(model, *features(f"{backbone}grocery_shifted"))], 5, 0.8)


@pytest.mark.parametrize("damage", ["second label", "zeros"])
@pytest.mark.filterwarnings("ignore:.*all zeros")
def test_a_few_bad_rows_cost_few_answers_and_no_empty_sets(features, damage):
    (x, y), rng = features("imagenet20_train"), np.random.default_rng(0)
    some = rng.permutation(len(y))[:200]
    labels = np.unique(y)
    others = labels[(np.searchsorted(labels, y[some]) + rng.integers(1, 20, 200)) % 20]
    x, y = np.concatenate([x, x[some] * (damage != "zeros")]), np.concatenate([y, others])
    model = CautiousClassifier().fit(x, y)
    decisions = [row.decision for row in model.decide(features("imagenet20_test")[0])]
    assert decisions.count("answer") > 0.8 * len(decisions)
    assert empty_rate(model, features("paintings")[0]) > 0.8


@pytest.mark.promise
def test_test_fraction_reports_what_fresh_photos_get(features, cli, tmp_path):
    reported, fresh = [], []
    for (x, y), test in halves(features, "", 2, repeats=6):
        np.savez(tmp_path / "rows", features=x, labels=y)
        printed = cli(
            "calibrate", tmp_path / "rows.npz", "-o", tmp_path / "m", "--test-fraction", 0.3
        ).out
        reported.append(float(printed.partition("\ncoverage")[2].split()[0]))
        fresh.append(outcome(load(tmp_path / "m"), *test))
    check_outcomes(fresh, 1.8)
    assert np.mean(reported) == pytest.approx(np.mean(fresh, axis=0)[0], abs=0.04)


def test_a_wrapped_classifier_keeps_a_clean_holdout_and_drops_crops(features):
    model = ConformalClassifier(LinearProbe())
    model.fit(*features("imagenet20_train"), holdout=features("imagenet20_holdout"))
    assert len(model.model_.calibration) > 0.97 * 580
    (x, y), crops = features("flowers"), features("flowers_crops")[0]
    model.fit(x[::2], y[::2], holdout=(x[1::2], y[1::2]))
    with pytest.warns(CautiousWarning, match="near-copies of them"):
        model.calibrate(np.concatenate([x[1::2], crops[:600:2]]), np.concatenate([y[1::2], y[::2]]))
    assert 230 < len(model.model_.calibration) < 330
