import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from cautious.conformal.ranks import Ranks, rank, rows_needed

hypothesis, st = map(pytest.importorskip, ["hypothesis", "hypothesis.strategies"])


def ranks_of(scores, strata=None, n_strata=1, weight=1.0):
    scores = torch.tensor(scores, dtype=torch.float64)
    strata = None if strata is None else torch.tensor(strata)
    return Ranks(scores, torch.full_like(scores, weight), strata, n_strata)


def test_rank_is_the_exact_floor():
    for percent in range(1, 100):
        for rows in range(1, 320):
            assert rank(percent / 100, rows) == math.floor(Fraction(percent, 100) * (rows + 1))


def test_a_threshold_is_the_score_at_that_rank():
    sizes = np.arange(1, 320)
    scores = np.concatenate([np.arange(1, size + 1) for size in sizes])
    ranks = ranks_of(scores, np.repeat(sizes - 1, sizes), len(sizes))
    for percent in range(1, 100):
        expected = [percent * (size + 1) // 100 or -math.inf for size in sizes.tolist()]
        assert ranks.thresholds(np.full(len(sizes), percent / 100)).tolist() == expected


@pytest.mark.parametrize(
    ("alpha", "rows"), [(0.1, 9), (0.05, 19), (0.04, 24), (1 / 3, 2), (0.9, 1), (0.03, 33)]
)
def test_rows_needed(alpha, rows):
    assert rows_needed(alpha) == rows


def test_p_values_by_hand():
    ranks, scores = ranks_of([1, 2, 2, 5]), torch.tensor([[0.0, 2, 3, 9]])
    assert ranks.p_values(scores)[0].tolist() == [1 / 5, 4 / 5, 4 / 5, 1]
    smoothed = ranks.p_values(scores, torch.tensor([0.5]))[0].tolist()
    assert smoothed == pytest.approx([0.5 / 5, 2.5 / 5, 3.5 / 5, 4.5 / 5])


def test_copies_count_once():
    once, fourfold = ranks_of(np.arange(14)), ranks_of(np.arange(14).repeat(4), weight=0.25)
    for alpha in np.arange(7, 99)[:, None] / 100:
        assert once.thresholds(alpha) == fourfold.thresholds(alpha)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=150)
@hypothesis.given(
    st.lists(st.lists(st.integers(-5, 5), max_size=80), min_size=1, max_size=4).filter(any),
    st.floats(0.001, 0.999) | st.integers(1, 19).map(lambda step: step * 0.05),
    st.sampled_from([1.0, 0.3]),
)
def test_a_set_is_where_p_exceeds_alpha(strata, alpha, weight):
    numbers = [number for number, scores in enumerate(strata) for _ in scores]
    ranks = ranks_of(np.concatenate(strata), numbers, len(strata), weight)
    queries = torch.arange(-6, 6.5, 0.5, dtype=torch.float64)[:, None].expand(-1, len(strata))
    p = ranks.p_values(queries)
    short = (ranks.floors > alpha) & (1 / (ranks.rows + 1) <= alpha)
    levels = torch.tensor(np.where(short, ranks.floors, alpha))
    assert torch.equal(queries >= ranks.thresholds(np.full(len(strata), alpha)), p > levels)
    assert (p >= torch.tensor(1 / (ranks.units + 1))).all()
    if weight == 1:
        counts = [
            [(1 + sum(s <= q for s in scores)) / (len(scores) + 1) for scores in strata]
            for q in queries[:, 0].tolist()
        ]
        assert p.tolist() == counts


def test_each_unit_weighs_the_same_whatever_its_size():
    scores, weights = torch.tensor([[1, 2, 3, 4, 5, 6], [0.25, 0.25, 1, 0.25, 0.25, 1]]).double()
    ranks, queries = Ranks(scores, weights), torch.tensor([[0.0, 1, 3, 5, 9]])
    assert ranks.p_values(queries)[0].tolist() == [1 / 4, 1.25 / 4, 2.5 / 4, 3 / 4, 1]
    assert ranks.thresholds(np.array([0.4])).item() == 3
