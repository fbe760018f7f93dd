"""What the server does, apart from HTTP."""

import random
from dataclasses import asdict
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import torch

from cautious._base.errors import CautiousError
from cautious._base.labels import class_numbers, labels_like
from cautious.evaluation.thumbnails import compact
from cautious.features import extraction
from cautious.model.prediction import Prediction
from cautious.serve import health
from cautious.serve.batching import Batcher
from cautious.serve.deployment import Deployer, Deployment
from cautious.use.journal import Audit, Entry, Journal, JournalError
from cautious.use.pilot import Pilot, Ticket

MAX_LABEL_LENGTH = 200
_UNCHECKED_AUDITS = 20
_KEPT_BYTES, _KEPT_SIDE = 400_000, 1024  # A larger file is shrunk for the review.


class Upload(NamedTuple):
    content: bytes
    name: str | None
    site: str | None = None


class Service:
    def __init__(
        self, deployer: Deployer, journal: Journal, audit: float, steers: bool = True
    ) -> None:
        self.deployer, self.journal = deployer, journal
        self.journal_fault: str | None = None
        self.pilot = Pilot(audit, random.SystemRandom(), steers, journal.state("steering"))
        self.pilot.standing(deployer.current.model)
        self._alarms = journal.state("alarm")  # For each model's basis, the input that raised it.
        encoder = deployer.current.predictor.encoder
        self.batcher = Batcher(self._predict, *extraction.streams(), encoder.batch_size)

    def label(self, number: int, label: str | int | None) -> dict[str, Any] | None:
        """None if there is no such input. A `label` of None says that no class fits."""
        classes, name = self.deployer.current.model.classes, None
        if label is not None:
            name = str(label)
            if class_numbers(classes, [name])[0] < 0:
                name = " ".join(normalize("NFC", name).split())
                if not 0 < len(name) <= MAX_LABEL_LENGTH or not name.isprintable():
                    raise CautiousError(
                        f"a label has 1 to {MAX_LABEL_LENGTH} printable characters; send null if "
                        "no class fits."
                    )
            label = labels_like(classes, np.array([name])).tolist()[0]
        if not self._set_label(number, None if label is None else str(label), True):
            return None
        new = label is not None and class_numbers(classes, [label])[0] < 0
        return {"id": number, "label": label, "new_class": bool(new)}

    def withdraw(self, number: int) -> bool:
        """Whether there is such an input."""
        return self._set_label(number, None, False)

    def health(self) -> dict[str, Any]:
        deployment = self.deployer.current
        model, monitor = deployment.model, deployment.monitor
        alpha = model.policy.alpha
        try:
            audits, reasons = self._audits(deployment)
            counts = self.journal.counts()
        except JournalError as error:
            audits, counts, reasons, self.journal_fault = {}, {}, [], str(error)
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
            **audits,
            "journal": counts | {"fault": self.journal_fault},
        }

    def _audits(self, deployment: Deployment) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        """Their part of `health`, and the reasons for a status that they give."""
        model, journal = deployment.model, self.journal
        latest, unchecked = journal.latest_audits(deployment.id), journal.unchecked()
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
        audit = {"share": self.pilot.audit, **health.error_figures(*journal.audit())} | {
            "this_model": health.error_figures(*journal.audit(deployment.id)),
            "recent": found,
            "unchecked": unchecked,
        }
        return {"audit": audit, "sites": sites}, reasons

    def _set_label(self, number: int, label: str | None, labelled: bool) -> bool:
        def steer(ticket: Ticket) -> dict[str, Any]:
            return self.pilot.learn(ticket, label, labelled, kept=True)

        try:
            return self.journal.set_label(number, label, labelled, steer)
        except JournalError as error:
            self.journal_fault = str(error)
            raise

    def _predict(self, uploads: list[Upload]) -> list[dict[str, Any] | str]:
        """For each, its prediction's fields with an id, or why it cannot be read."""
        deployment = self.deployer.current
        rows = extraction.batch_rows(deployment.predictor.encoder, [one.content for one in uploads])
        readable = [
            (one, row) for one, row in zip(uploads, rows, strict=True) if not isinstance(row, str)
        ]
        replies = iter(self._decided(deployment, readable) if readable else ())
        return [row if isinstance(row, str) else next(replies) for row in rows]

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
        return Entry(upload.name, asdict(prediction), features, ticket, image, upload.site)
