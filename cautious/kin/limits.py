"""How close two rows must be to be kin. docs/method.md describes the rules."""

from collections.abc import Iterable

import numpy as np
import torch

from cautious._base.arrays import by_class
from cautious.density.leave_out import same_group
from cautious.density.products import products
from cautious.density.rows import Rows, distance_blocks
from cautious.kin.search import Pairs
from cautious.kin.sketches import UNIT, Sketches, Whitening

_LOWEST = 0.6  # The cosine for copies where they are known to abound.
_CLEAN = 0.73, 0.85  # Elsewhere it is 4 σ, but within these.
# How many independent rows a row may take for its copies: in any data, and where copies abound.
_CHANCE = 0.02, 1.0
_HIGHEST = 0.97  # Directions in int8 resolve no more.
# For the photos of one shoot, in σ: to test for shoots, and to leave them out once they are found.
_LOOSE, _LOWEST_LOOSE = (4, 3), 0.33
_MAX_SPREADS = 0.16, 0.3  # Between and within classes. With more, look-alikes are natural.
_ABOUNDING = 0.2, 0.5  # Copies abound where such a share of all rows, or of a class, has one.
_PEAK = 0.7  # Copies lie within this share of the limit on average; mere neighbours crowd its edge.
_EVERYWHERE = 0.6  # So many rows have no mere neighbours that close.
_TAIL = 3.5  # Copies reach this many times their mean distance.
_FARTHER = 1.5  # Of the squared distance to the nearest row that is left.
# How many loose kin are left out, and the share of the rows that must then be that much farther
# from their class. A kind of object has more members than a shoot, and thins out more gently.
_SHOOT_TESTS = {12: 0.2, 64: 0.65}


def strict_limits(whitening: Whitening, counts: np.ndarray, reach: float | None) -> np.ndarray:
    """For classes of so many rows: the cosine from which two rows are kin in any data."""
    spread = max(whitening.spread, len(whitening.axes) ** -0.5)  # A small sample understates σ.
    limits = _bounded(np.clip(4 * spread, *_CLEAN), whitening.chance_level(counts, _CHANCE[0]))
    return limits if reach is None else np.minimum(limits, 1 - reach)


def unit_limits(strict: np.ndarray, reach: float | None) -> np.ndarray:
    """Where copies are rare, kin just over the `strict` limit are mostly independent look-alikes.

    Scoring without them costs little, but counting them once would give up calibration rows.
    """
    return np.minimum((1 + strict) / 2, _HIGHEST if reach is None else 1 - reach).clip(strict)


def loose_limit(whitening: Whitening, found: bool = False) -> float:
    return max(_LOOSE[found] * whitening.spread, _LOWEST_LOOSE)


def lowered(
    limits: np.ndarray,
    whitening: Whitening,
    asked: Sketches,
    found: Iterable[Pairs],
    counts: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """The limit for each class in which copies abound, low enough for the farther of them, and 1
    for the others; and whether most rows have a copy.

    found: the pairs over `limits` of the `asked` rows with other rows, in classes of `counts`.
    """
    n_pairs, gaps = np.zeros((2, len(asked)))
    for pairs in found:
        np.add.at(n_pairs, pairs.queries, 1.0)
        np.add.at(gaps, pairs.queries, 1 - pairs.cosines)
    copied = n_pairs > 0
    gaps /= np.maximum(n_pairs, 1)
    n_copied, class_gaps = (np.bincount(asked.classes, v, len(limits)) for v in (copied, gaps))
    own = np.where(n_copied > _ABOUNDING[1] * asked.counts, class_gaps / n_copied.clip(1), 0)
    overall = gaps[copied].mean() if copied.mean() >= _ABOUNDING[0] else 0.0
    gap = np.maximum(*(np.where(mean < _PEAK * (1 - limits), mean, 0) for mean in (own, overall)))
    if everywhere := bool(copied.mean() >= _EVERYWHERE):
        gap = np.maximum(gap, overall)
    wanted = _bounded(
        np.maximum(1 - _TAIL * gap, _LOWEST), whitening.chance_level(counts, _CHANCE[1])
    )
    return np.where(gap > 0, np.minimum(limits, wanted), 1), everywhere


def in_shoots(
    whitening: Whitening, sketches: Sketches, rows: Rows, asking: np.ndarray, limits: np.ndarray
) -> bool:
    """Whether, with their copies gone, many rows at `asking` still lean on a few loose kin."""
    if whitening.spread > _MAX_SPREADS[0] or whitening.own_spread > _MAX_SPREADS[1]:
        return False
    members, loose = by_class(sketches.classes), loose_limit(whitening)
    leaning = np.zeros(len(_SHOOT_TESTS))
    for number, places in enumerate(by_class(sketches.classes[asking])):
        if len(places) and loose < limits[number]:
            own = members[number] if sketches.order is not None else _span(members[number])
            some = asking[places]
            leaning += _leaning(
                sketches[some], rows[some], sketches[own], rows[own], limits[number], loose
            )
    shares = np.array(list(_SHOOT_TESTS.values()))
    errors = np.sqrt(shares * (1 - shares) / len(asking))
    return bool((leaning / len(asking) > shares + 1.5 * errors).any())


def _leaning(
    asked: Sketches, queries: Rows, own: Sketches, rows: Rows, limit: float, loose: float
) -> np.ndarray:
    """For each of `_SHOOT_TESTS`, how many queries are much farther from their class, `rows`."""
    counts = np.zeros(len(_SHOOT_TESTS))
    for block, distances in distance_blocks(queries, rows):
        dots = products(asked.traits.directions[block], own.traits.directions)
        copies = dots > limit * UNIT**2
        if asked.groups.any():
            copies |= same_group(asked.traits.groups[block, None], own.traits.groups)
        distances = distances.cpu().masked_fill_(copies, torch.inf)
        nearest = distances.amin(1)
        closest = dots.masked_fill_(copies, 0).topk(min(max(_SHOOT_TESTS), len(own)))
        # A row that is no loose kin is stood in for by the closest, which is one if any is.
        kin = closest.values > loose * UNIT**2
        places = torch.where(kin, closest.indices, closest.indices[:, :1])
        for test, depth in enumerate(_SHOOT_TESTS):
            left = distances.scatter_(1, places[:, :depth], torch.inf).amin(1)
            counts[test] += (kin[:, 0] & (left > _FARTHER * nearest) & left.isfinite()).sum().item()
    return counts


def _span(positions: np.ndarray) -> slice:
    return slice(positions[0], positions[-1] + 1)


def _bounded(limits: np.ndarray, chance: np.ndarray) -> np.ndarray:
    return np.maximum(limits, chance).clip(max=_HIGHEST)
