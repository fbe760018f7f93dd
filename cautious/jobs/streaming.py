"""Predictions for any number of inputs, a part at a time and across processes."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from typing import Any

import numpy as np

from cautious._base.distributed import ALONE, World
from cautious._base.progress import blocks
from cautious.conformal.rejection import Budget
from cautious.conformal.shift import shift_sample
from cautious.conformal.tie_breaks import TieBreaks
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.jobs.division import sites_of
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
    by: str | None = None,
    sample: list[tuple[int, np.ndarray]] | None = None,
) -> Iterator[Outcome]:
    """One for each input, in order. Every process must run it; the leader gets the results.

    For the shift test, `sample` gets some readable inputs' places among those, and their features.
    """
    total = len(inputs_of(found))
    ready = isinstance(found, FeatureSet) and not model.schema.grid
    size = world.size * (_PART_ROWS if ready else _PART_IMAGES)
    waiting: deque[tuple[str, str | None]] = deque()

    selector, ties = model.selector(budget), model.tie_breaks()
    sites = model.sites(sites_of(inputs_of(found), by, model), np.empty((total, 0)), None, selector)
    wanted, counter = np.isin(np.arange(total), shift_sample(total)), count()

    def proposed() -> Iterator[Proposal]:
        for block in blocks(total, size, "predicting" if world.leads else None):
            mine = np.zeros(total, dtype=bool)
            np.array_split(mine[block], world.size)[world.rank][:] = True
            data = features_of(found.select(mine))
            inputs = [(path, data.problems.get(at)) for at, path in enumerate(data.inputs.paths())]
            places = np.delete(np.flatnonzero(mine), list(data.problems))
            whole = model.schema.whole(data.features) if len(data) else data.features
            with _in_turn(ties, whole, world if selector and selector.by_batch else ALONE):
                own = None if sites is None else sites[places]
                batches = model.assess(data.features, None, ties, own) if len(data) else ()
                made = list(model.proposals(batches, None, selector))
            kept = np.flatnonzero(wanted[places])
            rows = dict(zip(kept.tolist(), np.asarray(whole[kept]), strict=True))
            for their_inputs, theirs, features in world.gather((inputs, made, rows)):
                if world.leads:
                    waiting.extend(their_inputs)
                    numbers = list(islice(counter, len(theirs)))
                    if sample is not None:
                        sample.extend((numbers[at], row) for at, row in features.items())
                    yield from theirs

    for prediction in settle(proposed(), selector):
        while (entry := waiting.popleft())[1] is not None:
            yield entry[0], entry[1]
        yield entry[0], prediction
    yield from ((path, str(reason)) for path, reason in waiting)


@contextmanager
def _in_turn(ties: TieBreaks, rows: Any, world: World) -> Iterator[None]:
    """Counts the other processes' rows around this one's, so repeats draw as in one process."""
    shared = world.size > 1 and len(rows)
    shares = world.gather(ties.hashes(rows[:]) if shared else np.empty(0, np.uint64))
    for hashes in shares[: world.rank]:
        ties.draw(hashes)
    yield
    for hashes in shares[world.rank + 1 :]:
        ties.draw(hashes)
