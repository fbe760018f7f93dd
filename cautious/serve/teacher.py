"""Teaching the model in service from its journal, and saying what that gained."""

import warnings
from threading import Lock, Thread
from typing import Any

import numpy as np
import torch

from cautious._base.errors import CautiousWarning, cause
from cautious._base.labels import class_numbers
from cautious._base.text import counted
from cautious.conformal.assessment import ANSWER
from cautious.heads.calibration_rows import CalibrationRows
from cautious.jobs.reading import Reader
from cautious.jobs.update import update
from cautious.model.model import Model
from cautious.serve.deployment import Deployer
from cautious.use.journal import Journal, Labels

_RECENT = 1000


class Teacher:
    def __init__(self, deployer: Deployer, journal: Journal) -> None:
        self._deployer, self._journal, self._lock = deployer, journal, Lock()
        self.state: dict[str, Any] = {"running": False, "message": None}

    def start(self) -> dict[str, Any]:
        with self._lock:
            if not self.state["running"]:
                self.state = {"running": True, "message": None}
                Thread(target=self._run, daemon=True).start()
            return self.state

    def _run(self) -> None:
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=CautiousWarning
            ) as said:
                found = self._taught()
            found["warnings"] = [str(w.message) for w in said if w.category is CautiousWarning]
        except Exception as error:  # The page shows it, and the model goes on.
            found = {"message": f"The model could not be taught: {cause(error)}", "failed": True}
        self.state = {"running": False} | found

    def _taught(self) -> dict[str, Any]:
        deployer, old = self._deployer, self._deployer.current.model
        tally = update(deployer.path, self._journal.folder, None, Reader(deployer.choice)).tally
        if not tally.changed:
            return {"message": "There is nothing new to learn."}
        deployer.refresh()
        recent = self._journal.recent(_RECENT)
        before, after = (answered(model, recent) for model in (old, deployer.current.model))
        message = (
            f"The model has learned, and is in service. Of the latest "
            f"{counted(len(recent.paths), 'input')}, it answers {after:.0%}, where it answered "
            f"{before:.0%}. Each was judged without its own label."
        )
        return {"message": message, "answered_before": before, "answered_after": after}


def answered(model: Model, inputs: Labels) -> float:
    """The share of these that it would answer. One that it learned is left out of its density."""
    density, (_, kin), selector = model.density, model.learned, model.selector()
    paths = {model.notes.paths[row]: place for place, row in enumerate(density.ids.tolist())}
    places = np.array([paths.get(path, -1) for path in inputs.paths])
    sites, own = class_numbers(model.calibration.sites, inputs.sites), places >= 0
    batches = list(model.assess(inputs.features[~own], sites=sites[~own])) if not own.all() else []
    if own.any():
        held = CalibrationRows.of_training(density, kin, places[own])
        batches += model.held_out(held, torch.from_numpy(sites[own]))
    passed = (
        batch.decisions(batch.sets(model.thresholds())) == ANSWER
        if selector is None
        else selector.risks(batch)[1] < torch.inf
        for batch in batches
    )
    return sum(int(one.sum()) for one in passed) / len(places)
