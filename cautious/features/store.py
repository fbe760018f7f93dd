"""The feature store: shards of float16 rows, and an index. docs/formats.md describes it.

A row is filed under a key made from its image's name and file and from the backbone. A run
computes only the rows whose keys no shard has, so it resumes with any number of processes and
notices changed images. The index is replaced last, so the earlier store is whole until then.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from uuid import uuid4

import numpy as np
import torch
from filelock import FileLock, Timeout
from xxhash import xxh3_64_intdigest

from cautious._base import tensor_file
from cautious._base.arrays import LazyRows, by_class
from cautious._base.distributed import ALONE, World
from cautious._base.errors import CautiousError
from cautious._base.tensor_file import expect
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.extraction import run
from cautious.features.feature_set import FeatureSet
from cautious.features.spec import BackboneSpec
from cautious.sources.folder import is_clutter
from cautious.sources.source import SPLIT, Member, Source, objects, split_named, texts

VERSION = 3
_MARKER, _INDEX, _SHARDS, _LOCK = "cautious-store", "index.safetensors", "shards", ".lock"
_MIN_SHARD_ROWS = 64
_MAX_SHARDS = 512
_REMEDY = "run cautious extract again, which redoes only what is missing"


class StoredRows(LazyRows):
    """Rows spread over memory-mapped shards."""

    def __init__(
        self, shards: list[np.ndarray], places: np.ndarray, backbone: BackboneSpec | None
    ) -> None:
        """places: (n,) int64, each row's position in the shards laid end to end."""
        self.shards, self.places, self.backbone = shards, places, backbone
        self.starts = np.cumsum([0] + [len(shard) for shard in shards])
        self.shape = (len(places), shards[0].shape[1] if shards else 0)

    def read(self, positions: np.ndarray) -> np.ndarray:
        places = self.places[positions]
        used, numbers = np.unique(
            np.searchsorted(self.starts, places, "right") - 1, return_inverse=True
        )
        rows = np.empty((len(places), self.shape[1]), dtype=np.float16)
        for shard, members in zip(used, by_class(numbers), strict=False):
            rows[members] = self.shards[shard][places[members] - self.starts[shard]]
        return rows


def is_store(path: Path) -> bool:
    return (path / _MARKER).is_file()


def is_finished(path: Path) -> bool:
    return (path / _INDEX).exists()


def open_store(path: Path) -> FeatureSet:
    if not is_finished(path):
        raise CautiousError(f"the extraction into {path} has not finished; {_REMEDY}.")
    with tensor_file.reading(path / _INDEX, "feature index", VERSION, _REMEDY) as (index, tensors):
        columns = {name: texts(values) for name, values in index["columns"].items()}
        names = objects(index["names"])
        inputs = Source(
            index["root"],
            names,
            columns,
            None,
            index["class_names"],
            index["origin"],
            index["folder"],
            index.get("label_name"),
        )
        problems = {int(position): reason for position, reason in index["problems"].items()}
        keys = tensors["keys"].numpy()
        words = [
            index["root"],
            index["origin"] or "",
            index["folder"] or "",
            inputs.label_name or "",
            *names,
            *index["class_names"].values(),
        ]
        expect(all(isinstance(text, str) for text in words), "its names are off")
        expect(all(0 <= position < len(keys) for position in problems), "its problems are off")
        expect(
            all(values.shape == keys.shape for values in [names, *columns.values()]),
            "its columns differ",
        )
        shards = [_read_shard(path / _SHARDS / Path(name).name) for name in index["shards"]]
        expect(len({rows.shape[1] for _, rows in shards}) == 1, "its shards differ in width")
        stored = np.concatenate([shard_keys for shard_keys, _ in shards])
        wanted, order = np.delete(keys, list(problems)), stored.argsort()
        places = order[np.searchsorted(stored, wanted, sorter=order)]
        expect((stored[places] == wanted).all(), "rows are missing")
        backbone = BackboneSpec.from_json(index["backbone"])
    return FeatureSet(StoredRows([rows for _, rows in shards], places, backbone), inputs, problems)


def splits_in(path: Path) -> set[str]:
    """Those of the finished store at `path`, if there is one."""
    try:
        with tensor_file.reading(path / _INDEX, "feature index", VERSION, _REMEDY) as (index, _):
            return set(map(split_named, set(index["columns"].get(SPLIT, [""]))))
    except tensor_file.Unusable:
        return set()


def following(path: Path, choice: BackboneChoice) -> BackboneChoice:
    """With what it leaves open taken from the finished store at `path`, if there is one."""
    with (
        suppress(tensor_file.Unusable),
        tensor_file.reading(path / _INDEX, "feature index", VERSION, _REMEDY) as (index, _),
    ):
        spec = BackboneSpec.from_json(index["backbone"])
        if spec and choice.like is None:
            return replace(
                choice,
                precision="int8" if spec.int8 and choice.precision == "auto" else choice.precision,
                resize=choice.resize or spec.transform.choice,
                patches=bool(spec.patches) if choice.patches is None else choice.patches,
            )
    return choice


def check_output(path: Path) -> None:
    """Only an empty folder or a store is ever written to."""
    if not path.exists() or is_store(path):
        return
    if not path.is_dir() or not all(is_clutter(entry.name) for entry in path.iterdir()):
        raise CautiousError(f"{path} exists and is not a feature store; choose another path.")


def write_store(
    path: Path, source: Source, backbone: Encoder, overwrite: bool = False, world: World = ALONE
) -> None:
    """Bring the store at `path` up to date with `source`."""
    assert source.locations is not None
    with ExitStack() as stack:
        missing = np.empty(0, dtype=np.int64)
        keys = _keys(source, backbone) if world.leads else missing
        if world.leads:
            stack.enter_context(_locked(path))
            if not overwrite:
                _check_same_job(path, source, backbone.spec, keys)
            have = _sound_shards(path)
            missing = np.flatnonzero(~np.isin(keys, np.concatenate([missing, *have.values()])))
        keys, missing = world.gather((keys, missing))[0]
        if len(keys) != len(source):
            raise CautiousError("the processes see different images; give them one shared folder.")
        mine = np.array_split(missing, world.size)[world.rank]
        results = zip(mine.tolist(), run(backbone, source.locations[mine]), strict=True)
        problems: dict[int, str] = {}
        written = {}
        while shard := dict(islice(results, max(_MIN_SHARD_ROWS, len(source) // _MAX_SHARDS))):
            problems |= {at: result for at, result in shard.items() if isinstance(result, str)}
            if rows := {at: result for at, result in shard.items() if not isinstance(result, str)}:
                shard_keys = keys[list(rows)]
                written[write_shard(path, shard_keys, np.stack(list(rows.values())))] = shard_keys
        for their_problems, their_shards in world.gather((problems, written)):
            problems, written = problems | their_problems, written | their_shards
        if world.leads:
            write_index(
                path, backbone.marked(source), keys, have | written, problems, backbone.spec
            )


def write_shard(path: Path, keys: np.ndarray, rows: np.ndarray) -> str:
    """keys: (n,) int64; rows: (n, n_features) float16. Returns the new shard's name."""
    name = f"{uuid4().hex}.safetensors"
    tensors = {"keys": torch.from_numpy(keys), "features": torch.from_numpy(rows)}
    tensor_file.write(path / _SHARDS / name, "feature shard", VERSION, {}, tensors)
    return name


def write_index(
    path: Path,
    source: Source,
    keys: np.ndarray,
    shards: dict[str, np.ndarray],
    problems: dict[int, str],
    backbone: BackboneSpec | None,
) -> None:
    """Complete the store, then delete the shards (names and their keys) that it has no use for."""
    check_readable(source, problems)
    wanted = np.isin(np.concatenate(list(shards.values())), keys)
    parts = np.split(wanted, np.cumsum([len(shard) for shard in shards.values()])[:-1])
    used = [name for name, part in zip(shards, parts, strict=True) if part.any()]
    index = {
        "backbone": backbone and asdict(backbone),
        "origin": source.origin,
        "root": source.root,
        "folder": source.folder,
        "label_name": source.label_name,
        "names": source.names.tolist(),
        "columns": {name: values.tolist() for name, values in source.columns.items()},
        "class_names": source.class_names,
        "problems": problems,
        "shards": used,
    }
    (path / _MARKER).touch()
    tensor_file.write(
        path / _INDEX, "feature index", VERSION, index, {"keys": torch.from_numpy(keys)}
    )
    for name in shards.keys() - set(used):
        (path / _SHARDS / name).unlink()


def check_readable(source: Source, problems: dict[int, str]) -> None:
    if len(problems) == len(source):
        raise CautiousError(
            f"no image could be read; the first, {source[:1].paths()[0]}, gave: {problems[0]}. "
            "Check the files and their paths. For a table, --image-folder says where they are."
        )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    check_output(path)
    path.mkdir(parents=True, exist_ok=True)
    (path / _MARKER).touch()
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise CautiousError(
            f"another run is writing {path}; wait for it, or choose another path."
        ) from None
    with lock:
        for leftover in [*path.glob(".partial-*"), *path.glob(f"{_SHARDS}/.partial-*")]:
            shutil.rmtree(leftover)
        yield


def _check_same_job(path: Path, source: Source, backbone: BackboneSpec, keys: np.ndarray) -> None:
    """Refuse to replace a finished store of other images, or from another backbone."""
    try:
        with tensor_file.reading(path / _INDEX, "feature index", VERSION, _REMEDY) as (
            index,
            tensors,
        ):
            earlier, origin = BackboneSpec.from_json(index["backbone"]), index["origin"]
            overlaps = np.isin(tensors["keys"].numpy(), keys).any()
    except tensor_file.Unusable:
        return
    if earlier is None or not earlier.same_as(backbone):
        holds = f"features from {earlier}, not {backbone}"
    elif origin != source.origin and not overlaps:
        holds = f"the features of {origin}"
    else:
        return
    raise CautiousError(
        f"{path} holds {holds}; choose another path, or replace them with --overwrite."
    )


def _sound_shards(path: Path) -> dict[str, np.ndarray]:
    """The keys of each shard. Damaged ones are deleted, so that their rows are computed again."""
    shards = {}
    for file in sorted(path.glob(f"{_SHARDS}/*.safetensors")):
        try:
            shards[file.name] = _read_shard(file)[0].copy()
        except tensor_file.Unusable:
            file.unlink()
    return shards


def _read_shard(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with tensor_file.reading(file, "feature shard", VERSION, _REMEDY, mapped=True) as (_, tensors):
        keys, rows = tensors["keys"].numpy(), tensors["features"].numpy()
        expect(
            rows.ndim == 2 and keys.shape == rows.shape[:1] and rows.dtype == "f2",
            "its rows are off",
        )
    return keys, rows


def _keys(source: Source, backbone: Encoder) -> np.ndarray:
    """(n,) int64."""
    assert source.locations is not None
    spec = backbone.spec
    kind = f"{spec.architecture} {spec.digest} {asdict(spec.transform)} {backbone.precision}"
    seed = xxh3_64_intdigest((kind + " patches" * bool(spec.patches)).encode())
    keys = np.empty(len(source), dtype=np.uint64)
    for position, (name, location) in enumerate(zip(source.names, source.locations, strict=True)):
        stamp: object = uuid4()  # An image in memory, or a missing file, is always new.
        if isinstance(location, str | Member):
            with suppress(OSError):
                status = os.stat(location if isinstance(location, str) else location.archive)
                # Copies and archives keep sizes and modification times, but not the other two.
                stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        if name.lower().endswith((".heic", ".heif")):  # Up to version 2, a thumbnail may be stored.
            stamp = stamp, "whole"
        keys[position] = xxh3_64_intdigest(f"{name!a} {stamp}".encode(), seed)
    return keys.view(np.int64)
