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
from cautious.estimators.panel import Members, Panel

_INDEX = ("centroids", "codes", "lists")


def pack_density(
    density: KernelDensity, panel: Panel, tensors: dict[str, Tensor]
) -> dict[str, Any]:
    tensors |= named("rows", density.rows) | named("panel", panel.members)
    tensors |= {"centre": density.space.centre, "groups": density.groups, "ids": density.ids}
    tensors["counts"] = torch.from_numpy(density.counts)
    if panel.holdout is not None:
        tensors |= named("holdout", panel.holdout)
    if truncation := density.truncation:
        index = truncation.index
        tensors |= named("means", truncation.means) | named("index.basis", index.basis)
        tensors |= {f"index.{name}": getattr(index, name) for name in _INDEX}
    return {
        "neighbors": truncation and truncation.neighbors,
        "normalize": density.space.normalize,
        "precision": "wide" if density.space.wide else "int8",
        "bandwidth": density.bandwidth,
        "near_copies": density.near_copies,
        "discrete": density.discrete,
    }


def unpack_density(
    settings: dict[str, Any], tensors: dict[str, Tensor], device: torch.device
) -> tuple[KernelDensity, Panel]:
    wide = settings["precision"] == "wide"
    space = Space(bool(settings["normalize"]), tensors["centre"].double().to(device), wide)

    def rows(name: str) -> Rows:
        rows = table(Rows, name, tensors)
        expect(
            rows.values.dtype == (torch.int32 if wide else torch.int8),
            f"its {name} have the wrong type",
        )
        expect(rows.values.shape[1:] == space.centre.shape, f"its {name} have the wrong width")
        return rows.to(device)

    training, counts, groups = rows("rows"), tensors["counts"].long(), tensors["groups"].long()
    expect(counts.ndim == 1 and within(counts - 1, len(training)), "a class has no rows")
    expect(
        counts.sum() == len(training) and groups.shape == (len(training),), "its row counts are off"
    )
    expect(
        0 < settings["bandwidth"] < math.inf and space.centre.ndim == 1,
        "its bandwidth is not positive",
    )
    members = table(Members, "panel", tensors)
    expect(within(members.classes, len(counts)), "its calibration is off")
    expect(within(members.positions, counts[members.classes]), "its calibration is off")
    holdout = rows("holdout") if "holdout.values" in tensors else None
    expect(holdout is None or len(holdout) == len(members), "its holdout is off")
    truncation = None
    if neighbors := settings["neighbors"]:
        basis, means = rows("index.basis"), rows("means")
        index = NeighborIndex(basis, *(tensors[f"index.{name}"].to(device) for name in _INDEX))
        sound = (
            index.centroids.dtype == index.codes.dtype == torch.int8
            and index.centroids.shape[1:] == (len(basis),)
            and index.codes.shape == (len(training), len(basis))
            and index.lists.shape == groups.shape
            and within(index.lists.long(), len(index.centroids))
            and len(means) == len(counts)
            and 1 <= neighbors <= MAX_NEIGHBORS
        )
        expect(sound, "its index is off")
        truncation = Truncation(int(neighbors), index, means)
    expect(
        tensors["ids"].shape == groups.shape and within(tensors["ids"], 2**32),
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
