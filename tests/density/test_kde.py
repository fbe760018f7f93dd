import sys

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris

from cautious import CautiousClassifier
from cautious._base.devices import within_memory
from cautious._base.errors import CautiousError
from cautious.density.data_kind import decide_kind
from cautious.density.reference import reference_log_density
from cautious.heads.density_fit import fit_density
from cautious.kin.kin import KinSettings
from tests.support import Blobs, log_density, unit


def fit(x, y, normalize=None, **options):
    kind = decide_kind(x, y, x.shape[1] >= 64 if normalize is None else normalize)
    order, looked_for = np.argsort(y, kind="stable"), (np.zeros_like(y), KinSettings())
    return fit_density(x[order], y[order], kind, looked_for, with_strays=True, **options)[0]


def scored(density, queries):
    return density.log_density(density.space.encode(queries)).numpy(force=True)


def test_reference_by_hand():
    rows, query = torch.tensor([[0.0], [2.0], [5.0]]), torch.tensor([[1.0]])
    assert reference_log_density(query, rows, [2, 1], 0.5)[0].tolist() == pytest.approx([-2, -32])


@pytest.mark.parametrize("counts", [[1, 1, 1], [1, 700, 3], [513, 512, 2100], [20] * 70])
@pytest.mark.parametrize(("columns", "tolerance"), [(1, 1e-5), (7, 1e-5), (200, 0.05)])
def test_agrees_with_float64(counts, columns, tolerance, device):
    blobs = Blobs(1, len(counts), columns)
    (x, y), queries = blobs.draw(counts), blobs.draw(2)[0]
    order = blobs.rng.permutation(len(y))
    density = fit(x[order], y[order], device=torch.device(device))
    place = unit if columns >= 64 else np.asarray
    expected = log_density(place(queries), place(x), y, density.bandwidth)
    assert np.abs(scored(density, queries) - expected).mean() < tolerance


def test_iris_is_within_1e_4():
    x, y = load_iris(return_X_y=True)
    density = fit(x, y)
    assert np.abs(scored(density, x) - log_density(x, x, y, density.bandwidth)).max() < 1e-4


def test_far_queries_do_not_underflow(device):
    x, y = Blobs().draw(30)
    density = fit(x, y, normalize=False, bandwidth=2.0, device=torch.device(device))
    far = x[:5] + np.array([10, 100, 1e3, 1e4, 1e9])[:, None]
    np.testing.assert_allclose(scored(density, far), log_density(far, x, y, 2.0), rtol=1 / 127)


def test_tight_clusters_keep_wide_rows():
    blobs = Blobs(spread=1e-3)
    (x, y), (queries, truth) = blobs.draw(50), blobs.draw(5)
    density = fit(x, y)
    error = scored(density, queries) - log_density(unit(queries), unit(x), y, density.bandwidth)
    assert density.space.wide
    assert np.abs(error[np.arange(len(truth)), truth]).max() < 0.01
    assert not fit(*Blobs(columns=256).draw(50)).space.wide


@pytest.mark.parametrize("columns", [3, 256])
@pytest.mark.parametrize("bandwidth", [None, 0.03])
def test_a_row_scores_the_same_in_any_batch(columns, bandwidth, device, threads):
    blobs = Blobs(2, 5, columns)
    x, y = blobs.draw([3, 1300, 40, 600, 17])
    density = fit(x, y, bandwidth=bandwidth, device=torch.device(device))
    queries = np.concatenate([blobs.draw(60)[0], blobs.outliers(11)])
    whole = scored(density, queries)
    for size in (1, 2, 7, 33, 130):
        chosen = blobs.rng.permutation(len(queries))[:size]
        np.testing.assert_array_equal(scored(density, queries[chosen]), whole[chosen])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_bandwidth_follows_the_scale_of_the_data(scale):
    x, y = Blobs(columns=5).draw(60)
    h = fit(x, y).bandwidth
    assert fit(x * scale + scale, y).bandwidth == pytest.approx(h * scale, rel=1e-4)


@pytest.mark.parametrize("gap", [None, 1000])
def test_bandwidth_is_near_scotts_where_labels_say_nothing(gap):
    x = np.random.default_rng(0).normal(size=(400, 2))
    y = np.arange(400) % (2 if gap else 1)
    scott = (y == 0).sum() ** (-1 / 6)
    assert scott / 2 < fit(x + (gap or 0) * y[:, None], y).bandwidth < 2 * scott


def test_bandwidth_ignores_near_copies():
    blobs = Blobs()
    x, y = blobs.draw(40)
    ratio = fit(*blobs.frames(x, y, 4)).bandwidth / fit(x, y).bandwidth
    assert 0.7 < ratio < 1.4


def test_running_out_of_memory_shrinks_the_block():
    def compute(part, most=3):
        if part.stop - part.start > most:
            raise torch.OutOfMemoryError
        return torch.arange(20)[part]

    assert within_memory(compute, 0, 20).tolist() == list(range(20))
    with pytest.raises(CautiousError, match="no memory"):
        within_memory(lambda part: compute(part, 0), 0, 20)


def test_a_missing_faiss_is_a_clear_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(CautiousError, match="needs FAISS"):
        CautiousClassifier(n_neighbors=8).fit(*Blobs().draw(20))
