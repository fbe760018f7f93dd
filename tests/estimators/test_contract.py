"""What every model must do, whatever its scores."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cautious import CautiousClassifier, CautiousError, ConformalClassifier, LinearProbe, load
from tests.support import Blobs

MODELS = {
    "fused": CautiousClassifier(),
    "contrast": CautiousClassifier(conformity="contrast"),
    "density, pooled": CautiousClassifier(conformity="density", per_class=False),
    "gated": ConformalClassifier(LinearProbe(), gate=True),
    "raps": ConformalClassifier(LinearProbe(), conformity="raps", raps_free=1),
}
BLOBS = Blobs()
X, NUMBERS = BLOBS.draw([60, 90, 60, 200])
Y = np.array(["007", "NA", "b", "été"])[NUMBERS]
NEW = np.concatenate([BLOBS.draw(40)[0], BLOBS.outliers(10)])


@pytest.fixture(params=MODELS)
def model(request, device):
    return clone(MODELS[request.param]).set_params(device=device).fit(X, Y)


@pytest.mark.parametrize("alpha", [0.07, 0.1, 0.5])
def test_sets_p_values_and_thresholds_agree(model, alpha):
    sets, p = model.predict_set(NEW, alpha), model.predict_p(NEW)
    assert sets.dtype == bool
    np.testing.assert_array_equal(sets, p > alpha)
    thresholds = model.set_params(alpha=alpha).thresholds_
    np.testing.assert_array_equal(sets, model.conformity_scores(NEW) >= thresholds)
    np.testing.assert_array_equal(model.credibility(NEW), p.max(1))
    np.testing.assert_array_equal(model.confidence(NEW), 1 - np.sort(p)[:, -2])
    assert (model.predict_p(NEW, smooth=True) <= p).all()
    np.testing.assert_allclose(model.predict_proba(NEW).sum(1), 1)
    np.testing.assert_array_equal(
        model.classes_[model.predict_proba(NEW).argmax(1)], model.predict(NEW)
    )


def test_order_and_batching_change_nothing(model, threads):
    order = np.random.default_rng(0).permutation(len(NEW))
    whole = model.predict_p(NEW, smooth=True)
    parts = [model.predict_p(NEW[part], smooth=True) for part in np.split(order, [1, 4, 90])]
    np.testing.assert_array_equal(np.concatenate(parts), whole[order])
    np.testing.assert_array_equal(
        model.expected_errors(NEW[order]), model.expected_errors(NEW)[order]
    )


def test_copies_give_the_same_answers(model, tmp_path):
    model.save(tmp_path / "model")
    load(tmp_path / "model").save(tmp_path / "model")
    for copy in (
        load(tmp_path / "model", model.device),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(X, Y),
    ):
        assert list(copy.decide(NEW)) == list(model.decide(NEW))
        np.testing.assert_array_equal(
            copy.predict_p(NEW, smooth=True), model.predict_p(NEW, smooth=True)
        )


def test_takes_tensors_frames_and_lists(model):
    pd = pytest.importorskip("pandas")
    expected = model.predict_set(NEW)
    frozen = NEW.copy()
    frozen.flags.writeable = False
    for x in (torch.tensor(NEW, requires_grad=True), NEW.tolist(), np.asfortranarray(NEW), frozen):
        np.testing.assert_array_equal(model.predict_set(x), expected)
    columns = [f"c{number}" for number in range(X.shape[1])]
    framed = clone(model).fit(pd.DataFrame(X, columns=columns), pd.Series(Y))
    np.testing.assert_array_equal(framed.predict_set(pd.DataFrame(NEW, columns=columns)), expected)


def test_inputs_are_not_changed(model):
    x = torch.tensor(X, dtype=torch.float32)
    before = x.clone()
    clone(model).fit(x, Y).predict_p(x)
    assert torch.equal(x, before)


def test_decisions(model):
    sets = model.predict_set(NEW)
    novel = (
        model.novelty_p(NEW) <= 0.05
        if model.model_.head.density
        else np.zeros(len(NEW), dtype=bool)
    )
    for row, prediction in enumerate(model.decide(NEW)):
        assert sorted(prediction.labels) == model.classes_[sets[row]].tolist()
        size = 0 if novel[row] else min(2, sets[row].sum())
        assert prediction.decision == ["unknown", "answer", "ambiguous"][size]
        assert prediction.answer == (prediction.labels[0] if size == 1 else None)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e200])
def test_bad_values_are_named_and_lose_nothing(model, value):
    bad, before = X.copy(), model.predict_p(NEW)
    bad[5, 2] = value
    for call in (model.predict_set, lambda x: model.calibrate(x, Y)):
        with pytest.raises(CautiousError, match="row 5, column 2"):
            call(bad)
    with pytest.raises(CautiousError, match="column 2"):
        model.fit(bad, Y)
    np.testing.assert_array_equal(model.predict_p(NEW), before)


def test_bad_arguments(model):
    for alpha in (0, 1, -0.1, np.nan, "much"):
        with pytest.raises(CautiousError, match="between 0 and 1"):
            model.predict_set(NEW, alpha)
    with pytest.raises(CautiousError, match=r"needs 999\)"):
        model.predict_set(NEW, 0.001)
    with pytest.raises(CautiousError, match="expecting 64 features"):
        model.predict_set(NEW[:, 1:])
    with pytest.raises(CautiousError, match="one for each row"):
        clone(model).fit(X, Y[1:])
    with pytest.raises(CautiousError, match="correct the label"):
        model.calibrate(X, np.where(Y == "b", "B", Y))
    with pytest.raises(CautiousError, match="no class 'z'"):
        model.calibrate(X, np.full(len(X), "z"))
    with pytest.raises(NotFittedError):
        clone(model).predict_set(NEW)


def test_in_a_pipeline(model):
    pipeline = make_pipeline(StandardScaler(), clone(model)).fit(X, Y)
    assert pipeline.score(X, Y) > 0.8
    assert pipeline[-1].predict_set(pipeline[:-1].transform(NEW)).shape == (len(NEW), 4)


@parametrize_with_checks(
    [
        CautiousClassifier(),
        ConformalClassifier(LogisticRegression(), cv=3),
        ConformalClassifier(LogisticRegression(), 0.5, per_class=False),
        ConformalClassifier(LinearProbe(), 0.5, per_class=False, gate=True),
        LinearProbe(),
    ]
)
@pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")  # Their classes are rare.
def test_scikit_learns_checks(estimator, check):
    check(estimator)
