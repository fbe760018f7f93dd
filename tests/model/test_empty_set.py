"""Inputs and data under which the empty set could be lost."""

import numpy as np
import pytest

from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe, load
from tests.support import Blobs, check_outcomes, empty_rate, outcome

MODELS = {
    "fused": CautiousClassifier(),
    "contrast": CautiousClassifier(conformity="contrast"),
    "density": CautiousClassifier(conformity="density"),
    "gated": ConformalClassifier(LinearProbe(), gate=True, cv=3),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("stray", [False, True])
def test_rows_of_zeros_or_of_another_magnitude_are_always_unknown(name, stray):
    for rng in map(np.random.default_rng, range(10)):
        y = np.arange(200) % 2
        x = rng.normal(size=(200, 100)) + 0.3 * rng.normal(size=(2, 100))[y]
        odd = np.concatenate([10_000 * x[1:5], x[1:5] / 10_000, np.zeros((1, 100))])
        x[0] *= 10_000 if stray else 1
        model = MODELS[name].fit(x, y)
        if stray and name != "gated":
            model.update(10_000 * x[5:7], y[5:7])
        assert model.data_kind_ == "embeddings"
        assert {row.decision for row in model.decide(odd)} == {"unknown"}
        assert empty_rate(model, odd) == 1


@pytest.mark.promise
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("clusters", "columns"), [(6, 64), (15, 32)])
def test_tight_clusters_keep_the_empty_set_and_are_announced(name, clusters, columns, tmp_path):
    results = []
    for rng in map(np.random.default_rng, range(3)):
        centres = rng.normal(size=(3 * clusters, columns))
        x, new = centres[np.arange(900) % len(centres)] + 0.1 * rng.normal(size=(2, 900, columns))
        y = np.arange(900) % 3
        with pytest.warns(
            CautiousWarning, match=r"tight clusters.*--near-copies 0 \(near_copies=0"
        ):
            MODELS[name].fit(x, y).save(tmp_path / "model")
        model = load(tmp_path / "model")
        assert empty_rate(model, rng.normal(size=(200, columns))) == 1
        assert (model.near_copies, model.model_.notes.caveat[:8]) == ("auto", "Coverage")
        results.append(outcome(model, new, y))
    check_outcomes(results, 1)


def test_classes_that_are_rare_for_their_copies_are_told_the_option():
    blobs = Blobs(spread=0.3)
    with pytest.warns(CautiousWarning, match=r"taken for copies.*near_copies=0"):
        model = CautiousClassifier().fit(*blobs.frames(*blobs.draw(5), 20, 0.02))
    assert model.model_.notes.caveat is None
