"""The head of "Cautious Deep Learning": a Gaussian KDE for each class."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.sums import row_log_sums
from cautious.conformal.calibration import RowScores, Scored
from cautious.conformal.scores import contrast, log_add
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_head import DensityHead


@dataclass(frozen=True, eq=False)
class KdeHead(DensityHead):
    """The evidence is the log density. The one total, log p̂(x), is also the familiarity."""

    density: KernelDensity
    conformity: str
    log_floor: float  # log ε
    n_totals = 1

    def score(self, batch: Tensor) -> Scored:
        return self._scored(self.density.log_density(self.density.space.encode(batch)))

    def held_batches(self, held: CalibrationRows) -> Iterator[tuple[np.ndarray, Scored]]:
        for block, log_density in held.log_densities(self.density):
            yield np.arange(block.start, block.stop), self._scored(log_density)

    def rescored(self, rows: RowScores) -> RowScores:
        scored = self._scored(rows.own[:, None], rows.totals[:, 0])
        return rows.replace(scores=scored.scores[:, 0], familiarity=rows.totals[:, 0].clone())

    def one_class(self, held: CalibrationRows, number: int) -> tuple[Tensor, Tensor]:
        log_density = held.class_log_density(self.density, number)
        return log_density, log_density[:, None]

    def added(self, totals: Tensor, more: Tensor) -> Tensor:
        return log_add(totals, more)

    def subtracted(self, totals: Tensor, gone: Tensor) -> tuple[Tensor, Tensor]:
        share = (gone - totals).exp()
        return totals + (-share).log1p(), ~torch.lt(share[:, 0], 0.5)

    def _scored(self, log_density: Tensor, log_total: Tensor | None = None) -> Scored:
        log_total = row_log_sums(log_density) if log_total is None else log_total
        scores = log_density
        if self.conformity == "contrast":
            scores = contrast(log_density, log_total, self.log_floor)
        return Scored(log_density, scores, log_total, log_total[:, None])
