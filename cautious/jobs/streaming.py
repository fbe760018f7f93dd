"""Predictions for any number of inputs, a part at a time and across processes."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cautious._base.distributed import ALONE, World
from cautious._base.progress import blocks
from cautious.conformal.rejection import Budget
from cautious.conformal.tie_breaks import TieBreaks
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.jobs.reading import Found
from cautious.model.model import Model
from cautious.model.prediction import Prediction, Proposal, settle

Outcome = tuple[str, Prediction | str]  # A path, and its prediction or why it cannot be read.

_PART_IMAGES = 1024
_PART_ROWS = 8192


def outcomes(
    model: Model,
    found: Found,
    features_of: Callable[[Found], FeatureSet],
    budget: Budget | None = None,
    world: World = ALONE,
) -> Iterator[Outcome]:
    """One for each input, in order. Every process must run it; the leader gets the results."""
    total = len(inputs_of(found))
    size = world.size * (_PART_ROWS if isinstance(found, FeatureSet) else _PART_IMAGES)
    waiting: deque[tuple[str, str | None]] = deque()

    selector, ties = model.selector(budget), model.tie_breaks()

    def proposed() -> Iterator[Proposal]:
        for block in blocks(total, size, "predicting" if world.leads else None):
            mine = np.zeros(total, dtype=bool)
            np.array_split(mine[block], world.size)[world.rank][:] = True
            data = features_of(found.select(mine))
            inputs = [(path, data.problems.get(at)) for at, path in enumerate(data.inputs.paths())]
            with _in_turn(ties, data, world if selector and selector.by_batch else ALONE):
                made = list(model.propose(data.features, None, selector, ties)) if len(data) else []
            for their_inputs, theirs in world.gather((inputs, made)):
                if world.leads:
                    waiting.extend(their_inputs)
                    yield from theirs

    for prediction in settle(proposed(), selector):
        while (entry := waiting.popleft())[1] is not None:
            yield entry[0], entry[1]
        yield entry[0], prediction
    yield from ((path, str(reason)) for path, reason in waiting)


@contextmanager
def _in_turn(ties: TieBreaks, data: FeatureSet, world: World) -> Iterator[None]:
    """Counts the other processes' rows around this one's, so repeats draw as in one process."""
    shared = world.size > 1 and len(data)
    shares = world.gather(ties.hashes(data.features[:]) if shared else np.empty(0, np.uint64))
    for hashes in shares[: world.rank]:
        ties.draw(hashes)
    yield
    for hashes in shares[world.rank + 1 :]:
        ties.draw(hashes)
