"""A model's outputs, given directly: probabilities or logits."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious.conformal.calibration import Scored
from cautious.heads.head import Head, rows_at_once
from cautious.heads.probabilities import ScoreRule

KINDS = ("auto", "probabilities", "logits")
_SLACK = 0.02  # bfloat16 probabilities sum to 1 only this closely.


@dataclass(frozen=True, eq=False)
class PrecomputedHead(Head):
    rule: ScoreRule
    kind: str  # "probabilities" or "logits"
    guessed: bool  # Whether the kind was not named, so that every batch is checked against it.
    density = None

    def read(self, x: Matrix, block: slice) -> Tensor:
        return read_outputs(x, block)

    def batch_size(self, x: Matrix) -> int:
        return rows_at_once(x.shape[1], isinstance(x, Tensor) and x.is_cuda)

    def score(self, batch: Tensor) -> Scored:
        p = as_probabilities(batch, self.kind, checked=self.guessed)
        return Scored(p, self.rule(p, batch), None)

    def output(self, result: Tensor, x: Any) -> Any:
        """Tensors give tensors, on their device."""
        if not isinstance(x, Tensor):
            return super().output(result, x)
        fits = not (x.is_mps and result.dtype == torch.float64)
        return (result if fits else result.float()).to(x.device)


def read_outputs(outputs: Matrix, block: slice) -> Tensor:
    """Rows of `outputs`, on their own device if that is CUDA."""
    device = outputs.device if isinstance(outputs, Tensor) and outputs.is_cuda else CPU
    return take(outputs, block, device)


def kind_of(outputs: Tensor) -> str:
    """Whether these rows are "probabilities", by their sums and signs, or else "logits"."""
    summing = (outputs.sum(1) - 1).abs().max() <= _SLACK
    return "probabilities" if summing and outputs.min() >= 0 else "logits"


def as_probabilities(outputs: Tensor, kind: str, checked: bool) -> Tensor:
    """If `checked`, outputs of another kind than calibration saw are refused: they would be
    compared with thresholds on another scale.
    """
    # A few rows of logits can pass for probabilities by chance; a batch cannot.
    if checked and (kind == "probabilities" or outputs.numel() >= 16) and kind_of(outputs) != kind:
        raise CautiousError(
            f"the model was calibrated on {kind}, and these rows look like {kind_of(outputs)}; "
            'give the same kind each time, or name it with outputs="probabilities" or "logits".'
        )
    return outputs.softmax(1, dtype=torch.float64) if kind == "logits" else outputs
