"""The model file. docs/formats.md describes it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from cautious import tensor_file
from cautious.arrays import Columns
from cautious.conformal.calibration import Calibration, Record
from cautious.density.index import MAX_NEIGHBORS, NeighborIndex
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, Space
from cautious.density.truncated import Truncation
from cautious.devices import CPU, scoring_device
from cautious.errors import CautiousError
from cautious.estimators.base import SetClassifier
from cautious.estimators.explain import Paths
from cautious.estimators.kde_classifier import CautiousClassifier
from cautious.estimators.panel import Members, Panel
from cautious.estimators.probe import LinearProbe
from cautious.estimators.wrapper import ConformalClassifier
from cautious.features.spec import BackboneSpec
from cautious.files import check_replaceable
from cautious.tensor_file import expect

VERSION = 1
_TYPES = {"kde": CautiousClassifier, "wrapper": ConformalClassifier}
_PLAIN = (
    "seed_",
    "log_floor_",
    "conformity_",
    "outputs_",
    "left_out_classes_",
    "class_names_",
    "caveat_",
    "n_features_in_",
)
_INDEX = ("centroids", "codes", "lists")
Table = TypeVar("Table", bound=Columns)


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
        "fitted": {name: getattr(model, name) for name in _PLAIN if hasattr(model, name)},
        "classes": model.classes_.tolist(),
        "classes_dtype": "U" if model.classes_.dtype.kind == "U" else model.classes_.dtype.name,
        "columns": _plain(getattr(model, "feature_names_in_", None)),
        "backbone": model.backbone_ and asdict(model.backbone_),
        "grouped": model.calibration_.grouped,
    }
    tensors = _named("calibration", model.calibration_.record) | {"paths": model.paths_.text}
    if model.density_ is not None and model.panel_ is not None:
        contents["density"] = _pack_density(model.density_, model.panel_, tensors)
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
        vars(model).update(
            {name: contents["fitted"][name] for name in _PLAIN if name in contents["fitted"]}
        )
        expect(np.dtype(contents["classes_dtype"]).itemsize <= 8, "its labels are too wide")
        model.classes_ = np.array(contents["classes"], dtype=contents["classes_dtype"])
        n_classes = len(model.classes_)
        expect(np.unique(model.classes_).shape == model.classes_.shape, "a class is repeated")
        if contents["columns"] is not None:
            model.feature_names_in_ = np.array(contents["columns"], dtype=object)
        model.backbone_ = BackboneSpec.from_json(contents["backbone"])
        model.paths_ = Paths(tensors["paths"])
        record = _table(Record, "calibration", tensors)
        expect(_within(record.classes, n_classes) and record.pooled.any(), "its calibration is off")
        if "density" in contents or contents["type"] == "kde":
            model.density_, model.panel_ = _unpack_density(contents["density"], tensors, place)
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


def _pack_density(
    density: KernelDensity, panel: Panel, tensors: dict[str, Tensor]
) -> dict[str, Any]:
    tensors |= _named("rows", density.rows) | _named("panel", panel.members)
    tensors |= {"centre": density.space.centre, "groups": density.groups, "ids": density.ids}
    tensors["counts"] = torch.from_numpy(density.counts)
    if panel.holdout is not None:
        tensors |= _named("holdout", panel.holdout)
    if truncation := density.truncation:
        index = truncation.index
        tensors |= _named("means", truncation.means) | _named("index.basis", index.basis)
        tensors |= {f"index.{name}": getattr(index, name) for name in _INDEX}
    return {
        "neighbors": truncation and truncation.neighbors,
        "normalize": density.space.normalize,
        "precision": "wide" if density.space.wide else "int8",
        "bandwidth": density.bandwidth,
        "near_copies": density.near_copies,
        "discrete": density.discrete,
    }


def _unpack_density(
    settings: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
) -> tuple[KernelDensity, Panel]:
    wide = settings["precision"] == "wide"
    space = Space(bool(settings["normalize"]), tensors["centre"].double().to(device), wide)

    def rows(name: str) -> Rows:
        rows = _table(Rows, name, tensors)
        expect(
            rows.values.dtype == (torch.int32 if wide else torch.int8),
            f"its {name} have the wrong type",
        )
        expect(rows.values.shape[1:] == space.centre.shape, f"its {name} have the wrong width")
        return rows.to(device)

    training, counts, groups = rows("rows"), tensors["counts"].long(), tensors["groups"].long()
    expect(counts.ndim == 1 and _within(counts - 1, len(training)), "a class has no rows")
    expect(
        counts.sum() == len(training) and groups.shape == (len(training),), "its row counts are off"
    )
    expect(0 < settings["bandwidth"] < math.inf, "its bandwidth is not positive")
    members = _table(Members, "panel", tensors)
    expect(_within(members.classes, len(counts)), "its calibration is off")
    expect(_within(members.positions, counts[members.classes]), "its calibration is off")
    holdout = rows("holdout") if "holdout.values" in tensors else None
    expect(holdout is None or len(holdout) == len(members), "its holdout is off")
    truncation = None
    if neighbors := settings["neighbors"]:
        basis, means = rows("index.basis"), rows("means")
        centroids, codes, lists = (tensors[f"index.{name}"].to(device) for name in _INDEX)
        expect(centroids.dtype == codes.dtype == torch.int8, "its index is off")
        expect(
            centroids.shape[1:] == (len(basis),) and len(means) == len(counts), "its index is off"
        )
        expect(
            codes.shape == (len(training), len(basis)) and lists.shape == groups.shape,
            "its index is off",
        )
        expect(
            _within(lists.long(), len(centroids)) and 0 < neighbors <= MAX_NEIGHBORS,
            "its index is off",
        )
        truncation = Truncation(
            int(neighbors), NeighborIndex(basis, centroids, codes, lists), means
        )
    expect(
        tensors["ids"].shape == groups.shape and _within(tensors["ids"], 2**32),
        "its row numbers are off",
    )
    density = KernelDensity(
        space,
        training,
        groups.to(device),
        tensors["ids"],
        counts.numpy(),
        float(settings["bandwidth"]),
        float(settings["near_copies"]),
        bool(settings["discrete"]),
        truncation,
    )
    return density, Panel(members.to(device), holdout)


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


def _named(prefix: str, table: Columns) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in table.tensors().items()}


def _table(kind: type[Table], prefix: str, tensors: dict[str, Tensor]) -> Table:
    table = kind(**{field.name: tensors[f"{prefix}.{field.name}"] for field in fields(kind)})  # type: ignore[arg-type]
    for name, tensor in table.tensors().items():
        shaped = tensor.ndim == 1 + (name == "values") and len(tensor) == len(table)
        expect(shaped, f"{prefix}.{name} has the wrong shape")
        expect(
            not (tensor.is_floating_point() and tensor.isnan().any()), f"{prefix}.{name} holds NaN"
        )
    return table


def _within(numbers: Tensor, limit: int | Tensor) -> bool:
    return numbers.dtype == torch.int64 and bool(((numbers >= 0) & (numbers < limit)).all())


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
