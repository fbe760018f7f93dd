"""Calibration scores after one class has come or gone, from that class's rows alone.

Under an exact density no other class's evidence moves, so only totals and best guesses change.
"""

from dataclasses import replace

import numpy as np

from cautious.conformal.calibration import RowScores
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_head import DensityHead
from cautious.heads.kinds import learner
from cautious.kin.kin import Kin
from cautious.kin.links import carried_over
from cautious.model.model import Model


def mended(
    old: Model,
    head: DensityHead,
    kin: Kin,
    queries: Kin,
    held: CalibrationRows,
    were: np.ndarray,
    places: np.ndarray,
) -> tuple[CalibrationRows, RowScores | None]:
    """`held` with what it is scored without, and its scores, unless `old` does not tell enough.

    `queries` is the kin among `held`. The rows now at `places` `were` there in `old`'s corpus.
    """
    if (before := old.held) is None or before.without is None:
        return held, None
    moved, numbers = np.full((2, 1 + max(were.max(), len(before.table))), -1)
    moved[were], numbers[held.places] = places, np.arange(len(held))
    now, columns = numbers[moved[before.places]], moved[: len(old.density.rows)]
    before, rows, now = before[now >= 0], old.calibration.rows[now >= 0], now[now >= 0]
    without = carried_over(before.left_out, now, columns, kin, queries, held.places)
    held, again = replace(held, without=without), np.delete(np.arange(len(held)), now)
    if len(gone := np.flatnonzero(columns < 0)):
        rows, stale = learner(old.head).losing(rows, before, old.density.classes[gone[0]])
        rows, now, again = rows[~stale], now[~stale], now[stale]
    else:
        rows = head.gaining(rows, held[now], np.delete(head.density.classes, columns)[0])
    parts = [(now, rows), (again, head.held_scores(held[again]))] if len(again) else [(now, rows)]
    return held, head.rescored(RowScores.in_order(parts, len(held)))
