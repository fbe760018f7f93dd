"""The model file. docs/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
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
from cautious.conformal.calibration import Calibration, RowScores, Units
from cautious.density.data_kind import DataKind
from cautious.density.kde import KernelDensity
from cautious.features.spec import BackboneSpec
from cautious.heads.density_head import DensityHead
from cautious.heads.fused import FusedHead
from cautious.heads.head import Head
from cautious.heads.kde import KdeHead
from cautious.heads.precomputed import KINDS, PrecomputedHead
from cautious.heads.probe import LinearProbe
from cautious.heads.wrapped import Classifier, Named, WrappedHead
from cautious.model import file_v1
from cautious.model.explain import Paths
from cautious.model.file_density import pack_density, unpack_density
from cautious.model.file_fused import pack_fused, unpack_fused
from cautious.model.file_kin import pack_held, pack_kin, unpack_held, unpack_kin
from cautious.model.model import Model, Notes
from cautious.model.schema import Schema
from cautious.model.settings import KdeSettings, Policy, Settings, WrapperSettings

VERSION = 3
_NOTES: dict[str, Any] = {
    "class_names": dict,
    "left_out_classes": list,
    "updates": list,
    "group_column": str | None,
    "label_level": str | None,
    "kin": str | None,
    "caveat": str | None,
}


@dataclass(frozen=True)
class Subclass:
    """A user's subclass of an estimator, by name only: a file holds no code."""

    name: str
    settings: dict[str, Any]  # Those that its parent lacks.


def is_model(path: Path) -> bool:
    """By its name too, so that a damaged model is reported as one."""
    return path.suffix.lower() == ".safetensors" or tensor_file.holds(path, "model")


def check_output(path: Path, overwrite: bool) -> None:
    check_replaceable(path, "model", lambda path: tensor_file.holds(path, "model"), overwrite)


def save(
    model: Model, path: Path, overwrite: bool = False, subclass: Subclass | None = None
) -> None:
    check_output(path, overwrite)
    calibration, schema, labels = model.calibration, model.schema, model.classes
    policy = _plain_fields(model.policy)
    if isinstance(model.policy.alpha, Mapping):  # As pairs, because JSON's keys are always text.
        policy["alpha"] = [[plain(key), float(value)] for key, value in model.policy.alpha.items()]
    contents = {
        "type": "kde" if isinstance(model.head, DensityHead) else "wrapper",
        "subclass": subclass and asdict(subclass),
        "settings": _plain_fields(model.settings, "device", "classes"),
        "policy": policy,
        "notes": _plain_fields(model.notes, "paths"),
        "classes": labels.tolist(),
        "classes_dtype": "U" if labels.dtype.kind == "U" else labels.dtype.name,
        "width": schema.width,
        "columns": schema.columns,
        "backbone": schema.backbone and asdict(schema.backbone),
        "kind": schema.kind and _plain_fields(schema.kind, "lengths"),
        "grouped": calibration.grouped,
        "tie_seed": calibration.tie_seed,
    }
    tensors = named("calibration", calibration.rows) | named("units", calibration.units)
    tensors["paths"] = model.notes.paths.text
    contents |= _pack_head(model.head, tensors)
    if model.kin is not None:
        contents["kin"] = pack_kin(model.kin, tensors)
    if model.held is not None:
        pack_held(model.held, tensors)
    tensor_file.write(path, "model", VERSION, contents, tensors)


def load(path: Path, device: str = "auto") -> tuple[Model, Subclass | None]:
    place = scoring_device(device)
    remedy = "make one with cautious calibrate"
    with tensor_file.reading(path, "model", VERSION, remedy) as (contents, tensors):
        if "fitted" in contents:
            file_v1.migrate(contents, tensors)
        if "calibration.log_total" in tensors:
            _migrate_v2(contents, tensors)
        expect(np.dtype(contents["classes_dtype"]).itemsize <= 8, "its labels are too wide")
        labels = np.array(contents["classes"], dtype=contents["classes_dtype"])
        expect(np.unique(labels).shape == labels.shape, "its classes are off")
        settings, schema = _unpack_settings(contents, labels, device), _unpack_schema(contents)
        rows, units = table(RowScores, "calibration", tensors), table(Units, "units", tensors)
        counted = all(
            (copies >= 0).all() and copies.isfinite().all()
            for copies in (units.copies, units.pool_copies)
        )
        sound = len(rows) == len(units) and units.pooled.any() and within(rows.classes, len(labels))
        expect(sound and counted, "its calibration is off")
        density = kin = held = None
        if "kin" in contents:
            kin = unpack_kin(contents["kin"], tensors, settings.kin, len(labels), place)
        if "density" in contents:
            density = unpack_density(contents["density"], tensors, place)
            expect(len(density.counts) == len(labels), "its classes do not match its rows")
            expect(len(density.space.centre) == schema.width, "its width is off")
            expect(kin and np.array_equal(kin.rows.counts, density.counts), "its kin is off")
            assert kin is not None
            held = unpack_held(tensors, density, kin)
            expect(held.traits.classes.equal(rows.classes), "its calibration is off")
        head = _unpack_head(contents, tensors, settings, labels, density)
        if isinstance(head, PrecomputedHead):
            head = head.after(rows, contents["width"])
        expect(rows.totals.shape[1] == head.n_totals, "its calibration is off")
        calibration = Calibration(
            rows.to(place if isinstance(head, DensityHead) else CPU),
            units,
            labels,
            int(contents["tie_seed"]),
            bool(contents["grouped"]),
        )
        policy, notes = (
            _unpack_policy(contents["policy"]),
            _unpack_notes(contents["notes"], tensors),
        )
        subclass = contents["subclass"] and Subclass(
            str(contents["subclass"]["name"]), dict(contents["subclass"]["settings"])
        )
    return Model(head, calibration, policy, settings, schema, kin, held, notes), subclass or None


def plain(value: Any) -> Any:
    """Without NumPy's types, which JSON lacks."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _plain_fields(record: Any, *left_out: str) -> dict[str, Any]:
    names = (field.name for field in fields(record) if field.name not in left_out)
    return {name: plain(getattr(record, name)) for name in names}


def _migrate_v2(contents: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """In place. The KDE's one total was also every head's familiarity."""
    log_total = tensors["calibration.familiarity"] = tensors.pop("calibration.log_total")
    tensors["calibration.totals"] = log_total[:, None][:, : int(contents["type"] == "kde")]
    settings = contents["settings"]
    if settings["conformity"] in ("aps", "raps") and not settings["randomize"]:
        # These scores counted the class's own probability against it.
        tensors["calibration.scores"] = tensors["calibration.scores"] + tensors["calibration.own"]


def _unpack_settings(contents: dict[str, Any], labels: np.ndarray, device: str) -> Settings:
    if contents["type"] == "kde":
        return KdeSettings(**contents["settings"], device=device)
    expect(contents["type"] == "wrapper", "its type is unknown")
    classes = None if "probe" in contents else labels
    return WrapperSettings(**contents["settings"], classes=classes, device=device)


def _unpack_schema(contents: dict[str, Any]) -> Schema:
    columns, kind = contents["columns"], contents["kind"]
    return Schema(
        "CautiousClassifier" if contents["type"] == "kde" else "ConformalClassifier",
        None if contents["width"] is None else int(contents["width"]),
        None if columns is None else tuple(columns),
        BackboneSpec.from_json(contents["backbone"]),
        None if kind is None else DataKind(bool(kind["embedding"]), str(kind["reason"])),
    )


def _unpack_policy(policy: dict[str, Any]) -> Policy:
    if isinstance(policy["alpha"], list):
        policy["alpha"] = dict(policy["alpha"])
    return Policy(**policy)


def _unpack_notes(notes: dict[str, Any], tensors: dict[str, Tensor]) -> Notes:
    expect(
        all(isinstance(value, _NOTES[name]) for name, value in notes.items()), "its notes are off"
    )
    paths = tensors["paths"]
    expect(paths.ndim == 1 and paths.dtype == torch.uint8, "its paths are off")
    notes["left_out_classes"] = tuple(notes["left_out_classes"])
    notes["updates"] = tuple(notes.get("updates", ()))
    return Notes(Paths(paths), **notes)


def _pack_head(head: Head, tensors: dict[str, Tensor]) -> dict[str, Any]:
    if isinstance(head, PrecomputedHead):
        return {"outputs": head.kind}
    if isinstance(head, FusedHead):
        return {"fused": pack_fused(head, tensors), "density": pack_density(head.density, tensors)}
    assert isinstance(head, KdeHead | WrappedHead)
    contents: dict[str, Any] = {"log_floor": head.log_floor}
    if isinstance(head, WrappedHead):
        contents["probe"] = _pack_probe(head.estimator, tensors)
    if head.density is not None:
        contents["density"] = pack_density(head.density, tensors)
    return contents


def _unpack_head(
    contents: dict[str, Any],
    tensors: dict[str, Tensor],
    settings: Settings,
    labels: np.ndarray,
    density: KernelDensity | None,
) -> Head:
    if not isinstance(settings, WrapperSettings):
        expect(density, "it has no density")
        assert density is not None
        if settings.conformity == "fused":
            return unpack_fused(contents["fused"], tensors, density)
        return KdeHead(density, settings.conformity, float(contents["log_floor"]))
    if "probe" in contents:
        probe = _unpack_probe(contents["probe"], tensors, labels)
        return WrappedHead(probe, settings.rule, density, float(contents["log_floor"]))
    expect(
        contents["outputs"] in KINDS and max(2, contents["width"]) == len(labels),
        "its outputs are off",
    )
    return PrecomputedHead(settings.rule, contents["outputs"], settings.outputs == "auto")


def _pack_probe(estimator: Classifier, tensors: dict[str, Tensor]) -> dict[str, Any]:
    if isinstance(estimator, FrozenEstimator | Named):
        estimator = estimator.estimator
    if type(estimator) is LogisticRegression:
        estimator = LinearProbe.of(estimator)
    if type(estimator) is not LinearProbe:
        raise CautiousError(
            f"a model file holds no code, so it cannot hold a {type(estimator).__name__}. Use "
            'LinearProbe or LogisticRegression, or save a "precomputed" model and keep the '
            "estimator yourself."
        )
    tensors["probe.coef"] = torch.from_numpy(estimator.coef_)
    tensors["probe.intercept"] = torch.from_numpy(estimator.intercept_)
    return {"C": plain(estimator.C), "normalize": estimator.normalize_}


def _unpack_probe(
    settings: dict[str, Any], tensors: dict[str, Tensor], classes: np.ndarray
) -> LinearProbe:
    probe = LinearProbe(settings["C"], normalize=bool(settings["normalize"]))
    probe.classes_, probe.normalize_ = classes, bool(settings["normalize"])
    probe.coef_, probe.intercept_ = (
        tensors["probe.coef"].numpy(),
        tensors["probe.intercept"].numpy(),
    )
    expect(probe.coef_.shape[:-1] == probe.intercept_.shape == classes.shape, "its probe is off")
    return probe
