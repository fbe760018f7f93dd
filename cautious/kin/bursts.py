"""Bursts that make up most of a class. They pull its mean onto themselves, and so would hide."""

import numpy as np

from cautious._base.arrays import by_class, spread_out
from cautious.density.rows import Rows, squared_distances

_SAMPLE_ROWS = 32
_FEWEST_ROWS = 24
# In the median squared distance from a class's centre: a burst's rows lie within the first, and
# the other rows beyond the second. A class with heavy tails has many in between.
_INSIDE, _OUTSIDE = 3, 10
_FEWEST_OUTSIDE = 5
_FAR = 30  # Times the squared distance from the centre that all rows but a few are within.
_OUTLIERS = 0.1  # Where all classes are as tight, a smaller share outside is taken for outliers.


def representative(rows: Rows, classes: np.ndarray) -> np.ndarray:
    """(n,) bool: all rows, with a burst that is over half of its class thinned to a third, and
    without the few that lie so far out that they would drag its mean away from all others.
    """
    norms = rows.norms.numpy(force=True)
    far = norms > _FAR * np.quantile(norms, max(0.5, min(0.99, 1 - 4 / len(norms))))
    kept = ~far | (2 * np.bincount(classes, far) >= np.bincount(classes))[classes]
    members = [own for own in by_class(classes) if len(own) >= _FEWEST_ROWS]
    if not members:
        return kept
    found = [_centre(rows, own) for own in members]
    centres, scales = rows[np.array([at for at, _ in found])], np.array([a for _, a in found])
    for number, own in enumerate(members):
        together = own[-1] - own[0] == len(own) - 1
        theirs = rows[slice(own[0], own[-1] + 1) if together else own]
        distances = squared_distances(theirs, centres[number : number + 1])[:, 0].numpy(force=True)
        inside, outside = (
            distances <= _INSIDE * scales[number],
            distances > _OUTSIDE * scales[number],
        )
        if len(strays := own[outside]) < max(_FEWEST_OUTSIDE, 5 * int((~inside & ~outside).sum())):
            continue
        # Rows in the midst of another class are misfiled, and no sign of this one's true extent.
        others = squared_distances(rows[strays], centres).numpy(force=True)
        count = (others > _OUTSIDE * np.minimum(scales, _INSIDE * scales[number])).all(1).sum()
        unusual = scales.max() > _INSIDE * scales[number]
        if count >= max(_FEWEST_OUTSIDE, 0 if unusual else _OUTLIERS * len(own)):
            kept[own[inside][len(strays) // 2 :]] = False
    return kept


def _centre(rows: Rows, positions: np.ndarray) -> tuple[int, float]:
    """Of a sample, the row with the least median squared distance to the rest, and that median."""
    chosen = positions[spread_out(len(positions), _SAMPLE_ROWS)]
    sample = rows[chosen]
    least, place = squared_distances(sample, sample).median(1).values.min(0)
    return int(chosen[int(place)]), max(least.item(), sample.rounding()[place].item())
