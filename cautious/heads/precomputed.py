"""A model's outputs, given directly: probabilities or logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from cautious._base.arrays import Matrix, take
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious._base.inputs import as_columns
from cautious._base.tensor_file import Contents, Tensors, expect
from cautious.conformal.calibration import RowScores, Scored
from cautious.conformal.rounding import Rounding, doubts, slack
from cautious.conformal.score_rule import ScoreRule, two_columns
from cautious.heads.head import Head, rows_at_once

KINDS = ("auto", "probabilities", "logits")
_SLACK = 0.02  # bfloat16 probabilities sum to 1 only this closely.
_MOST_SLACK = 0.5  # Nor, with two decimals, do those of many classes.


@dataclass(frozen=True, eq=False)
class PrecomputedHead(Head):
    """One column is the second of two classes' probability or logit."""

    rule: ScoreRule
    width: int
    kind: str  # "probabilities" or "logits"
    guessed: bool  # Whether the kind was not named, so that every batch is checked against it.
    rounding: Rounding | None = None  # Of the calibration rows' probabilities,
    doubts: tuple[float, ...] = ()  # and of rows that are rounded more.
    density = None
    key = "outputs"
    way_to_density = "fit a CautiousClassifier on the features behind these outputs"

    @classmethod
    def fit(cls, x: Matrix, rule: ScoreRule, kind: str) -> Self:
        found = _kind_of(_read(x, slice(0, 256))) if kind == "auto" else kind
        return cls(rule, x.shape[1], found, kind == "auto")

    def beside(self, rows: RowScores) -> Self:
        if self.kind == "logits":
            return self
        given = torch.stack([rows.own, rows.top, rows.second], 1)
        if self.width == 1:
            given = torch.where(rows.best == 1, rows.top, rows.second)[:, None]
        return replace(self, rounding=Rounding.of(given), doubts=doubts(given))

    def accept(self, x: Any, check: Callable[[Any], Any]) -> Any:
        return check(as_columns(x) if self.width == 1 else x)

    def read(self, x: Matrix, block: slice) -> Tensor:
        return _read(x, block)

    def batch_size(self, x: Matrix) -> int:
        return rows_at_once(x.shape[1], isinstance(x, Tensor) and x.is_cuda)

    def score(self, batch: Tensor) -> Scored:
        # A few rows of logits can pass for probabilities by chance; a batch cannot.
        telling = self.guessed and (self.kind == "probabilities" or batch.numel() >= 16)
        if telling and (found := _kind_of(batch)) != self.kind:
            raise CautiousError(
                f"the model was calibrated on {self.kind}, and these rows look like {found}; give "
                'the same kind each time, or name it with outputs="probabilities" or "logits".'
            )
        if self.kind == "logits":
            logits = torch.nn.functional.pad(batch, (int(self.width == 1), 0))
            p = logits.softmax(1, dtype=torch.float64)
            return Scored(p, self.rule(p, batch), None)
        p, rounded = two_columns(batch), batch if self.rounding is None else self.rounding(batch)
        scores = self.rule(two_columns(rounded), rounded)
        if self.doubts and len((doubted := slack(batch, self.doubts))[0]):
            some, moved = doubted
            scores = scores.index_copy(0, some, self.rule.at_most(p[some], moved).to(scores))
        return Scored(p, scores, None)

    def output(self, result: Tensor, x: Any) -> Any:
        """Tensors give tensors, on their device."""
        if not isinstance(x, Tensor):
            return super().output(result, x)
        fits = not (x.is_mps and result.dtype == torch.float64)
        return (result if fits else result.float()).to(x.device)

    def check_portable(self) -> None:
        raise CautiousError(
            "this model takes another model's outputs, so there is no network or head to export; "
            "compare its conformity_scores with its thresholds_."
        )

    def pack(self, tensors: Tensors) -> str:
        return self.kind

    @classmethod
    def unpack(cls, contents: Contents, tensors: Tensors, density: Any) -> Self:
        settings, width, kind = contents["settings"], contents["width"], contents[cls.key]
        expect(kind in KINDS and max(2, width) == len(contents["classes"]), "its outputs are off")
        return cls(ScoreRule.of(settings), width, kind, settings["outputs"] == "auto")


def _read(outputs: Matrix, block: slice) -> Tensor:
    """Rows of `outputs`, on their own device if that is CUDA."""
    device = outputs.device if isinstance(outputs, Tensor) and outputs.is_cuda else CPU
    return take(outputs, block, device)


def _kind_of(outputs: Tensor) -> str:
    """Whether these rows are "probabilities", by their sums and signs, or else "logits"."""
    if outputs.shape[1] == 1:
        return "probabilities" if 0 <= outputs.min() <= outputs.max() <= 1 else "logits"
    if (gaps := (outputs.sum(1) - 1).abs()).max() > _SLACK:
        some, moved = slack(outputs, doubts())
        gaps[some] -= moved.sum(1).clamp(max=_MOST_SLACK - _SLACK)
    return "probabilities" if gaps.max() <= _SLACK and outputs.min() >= 0 else "logits"
