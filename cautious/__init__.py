"""Classifiers that can say "I don't know"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cautious._base.errors import CautiousError, CautiousWarning
    from cautious.conformal.rejection import Budget, singleton_error
    from cautious.estimators.classifier import CautiousClassifier
    from cautious.estimators.loading import load
    from cautious.estimators.wrapper import ConformalClassifier
    from cautious.evaluation.metrics import evaluate
    from cautious.evaluation.report import write_report
    from cautious.features.data import extract, read_features
    from cautious.heads.probe import LinearProbe
    from cautious.inspection.labels import find_label_errors
    from cautious.use.monitor import Monitor
    from cautious.use.predictor import Predictor
    from cautious.use.steering import Steering

__version__ = "0.6.0"
__all__ = [
    "Budget",
    "CautiousClassifier",
    "CautiousError",
    "CautiousWarning",
    "ConformalClassifier",
    "LinearProbe",
    "Monitor",
    "Predictor",
    "Steering",
    "evaluate",
    "extract",
    "find_label_errors",
    "load",
    "read_features",
    "singleton_error",
    "write_report",
]

# Names are imported on first use, so that `cautious --help` does not wait for torch.
_HOMES = {
    "Budget": "conformal.rejection",
    "CautiousClassifier": "estimators.classifier",
    "CautiousError": "_base.errors",
    "CautiousWarning": "_base.errors",
    "ConformalClassifier": "estimators.wrapper",
    "LinearProbe": "heads.probe",
    "Monitor": "use.monitor",
    "Predictor": "use.predictor",
    "Steering": "use.steering",
    "evaluate": "evaluation.metrics",
    "extract": "features.data",
    "find_label_errors": "inspection.labels",
    "load": "estimators.loading",
    "read_features": "features.data",
    "singleton_error": "conformal.rejection",
    "write_report": "evaluation.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cautious' has no attribute {name!r}")
    return getattr(import_module(f"cautious.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
