"""Probabilities that were rounded: to bfloat16, say, or to two decimals in a spreadsheet.

Rounding makes many calibration scores equal, often to 1. A threshold there admits all of them, but
not the 0.998 that the same input gives at a finer precision. The reverse holds for a new row that
is rounded more than they were. Each row is judged alone, so its batch changes nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cautious._base.arrays import spread_out

_SAMPLE, _FEWEST = 1024, 16  # Calibration rows. Fewer could be round by chance, or typed by hand.
_DISTINCT = 0.9  # With a larger share of distinct values, rounding has moved no threshold far.
_NATIVE = 0.02  # A grid that this share of the calibration rows lies on is no sign of rounding.
_FEWEST_FOR_TENTHS = 100  # Beside fewer calibration rows, tenths are taken for typed numbers.


@dataclass(frozen=True)
class Rounding:
    dtype: torch.dtype
    decimals: int | None = None
    flushed: bool = False  # Whether small values fit float16 too, which has fewer of them.

    @classmethod
    def of(cls, rows: Tensor) -> "Rounding | None":
        """The coarsest that changes none of the (n, k) `rows`, if it has made many of their first
        column equal.
        """
        values = rows[spread_out(len(rows), _SAMPLE)].double().cpu()
        if len(values) < _FEWEST or len(values[:, 0].unique()) > _DISTINCT * len(values):
            return None
        types = torch.bfloat16, torch.float16, torch.float32, torch.float64
        dtype = next(kind for kind in types if cls(kind)(values).equal(values))
        for decimals in range(1, 7):
            if (found := cls(dtype if dtype.itemsize > 2 else types[2], decimals))(values).equal(
                values
            ):
                return found if found.step >= cls(dtype).step else cls(dtype)
        flushed = cls(torch.float16)(values).equal(values)
        return None if dtype == torch.float64 else cls(dtype, flushed=flushed)

    @property
    def step(self) -> float:
        """Between neighbouring values just under 1."""
        return torch.finfo(self.dtype).eps / 2 if self.decimals is None else 10.0**-self.decimals

    def __call__(self, values: Tensor) -> Tensor:
        """Rounded, in the type that they have, or in this one if that is wider."""
        dtype = torch.promote_types(values.dtype, self.dtype)
        if self.decimals is not None:
            values = values.double().round(decimals=self.decimals)
        return (values.half() if self.flushed else values).to(self.dtype).to(dtype)


_GRIDS = [Rounding(torch.float32, decimals) for decimals in range(7)]
_GRIDS = sorted([*_GRIDS, Rounding(torch.bfloat16), Rounding(torch.float16)], key=lambda g: -g.step)


def grids_of(rows: Tensor) -> Tensor:
    """(n,) int64: the coarsest of `_GRIDS` that each row lies on, or their number if none."""

    def first(values: Tensor) -> Tensor:
        fits = [(grid(values) == values).all(1) for grid in _GRIDS]
        return torch.stack([*fits, torch.ones_like(fits[0])]).byte().argmax(0)

    grids = first(rows[:, :2].float())  # For most rows, two columns settle it.
    if len(some := (grids < len(_GRIDS)).nonzero()[:, 0]):
        grids[some] = first(rows[some].float())
    return grids


def doubts(calibration: Tensor | None = None) -> tuple[float, ...]:
    """For each result of `grids_of`, how far rounding may have moved a value that is near 1. It is
    0 where such rows are among the `calibration`'s too, as the unanimous ones among votes are.
    """
    tenths = calibration is not None and len(calibration) >= _FEWEST_FOR_TENTHS
    # A row of 0 and 1 alone fits any grid, and is taken to have two decimals.
    steps = [0.1 if grid.decimals == 1 and tenths else min(grid.step, 0.01) for grid in _GRIDS]
    halves = torch.tensor([*steps, 0], dtype=torch.float64) / 2
    if calibration is not None:
        counts = grids_of(calibration.cpu()).bincount(minlength=len(halves))
        halves *= (counts < _NATIVE * len(calibration)) * (len(calibration) >= _FEWEST)
    return tuple(halves.tolist())


def slack(rows: Tensor, doubts: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """The numbers of the rows that may have been rounded, and how far each value may have moved."""
    halves = rows.new_tensor(doubts)[grids := grids_of(rows)]
    some = halves.nonzero()[:, 0]
    binary = rows.new_tensor([grid.decimals is None for grid in _GRIDS])[grids[some], None]
    return some, halves[some, None] * torch.where(binary > 0, 2 * rows[some], 1)
