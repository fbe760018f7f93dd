"""Likely wrong labels: each row is judged by a fused head fitted without it and its kin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import in_order, spread_out, to_numpy
from cautious._base.devices import scoring_device
from cautious._base.errors import CautiousError
from cautious.conformal.calibration import Scored
from cautious.density.data_kind import decide_kind
from cautious.density.kde import KernelDensity
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_fit import fit_density
from cautious.heads.fused_fit import fit_fused
from cautious.kin.kin import Kin, KinSettings
from cautious.model.schema import Labelled, Schema

_BALANCE_VALUES, _BALANCE_STEPS = 1 << 22, 12
_BALANCE_ROWS = (
    5  # As if every class had so many more rows that are guessed as often as they occur.
)
_WRONG_SHARE = 0.1  # A label is doubted if it is likelier wrong than right, were so many wrong.


@dataclass(frozen=True, eq=False)
class Judgement:
    """Arrays are (n,), in the order of the density's rows. `density.ids` has their own."""

    labels: np.ndarray  # (n_classes,)
    density: KernelDensity
    kin: Kin
    suspicion: (
        np.ndarray
    )  # Minus the log probability of the row's label; 0 if nothing can judge it.
    likelier: np.ndarray  # The likeliest other class.
    familiarity: np.ndarray  # In spreads from the median.

    @property
    def doubted(self) -> np.ndarray:
        odds = _WRONG_SHARE / (1 - _WRONG_SHARE) / max(1, len(self.labels) - 1)
        return self.suspicion > np.log1p(1 / odds)


def find_label_errors(
    features: Any, labels: Any, groups: Any = None, *, device: str = "auto", random_state: int = 0
) -> np.ndarray:
    """(n,) float64, higher for a label that is more suspect.

    It is minus the log probability that the other rows give the label. Copies of a row, and the
    rows of its group, have no say. A row that is alone in its class gets 0.
    """
    x = Schema.of("find_label_errors", features).check(features)
    judged = judge(Labelled.of(x, labels, groups), device, random_state)
    suspicion = np.zeros(len(x))
    suspicion[to_numpy(judged.density.ids)] = judged.suspicion
    return suspicion


def judge(data: Labelled, device: str, seed: int) -> Judgement:
    if len(data) < 2:
        raise CautiousError("there is one sample, and nothing to compare it with; give more.")
    kind = decide_kind(data.x, np.unique(data.labels, return_inverse=True)[1])
    data = data.without_blanks(kind)
    labels, classes = np.unique(data.labels, return_inverse=True)
    looked_for = data.groups, KinSettings(seed=seed)
    density, kin = fit_density(
        data.x, classes, kind, looked_for, device=scoring_device(device), seed=seed
    )
    head, everyone = fit_fused(density, kin, seed), np.arange(len(data))
    held = CalibrationRows.of_training(kin, everyone)
    sample = held[spread_out(len(held), _BALANCE_VALUES // len(labels))]
    first = list(head.held_batches(sample))
    offsets = _balance(torch.cat([scored.evidence for _, scored in first]), sample.classes)
    batches = first if len(sample) == len(held) else head.held_batches(held)
    parts = ((at, _judged(scored, offsets, held.classes[at])) for at, scored in batches)
    return Judgement(
        labels, density.renamed(data.ids), kin, *map(to_numpy, in_order(parts, len(held)))
    )


def _balance(evidence: Tensor, classes: np.ndarray) -> Tensor:
    """(n_classes,): offsets under which each class is guessed as often as it occurs. Without them,
    the labels of a varied class would be doubted more than those of a tight one.
    """
    counts = evidence.new_tensor(np.bincount(classes, minlength=evidence.shape[1])) + _BALANCE_ROWS
    offsets = counts.log()
    for _ in range(_BALANCE_STEPS):
        offsets += (counts / ((evidence + offsets).softmax(1).nansum(0) + _BALANCE_ROWS)).log()
    return offsets


def _judged(scored: Scored, offsets: Tensor, classes: np.ndarray) -> list[Tensor]:
    assert scored.familiarity is not None
    log_p = (scored.evidence + offsets).log_softmax(1)
    own = torch.from_numpy(classes).to(log_p.device)[:, None]
    suspicion = log_p.gather(1, own)[:, 0].neg().nan_to_num_(0, 0)
    return [suspicion, log_p.scatter_(1, own, -torch.inf).argmax(1), scored.familiarity]
