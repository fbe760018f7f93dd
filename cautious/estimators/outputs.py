"""A model's outputs, given directly: probabilities or logits."""

import torch
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError

KINDS = ("auto", "probabilities", "logits")
_SLACK = 0.02  # bfloat16 probabilities sum to 1 only this closely.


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
