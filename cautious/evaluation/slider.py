"""The report's figures at each notch of its α slider."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cautious.conformal.assessment import ANSWER, DECISIONS, decision_codes
from cautious.conformal.levels import Alpha, class_alphas
from cautious.evaluation.metrics import interval
from cautious.evaluation.row_results import RowResults

_WORST_CLASSES = 8


@dataclass(frozen=True)
class Notch:
    alpha: Alpha
    mean_size: float


def notches_of(result: RowResults) -> tuple[list[Notch], int]:
    """The notches in order, and the place of the run's own α among them."""
    own = Notch(result.alpha, float(result.sizes[result.measured].mean()))
    notches = list(map(Notch, result.alphas.tolist(), result.size_curve.tolist()))
    if isinstance(own.alpha, Mapping):
        return [own, *notches], 0
    place = int(np.searchsorted(result.alphas, own.alpha))
    return [
        *notches[:place],
        own,
        *(notch for notch in notches[place:] if notch.alpha != own.alpha),
    ], place


def figures_at(result: RowResults, notch: Notch) -> dict[str, Any]:
    """As `evaluate --alpha` would give them."""
    model, by_class = result.model, isinstance(notch.alpha, Mapping)
    if notch.alpha == result.alpha:
        sizes, covered = result.sizes, result.covered
    else:  # Only whether a set has no label, one or more is needed here.
        sizes = (result.credibility > notch.alpha).astype(int) + (result.second_p > notch.alpha)
        covered = result.true_p > notch.alpha
    decisions = decision_codes(torch.from_numpy(sizes), torch.from_numpy(result.novel)).numpy()
    figures: dict[str, Any] = {
        "alpha": None if by_class else notch.alpha,
        "mean_size": notch.mean_size,
        "null_rate": float((sizes[result.measured] == 0).mean()),
        **{
            f"{name}_rate": float((decisions == code).mean()) for code, name in enumerate(DECISIONS)
        },
    }
    promised = 1 - class_alphas(notch.alpha, model.classes, model.policy.per_class)
    if not result.labelled:
        return figures | {"promised": float(promised.min())}
    truth = result.truth[result.measured]
    counts, hits = np.bincount(truth), np.bincount(truth, covered[result.measured])
    present = np.flatnonzero(counts)
    worst = present[
        (hits[present] / counts[present] - promised[present]).argsort(kind="stable")[
            :_WORST_CLASSES
        ]
    ]
    rows = zip(
        model.classes[worst].tolist(),
        counts[worst].tolist(),
        hits[worst].tolist(),
        interval(hits[worst], counts[worst]).tolist(),
        strict=True,
    )
    return figures | {
        "promised": float(promised[truth].mean()),
        "coverage": float(hits.sum() / counts.sum()),
        "interval": interval(hits.sum(), counts.sum()).tolist(),
        "wrong_answers": int(((decisions == ANSWER) & ~covered).sum()),
        "worst": [[model.class_name(label), n, hit / n, *bounds] for label, n, hit, bounds in rows],
    }
