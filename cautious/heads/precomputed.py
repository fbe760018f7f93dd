"""A model's outputs, given directly: probabilities or logits."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cautious._base.arrays import LazyRows, Matrix, take, to_tensor
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious.conformal.calibration import RowScores, Scored
from cautious.heads.head import Head, rows_at_once
from cautious.heads.probabilities import ScoreRule, two_columns
from cautious.heads.rounding import Rounding, coarser

KINDS = ("auto", "probabilities", "logits")
_SLACK = 0.02  # bfloat16 probabilities sum to 1 only this closely.
_MOST_SLACK = 0.5  # Nor, with two decimals, do those of many classes.


@dataclass(frozen=True, eq=False)
class PrecomputedHead(Head):
    """One column is the second of two classes' probability or logit."""

    rule: ScoreRule
    kind: str  # "probabilities" or "logits"
    guessed: bool  # Whether the kind was not named, so that every batch is checked against it.
    calibrated: bool = False
    rounding: Rounding | None = None  # Of the calibration rows' probabilities.
    density = None

    def after(self, rows: RowScores, width: int) -> "PrecomputedHead":
        """Ready for new rows, beside these calibration rows of so many columns."""
        given: tuple[Tensor, ...] = rows.own, torch.cat([rows.top, rows.second])
        if width == 1:
            given = (torch.where(rows.best == 1, rows.top, rows.second),)
        rounding = Rounding.of(*given) if self.kind == "probabilities" else None
        return replace(self, calibrated=True, rounding=rounding)

    def read(self, x: Matrix, block: slice) -> Tensor:
        """Half precision stays, so that `score` can tell."""
        outputs = read_outputs(x, block)
        dtype = outputs.dtype if isinstance(x, LazyRows) else to_tensor(x[:0]).dtype
        return outputs.to(dtype) if dtype in (torch.bfloat16, torch.float16) else outputs

    def batch_size(self, x: Matrix) -> int:
        return rows_at_once(x.shape[1], isinstance(x, Tensor) and x.is_cuda)

    def score(self, batch: Tensor) -> Scored:
        outputs = batch.float() if batch.element_size() == 2 else batch
        if self.guessed:
            _check_kind(outputs, self.kind)
        if self.kind == "logits":
            logits = torch.nn.functional.pad(outputs, (int(outputs.shape[1] == 1), 0))
            p = logits.softmax(1, dtype=torch.float64)
            return Scored(p, self.rule(p, outputs), None)
        p = two_columns(outputs)
        if self.calibrated and (rough := coarser(batch, self.rounding)):
            if self.rule.conformity != "lac":
                raise CautiousError(
                    f"these probabilities are rounded to {rough}, more than the calibration rows "
                    "were, so sets would cover too little; calibrate on rows rounded the same way."
                )
            return Scored(p, _upper(outputs, rough), None)
        if self.rounding is not None:
            outputs = self.rounding(outputs)
        return Scored(p, self.rule(two_columns(outputs), outputs), None)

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
    if outputs.shape[1] == 1:
        return "probabilities" if 0 <= outputs.min() <= outputs.max() <= 1 else "logits"
    gap, slack = (outputs.sum(1) - 1).abs().max(), _SLACK
    if gap > slack and (rounding := Rounding.of(outputs[:64].flatten())) and rounding.decimals:
        slack = min(_MOST_SLACK, slack + outputs.shape[1] * rounding.step / 2)
    return "probabilities" if gap <= slack and outputs.min() >= 0 else "logits"


def _check_kind(outputs: Tensor, kind: str) -> None:
    """Outputs of another kind than calibration saw would meet thresholds on another scale."""
    # A few rows of logits can pass for probabilities by chance; a batch cannot.
    if (kind == "probabilities" or outputs.numel() >= 16) and kind_of(outputs) != kind:
        raise CautiousError(
            f"the model was calibrated on {kind}, and these rows look like {kind_of(outputs)}; "
            'give the same kind each time, or name it with outputs="probabilities" or "logits".'
        )


def _upper(outputs: Tensor, rounding: Rounding) -> Tensor:
    """The most that each class's probability can have been before `rounding`."""
    most = rounding.upper(outputs)
    return most if outputs.shape[1] > 1 else torch.cat([1 - 2 * outputs + most, most], 1)
