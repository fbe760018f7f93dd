"""Rows that must not vouch for an input: strays, and the rows of a class of a photo or two.

A density believes every row. One frame of noise that is labelled "daisy" would make all noise a
daisy, and two paintings in a class would vouch for each other.
"""

import math

import numpy as np
import torch

from cautious._base.arrays import by_class, spread_out, to_numpy
from cautious._base.progress import blocks
from cautious.density.rows import Rows, Space, class_sums, distance_blocks, round_rows
from cautious.kin.kin import Kin

_ALLIES = 2  # A row is judged without so many of its nearest, so that three strays are all found.
_NEIGHBORS = 6, 24  # It is compared with a class's worth of the next ones, within these.
_FEWEST_ROWS = 16  # Fewer do not show how far apart ordinary rows are.
_SAMPLE_ROWS = 384  # These measure what is usual.
_PEERS = 1024, 5, 15  # For a suspect's class, an equal part of so many do, within these numbers.
# A stray is so many spreads more remote than the usual row. Where all rows are about equally far
# apart a spread is tiny, so it must also be so many times as remote. A table's tails are long.
_EMBEDDINGS, _TABLE = (2.3, 2), (5.5, 8)
_WIDE_CLASS = 0.5  # Against the usual row of its own class, this share of that lead is enough.
_FARTHER = 1.2  # Of the usual squared distance, since odds near their ceiling swing widely.
# A stray and its copies are at most so many photos' worth of rows, or this share of their class,
# and all strays of a class twice that. More would be a kind of object, which the class must cover.
_FEW = 4, 0.04
# Suspects are the share of the rows that is farthest from its own class's mean. Of those, the share
# that is farthest from every mean is judged, within these numbers.
_SUSPECTS, _JUDGED = 0.15, (0.25, 128, 768)
_MEAN_PAIRS = 1 << 27  # Of a suspect and a mean, at most.
_SMALL_CLASS = 8  # Rows. A larger class is answered even if they are all alike, as blanks are.


def minor_classes(kin: Kin) -> np.ndarray:
    """(n_classes,) bool: those of a photo or two and their copies, unless most rows are theirs."""
    counts = kin.rows.counts
    distinct = counts.astype(float)
    if len(small := kin[counts[kin.rows.classes] <= _SMALL_CLASS]):
        classes, copies = small.rows.classes, np.zeros(len(small))
        for ones, others, _ in small.pairs(small, loose=False, across=False):
            np.add.at(copies, ones, classes[ones] == classes[others])
        distinct -= np.bincount(classes, 1 - 1 / copies.clip(1), len(counts))
    minor = distinct.round() <= _ALLIES
    return minor & (2 * counts[minor].sum() < len(kin))


def find_strays(space: Space, rows: Rows, kin: Kin, leniency: float = 0) -> np.ndarray:
    """(n,) bool: the `rows` that fit no class. `kin` is among them. Each class keeps some."""
    classes, strays = kin.rows.classes, space.is_odd(rows)
    strays &= np.bincount(classes, ~strays)[classes] > 0
    if len(major := np.flatnonzero(~minor_classes(kin)[classes])) < _FEWEST_ROWS:
        return strays
    spreads, remoter = _EMBEDDINGS if space.normalize else _TABLE
    sample = major[np.random.default_rng(kin.settings.seed).permutation(len(major))[:_SAMPLE_ROWS]]
    asked = np.intersect1d(np.union1d(sample, _suspects(rows, classes)), major)
    distances, closest, copies = found = _neighbourhoods(rows, kin, asked, major)

    def remoteness(distances: np.ndarray) -> np.ndarray:
        """Unrelated embeddings are at most at right angles, so theirs is the odds against a fit."""
        rest = (2 - distances).clip(0.02) if space.normalize else 1
        return np.log(distances / rest)

    def beyond(distances: np.ndarray, usual: np.ndarray, share: float) -> np.ndarray:
        least = share * max((spreads - leniency) * spread, math.log(remoter))
        return (remoteness(distances) - remoteness(usual) > least) & (
            distances > _FARTHER**share * usual
        )

    ordinary = np.isin(asked, sample)
    usual, upper = _quantiles(found[:, ordinary], [0.5, 0.85], _ALLIES + 1)
    spread, unit = float(remoteness(upper) - remoteness(usual)), np.median(copies[ordinary])
    most = np.maximum(_FEW[0] * unit, _FEW[1] * kin.rows.counts).astype(int)
    lone = beyond(distances, usual, 1) & (closest > usual) & (copies <= most[classes[asked]])
    if not len(lone := np.flatnonzero(lone)):
        return strays
    lone_classes = classes[asked[lone]]
    numbers, members = np.unique(lone_classes), by_class(classes)
    each = int(np.clip(_PEERS[0] // len(numbers), *_PEERS[1:]))
    peers = [members[number][spread_out(len(members[number]), each)] for number in numbers]
    theirs = _neighbourhoods(rows, kin, np.concatenate(peers), major)
    parts = np.split(theirs, np.cumsum(list(map(len, peers)))[:-1], axis=1)
    for number, part in zip(numbers, parts, strict=True):
        usual = _quantiles(part, [0.5], 0)
        own = lone[lone_classes == number]
        own = own[beyond(distances[own], usual, _WIDE_CLASS)]
        farthest = np.argsort(-distances[own])[: 2 * most[number]]
        strays[asked[own[farthest]]] = True
    return strays


def _quantiles(neighbourhoods: np.ndarray, levels: list[float], spared: int) -> np.ndarray:
    """Of the distances, with copies counted once, and without so many of the farthest."""
    distances, _, copies = neighbourhoods
    share = max(0.5, 1 - spared / (1 / copies).sum())
    return np.quantile(
        distances, np.multiply(levels, share), weights=1 / copies, method="inverted_cdf"
    )


def _suspects(rows: Rows, classes: np.ndarray) -> np.ndarray:
    """Positions. A wrong label is far from its own class's mean too, but near another."""
    (share, fewest, most), counts = _JUDGED, np.bincount(classes).clip(1)
    if len(rows) <= _SAMPLE_ROWS + fewest:
        return np.arange(len(rows))
    sums = class_sums(rows, np.argsort(classes, kind="stable"), np.bincount(classes))
    means = (sums / sums.new_tensor(counts)[:, None]).to(rows.float_dtype)
    own = np.empty(len(rows))
    for block in blocks(len(rows), 16_384 if means.is_cuda else 256):
        own[block] = to_numpy(rows[block].points().sub_(means[classes[block]]).norm(dim=1))
    own = np.square(own * (counts / (counts - 1).clip(1))[classes])  # Without the row itself.
    far = np.argsort(-own)[
        : max(fewest, min(int(_SUSPECTS * len(rows)), _MEAN_PAIRS // len(means)))
    ]
    nearest = np.empty(len(far))
    for block, distances in distance_blocks(rows[far], round_rows(means, rows.wide)):
        distances[range(len(distances)), classes[far[block]]] = math.inf
        nearest[block] = to_numpy(distances.amin(1)).clip(max=own[far[block]])
    return far[np.argsort(-nearest)[: np.clip(int(share * len(far)), fewest, most)]]


def _neighbourhoods(rows: Rows, kin: Kin, asked: np.ndarray, major: np.ndarray) -> np.ndarray:
    """(3, n) for the rows at `asked`, without their copies and allies: the mean squared distance to
    their neighbours among the `major` rows, that to the closest, and the number of their copies.
    """
    sizes, minor = kin.rows.counts[kin.rows.classes[major]], np.delete(np.arange(len(rows)), major)
    depth = _ALLIES + int(np.clip(np.median(sizes) - _ALLIES - 1, *_NEIGHBORS))
    found, floor = np.empty((3, len(asked))), rows.rounding().median().item() or 1e-300
    for block, distances in distance_blocks(rows[asked], rows):
        distances.masked_fill_(distances <= floor, math.inf)  # Such as a common row of a table.
        for pairs in kin.pairs(kin[asked[block]], loose=False):
            distances[pairs.queries, pairs.rows] = math.inf
        distances[range(len(distances)), asked[block]] = math.inf
        copies = (distances == math.inf).sum(1, dtype=torch.int32)
        distances[:, torch.from_numpy(minor)] = math.inf
        near = distances.topk(min(depth, len(rows)), largest=False).values[:, _ALLIES:]
        near = near.double().masked_fill_(near.isinf(), math.nan)
        parts = near.nanmean(1), near[:, 0], copies
        found[:, block] = [to_numpy(part) for part in parts]
    return np.nan_to_num(found, nan=floor)
