"""What every head offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from cautious._base.inputs import count_rows
from cautious._base.progress import blocks
from cautious.conformal.calibration import RowScores, Scored
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows

_BATCH_VALUES = 1 << 20


class Head(ABC):
    """Features to scores. A head never changes, and knows nothing of labels or thresholds."""

    density: KernelDensity | None  # With one, inputs have a novelty and nearest training rows.
    n_totals: ClassVar[int] = 0  # The columns of a `Scored`'s totals.

    @abstractmethod
    def read(self, x: Any, block: slice) -> Any:
        """A batch of `x`, in the form that `score` takes."""

    @abstractmethod
    def score(self, batch: Any) -> Scored: ...

    @abstractmethod
    def batch_size(self, x: Any) -> int: ...

    def batches(self, x: Any, what: str) -> Iterator[tuple[slice, Any]]:
        for block in blocks(count_rows(x), self.batch_size(x), what):
            yield block, self.read(x, block)

    def honest_scores(
        self, x: Any, classes: np.ndarray, held: CalibrationRows | None = None
    ) -> RowScores:
        """The scores of labelled rows, as new inputs would get them.

        `held` has the same rows, with the training rows that each must be scored without.
        """
        parts = (
            RowScores.of(self.score(batch), classes[block])
            for block, batch in self.batches(x, "calibrating")
        )
        return RowScores.collect(parts, len(classes))

    def probabilities(self, evidence: Tensor) -> Tensor:
        """(n, n_classes) from a `Scored`'s evidence."""
        return evidence

    def output(self, result: Tensor, x: Any) -> Any:
        """A result in the form that suits the input `x`."""
        return result.numpy(force=True)


def rows_at_once(n_classes: int, on_gpu: bool = False) -> int:
    """A batch size for a head that only turns probabilities into scores."""
    return max(128, min(65_536, _BATCH_VALUES * (64 if on_gpu else 1) // n_classes))
