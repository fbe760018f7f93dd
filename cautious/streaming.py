"""Predictions for any number of inputs, a part at a time and across processes."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from cautious._base.distributed import ALONE, World
from cautious._base.progress import blocks
from cautious.conformal.rejection import Budget
from cautious.estimators.base import SetClassifier
from cautious.estimators.prediction import Prediction, Proposal, settle
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.sources.source import Source

Outcome = tuple[str, Prediction | str]  # A path, and its prediction or why it cannot be read.
Found = FeatureSet | Source

_PART_IMAGES = 1024
_PART_ROWS = 8192


def outcomes(
    model: SetClassifier,
    found: Found,
    features_of: Callable[[Found], FeatureSet],
    budget: Budget | None = None,
    world: World = ALONE,
) -> Iterator[Outcome]:
    """One for each input, in order. Every process must run it; the leader gets the results."""
    total = len(inputs_of(found))
    size = world.size * (_PART_ROWS if isinstance(found, FeatureSet) else _PART_IMAGES)
    waiting: deque[tuple[str, str | None]] = deque()

    def proposed() -> Iterator[Proposal]:
        for block in blocks(total, size, "predicting" if world.leads else None):
            mine = np.zeros(total, dtype=bool)
            np.array_split(mine[block], world.size)[world.rank][:] = True
            data = features_of(found.select(mine))
            inputs = [(path, data.problems.get(at)) for at, path in enumerate(data.inputs.paths())]
            made = list(model.propose(data.features, budget=budget)) if len(data) else []
            for their_inputs, theirs in world.gather((inputs, made)):
                if world.leads:
                    waiting.extend(their_inputs)
                    yield from theirs

    for prediction in settle(proposed(), budget):
        while (entry := waiting.popleft())[1] is not None:
            yield entry[0], entry[1]
        yield entry[0], prediction
    yield from ((path, str(reason)) for path, reason in waiting)
