"""What every head offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from cautious._base.inputs import count_rows
from cautious._base.progress import blocks
from cautious._base.tensor_file import Contents, Tensors
from cautious.conformal.calibration import RowScores, Scored
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows

_BATCH_VALUES = 1 << 20


class Head(ABC):
    """Features to scores. A head never changes, and knows nothing of labels or thresholds."""

    density: KernelDensity | None  # With one, inputs have a novelty and nearest training rows.
    key: ClassVar[str]  # The entry of a model file that `pack` makes.
    n_totals: ClassVar[int] = 0  # The columns of a `Scored`'s totals.
    way_to_density: ClassVar[str] = "fit it with gate=True"

    @property
    def wrapped(self) -> Any:
        """The user's fitted classifier, if the scores come from one."""
        return None

    def accept(self, x: Any, check: Callable[[Any], Any]) -> Any:
        """`x` after the model's `check`, in a form that `read` takes."""
        return check(x)

    @abstractmethod
    def read(self, x: Any, block: slice) -> Any:
        """A batch of `x`, in the form that `score` takes."""

    @abstractmethod
    def score(self, batch: Any) -> Scored: ...

    @abstractmethod
    def batch_size(self, x: Any) -> int: ...

    @abstractmethod
    def pack(self, tensors: Tensors) -> Any:
        """Adds its tensors, but for its density's, and returns the rest as JSON."""

    @classmethod
    @abstractmethod
    def unpack(cls, contents: Contents, tensors: Tensors, density: Any) -> Self: ...

    def check_portable(self) -> None:  # noqa: B027
        """Refuses if `score` cannot be traced into an ONNX graph."""

    def batches(self, x: Any, what: str) -> Iterator[tuple[slice, Any]]:
        for block in blocks(count_rows(x), self.batch_size(x), what):
            yield block, self.read(x, block)

    def held_batches(self, held: CalibrationRows, x: Any) -> Iterator[tuple[np.ndarray, Scored]]:
        """Some calibration rows' numbers and the scores that new inputs would get, until all have
        come. `x` has the same rows as they were given, for a head that needs those.
        """
        for block, batch in self.batches(x, "calibrating"):
            yield np.arange(block.start, block.stop), self.score(batch)

    def held_scores(self, held: CalibrationRows, x: Any = None) -> RowScores:
        parts = ((at, RowScores.of(s, held.classes[at])) for at, s in self.held_batches(held, x))
        return RowScores.in_order(parts, len(held))

    def beside(self, rows: RowScores) -> Self:
        """Ready to score new inputs that are ranked among these calibration `rows`."""
        return self

    def probabilities(self, evidence: Tensor) -> Tensor:
        """(n, n_classes) from a `Scored`'s evidence."""
        return evidence

    def output(self, result: Tensor, x: Any) -> Any:
        """A result in the form that suits the input `x`."""
        return result.numpy(force=True)


def rows_at_once(n_classes: int, on_gpu: bool = False) -> int:
    """A batch size for a head that only turns probabilities into scores."""
    return max(128, min(65_536, _BATCH_VALUES * (64 if on_gpu else 1) // n_classes))
