"""A model's decisions on a stream, with their audits and a steered cutoff for each site."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from random import Random
from threading import Lock
from typing import Any

import numpy as np

from cautious.conformal.assessment import Assessment
from cautious.conformal.helm import Bearing, Course, Helm, Mark
from cautious.model.model import Model
from cautious.model.prediction import Prediction

_OTHERS = ""  # All sites without a promise are steered as one, and so is a model without sites.
_RAISED = "The audits show too many errors for a guess that is only this sure."


@dataclass(slots=True)
class Ticket:
    """How an input was drawn for the audit, and what its label would tell."""

    chance: float
    audited: bool
    sampled: bool  # Whether the usual chance alone would have drawn it.
    helm: str = ""
    best: str = ""
    mark: Mark | None = None  # None if its label says nothing fair about the cutoff.

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, plain: dict[str, Any]) -> "Ticket":
        return replace(cls(**plain), mark=plain["mark"] and Mark(**plain["mark"]))


class Pilot:
    """Threads can share it. Without an error rate, or unless it `steers`, it only draws audits."""

    def __init__(
        self,
        audit: float,
        draws: Random,
        steers: bool = True,
        bearings: dict[str, Any] | None = None,
    ) -> None:
        self.audit, self._draws, self._steers, self._lock = audit, draws, steers, Lock()
        self._bearings = {key: Bearing.of(plain) for key, plain in (bearings or {}).items()}
        self._model: Model | None = None
        self._helms: dict[str, Helm] = {}
        self._careful: float | None = None

    def decide(self, model: Model, batch: Assessment) -> Iterator[tuple[Prediction, Ticket]]:
        """Each row is steered when it is asked for, so it gains from the labels of earlier ones."""
        names = np.append(model.calibration.sites, _OTHERS)[batch.sites.numpy()].tolist()
        margins = batch.margin()[1].tolist()
        for (row, best, _), site, margin in zip(
            model.proposals([batch]), names, margins, strict=True
        ):
            with self._lock:
                ticket = self._ticket(model, row, site, margin)
            ticket.best = str(best)
            yield row, ticket

    def learn(
        self, ticket: Ticket, label: str | None, labelled: bool = True, kept: bool = False
    ) -> dict[str, Any]:
        """In place of any earlier label. If they are `kept`, returns the changed `bearings`."""
        with self._lock:
            if ticket.mark is None or (helm := self._helms.get(ticket.helm)) is None:
                return {}
            helm.learn(ticket.mark, label != ticket.best if labelled else None)
            self._careful = None
            return {ticket.helm: helm.bearing.plain()} if kept else {}

    def copy(self) -> "Pilot":
        """One that decides as this does now, and changes nothing here."""
        with self._lock:
            bearings = {key: bearing.plain() for key, bearing in self._bearings.items()}
        return Pilot(0, Random(0), self._steers, bearings)

    def standing(self, model: Model, site: str = _OTHERS) -> dict[str, Any] | None:
        """A site's cutoff, where None answers nothing; None if it is not steered."""
        with self._lock:
            self._use(model)
            if not self._helms:
                return None
            helm, cutoff = self._helm(model, site)[1:]
        floor = helm.course.edges[helm.course.top - 1] if helm.course.top else math.nan
        raised = bool(helm.course.top and not cutoff <= floor)
        cutoffs = {"cutoff": cutoff, "calibrated_cutoff": float(floor)}
        return {k: v if math.isfinite(v) else None for k, v in cutoffs.items()} | {"raised": raised}

    def _use(self, model: Model) -> None:
        """What was learned at the same error rate carries over."""
        if model is self._model:
            return
        self._model, self._helms, self._careful = model, {}, None
        selector, calibration = model.selector(), model.calibration
        if not self._steers or selector is None or selector.cutoffs is None:
            return
        rate, sites = float(selector.budget.max_error_rate or 0), [*calibration.sites, _OTHERS]
        trials, promised = [*calibration.trials_by_site, calibration.trials], selector.promised
        for at in np.flatnonzero([*(() if promised is None else promised), True]).tolist():
            rows, key = trials[at].recent(rate)[0], _key(model, sites[at])
            eligible = calibration.eligible(rows, None, model.novelty_level).numpy()
            course = Course.of(rows, eligible, rate, selector.cutoffs[at].item())
            self._helms[key] = helm = Helm(course, self._bearings.get(key))
            self._bearings[key] = helm.bearing

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def _helm(self, model: Model, site: str) -> tuple[str, Helm, float]:
        """With its key and the site's cutoff."""
        if site != _OTHERS and (helm := self._helms.get(key := _key(model, site))):
            return key, helm, helm.cutoff
        if self._careful is None:
            self._careful = float(np.max([helm.cutoff for helm in self._helms.values()]))
        return (key := _key(model, _OTHERS)), self._helms[key], self._careful

    def _ticket(self, model: Model, row: Prediction, site: str, margin: float) -> Ticket:
        self._use(model)
        sampled = (draw := self._draws.random()) < self.audit
        if not self._helms:
            return Ticket(self.audit, sampled, sampled)
        key, helm, cutoff = self._helm(model, site)
        if row.decision == "answer" and not margin >= cutoff:
            row.withhold(_RAISED)
        mark, chance = helm.take(margin, answered := row.decision == "answer", self.audit, draw)
        # People report the answers that are wrong, so only audited ones are a fair sample.
        fair = mark.audited or not answered
        return Ticket(chance, mark.audited, sampled, key, "", mark if fair else None)


def _key(model: Model, site: str) -> str:
    return f"{float(model.policy.max_error_rate or 0)} {site}"
