import numpy as np
import pytest
import torch
from scipy.stats import kstest

from cautious import singleton_error
from cautious.conformal import scores
from cautious.conformal.rejection import Budget, Selector, discoveries
from cautious.conformal.shift import shift_test
from cautious.conformal.tie_breaks import row_draws

P = torch.tensor([[0.2, 0.5, 0.3]], dtype=torch.float64)


def test_scores_by_hand():
    total, floor = torch.tensor([0.0], dtype=torch.float64), np.log(0.25)
    assert scores.margin(P)[0].tolist() == pytest.approx([-0.3, 0.2, -0.2])
    assert scores.adaptive(P, None, 0, 0)[0].tolist() == pytest.approx([-0.8, 0, -0.5])
    assert scores.adaptive(P, torch.tensor([0.5]), 0.1, 1)[0].tolist() == pytest.approx(
        [-1.1, -0.25, -0.75]
    )
    assert scores.contrast(P.log(), total, floor).exp()[0].tolist() == pytest.approx(
        [0.16, 0.4, 0.24]
    )
    assert scores.gated(P, total, floor)[0].tolist() == pytest.approx([0.16, 0.4, 0.24])


def test_draws_are_uniform_and_follow_the_content():
    rows = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    draws = row_draws(rows, 0, "a").numpy()
    assert kstest(draws, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(row_draws(rows[::-1].astype(np.float64), 0, "a"), draws[::-1])
    for other in (row_draws(rows, 1, "a"), row_draws(rows, 0, "b")):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.06


def test_the_papers_table_1():
    confidence = np.array([0.60, 0.62, 0.63, 0.65, 0.72, 0.78, 0.82, 0.90, 0.97, 0.99])
    assert np.flatnonzero(Selector(Budget(max_errors=1)).accept(1 - confidence)).tolist() == [
        7,
        8,
        9,
    ]


def test_benjamini_hochberg_steps_up():
    assert discoveries(np.array([0.07, 0.9, 0.01, 0.06]), 0.1).tolist() == [True, False, True, True]


def test_singleton_error():
    sets = np.array([[1, 1]] * 6 + [[1, 0]] * 3 + [[0, 0]], dtype=bool)
    assert singleton_error(sets, 0.1) == pytest.approx(0.25)
    assert singleton_error(sets[:6], 0.1) == 1


@pytest.mark.parametrize("rows", [30, 2000])
def test_the_shift_test_allows_for_a_small_calibration_set(rows):
    rng = np.random.default_rng(0)

    def fires(outliers):
        batch = np.concatenate([rng.random(500 - outliers), np.zeros(outliers)])
        p = (1 + np.searchsorted(np.sort(rng.random(rows)), batch)) / (rows + 1)
        return shift_test(p, rows).detected

    assert np.mean([fires(0) for _ in range(400)]) <= 0.025
    assert all(fires(150) for _ in range(20))
