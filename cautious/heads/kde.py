"""The head of "Cautious Deep Learning": a Gaussian KDE for each class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious.conformal.calibration import RowScores, Scored
from cautious.conformal.scores import contrast
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.head import Head

CONFORMITIES = ("contrast", "density")


@dataclass(frozen=True, eq=False)
class KdeHead(Head):
    density: KernelDensity
    conformity: str
    log_floor: float  # log ε

    def read(self, x: Matrix, block: slice) -> Tensor:
        return take(x, block, self.density.device)

    def batch_size(self, x: Any) -> int:
        return self.density.batch_size

    def score(self, batch: Tensor) -> Scored:
        return self._scored(self.density.log_density(self.density.space.encode(batch)))

    def honest_scores(
        self, x: Any, classes: np.ndarray, held: CalibrationRows | None = None
    ) -> RowScores:
        """With `held`, which has the rows themselves, `x` is not read."""
        if held is None:
            return super().honest_scores(x, classes)
        parts = (
            RowScores.of(self._scored(log_density), classes[block])
            for block, log_density in held.log_densities(self.density)
        )
        return RowScores.collect(parts, len(held))

    def rescored(self, rows: RowScores) -> RowScores:
        """With the scores that follow from the rows' densities under this head."""
        return rows.replace(scores=self._scored(rows.own[:, None], rows.log_total).scores[:, 0])

    def _scored(self, log_density: Tensor, log_total: Tensor | None = None) -> Scored:
        log_total = log_density.logsumexp(1) if log_total is None else log_total
        if self.conformity == "density":
            return Scored(log_density, log_density, log_total)
        return Scored(log_density, contrast(log_density, log_total, self.log_floor), log_total)
