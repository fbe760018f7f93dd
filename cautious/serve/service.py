"""What the server does, apart from HTTP."""

import random
from dataclasses import asdict
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import torch

from cautious._base.errors import CautiousError
from cautious._base.labels import class_numbers, labels_like
from cautious.evaluation.metrics import interval
from cautious.evaluation.thumbnails import compact
from cautious.features import extraction
from cautious.model.prediction import Prediction
from cautious.serve.batching import Batcher
from cautious.serve.deployment import Deployer, Deployment
from cautious.use.journal import Entry, Journal, JournalError

MAX_LABEL_LENGTH = 200
_KEPT_BYTES, _KEPT_SIDE = 400_000, 1024  # A larger file is shrunk for the review.


class Upload(NamedTuple):
    content: bytes
    name: str | None


class Service:
    def __init__(self, deployer: Deployer, journal: Journal, audit: float) -> None:
        self.deployer, self.journal, self.audit = deployer, journal, audit
        self.journal_fault: str | None = None
        encoder, self._draws = deployer.current.predictor.encoder, random.SystemRandom()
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
        if not self.journal.set_label(number, None if label is None else str(label)):
            return None
        new = label is not None and class_numbers(classes, [label])[0] < 0
        return {"id": number, "label": label, "new_class": bool(new)}

    def health(self) -> dict[str, Any]:
        deployment = self.deployer.current
        model, monitor = deployment.model, deployment.monitor
        alpha = model.policy.alpha
        return {
            "status": "drift" if monitor.alarm else "ok",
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
                "alarm": monitor.alarm,
                "evidence": monitor.evidence,
                "threshold": monitor.threshold,
                "inputs": monitor.count,
            },
            "audit": {"share": self.audit, **self._audited(None)}
            | {"this_model": self._audited(deployment.id)},
            "journal": self.journal.counts() | {"fault": self.journal_fault},
        }

    def _audited(self, model: str | None) -> dict[str, Any]:
        answers, wrong = self.journal.audit(model)
        return {
            "answers": answers,
            "wrong": wrong,
            "error_rate": wrong / answers if answers else None,
            "interval": interval(np.array(wrong), np.array(answers)).tolist(),
        }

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
        (batch,) = model.assess(features)
        deployment.monitor.observe(batch.scored, features)
        entries = [
            self._entry(*given, proposal.prediction)
            for given, proposal in zip(inputs, model.proposals([batch]), strict=True)
        ]
        try:
            ids = self.journal.record(deployment.id, deployment.predictor.encoder.spec, entries)
            self.journal_fault = None
        except JournalError as error:  # A full disk need not stop the answers.
            ids, self.journal_fault = [None] * len(entries), str(error)
        return [
            {"id": number, **entry.prediction, "model": deployment.id}
            for number, entry in zip(ids, entries, strict=True)
        ]

    def _entry(self, upload: Upload, features: np.ndarray, prediction: Prediction) -> Entry:
        audited, image = self._draws.random() < self.audit, None
        if audited or prediction.decision != "answer":
            small = len(upload.content) <= _KEPT_BYTES
            image = upload.content if small else compact(upload.content, _KEPT_SIDE, "JPEG")
        return Entry(upload.name, asdict(prediction), features, audited, image)
