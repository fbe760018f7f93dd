"""The service's figures for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cautious.conformal.assessment import DECISIONS
from cautious.serve.service import Service


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, CollectorRegistry()
        self._registry.register(self)
        own = {"namespace": "cautious", "registry": self._registry}
        self.decisions = Counter("decisions", "Images decided on.", ["decision"], **own)  # type: ignore[arg-type]
        self.refusals = Counter("refusals", "Images refused.", ["status"], **own)  # type: ignore[arg-type]
        self.seconds = Histogram("predict_seconds", "The time to answer an image.", **own)  # type: ignore[arg-type]
        for decision in DECISIONS:
            self.decisions.labels(decision)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        health = self._service.health()
        keys = "model", "drift", "audit", "journal", "steering"
        model, drift, audit, journal, steering = (
            defaultdict(int, health.get(k) or {}) for k in keys
        )
        gauges = {
            "healthy": ("Whether the status is ok.", health["status"] == "ok"),
            "promise_broken": (
                "Whether the latest audits break a promise.",
                any(problem["status"] == "broken" for problem in health["problems"]),
            ),
            "unchecked_audits": ("Audits drawn since one last got a label.", audit["unchecked"]),
            "cutoff_raised": ("Whether steering has raised the cutoff.", steering["raised"]),
            "drift_alarm": ("Whether the inputs have drifted.", drift["alarm"]),
            "drift_evidence": ("The evidence for drift.", drift["evidence"]),
            "audited_answers": ("Audited answers that have a label.", audit["answers"]),
            "audited_errors": ("Those of them that are wrong.", audit["wrong"]),
            "waiting": ("Images that wait for a person.", journal["waiting"]),
            "labelled": ("Images that a person has labelled.", journal["labelled"]),
            "journal_failing": (
                "Whether it takes no more.",
                journal["full"] or bool(journal["fault"]),
            ),
            "model_since_seconds": ("When the model went into service.", model["since"]),
            "model_refused": ("Whether its file is unusable.", bool(model["refused_replacement"])),
        }
        for name, (about, value) in gauges.items():
            yield GaugeMetricFamily(f"cautious_{name}", about, float(value))
