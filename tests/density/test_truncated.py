import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from cautious import CautiousClassifier, load
from tests.support import Blobs, check_outcomes, empty_rate, outcome

pytest.importorskip("faiss")


def test_is_the_larger_of_the_neighbours_sum_and_jensens_bound(device):
    blobs = Blobs(classes=5, columns=6)
    (x, y), queries = blobs.draw(60), blobs.draw(20)[0]
    model = CautiousClassifier(n_neighbors=12, bandwidth=1.0, device=device).fit(x, y)
    distances = cdist(queries, x, "sqeuclidean")
    near = distances <= np.sort(distances)[:, 11:12]
    sums = [logsumexp(np.where(near & (y == c), -distances / 2, -np.inf), axis=1) for c in range(5)]
    jensen = [-distances[:, y == c].mean(1) / 2 for c in range(5)]
    expected = np.maximum(np.transpose(sums) - np.log(60), np.transpose(jensen))
    # The 8-bit index may swap the twelfth neighbour for the thirteenth.
    assert (np.abs(model.log_density(queries) - expected) < 1e-5).mean() > 0.9


def test_is_a_lower_bound_that_a_batch_does_not_change(device):
    blobs = Blobs(classes=6, columns=160)
    (x, y), queries = blobs.draw(2000), blobs.draw(20)[0]
    model = CautiousClassifier(n_neighbors=32, bandwidth=0.2, device=device).fit(x, y)
    truncated = model.log_density(queries)
    exact = CautiousClassifier(bandwidth=0.2, device=device).fit(x, y).log_density(queries)
    assert len(model.model_.density.truncation.index.centroids) > 1
    assert np.isfinite(truncated).all()
    assert (truncated <= exact + 0.05).all()
    np.testing.assert_allclose(model.log_density(queries[7:10]), truncated[7:10], rtol=1e-12)


@pytest.mark.promise
@pytest.mark.parametrize("frames", [1, 30])
def test_covers_at_16_neighbours_and_19_rows(frames):
    results = []
    for seed in range(60 // min(frames, 3)):
        blobs = Blobs(seed, classes=6)
        model = CautiousClassifier(n_neighbors=16).fit(*blobs.frames(*blobs.draw(19), frames, 0.01))
        assert np.isfinite(model.thresholds_).all()
        assert empty_rate(model, blobs.outliers(20)) == 1
        results.append(outcome(model, *blobs.draw(100)))
    check_outcomes(results, 3)


def test_the_index_follows_classes_and_the_model_file(tmp_path):
    blobs = Blobs(classes=4, columns=100)
    (x, y), queries = blobs.draw(50), blobs.draw(30)[0]
    model = CautiousClassifier(n_neighbors=500).fit(x[y != 1], y[y != 1])
    exact = CautiousClassifier(bandwidth=model.bandwidth_).fit(x[y != 1], y[y != 1])
    for changing in (model, exact):
        changing.add_class(1, x[y == 1]).remove_class(0)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").predict_p(queries), model.predict_p(queries)
    )
    np.testing.assert_allclose(model.log_density(queries), exact.log_density(queries), atol=1e-3)
