"""Probabilities that were rounded: to bfloat16, say, or to two decimals in a spreadsheet.

Rounding makes many calibration scores equal, often to 1. A threshold there admits all of them, but
not the 0.998 that the same input gives at a finer precision.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cautious._base.arrays import spread_out

_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
_DECIMALS = range(1, 7)
_SAMPLE, _FEWEST = 1024, 16  # Values. Fewer could be round by chance, or typed by hand.
_DISTINCT = 0.9  # With a larger share of distinct values, rounding has moved no threshold far.


@dataclass(frozen=True)
class Rounding:
    dtype: torch.dtype
    decimals: int | None = None
    flushed: bool = False  # Whether small values fit float16 too, which has fewer of them.

    @classmethod
    def of(cls, values: Tensor, more: Tensor | None = None) -> "Rounding | None":
        """The coarsest that changes none of the (n,) `values`, nor of `more`, if it has made many
        of the `values` equal.
        """
        values = _sample(values)
        if len(values) < _FEWEST or len(values.unique()) > _DISTINCT * len(values):
            return None
        values = values if more is None else torch.cat([values, _sample(more)])
        dtype = next(kind for kind in _TYPES if cls(kind)(values).equal(values))
        finer = cls(dtype if dtype.itemsize > 2 else torch.float32)
        for decimals in _DECIMALS:
            if (found := cls(finer.dtype, decimals))(values).equal(values):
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

    def upper(self, values: Tensor) -> Tensor:
        """The most that these rounded values can have been."""
        return values * (1 + self.step) if self.decimals is None else values + self.step / 2

    def __str__(self) -> str:
        name = str(self.dtype).removeprefix("torch.")
        return name if self.decimals is None else f"{self.decimals} decimals"


def coarser(outputs: Tensor, calibrated: Rounding | None) -> Rounding | None:
    """The rounding of a batch of probabilities as it was given, if it is coarser than that."""
    if outputs.dtype in _TYPES[:2]:
        found: Rounding | None = Rounding(outputs.dtype)
    else:
        values = outputs[: -(-_SAMPLE // outputs.shape[1])].flatten()
        telling = len(outputs) >= _FEWEST or ((values > 0) & (values < 1)).sum() >= _FEWEST
        found = Rounding.of(values) if telling else None
        # Rows of 0 and 1 alone fit any rounding, and so the calibration's, if it has one.
        found = None if calibrated and not values.frac().any() else found
    finest = max(Rounding(torch.float32).step, calibrated.step if calibrated else 0)
    return found if found and found.step > finest else None


def _sample(values: Tensor) -> Tensor:
    return values[spread_out(len(values), _SAMPLE)].double().cpu()
