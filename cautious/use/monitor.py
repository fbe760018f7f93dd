"""The drift alarm."""

from threading import Lock
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import to_numpy
from cautious._base.errors import check_share
from cautious._base.inputs import as_rows, count_rows, read_rows
from cautious.conformal.calibration import Scored
from cautious.conformal.martingale import Martingale
from cautious.kin.repeats import Repeats
from cautious.use.predictor import AnyModel, model_of, one_or_more


class Monitor:
    """Watches a stream of inputs for a change that voids the model's promise.

    It raises `alarm` when inputs become less familiar, or harder to tell apart, than the
    calibration rows and the earlier inputs were. If nothing changes, the chance that it ever does
    is at most `false_alarms`, however often it is read. Repeats of an input count once. Threads
    can share it.
    """

    def __init__(self, model: AnyModel, false_alarms: float = 0.01, *, seed: int = 0) -> None:
        self._model, self._seed, self._lock = model_of(model), seed, Lock()
        self.threshold = 1 / check_share("false_alarms", false_alarms)
        self._ranks = self._model.calibration.drift_ranks(self._model.head.density is not None)
        self.reset()

    def reset(self) -> None:
        """Starts again, as after a recalibration or once the cause of an alarm is gone."""
        with self._lock:
            units = int(self._ranks[0].units[0])
            self._bets = Martingale(len(self._ranks), units, self._seed)
            self._repeats = Repeats(self._model.kin)
            self._rng = np.random.default_rng([self._seed, 1])
            self._alarm = False

    @property
    def alarm(self) -> bool:
        """Whether `evidence` has ever reached `threshold`."""
        return self._alarm

    @property
    def evidence(self) -> float:
        """For a change. It starts at 1, and tends to fall while there is none."""
        return self._bets.value

    @property
    def count(self) -> int:
        """How many inputs it has seen, without repeats."""
        return self._bets.steps

    def update(self, features: Any) -> bool:
        """Takes the next inputs' features, (n, n_features) or one row, and returns `alarm`."""
        model = self._model
        features, start = one_or_more(model, features), 0
        for batch in model.assess(features) if count_rows(as_rows(features)) else ():
            block = slice(start, start := start + len(batch.scored.evidence))
            self.observe(batch.scored, read_rows(as_rows(features), block))
        return self._alarm

    def _whole(self, rows: Any) -> Any:
        return self._model.schema.whole(rows)[:] if self._model.schema.grid else rows

    def observe(self, scored: Scored, rows: Any) -> None:
        """As `update`, for `rows` that the model has scored already."""
        values = [scored.margins, scored.familiarity][: len(self._ranks)]
        with self._lock:
            p = []
            for ranks, value in zip(self._ranks, values, strict=True):
                assert value is not None
                draws = torch.from_numpy(self._rng.random(len(value))).to(value.device)
                p.append(to_numpy(ranks.p_values(value[:, None], draws)))
            strange = to_numpy(values[-1]) < self._model.calibration.strange
            new = self._repeats.new(self._whole(rows), strange & (scored.familiarity is not None))
            for row in np.hstack(p)[new]:
                self._bets.step(row)
                self._alarm |= self._bets.value >= self.threshold
