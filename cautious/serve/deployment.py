"""The model in service, and taking up its file anew when that is replaced."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from threading import Lock

from xxhash import xxh3_64_hexdigest

from cautious._base.arrays import to_numpy
from cautious._base.errors import cause
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.jobs.policy import PolicyChanges, load_model
from cautious.model.model import Model
from cautious.use.monitor import Monitor
from cautious.use.predictor import Predictor


@dataclass(frozen=True)
class Deployment:
    """A request keeps the one that it began with."""

    predictor: Predictor
    monitor: Monitor
    since: float

    @property
    def model(self) -> Model:
        return self.predictor.model

    @cached_property
    def basis(self) -> str:
        """It follows from the calibration, which every change to a model's rows alters."""
        calibration, trials = self.model.calibration, self.model.calibration.trials
        columns = calibration.rows.scores, trials.margins, trials.sites
        names = repr([self.model.classes.tolist(), calibration.sites.tolist()]).encode()
        return xxh3_64_hexdigest(b"".join(to_numpy(part).tobytes() for part in columns) + names)

    @cached_property
    def id(self) -> str:
        """It also follows from the policy."""
        policy = vars(self.model.policy) | {"alpha": self.model.strata().alphas.tolist()}
        return xxh3_64_hexdigest(f"{self.basis} {json.dumps(policy, default=float)}".encode())


class Deployer:
    current: Deployment

    def __init__(
        self,
        path: Path,
        choice: BackboneChoice,
        changes: PolicyChanges,
        log: Callable[[str], object],
    ) -> None:
        self.path, self.log, self.choice, self._changes = path, log, choice, changes
        self.refusal: str | None = None  # Why the file as it is now is not in service.
        self._stamp: object = None
        self._lock = Lock()

    def start(self) -> None:
        self._stamp = self._stamped()
        self.current = self._loaded(None)

    def refresh(self) -> None:
        """Takes up the file if it has changed and is sound. Otherwise the old model goes on."""
        with self._lock:
            self._refresh()

    def _refresh(self) -> None:
        if (stamp := self._stamped()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self.current, self.refusal = self._loaded(self.current), None
        except Exception as error:  # Nothing that a file holds may stop the service.
            self.refusal = cause(error)
            self.log(f"warning: the earlier model goes on, because {self.refusal}")
        else:
            self.log(f"{self.path} has changed, and model {self.current.id} is now in service.")

    def _loaded(self, old: Deployment | None) -> Deployment:
        model = load_model(self.path, self.choice.device, self._changes)
        spec, encoder = model.schema.backbone, old.predictor.encoder if old else None
        choice = model.schema.following(self.choice)
        if spec is not None:
            suits = encoder is not None and spec.same_as(encoder.spec)
        else:
            suits = not choice.name or (
                old is not None and old.model.schema.resize == model.schema.resize
            )
        encoder = encoder if suits else Encoder(choice)
        new = Deployment(Predictor(model, backbone=encoder), Monitor(model), time.time())
        # The same model, saved again, must not silence its alarm.
        return replace(new, monitor=old.monitor) if old and old.basis == new.basis else new

    def _stamped(self) -> object:
        with suppress(OSError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None
