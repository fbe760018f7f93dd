"""Likely wrong labels: each row is judged by a fused head fitted without it and its kin."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import in_order, to_numpy
from cautious._base.devices import scoring_device
from cautious._base.errors import CautiousError
from cautious.density.data_kind import decide_kind
from cautious.density.kde import KernelDensity
from cautious.heads.blend import Measures
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_fit import fit_density
from cautious.heads.fused import FusedHead
from cautious.heads.fused_fit import fit_measured
from cautious.inspection.odds import Odds
from cautious.kin.kin import Kin, KinSettings
from cautious.model.schema import Labelled, Schema

_DOUBTED = 3  # A label is doubted if it is so many times less likely than the average other one.


@dataclass(frozen=True, eq=False)
class Judgement:
    """Arrays are (n,), in the order of the density's rows. `density.ids` has their own."""

    labels: np.ndarray  # (n_classes,)
    density: KernelDensity
    kin: Kin
    suspicion: np.ndarray  # Minus the log probability of its label; 0 if nothing can judge it.
    likelier: np.ndarray  # The likeliest other class.
    familiarity: np.ndarray  # In spreads from the median.

    @property
    def doubted(self) -> np.ndarray:
        return self.suspicion > np.log1p(_DOUBTED * max(1, len(self.labels) - 1))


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
    head, sample, measures = fit_measured(density, kin, seed, quick=True)
    odds = Odds.fit(head.blend, measures, sample.traits.classes.to(density.device))
    if len(sample) == len(data) and isinstance(sample.source, np.ndarray):
        batches = iter([(sample.source, measures)])
    else:
        batches = head.held_measures(CalibrationRows.of_training(kin, np.arange(len(data))))
    parts = ((at, _judged(head, odds, part, density.classes[at])) for at, part in batches)
    return Judgement(
        labels, density.renamed(data.ids), kin, *map(to_numpy, in_order(parts, len(data)))
    )


def _judged(head: FusedHead, odds: Odds, measures: Measures, classes: np.ndarray) -> list[Tensor]:
    log_p, familiarity = odds.log_probabilities(measures), head.scored(measures).familiarity
    assert familiarity is not None
    own = torch.from_numpy(classes).to(log_p.device)[:, None]
    suspicion = log_p.gather(1, own)[:, 0].neg().nan_to_num_(0, 0)
    return [suspicion, log_p.scatter_(1, own, -torch.inf).argmax(1), familiarity]
