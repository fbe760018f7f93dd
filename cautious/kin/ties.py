"""Whether equal rows are copies of one observation, or independent ones that agree by chance."""

from typing import Any

import numpy as np

from cautious._base.arrays import occurrences, spread_out, to_numpy
from cautious._base.inputs import count_rows, read_rows, row_hashes
from cautious._base.progress import blocks
from cautious.density.rows import Rows

_SAMPLE_ROWS = 4096
_UNLIKELY = 0.05  # A row with fewer expected twins than this should have none.
_FEWEST_UNLIKELY = 10


def contents_of(x: Any) -> np.ndarray:
    """(n,) int64, never 0, and the same for equal rows."""
    parts = [row_hashes(_read(x, block)) for block in blocks(count_rows(x), 1024)]
    return np.concatenate(parts).view(np.int64) | 1


def ties_by_chance(x: Any, classes: np.ndarray, contents: np.ndarray) -> bool:
    """Whether the rows fill so much of a grid that some are equal by chance, and none was copied.

    Among distinct rows, a column of measurements repeats next to no value, however often the rows
    themselves were copied.
    """
    firsts = np.unique(contents, return_index=True)[1]
    if len(firsts) == len(contents):
        return False
    distinct = _cells(x, np.sort(firsts)[spread_out(len(firsts), _SAMPLE_ROWS)])
    if distinct is None or distinct.shape[1] == 1:  # There is no grid to judge by.
        whole = distinct is not None and distinct.dtype.kind != "U" and not (distinct % 1).any()
        return bool(whole) or 10 * len(firsts) <= len(contents)
    twins = _repeats(distinct) - 1
    chance = np.prod(twins.mean(0) / max(1, len(distinct) - 1))
    if chance * len(firsts) * (len(firsts) - 1) < 1:
        return False
    # A discrete table can be oversampled too. Then even its unlikely rows have twins.
    chosen = spread_out(len(contents), _SAMPLE_ROWS)
    expected = len(contents) * np.prod(_repeats(_cells(x, chosen)) / len(chosen), axis=1)
    unlikely = chosen[expected < _UNLIKELY]
    counts = np.bincount(classes[unlikely])
    twinned = np.bincount(classes[unlikely], occurrences(contents)[unlikely] > 1)
    return not ((counts >= _FEWEST_UNLIKELY) & (2 * twinned > counts)).any()


def _read(x: Any, block: slice) -> Any:
    if not isinstance(x, Rows):
        return read_rows(x, block)
    return np.column_stack([to_numpy(x.values[block]), to_numpy(x.scales[block].float())])


def _cells(x: Any, positions: np.ndarray) -> Any:
    """These rows as (n, n_columns) numbers or texts; None if `x` has no columns to read."""
    rows = read_rows(x, positions)
    if hasattr(rows, "toarray") or (isinstance(rows, list) and len(set(map(np.shape, rows))) > 1):
        return None
    cells = to_numpy(rows)
    if cells.ndim != 2:
        return None
    return cells if cells.dtype.kind in "biuf" else cells.astype(str)


def _repeats(cells: np.ndarray) -> np.ndarray:
    """(n, n_columns): how many rows have each cell's value in its column."""
    return np.stack([occurrences(column) for column in cells.T], axis=1)
