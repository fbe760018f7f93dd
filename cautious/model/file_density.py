"""The density's part of the model file."""

import math
from typing import Any

import torch
from torch import Tensor

from cautious._base.tensor_file import expect, named, table, within
from cautious.density.index import MAX_NEIGHBORS, NeighborIndex
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, Space
from cautious.density.truncated import Truncation

_INDEX = ("centroids", "codes", "lists")


def pack_density(density: KernelDensity, tensors: dict[str, Tensor]) -> dict[str, Any]:
    tensors |= named("rows", density.rows) | {"ids": density.ids}
    tensors["counts"] = torch.from_numpy(density.counts)
    if truncation := density.truncation:
        index = truncation.index
        tensors |= named("means", truncation.means) | named("index.basis", index.basis)
        tensors |= {f"index.{name}": getattr(index, name) for name in _INDEX}
    return pack_space(density.space, "", tensors) | {
        "neighbors": truncation and truncation.neighbors,
        "bandwidth": density.bandwidth,
    }


def pack_space(space: Space, prefix: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    tensors[f"{prefix}centre"] = space.centre
    precision = "wide" if space.wide else "int8"
    return {"normalize": space.normalize, "precision": precision, "lengths": space.lengths}


def unpack_space(
    settings: dict[str, Any], prefix: str, tensors: dict[str, Tensor], device: torch.device
) -> Space:
    centre, lengths = tensors[f"{prefix}centre"].double().to(device), settings["lengths"]
    expect(centre.ndim == 1, "its centre is off")
    lengths = None if lengths is None else (float(lengths[0]), float(lengths[1]))
    return Space(bool(settings["normalize"]), centre, settings["precision"] == "wide", lengths)


def unpack_rows(name: str, tensors: dict[str, Tensor], space: Space) -> Rows:
    rows = table(Rows, name, tensors)
    expect(
        rows.values.dtype == (torch.int32 if space.wide else torch.int8),
        f"its {name} have the wrong type",
    )
    expect(rows.values.shape[1:] == space.centre.shape, f"its {name} have the wrong width")
    return rows.to(space.centre.device)


def unpack_density(
    settings: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
) -> KernelDensity:
    space = unpack_space(settings, "", tensors, device)
    training, counts = unpack_rows("rows", tensors, space), tensors["counts"].long()
    expect(counts.ndim == 1 and within(counts - 1, len(training)), "a class has no rows")
    expect(counts.sum() == len(training), "its row counts are off")
    expect(0 < settings["bandwidth"] < math.inf, "its bandwidth is not positive")
    truncation = None
    if neighbors := settings["neighbors"]:
        basis, means = (unpack_rows(name, tensors, space) for name in ("index.basis", "means"))
        index = NeighborIndex(basis, *(tensors[f"index.{name}"].to(device) for name in _INDEX))
        sound = (
            index.centroids.dtype == index.codes.dtype == torch.int8
            and index.centroids.shape[1:] == (len(basis),)
            and index.codes.shape == (len(training), len(basis))
            and index.lists.shape == (len(training),)
            and within(index.lists.long(), len(index.centroids))
            and len(means) == len(counts)
            and 1 <= neighbors <= MAX_NEIGHBORS
        )
        expect(sound, "its index is off")
        truncation = Truncation(int(neighbors), index, means)
    expect(
        tensors["ids"].shape == (len(training),) and within(tensors["ids"], 2**32),
        "its row numbers are off",
    )
    bandwidth = float(settings["bandwidth"])
    return KernelDensity(space, training, tensors["ids"], counts.numpy(), bandwidth, truncation)
