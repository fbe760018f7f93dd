"""The report's figures at each stop of its α slider."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cautious.conformal.assessment import ANSWER, DECISIONS, decide
from cautious.conformal.levels import Alpha, class_alphas
from cautious.evaluation.metrics import interval
from cautious.evaluation.survey import Survey

_WORST_CLASSES = 8


@dataclass(frozen=True)
class Stop:
    alpha: Alpha
    mean_size: float


def stops_of(result: Survey) -> tuple[list[Stop], int]:
    """The stops in order, and the place of the run's own α among them."""
    own = Stop(result.alpha, float(result.sizes.mean()))
    stops = list(map(Stop, result.alphas.tolist(), result.size_curve.tolist()))
    if isinstance(own.alpha, Mapping):
        return [own, *stops], 0
    place = int(np.searchsorted(result.alphas, own.alpha))
    return [
        *stops[:place],
        own,
        *(stop for stop in stops[place:] if stop.alpha != own.alpha),
    ], place


def figures_at(result: Survey, stop: Stop) -> dict[str, Any]:
    """As `evaluate --alpha` would give them."""
    model, by_class = result.model, isinstance(stop.alpha, Mapping)
    if stop.alpha == result.alpha:
        sizes, covered = result.sizes, result.covered
    else:  # Only whether a set has no label, one or more is needed here.
        sizes = (result.credibility > stop.alpha).astype(int) + (result.second_p > stop.alpha)
        covered = result.true_p > stop.alpha
    decisions = decide(torch.from_numpy(sizes), torch.from_numpy(result.novel)).numpy()
    figures: dict[str, Any] = {
        "alpha": None if by_class else stop.alpha,
        "mean_size": stop.mean_size,
        "null_rate": float((sizes == 0).mean()),
        **{
            f"{name}_rate": float((decisions == code).mean()) for code, name in enumerate(DECISIONS)
        },
    }
    promised = 1 - class_alphas(stop.alpha, model.classes_, model.per_class)
    if not result.labelled:
        return figures | {"promised": float(promised.min())}
    counts, hits = np.bincount(result.truth), np.bincount(result.truth, covered)
    present = np.flatnonzero(counts)
    worst = present[
        (hits[present] / counts[present] - promised[present]).argsort(kind="stable")[
            :_WORST_CLASSES
        ]
    ]
    rows = zip(
        model.classes_[worst].tolist(),
        counts[worst].tolist(),
        hits[worst].tolist(),
        interval(hits[worst], counts[worst]).tolist(),
        strict=True,
    )
    return figures | {
        "promised": float(promised[result.truth].mean()),
        "coverage": float(covered.mean()),
        "interval": interval(hits.sum(), counts.sum()).tolist(),
        "wrong_answers": int(((decisions == ANSWER) & ~covered).sum()),
        "worst": [[model.class_name(label), n, hit / n, *bounds] for label, n, hit, bounds in rows],
    }
