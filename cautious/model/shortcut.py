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
) -> tuple[CalibrationRows, RowScores, np.ndarray]:
    """`held` with what it is scored without, its scores, and its former counts of copies.

    `queries` is the kin among `held`. The rows now at `places` `were` there in `old`'s corpus.
    """
    before, units = old.held, old.calibration.units
    assert before is not None
    moved, numbers = np.full((2, 1 + max(were.max(), len(before.table))), -1)
    moved[were], numbers[held.places] = places, np.arange(len(held))
    now, columns = numbers[moved[before.places]], moved[: len(old.density.rows)]
    copies = np.full((2, len(held)), np.nan)
    copies[:, now[now >= 0]] = np.stack([units.copies, units.pool_copies])[:, now >= 0]
    before, rows, now = before[now >= 0], old.calibration.rows[now >= 0], now[now >= 0]
    without = carried_over(before.left_out, now, columns, kin, queries, held.places)
    held, again = replace(held, without=without), np.delete(np.arange(len(held)), now)
    if len(gone := np.flatnonzero(columns < 0)):
        rows, stale = learner(old.head).losing(rows, before, old.density.classes[gone[0]])
        rows, now, again = rows[~stale], now[~stale], now[stale]
    else:
        rows = head.gaining(rows, held[now], np.delete(head.density.classes, columns)[0])
    parts = [(now, rows), (again, head.held_scores(held[again]))] if len(again) else [(now, rows)]
    return held, head.rescored(RowScores.in_order(parts, len(held))), copies
