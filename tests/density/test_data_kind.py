"""Tables keep their magnitudes, and embeddings do not lose the empty set to theirs."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from cautious import CautiousClassifier, ConformalClassifier, LinearProbe, extract, load
from cautious.density.data_kind import decide_kind
from tests.support import Blobs, empty_rate

MODELS = [CautiousClassifier(), ConformalClassifier(LinearProbe(), gate=True)]


def sized(rng, count, noise):
    """Two classes of one shape, one of them twice the size."""
    y = np.arange(count) % 2
    size = (1 + y) * np.exp(noise * rng.normal(size=count))
    return size[:, None] * (5 + rng.normal(size=(count, 80))), y


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("noise", "accuracy"), [(0, 0.99), (0.25, 0.8)])
def test_classes_that_differ_in_size(model, noise, accuracy, tmp_path):
    rng = np.random.default_rng(0)
    model.fit(*sized(rng, 600, noise)).save(tmp_path / "model")
    x, y = sized(rng, 400, noise)
    for fitted in (model, load(tmp_path / "model")):
        assert fitted.data_kind_ == "table"
        assert fitted.score(x, y) >= accuracy
        assert empty_rate(fitted, 1000 * x) == 1
    assert LinearProbe().fit(x, y).score(x, y) >= accuracy


@pytest.mark.parametrize("model", MODELS)
def test_a_guess_of_embeddings_still_refuses_other_magnitudes(model, tmp_path):
    blobs = Blobs(columns=100)
    model.fit(*blobs.draw(100)).save(tmp_path / "model")
    x = blobs.draw(20)[0]
    for fitted in (model, load(tmp_path / "model")):
        assert fitted.data_kind_ == "embeddings"
        assert empty_rate(fitted, 1000 * x) == empty_rate(fitted, x / 1000) == 1
        np.testing.assert_array_equal(fitted.predict_set(2**0.5 * x), fitted.predict_set(x))


def test_an_added_class_brings_its_own_lengths():
    blobs = Blobs(columns=100)
    (x, y), (new, truth) = blobs.draw(60), blobs.draw(50)
    model = CautiousClassifier().fit(x[y < 3], y[y < 3]).add_class(3, 50 * x[y == 3])
    assert model.predict_set(50 * new[truth == 3])[:, 3].mean() > 0.75


def test_the_evidence_for_a_table():
    x, y = Blobs(columns=100).draw(50)
    cases = {
        "counts or categories": load_digits(return_X_y=True),
        "differ widely in scale": (x * np.geomspace(1, 1000, 100), y),
        "fewer than 64": (x[:, :63], y),
    }
    for reason, (rows, labels) in cases.items():
        assert reason in str(decide_kind(rows, labels))
        assert not decide_kind(rows, labels).embedding
        assert decide_kind(rows, labels, normalize=True).embedding


@pytest.mark.parametrize("name", ["flowers", "grocery", "cifar80_train"])
@pytest.mark.parametrize("backbone", ["", "dinov2/"])
def test_real_features_are_embeddings(features, backbone, name):
    x, y = features(backbone + name)
    assert decide_kind(x, np.unique(y, return_inverse=True)[1]).embedding


def test_a_backbones_rows_need_no_evidence(photos, tiny):
    data = extract(photos / "train", **tiny)
    model = CautiousClassifier().fit(data.features, data.labels)
    assert "come from a backbone" in str(model.model_.schema.kind)
