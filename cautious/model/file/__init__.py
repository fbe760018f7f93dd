"""The model file. docs/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cautious._base import tensor_file
from cautious._base.devices import CPU, scoring_device
from cautious._base.files import check_replaceable
from cautious._base.tensor_file import Contents, Tensors, expect, named, table, within
from cautious.conformal.calibration import Calibration, RowScores, Units
from cautious.conformal.trials import Trials
from cautious.density.data_kind import DataKind
from cautious.features.spec import BackboneSpec
from cautious.heads.kinds import unpack_head
from cautious.heads.patches import PatchJudge
from cautious.model.blueprint import Notes
from cautious.model.explain import Paths
from cautious.model.file import old
from cautious.model.file.corpus import pack_corpus, pack_kin, unpack_corpus, unpack_kin
from cautious.model.file.density import pack_density, unpack_density
from cautious.model.model import Model
from cautious.model.schema import Schema
from cautious.model.settings import Policy, Settings

VERSION = 6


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
    calibration, schema, labels, head = model.calibration, model.schema, model.classes, model.head
    policy = _plain_fields(model.policy)
    if isinstance(model.policy.alpha, Mapping):  # As pairs, because JSON's keys are always text.
        policy["alpha"] = [[plain(key), float(value)] for key, value in model.policy.alpha.items()]
    tensors = named("calibration", calibration.rows) | named("units", calibration.units)
    tensors |= named("trials", calibration.trials)
    tensors |= {"paths": model.notes.paths.text, "minor": torch.from_numpy(calibration.minor)}
    contents: Contents = {
        "subclass": subclass and asdict(subclass),
        "settings": _plain_fields(model.settings, "device", "classes"),
        "policy": policy,
        "notes": _plain_fields(model.notes, "paths"),
        "classes": labels.tolist(),
        "classes_dtype": "U" if labels.dtype.kind == "U" else labels.dtype.name,
        "width": schema.width,
        "columns": schema.columns,
        "backbone": schema.backbone and asdict(schema.backbone),
        "resize": schema.resize,
        "kind": schema.kind and _plain_fields(schema.kind, "lengths"),
        "sites": calibration.sites.tolist(),
        "grouped": calibration.grouped,
        "tie_seed": calibration.tie_seed,
        head.key: head.pack(tensors),
        "density": head.density and pack_density(head.density, tensors),
        "kin": model.kin and pack_kin(model.kin, tensors),
    }
    if model.patches is not None:
        model.patches.pack(tensors)
    if model.corpus is not None and model.held is not None:
        contents |= pack_corpus(model.corpus, model.held, tensors)
    tensor_file.write(path, "model", VERSION, contents, tensors)


def load(path: Path, device: str = "auto") -> tuple[Model, Subclass | None]:
    place, remedy = scoring_device(device), "make one with cautious calibrate"
    with tensor_file.reading(path, "model", VERSION, remedy) as (contents, tensors):
        old.migrate(contents, tensors)
        expect(np.dtype(contents["classes_dtype"]).itemsize <= 8, "its labels are too wide")
        labels = contents["classes"] = np.array(contents["classes"], contents["classes_dtype"])
        minor, kin, density, corpus, held = tensors["minor"].bool().numpy(), None, None, None, None
        expect(np.unique(labels).shape == labels.shape == minor.shape, "its classes are off")
        settings, policy, schema, notes = _unpack_blueprint(contents, tensors, device)
        rows, units = table(RowScores, "calibration", tensors), table(Units, "units", tensors)
        copies = torch.stack([units.copies, units.pool_copies])
        numbers = torch.cat([rows.classes, rows.best])
        sound = len(rows) == len(units) and units.pooled.any() and within(numbers, len(labels))
        expect(sound and ((copies >= 0) & copies.isfinite()).all(), "its calibration is off")
        old.add_trials(contents, tensors, rows, units)
        trials, sites = _unpack_trials(contents, tensors, int(units.pooled.sum()))
        if contents.get("kin") is not None:
            kin = unpack_kin(contents["kin"], tensors, settings.kin, len(labels), place)
        if contents.get("density") is not None:
            density = unpack_density(contents["density"], tensors, minor, place)
            expect(len(density.space.centre) == schema.width, "its width is off")
            expect(kin and np.array_equal(kin.rows.counts, density.counts), "its kin is off")
            corpus, held = unpack_corpus(contents, tensors, density, rows.classes.numpy())
            kin = kin and old.with_copies(contents, kin, density)
        head = unpack_head(contents, tensors, density).beside(rows)
        expect(rows.totals.shape[1] == head.n_totals, "its calibration is off")
        ties, grouped = int(contents["tie_seed"]), bool(contents["grouped"])
        rows = rows.to(CPU if settings.wraps else place)
        calibration = Calibration(rows, units, labels, ties, grouped, minor, trials, sites)
        strangers = None if corpus is None or density is None else corpus.strangers(density)
        judge = PatchJudge.unpack(tensors, density) if density and schema.grid else None
        n_fits = 0 if corpus is None else corpus.fits.shape[1]
        sound = n_fits == len(labels) * bool(judge) and bool(judge) == bool(schema.grid)
        expect(sound, "its patches are off")
        own = contents["subclass"]
        subclass = Subclass(str(own["name"]), dict(own["settings"])) if own else None
    blueprint = settings, policy, schema, notes
    return Model(*blueprint, head, calibration, strangers, judge, kin, corpus, held), subclass


def plain(value: Any) -> Any:
    """Without NumPy's types, which JSON lacks."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _plain_fields(record: Any, *left_out: str) -> dict[str, Any]:
    return {name: plain(value) for name, value in vars(record).items() if name not in left_out}


def _unpack_trials(contents: Contents, tensors: Tensors, pool: int) -> tuple[Trials, np.ndarray]:
    """And their sites. The first are the `pool`'s rows."""
    trials, sites = table(Trials, "trials", tensors), np.array(contents["sites"], dtype=str)
    sound = sites.ndim == 1 and within(trials.sites + 1, len(sites) + 1)
    sound &= within(trials.best, len(contents["classes"])) and len(trials) >= pool
    sound &= bool(((trials.weights > 0) & (trials.weights <= 1)).all())
    expect(sound and trials.strangers.equal(torch.arange(len(trials)) >= pool), "a trial is off")
    return trials, sites


def _unpack_blueprint(
    contents: Contents, tensors: Tensors, device: str
) -> tuple[Settings, Policy, Schema, Notes]:
    columns, kind, policy = (contents[key] for key in ("columns", "kind", "policy"))
    classes, paths = contents["classes"] if contents.get("outputs") else None, tensors["paths"]
    settings = Settings(**contents["settings"], classes=classes, device=device)
    if isinstance(policy["alpha"], list):
        policy["alpha"] = dict(policy["alpha"])
    schema = Schema(
        settings.estimator,
        None if contents["width"] is None else int(contents["width"]),
        None if columns is None else tuple(columns),
        BackboneSpec.from_json(contents["backbone"]),
        None if kind is None else DataKind(bool(kind["embedding"]), str(kind["reason"])),
        contents["resize"] and str(contents["resize"]),
    )
    notes: Contents = {
        key: tuple(note) if isinstance(note, list) else note
        for key, note in contents["notes"].items()
    }
    kinds = {key: str | None if note is None else type(note) for key, note in vars(Notes()).items()}
    sound = all(isinstance(note, kinds[key]) for key, note in notes.items())
    expect(sound and paths.ndim == 1 and paths.dtype == torch.uint8, "its notes are off")
    return settings, Policy(**policy), schema, Notes(Paths(paths), **notes)
