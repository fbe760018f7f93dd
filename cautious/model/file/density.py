"""The density's part of the model file."""

import math

import numpy as np
import torch

from cautious._base.tensor_file import Contents, Tensors, expect, named, table, within
from cautious.density.index import MAX_NEIGHBORS, NeighborIndex
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, Space
from cautious.density.truncated import Truncation

_INDEX = ("centroids", "codes", "lists")


def pack_density(density: KernelDensity, tensors: Tensors) -> Contents:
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


def pack_space(space: Space, prefix: str, tensors: Tensors) -> Contents:
    tensors[f"{prefix}centre"] = space.centre
    precision = "wide" if space.wide else "int8"
    return {"normalize": space.normalize, "precision": precision, "lengths": space.lengths}


def unpack_space(settings: Contents, prefix: str, tensors: Tensors, device: torch.device) -> Space:
    centre, lengths = tensors[f"{prefix}centre"].double().to(device), settings["lengths"]
    expect(centre.ndim == 1, "its centre is off")
    lengths = None if lengths is None else (float(lengths[0]), float(lengths[1]))
    return Space(bool(settings["normalize"]), centre, settings["precision"] == "wide", lengths)


def unpack_rows(name: str, tensors: Tensors, space: Space) -> Rows:
    rows = table(Rows, name, tensors)
    sound = rows.wide == space.wide and rows.values.dtype in (torch.int8, torch.int32)
    expect(sound and rows.values.shape[1:] == space.centre.shape, f"its {name} are off")
    return rows.to(space.centre.device)


def unpack_density(
    settings: Contents, tensors: Tensors, minor: np.ndarray, device: torch.device
) -> KernelDensity:
    space = unpack_space(settings, "", tensors, device)
    training, counts = unpack_rows("rows", tensors, space), tensors["counts"].long()
    expect(counts.shape == minor.shape and within(counts - 1, len(training)), "a class has no rows")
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
    ids, bandwidth = tensors["ids"], float(settings["bandwidth"])
    expect(ids.shape == (len(training),) and within(ids, 2**32), "its row numbers are off")
    return KernelDensity(space, training, ids, counts.numpy(), bandwidth, minor, truncation)
