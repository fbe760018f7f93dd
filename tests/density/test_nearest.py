import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from cautious.density.nearest import nearest
from cautious.density.rows import Space


@pytest.mark.parametrize(("n_rows", "columns"), [(50, 64), (13_005, 64), (13_005, 8)])
def test_it_finds_what_a_plain_search_does(n_rows, columns, device):
    x = np.random.default_rng(0).normal(size=(n_rows + 40, columns))
    x[:3], x[n_rows - 1] = x[-1] + 0.1 * x[:3], x[-2]  # Three in one run, and one past the last.
    space = Space.around(torch.from_numpy(x).to(device), normalize=False)
    rows, queries = space.encode(x[:n_rows]), space.encode(x[n_rows:])
    expected = cdist(queries.points().cpu(), rows.points().cpu(), "sqeuclidean")
    distances, places = (part.cpu().numpy() for part in nearest(queries, rows, 3))
    np.testing.assert_array_equal(places, expected.argsort(1)[:, :3])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :3], atol=1e-3)
