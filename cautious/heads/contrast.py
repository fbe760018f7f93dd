"""The head of "Cautious Deep Learning": a KDE for each class, alone or against the rest."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from cautious._base.progress import blocks
from cautious._base.tensor_file import Contents, Tensors
from cautious.conformal.scores import contrast
from cautious.density.rows import Rows
from cautious.heads.blend import Measures
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_head import DensityHead, Measured
from cautious.heads.gate import Totals

_FLOOR_QUANTILE = 0.05  # ε is this quantile of the training rows' total densities.


@dataclass(frozen=True, eq=False)
class ContrastHead(DensityHead):
    """The evidence is the log density, and the familiarity is log p̂(x)."""

    conformity: str  # "contrast" or "density"
    log_floor: float = 0.0  # log ε
    key = "log_floor"

    def measures(self, rows: Rows) -> Measures:
        return _measures(self.density.log_density(rows))

    def held_measures(self, held: CalibrationRows, only: int | None = None) -> Measured:
        for block in blocks(len(held), self.density.batch_size_for(only), "calibrating"):
            log_density = held[block].log_density(self.density, only)
            yield np.arange(block.start, block.stop), _measures(log_density)

    def evidence(self, measures: Measures) -> Tensor:
        return measures.log_density

    def judged(self, evidence: Tensor, log_sums: Tensor, totals: Totals) -> tuple[Tensor, Tensor]:
        log_total = totals.log_total[:, None]
        if self.conformity == "density":  # This bound, and the last term below, hold a minor class.
            return evidence.minimum(log_total), totals.log_total
        scores = contrast(evidence, log_total, self.log_floor)
        return scores.add_((log_total - log_sums).nan_to_num_(0)), totals.log_total

    def with_gate(self, totals: Totals, odd: Tensor) -> Self:
        return replace(self, log_floor=totals.log_total.quantile(_FLOOR_QUANTILE).item())

    def pack(self, tensors: Tensors) -> float:
        return self.log_floor

    @classmethod
    def unpack(cls, contents: Contents, tensors: Tensors, density: Any) -> Self:
        return cls(density, contents["settings"]["conformity"], float(contents[cls.key]))


def _measures(log_density: Tensor) -> Measures:
    none = log_density.new_zeros(len(log_density), 1)
    return Measures(log_density, none, none)
