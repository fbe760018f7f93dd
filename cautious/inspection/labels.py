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
from cautious.inspection.odds import Odds
from cautious.kin.kin import Kin, KinSettings
from cautious.model.corpus import Corpus, Given
from cautious.model.schema import Schema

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
    rows of its group, have no say. The rows of a class of only one or two get 0.
    """
    x = Schema.of("find_label_errors", features).check(features)
    judged = judge(Corpus.of(Given(x, labels, groups)), device, random_state)
    suspicion = np.zeros(len(x))
    suspicion[to_numpy(judged.density.ids)] = judged.suspicion
    return suspicion


def judge(data: Corpus, device: str, seed: int) -> Judgement:
    if len(data) < 2:
        raise CautiousError("there is one sample, and nothing to compare it with; give more.")
    data = data.without_blanks(kind := decide_kind(data.x, data.codes))
    data = data.training(labels := np.unique(data.labels))
    looked_for, place = (data.groups, KinSettings(seed=seed)), scoring_device(device)
    density, kin = fit_density(
        data.x, data.classes(labels), kind, looked_for, device=place, seed=seed, with_strays=True
    )
    head, sample, measures = FusedHead.fit(density, kin, seed, quick=True)
    truth = torch.from_numpy(sample.classes).to(place)
    odds = Odds.fit(head.blend, measures.without(density.minor_mask), truth)
    if len(sample) == len(data):
        batches = iter([(sample.places, measures)])
    else:
        everyone = CalibrationRows.of_training(density, kin, np.arange(len(data)))
        batches = head.held_measures(everyone)
    parts = ((at, _judged(head, odds, part, density.classes[at])) for at, part in batches)
    return Judgement(
        labels, density.renamed(data.ids), kin, *map(to_numpy, in_order(parts, len(data)))
    )


def _judged(head: FusedHead, odds: Odds, measures: Measures, classes: np.ndarray) -> list[Tensor]:
    log_p = odds.log_probabilities(measures.without(head.density.minor_mask))
    familiarity = head.scored(measures).familiarity
    assert familiarity is not None
    own = torch.from_numpy(classes).to(log_p.device)[:, None]
    suspicion = log_p.gather(1, own)[:, 0].neg().nan_to_num_(0, 0)
    return [suspicion, log_p.scatter_(1, own, -torch.inf).argmax(1), familiarity]
