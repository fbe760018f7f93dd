import warnings
from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from cautious import (
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
    evaluate,
    load,
)
from tests.support import Blobs, check_outcomes, empty_rate, outcome


def logits(rng, count, classes=6):
    y = np.arange(count) % classes
    return rng.normal(size=(count, classes)) + 2 * np.eye(classes)[y], y


@pytest.mark.promise
@pytest.mark.parametrize("conformity", ["lac", "margin", "aps", "raps"])
@pytest.mark.parametrize("per_class", [True, False])
def test_every_score_covers(conformity, per_class):
    rng, model = (
        np.random.default_rng(0),
        ConformalClassifier(conformity=conformity, per_class=per_class, raps_free=1),
    )
    results = [
        outcome(model.calibrate(*logits(rng, 6 * 19)), *logits(rng, 600)) for _ in range(100)
    ]
    check_outcomes(results, 2.3)
    assert np.mean(results, axis=0)[0] < 0.915


def test_tensors_stay_on_their_device(device, tmp_path):
    rng = np.random.default_rng(0)
    (held, y), new = logits(rng, 300), logits(rng, 100)[0]
    expected = ConformalClassifier().calibrate(softmax(held, 1), y).predict_set(softmax(new, 1))
    model = ConformalClassifier("precomputed").fit(
        *(torch.tensor(a, device=device) for a in (held, y))
    )
    model.save(tmp_path / "model")
    for fitted in (model, load(tmp_path / "model")):
        sets = fitted.predict_set(torch.tensor(new, device=device))
        assert (
            sets.device.type
            == fitted.predict_p(torch.tensor(new, device=device), True).device.type
            == device
        )
        np.testing.assert_array_equal(sets.cpu(), expected)
    assert model.predict_with_reject(torch.tensor(new, device=device), 5)[1].any()


def test_float32_scores_meet_float64_thresholds_exactly():
    held = np.column_stack([np.linspace(0.1, 0.9, 19), np.linspace(0.9, 0.1, 19)])
    model = ConformalClassifier(per_class=False, classes=["a", "b"]).calibrate(held, ["a"] * 19)
    for alpha in np.arange(1, 19) / 20:
        new = held.astype(np.float32)
        np.testing.assert_array_equal(model.predict_set(new, alpha), model.predict_p(new) > alpha)


def test_logits_and_probabilities_are_not_mixed_up():
    x, y = logits(np.random.default_rng(0), 120)
    for held, new in [(x, softmax(x, 1)), (softmax(x, 1), x)]:
        with pytest.raises(CautiousError, match="calibrated on"):
            ConformalClassifier().calibrate(held, y).predict_set(new)


def test_precomputed_columns_get_their_labels():
    pd = pytest.importorskip("pandas")
    x, y = logits(np.random.default_rng(0), 120, 3)
    names = np.array(["z", "a", "m"])
    frame = pd.DataFrame(x, columns=names)
    assert (ConformalClassifier().fit(frame, names[y]).predict(frame) == names[x.argmax(1)]).all()
    assert (
        ConformalClassifier(classes=names).fit(x, names[y]).predict(x) == names[x.argmax(1)]
    ).all()
    with pytest.raises(CautiousError, match="classes="):
        ConformalClassifier().fit(x[y < 2], names[y[y < 2]])


def test_fit_holds_out_a_quarter_and_calibrate_keeps_a_fitted_estimator(tmp_path):
    blobs = Blobs(classes=2, columns=5)
    (x, y), held = blobs.draw(200), blobs.draw(50)
    assert len(ConformalClassifier(LogisticRegression()).fit(x, y).model_.calibration.rows) == 100
    fitted = LogisticRegression().fit(x, y)
    for model in (
        ConformalClassifier(fitted).calibrate(*held),
        ConformalClassifier(FrozenEstimator(fitted)).fit(*held),
    ):
        assert len(model.model_.calibration.rows) == 100
        model.save(tmp_path / "model")
        np.testing.assert_allclose(
            load(tmp_path / "model").conformity_scores(x), fitted.predict_proba(x)
        )


@pytest.mark.promise
def test_the_gate_adds_the_empty_set_to_a_fitted_estimator():
    blobs = Blobs()
    fitted, held, odd = (
        LogisticRegression().fit(*blobs.draw(100)),
        blobs.draw(200),
        blobs.outliers(100),
    )
    gated = ConformalClassifier(fitted, gate=True).calibrate(*held)
    assert empty_rate(ConformalClassifier(fitted).calibrate(*held), odd) < 0.1
    assert empty_rate(gated, odd) == 1
    check_outcomes([outcome(gated, *blobs.draw(500))], 1.2, 0.87)


@pytest.mark.promise
def test_takes_whatever_the_estimator_takes():
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1200)
    frame = pd.DataFrame(
        {
            "word": np.where(rng.random(1200) < 0.8, y, 1 - y).astype(str),
            "size": y + rng.normal(size=1200),
        }
    )
    encode = make_column_transformer((OneHotEncoder(), ["word"]), remainder="passthrough")
    frame["word"] = "w" + frame["word"]
    cases = [
        (make_pipeline(encode, LogisticRegression()), frame),
        (LogisticRegression(), sparse.csr_matrix(encode.fit_transform(frame))),
    ]
    for estimator, x in cases:
        model = ConformalClassifier(estimator, conformity="aps").fit(x[:800], y[:800])
        figures = evaluate(model, x[800:], y[800:])
        check_outcomes([(figures["coverage"], figures["mean_size"])], 1.5, 0.84)


def test_refusals(tmp_path):
    x, y = Blobs(classes=2, columns=3).draw(60)
    with pytest.raises(CautiousError, match="no predict_proba"):
        ConformalClassifier(LinearSVC()).fit(x, y)
    with pytest.raises(CautiousError, match="gate=True needs"):
        ConformalClassifier(LogisticRegression(), conformity="aps", gate=True).fit(x, y)
    with pytest.raises(NotFittedError):
        ConformalClassifier(LogisticRegression()).calibrate(x, y)
    forest = ConformalClassifier(RandomForestClassifier(5)).fit(x, y)
    with pytest.raises(CautiousError, match="holds no code"):
        forest.save(tmp_path / "model")
    with pytest.raises(CautiousError, match="no density"):
        forest.novelty_p(x)


@pytest.mark.promise
def test_a_holdout_may_have_missing_values_if_the_estimator_takes_them():
    blobs = Blobs(classes=2, columns=20)
    held, y = blobs.draw(100)
    held[::3, 4] = np.nan
    model = ConformalClassifier(RandomForestClassifier(30, random_state=0)).fit(
        *blobs.draw(100), holdout=(held, y)
    )
    check_outcomes([outcome(model, *blobs.draw(500))], 1.3, 0.85)


@pytest.mark.promise
@pytest.mark.parametrize("gate", [False, True])
def test_cross_validation_loses_no_rows_and_keeps_copies_together(gate, tmp_path):
    results, forest = [], ExtraTreesClassifier(15, random_state=0)
    for seed in range(16):
        blobs = Blobs(seed, classes=3)
        x, y = blobs.frames(*blobs.draw(19), 3)
        model = ConformalClassifier(LinearProbe() if gate else forest, gate=gate, cv=5).fit(x, y)
        results.append(outcome(model, *blobs.draw(200)))
    check_outcomes(results, 2.4)
    assert model.model_.calibration.ranks(True).rows.tolist() == [57] * 3
    np.testing.assert_allclose(
        model.predict_proba(x), clone(model.estimator).fit(x, y).predict_proba(x), atol=1e-6
    )
    if gate:
        model.save(tmp_path / "model")
        assert empty_rate(loaded := load(tmp_path / "model"), blobs.outliers(20)) == 1
        assert loaded.calibrate(*blobs.draw(9)).model_.density.counts.tolist() == [57] * 3


def test_out_of_fold_scores_come_from_an_estimator_without_the_group():
    x, y = Blobs(classes=3, columns=4).draw([40, 40, 4])
    groups = np.where(y == 2, 0, np.arange(len(y)) % 4)
    model = ConformalClassifier(LogisticRegression(), 0.2, cv=4)
    with pytest.warns(CautiousWarning, match="Class 2 has no promise"):
        scores = model.fit(x, y, groups).model_.calibration.rows.scores
    for group in range(4):
        out = groups == group
        p = LogisticRegression().fit(x[~out], y[~out]).predict_proba(x[out & (y < 2)])
        np.testing.assert_allclose(scores[out & (y < 2)], p[range(20), y[out & (y < 2)]])
    with pytest.raises(CautiousError, match="one group"):
        model.fit(x, y, np.ones(len(y)))
    with pytest.raises(CautiousError, match="place of a holdout"):
        model.fit(x, y, holdout=(x, y))
    with pytest.raises(CautiousError, match="number of folds"):
        model.set_params(cv=1).fit(x, y)


@pytest.mark.parametrize("cv", [None, 3])
def test_fit_arguments_reach_the_estimator_with_their_rows(cv):
    seen = []

    class Recording(LogisticRegression):
        def fit(self, X, y, sample_weight=None, tag=None):
            seen.append((tag, np.array_equal(sample_weight, np.abs(X[:, 0]))))
            return super().fit(X, y, sample_weight)

    x, y = Blobs(columns=4).draw(40)
    model = ConformalClassifier(make_pipeline(Recording()), cv=cv)
    model.fit(x, y, recording__sample_weight=np.abs(x[:, 0]).tolist(), recording__tag="t" * 160)
    assert seen == [("t" * 160, True)] * (1 + (cv or 0))
    with pytest.raises(CautiousError, match="159 entries for 160 rows"):
        model.fit(x, y, recording__sample_weight=np.ones(159))
    with pytest.raises(CautiousError, match="sample_weight would change nothing"):
        ConformalClassifier().fit(x, y, sample_weight=np.ones(160))


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearProbe()])
@pytest.mark.parametrize("way", ["fit", "gate", "calibrated on an array"])
def test_reordered_columns_are_refused_after_loading_too(estimator, way, tmp_path):
    pd = pytest.importorskip("pandas")
    x, y = Blobs(columns=3).draw(60)
    frame, model = (
        pd.DataFrame(x, columns=list("abc")),
        ConformalClassifier(estimator, gate=way == "gate"),
    )
    with warnings.catch_warnings(action="ignore"):
        if way == "calibrated on an array":
            model.set_params(estimator=clone(estimator).fit(frame, y)).calibrate(x + 0.1, y)
        else:
            model.fit(frame, y)
    model.save(tmp_path / "model")
    for fitted in (model, load(tmp_path / "model")):
        np.testing.assert_array_equal(fitted.predict_set(frame), model.predict_set(frame))
        for call in (fitted.predict_set, partial(fitted.calibrate, y=y)):
            with pytest.raises(ValueError, match="feature names should match"):
                call(frame[["c", "a", "b"]] + 0.2)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize(
    ("settings", "C"), [({}, 1), ({"alpha": 4}, 0.25), ({"C": 8}, 8), ({"alpha": 0}, np.inf)]
)
def test_a_regression_is_saved_however_its_penalty_was_given(settings, C, tmp_path):
    x, y = Blobs(columns=3).draw(60)
    model = ConformalClassifier(LogisticRegression(**settings)).fit(x, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.estimator.C == C
    np.testing.assert_array_equal(loaded.predict_set(x), model.predict_set(x))
