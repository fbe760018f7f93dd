"""The model file. docs/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from cautious._base import tensor_file
from cautious._base.devices import CPU, scoring_device
from cautious._base.errors import CautiousError
from cautious._base.files import check_replaceable
from cautious._base.tensor_file import expect, named, table, within
from cautious.conformal.calibration import Calibration, Record
from cautious.estimators.base import SetClassifier
from cautious.estimators.density_file import pack_density, unpack_density
from cautious.estimators.explain import Paths
from cautious.estimators.kde_classifier import CautiousClassifier
from cautious.estimators.probe import LinearProbe
from cautious.estimators.wrapper import ConformalClassifier
from cautious.features.spec import BackboneSpec

VERSION = 1
_TYPES = {"kde": CautiousClassifier, "wrapper": ConformalClassifier}
_FITTED: dict[str, Any] = {
    "seed_": int,
    "log_floor_": float,
    "conformity_": str,
    "outputs_": str,
    "left_out_classes_": list,
    "class_names_": dict,
    "caveat_": str | None,
    "n_features_in_": int,
}
_ALWAYS = {"seed_", "log_floor_", "conformity_", "class_names_", "caveat_"}


def is_model(path: Path) -> bool:
    """By its name too, so that a damaged model is reported as one."""
    return path.suffix.lower() == ".safetensors" or tensor_file.holds(path, "model")


def check_output(path: Path, overwrite: bool) -> None:
    check_replaceable(path, "model", lambda path: tensor_file.holds(path, "model"), overwrite)


def save(model: SetClassifier, path: str | PathLike[str], overwrite: bool = False) -> None:
    path = Path(path)
    check_output(path, overwrite)
    settings = model.get_params(deep=False)
    for name in ("estimator", "classes", "device"):
        settings.pop(name, None)
    settings["random_state"] = model.seed_
    if isinstance(model.alpha, Mapping):  # As pairs, because JSON's keys are always text.
        settings["alpha"] = [[_plain(label), float(alpha)] for label, alpha in model.alpha.items()]
    contents = {
        "type": next(name for name, kind in _TYPES.items() if isinstance(model, kind)),
        "settings": {name: _plain(value) for name, value in settings.items()},
        "fitted": {name: getattr(model, name) for name in _FITTED if hasattr(model, name)},
        "classes": model.classes_.tolist(),
        "classes_dtype": "U" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name,
        "columns": _plain(getattr(model, "feature_names_in_", None)),
        "backbone": model.backbone_ and asdict(model.backbone_),
        "grouped": model.calibration_.grouped,
    }
    tensors = named("calibration", model.calibration_.record) | {"paths": model.paths_.text}
    if model.density_ is not None and model.panel_ is not None:
        contents["density"] = pack_density(model.density_, model.panel_, tensors)
    if getattr(model, "estimator_", None) is not None:
        contents["probe"] = _pack_probe(model.estimator_, tensors)
    tensor_file.write(path, "model", VERSION, contents, tensors)


def load(path: str | PathLike[str], device: str = "auto") -> Any:
    """The `CautiousClassifier` or `ConformalClassifier` at `path`. On the CPU its rows stay
    memory-mapped. Loading runs no code from the file.
    """
    place = scoring_device(device)
    remedy = "make one with cautious calibrate"
    with tensor_file.reading(Path(path), "model", VERSION, remedy) as (contents, tensors):
        model = _TYPES[contents["type"]](**contents["settings"], device=device)
        if isinstance(model.alpha, list):
            model.alpha = dict(model.alpha)
        model.density_ = model.panel_ = None
        if contents["type"] == "wrapper":
            model.estimator_ = None
        for name, value in contents["fitted"].items():
            expect(isinstance(value, _FITTED[name]), f"its {name} is off")
            setattr(model, name, value)
        expect(vars(model).keys() >= _ALWAYS, "settings are missing")
        expect(np.dtype(contents["classes_dtype"]).itemsize <= 8, "its labels are too wide")
        model.classes_ = np.array(contents["classes"], dtype=contents["classes_dtype"])
        n_classes = len(model.classes_)
        expect(np.unique(model.classes_).shape == model.classes_.shape, "its classes are off")
        if contents["columns"] is not None:
            model.feature_names_in_ = np.array(contents["columns"], dtype=object)
        model.backbone_ = BackboneSpec.from_json(contents["backbone"])
        expect(
            tensors["paths"].ndim == 1 and tensors["paths"].dtype == torch.uint8,
            "its paths are off",
        )
        model.paths_ = Paths(tensors["paths"])
        record = table(Record, "calibration", tensors)
        expect(within(record.classes, n_classes) and record.pooled.any(), "its calibration is off")
        if "density" in contents or contents["type"] == "kde":
            model.density_, model.panel_ = unpack_density(contents["density"], tensors, place)
            expect(len(model.density_.counts) == n_classes, "its classes do not match its rows")
            expect(len(model.density_.space.centre) == model.n_features_in_, "its width is off")
            expect(
                model.panel_.members.classes.cpu().equal(record.classes), "its calibration is off"
            )
        if "probe" in contents:
            model.estimator = model.estimator_ = _unpack_probe(
                contents["probe"], tensors, model.classes_
            )
        elif contents["type"] == "wrapper":
            model.classes = model.classes_
        record = record.to(place if contents["type"] == "kde" else CPU)
        model.calibration_ = Calibration(record, model.classes_, bool(contents["grouped"]))
    return model


def _pack_probe(estimator: Any, tensors: dict[str, Tensor]) -> dict[str, Any]:
    if isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    if type(estimator) is LogisticRegression:
        estimator = LinearProbe.of(estimator)
    if not isinstance(estimator, LinearProbe):
        raise CautiousError(
            f"a model file holds no code, so it cannot hold a {type(estimator).__name__}. Use "
            'LinearProbe or LogisticRegression, or save a "precomputed" model and keep the '
            "estimator yourself."
        )
    tensors["probe.coef"] = torch.from_numpy(estimator.coef_)
    tensors["probe.intercept"] = torch.from_numpy(estimator.intercept_)
    return {"C": _plain(estimator.C), "normalize": estimator.normalize_}


def _unpack_probe(
    settings: dict[str, Any], tensors: dict[str, Tensor], classes: np.ndarray
) -> LinearProbe:
    probe = LinearProbe(settings["C"])
    probe.classes_, probe.normalize_ = classes, bool(settings["normalize"])
    probe.coef_, probe.intercept_ = (
        tensors["probe.coef"].numpy(),
        tensors["probe.intercept"].numpy(),
    )
    expect(probe.coef_.shape[:-1] == probe.intercept_.shape == classes.shape, "its probe is off")
    return probe


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
