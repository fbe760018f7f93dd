"""A fitted model is whole at every moment, whatever happens to its estimator."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
    extract,
    load,
    read_features,
)
from tests.estimators.test_wrapper import logits
from tests.support import Blobs


class Mine(CautiousClassifier):
    def __init__(self, alpha=0.1, *, shift=0.0):
        super().__init__(alpha)
        self.shift = shift

    def predict_set(self, X, alpha=None):
        return super().predict_set(X + self.shift, alpha)


def test_a_pending_decide_keeps_its_model():
    blobs = Blobs(columns=5, spread=0.2)
    model, x = CautiousClassifier().fit(*blobs.draw(30)), blobs.draw(700)[0]
    expected, untouched, started = list(model.decide(x)), model.decide(x), model.decide(x)
    first = next(started)
    model.remove_class(0).set_params(alpha=0.5)
    assert list(untouched) == [first, *started] == expected


def test_other_threads_see_one_model_or_the_other_and_lose_no_change():
    blobs = Blobs(classes=8, columns=16, spread=0.05)
    x, y = blobs.draw(20)
    model, asked = CautiousClassifier().fit(x[y >= 4], y[y >= 4]), y >= 4

    def change(label):
        for _ in range(5):
            model.add_class(label, x[y == label], alpha=0.2).remove_class(label)
        model.add_class(label, x[y == label], alpha=0.2)

    with ThreadPoolExecutor(4) as pool:
        changes = [pool.submit(change, label) for label in range(4)]
        while not all(one.done() for one in changes):
            assert (model.predict(x[asked]) == y[asked]).all()
            assert [row.best for row in model.decide(x[asked])] == y[asked].tolist()
    assert [one.exception() for one in changes] == [None] * 4
    assert model.classes_.tolist() == list(range(8))


def test_settings_wait_for_the_next_fit_or_calibration(tmp_path):
    rng = np.random.default_rng(0)
    held, x = logits(rng, 300), logits(rng, 100)[0]
    model = ConformalClassifier(conformity="raps").calibrate(*held)
    before = model.predict_p(x)
    model.set_params(randomize=False, raps_penalty=1, conformity="aps", outputs="probabilities")
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(model.predict_p(x), before)
    np.testing.assert_array_equal(load(tmp_path / "model").predict_p(x), before)

    blobs = Blobs()
    train, held = blobs.draw(30), blobs.draw(30)
    kde = CautiousClassifier().fit(*train).set_params(conformity="density").calibrate(*held)
    fresh = CautiousClassifier(conformity="density").fit(*train, holdout=held)
    np.testing.assert_array_equal(kde.thresholds_, fresh.thresholds_)
    with pytest.raises(CautiousError, match="bandwidth cannot change"):
        kde.set_params(bandwidth=3).calibrate(*held)


def test_calibrate_uses_the_estimator_that_is_set_now():
    blobs = Blobs(columns=5)
    (x, y), held = blobs.draw(80), blobs.draw(30)
    first, second = LogisticRegression().fit(x, y), LogisticRegression().fit(x[::9], y[::9])
    for model in (
        ConformalClassifier(first).calibrate(*held),
        ConformalClassifier(first).fit(x, y),
    ):
        model.set_params(estimator=second).calibrate(*held)
        np.testing.assert_array_equal(model.conformity_scores(x), second.predict_proba(x))
    before = model.predict_p(x)
    second.fit(x, 3 - y)
    np.testing.assert_array_equal(model.predict_p(x), before)
    assert model.calibrate(*held).score(x, y) < 0.2

    trained = pickle.loads(pickle.dumps(ConformalClassifier(LogisticRegression(alpha=2)).fit(x, y)))
    assert trained.calibrate(*held).score(x, y) > 0.7
    with pytest.raises(NotFittedError, match="call fit"):
        trained.set_params(estimator__alpha=0.5).calibrate(*held)


def test_a_subclass_reloads_as_itself_or_not_at_all(tmp_path, cli):
    x, y = Blobs().draw(30)
    model = Mine(0.2, shift=0.5).fit(x, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (type(loaded), loaded.get_params()) == (Mine, model.get_params())
    np.testing.assert_array_equal(loaded.predict_set(x), model.predict_set(x))
    cli("classes", "list", tmp_path / "model", fails="saved by a Mine")
    other = type("Gone", (Mine,), {})
    other().fit(x, y).save(tmp_path / "model")
    other.__qualname__ = "Renamed"
    with pytest.raises(CautiousError, match="does not define"):
        load(tmp_path / "model")
    with pytest.raises(CautiousError, match="holds no code"):
        ConformalClassifier(type("Probe", (LinearProbe,), {})()).fit(
            x[:, :9], y, holdout=(x[:, :9] + 0.5, y)
        ).save(tmp_path / "model")


def test_rows_keep_their_backbone(photos, tiny, model_path, tmp_path):
    model = load(model_path)
    extract(photos / "test", tmp_path / "store", **tiny, resize="pad")
    stored, x = (
        read_features(tmp_path / "store").features,
        extract(photos / "test", **tiny, resize="pad").features,
    )
    for rows in (
        x.copy(),
        x.astype(np.float64),
        np.copy(x),
        copy.copy(x),
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
        np.concatenate([x, x[:3]]),
        np.vstack([x[0], x[1]]),
        np.take(x, [1, 2], axis=0),
        stored[:5],
        stored[[1, 2]].astype("f4"),
    ):
        with pytest.raises(CautiousError, match="these features come from"):
            model.predict_set(rows)
    with pytest.raises(CautiousError, match="these features come from"):
        np.concatenate([x, extract(photos / "test", **tiny).features])
    assert getattr(2 * x, "backbone", None) is None


@pytest.mark.parametrize(
    "model", [CautiousClassifier(), ConformalClassifier(LinearProbe()), LinearProbe()]
)
def test_the_rows_are_called_x_in_capitals(model):
    x, y = Blobs(columns=5, spread=0.3).draw(60)
    assert (model.fit(X=x, y=y).predict(X=x) == y).mean() > 0.9


def test_no_argument_is_silently_ignored():
    x, y = Blobs(columns=4).draw(60)
    with pytest.warns(CautiousWarning, match="only the holdout is used"):
        ConformalClassifier().fit(x, y, holdout=(x + 5 * np.eye(4)[y], y))
    with pytest.warns(CautiousWarning, match="paths are for explain"):
        ConformalClassifier(LinearProbe()).fit(x, y, paths=list(map(str, y)))
    with pytest.raises(CautiousError, match='describe "precomputed"'):
        ConformalClassifier(LinearProbe(), classes=[3, 2, 1, 0]).fit(x, y)
    with pytest.raises(CautiousError, match="no holdout"):
        CautiousClassifier().fit(x, y).add_class(9, x, holdout_groups=y)
