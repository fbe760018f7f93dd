"""What the server does, apart from HTTP."""

import random
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from xxhash import xxh3_128_hexdigest

from cautious._base.labels import class_numbers
from cautious.features import extraction
from cautious.features.thumbnails import compact
from cautious.model.model import Model
from cautious.model.prediction import Prediction
from cautious.serve import health
from cautious.serve.batching import Batcher
from cautious.serve.deployment import Deployer, Deployment
from cautious.serve.desk import Desk
from cautious.serve.teacher import Teacher
from cautious.use import audits
from cautious.use.audits import Audit
from cautious.use.database import JournalError
from cautious.use.journal import Entry, Journal
from cautious.use.pilot import Pilot, Ticket

_UNCHECKED_AUDITS = 20
_KEPT_BYTES, _KEPT_SIDE = 400_000, 1024  # A larger file is shrunk for the review.


class Upload(NamedTuple):
    content: bytes
    name: str | None
    site: str | None = None
    trial: bool = False  # It leaves no trace.


class Service(Desk):
    def __init__(
        self, deployer: Deployer, journal: Journal, audit: float, steers: bool = True
    ) -> None:
        super().__init__(journal)
        self.deployer, self.teacher = deployer, Teacher(deployer, journal)
        self.journal_fault: str | None = None
        self.pilot = Pilot(audit, random.SystemRandom(), steers, journal.state("steering"))
        self.pilot.standing(deployer.current.model)
        self._alarms = journal.state("alarm")  # For each model's basis, the input that raised it.
        encoder = deployer.current.predictor.encoder
        self.batcher = Batcher(self._predict, *extraction.streams(), encoder.batch_size)

    def close(self) -> None:
        self.batcher.close()

    @property
    def model(self) -> Model:
        return self.deployer.current.model

    def queue(self, count: int) -> Iterable[int]:
        return self.journal.waiting(count)

    def progress(self) -> dict[str, Any]:
        return {"waiting": self.journal.counts()["waiting"]}

    def health(self) -> dict[str, Any]:
        deployment = self.deployer.current
        model, monitor = deployment.model, deployment.monitor
        alpha = model.policy.alpha
        try:
            checks, reasons = self._audits(deployment)
            counts = self.journal.counts()
        except JournalError as error:
            checks, counts, reasons, self.journal_fault = {}, {}, [], str(error)
        if self.journal_fault or counts["full"]:
            why = self.journal_fault or "the journal is full."
            reasons.append(("failing", f"New inputs cannot be audited or reviewed, since {why}"))
        if refusal := self.deployer.refusal:
            reasons.append(("refused", f"The earlier model goes on, because {refusal}"))
        return health.status(reasons) | {
            "model": {
                "id": deployment.id,
                "file": self.deployer.path.name,
                "since": deployment.since,
                "classes": len(model.classes),
                "backbone": deployment.predictor.encoder.spec.name,
                "alpha": {str(k): v for k, v in alpha.items()}
                if isinstance(alpha, dict)
                else alpha,
                "max_error_rate": model.policy.max_error_rate,
                "refused_replacement": self.deployer.refusal,
            },
            "drift": {
                "alarm": monitor.alarm or deployment.basis in self._alarms,
                "evidence": monitor.evidence,
                "threshold": monitor.threshold,
                "inputs": monitor.count,
            },
            "steering": self.pilot.standing(model),
            **checks,
            "journal": counts | {"fault": self.journal_fault},
        }

    def _audits(self, deployment: Deployment) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        """Their part of `health`, and the reasons for a status that they give."""
        model, journal = deployment.model, self.journal
        latest, (unchecked, skipped) = (
            audits.latest(journal, deployment.id),
            audits.unlabelled(journal),
        )
        reasons = health.broken(found := health.verdicts(model, latest))
        if unchecked >= _UNCHECKED_AUDITS:
            why = f"The latest {unchecked:,} audits have no label, so no promise is being checked."
            reasons.append(("unchecked", why))
        if deployment.monitor.alarm or deployment.basis in self._alarms:
            since = [one for one in latest if one.id > self._alarms.get(deployment.basis, 0)]
            if not all(
                one and one["verdict"] == "kept" for one in health.verdicts(model, since).values()
            ):
                reasons.append(("drift", "The inputs have changed, so a promise may not hold."))
        known, sites = model.calibration.sites.tolist(), {}
        promised = dict(
            zip(known, model.promised_sites(None, model.selector()).tolist(), strict=False)
        )
        by_site: dict[str | None, list[Audit]] = {site: [] for site in known}
        for one in latest:
            by_site.setdefault(one.site, []).append(one)
        for site in sorted(filter(None, by_site)):
            reasons += health.broken(own := health.verdicts(model, by_site[site]), site)
            steering = self.pilot.standing(model, site)
            sites[site] = {
                "promise": promised.get(site, False),
                "steering": steering,
                "recent": own,
            }
        audit = {"share": self.pilot.audit, **health.error_figures(*audits.totals(journal))} | {
            "this_model": health.error_figures(*audits.totals(journal, deployment.id)),
            "recent": found,
            "unchecked": unchecked,
            "skipped": skipped,
        }
        return {"audit": audit, "sites": sites}, reasons

    def set_label(
        self, number: int, label: str | None, labelled: bool, reviewer: str, replace: bool
    ) -> bool:
        def steer(ticket: Ticket) -> dict[str, Any]:
            return self.pilot.learn(ticket, label, labelled, kept=True)

        try:
            return self.journal.set_label(number, label, labelled, steer, reviewer, replace)
        except JournalError as error:
            self.journal_fault = str(error)
            raise

    def _predict(self, uploads: list[Upload]) -> list[dict[str, Any] | str]:
        """For each, its prediction's fields with an id, or why it cannot be read."""
        deployment = self.deployer.current
        rows = extraction.batch_rows(deployment.predictor.encoder, [one.content for one in uploads])
        pairs = list(zip(uploads, rows, strict=True))
        real = [(one, row) for one, row in pairs if not (isinstance(row, str) or one.trial)]
        replies = iter(self._decided(deployment, real) if real else ())
        return [
            row
            if isinstance(row, str)
            else self._tried(deployment, one, row)
            if one.trial
            else next(replies)
            for one, row in pairs
        ]

    def _tried(self, deployment: Deployment, upload: Upload, row: np.ndarray) -> dict[str, Any]:
        model = deployment.model
        (batch,) = model.assess(
            row[None], sites=class_numbers(model.calibration.sites, [upload.site or ""])
        )
        ((made, _),) = self.pilot.copy().decide(model, batch)
        return {"id": None, **asdict(made), "model": deployment.id}

    @torch.inference_mode()
    def _decided(
        self, deployment: Deployment, inputs: list[tuple[Upload, np.ndarray]]
    ) -> list[dict[str, Any]]:
        model, features = deployment.model, np.stack([row for _, row in inputs])
        named = np.array([upload.site or "" for upload, _ in inputs])
        (batch,) = model.assess(features, sites=class_numbers(model.calibration.sites, named))
        deployment.monitor.observe(batch.scored, features)
        entries = [
            self._entry(*given, *decided)
            for given, decided in zip(inputs, self.pilot.decide(model, batch), strict=True)
        ]
        try:
            ids = self.journal.record(deployment.id, deployment.predictor.encoder.spec, entries)
            if deployment.monitor.alarm and deployment.basis not in self._alarms:
                self.journal.keep("alarm", raised := {deployment.basis: ids[-1] or 0})
                self._alarms |= raised
            self.journal_fault = None
        except JournalError as error:  # A full disk need not stop the answers.
            ids, self.journal_fault = [None] * len(entries), str(error)
        return [
            {"id": number, **entry.prediction, "model": deployment.id}
            for number, entry in zip(ids, entries, strict=True)
        ]

    def _entry(
        self, upload: Upload, features: np.ndarray, prediction: Prediction, ticket: Ticket
    ) -> Entry:
        image = None
        if ticket.audited or prediction.decision != "answer":
            small = len(upload.content) <= _KEPT_BYTES
            image = upload.content if small else compact(upload.content, _KEPT_SIDE, "JPEG")
        digest = xxh3_128_hexdigest(upload.content)
        return Entry(upload.name, asdict(prediction), features, ticket, image, upload.site, digest)
