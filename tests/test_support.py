"""The checks that the other tests rely on must fail when a promise is broken."""

import numpy as np
import pytest

from tests.support import at_least, at_most, scatter


def test_a_tolerance_does_not_grow_with_the_spread_of_the_results():
    variance = scatter(0.9, 19, 100)
    assert not at_least([0.9] * 4 + [0] * 4, 0.9, variance)
    assert not at_most([0.1] * 4 + [1] * 4, 0.1, variance)
    assert not at_least([[0.9, 0.8]] * 20, 0.9, variance)
    assert at_least([0.89] * 20, 0.9, variance)


@pytest.mark.parametrize(("rows", "inputs"), [(9, 1000), (199, 50)])
def test_scatter_is_that_of_a_conformal_threshold(rows, inputs):
    rng = np.random.default_rng(0)
    thresholds = np.sort(rng.random((20_000, rows)))[:, (rows + 1) // 10 - 1]
    coverages = rng.binomial(inputs, 1 - thresholds) / inputs
    assert coverages.var() == pytest.approx(scatter(0.9, rows, inputs), rel=0.06)
