"""Choosing among the heads. No other package needs to know which one it has."""

from typing import Any

import numpy as np
import torch

from cautious._base.arrays import spread_out
from cautious._base.errors import CautiousError
from cautious._base.tensor_file import Contents, Tensors, expect
from cautious.conformal.calibration import RowScores
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows
from cautious.heads.calibration_rows import TUNING_ROWS, CalibrationRows, check_compared
from cautious.heads.contrast import ContrastHead
from cautious.heads.density_head import DensityHead
from cautious.heads.fused import FusedHead
from cautious.heads.head import Head
from cautious.heads.precomputed import PrecomputedHead
from cautious.heads.wrapped import WrappedHead
from cautious.kin.kin import Kin

CONFORMITIES = ("fused", "contrast", "density")
_HEADS: tuple[type[Head], ...] = FusedHead, WrappedHead, PrecomputedHead, ContrastHead


def fit_head(
    density: KernelDensity, kin: Kin, conformity: str, seed: int, strays: Rows | None
) -> DensityHead:
    """From the training rows alone. Without their `strays`, the gate is left for `regated`."""
    head: DensityHead = ContrastHead(density, conformity)
    if conformity == "fused":
        head, held, measures = FusedHead.fit(density, kin, seed)
    if strays is None:
        return head
    if conformity == "fused":
        parts = [RowScores.of(head.scored(measures), held.classes)]
    else:
        parts = [head.held_scores(held := CalibrationRows.sample(density, kin, TUNING_ROWS, seed))]
        check_compared(parts[0].familiarity)
    if len(strays := strays[spread_out(len(strays), 1 + len(strays) * len(held) // len(kin))]):
        parts.append(RowScores.of(head.scored(head.measures(strays)), np.zeros(len(strays), int)))
    rows = RowScores.concat(parts)
    return head.gated_by(rows, torch.arange(len(rows), device=density.device) >= len(held))


def learner(head: Head) -> DensityHead:
    """`head`, if it can learn more after its fit."""
    if not isinstance(head, DensityHead):
        raise CautiousError(
            "what a wrapped classifier knows is fixed when it is trained; fit it again, or use "
            "CautiousClassifier (calibrate without --probe), which can learn more."
        )
    return head


def unpack_head(contents: Contents, tensors: Tensors, density: Any) -> Head:
    kind = next((kind for kind in _HEADS if contents.get(kind.key) is not None), ContrastHead)
    learns = issubclass(kind, DensityHead)
    expect(learns != contents["settings"]["wraps"] and (density or not learns), "its head is off")
    return kind.unpack(contents, tensors, density)
