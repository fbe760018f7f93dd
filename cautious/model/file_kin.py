"""The parts of the model file that say which rows belong together, and which calibrate."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cautious._base.tensor_file import expect, named, table, within
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.heads.calibration_rows import CalibrationRows
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.sketches import Sketches, Traits, Whitening
from cautious.model.file_density import pack_space, unpack_rows, unpack_space


def pack_kin(kin: Kin, tensors: dict[str, Tensor]) -> dict[str, Any]:
    tensors |= named("kin", kin.rows.traits) | {"kin.means": kin.rows.means}
    if kin.whitening is not None:
        tensors |= named("kin.axes", kin.whitening.axes)
        tensors["kin.limits"] = torch.from_numpy(np.stack([kin.copy_limits, kin.kin_limits]))
    return {
        "by_chance": kin.by_chance,
        "shoots": kin.shoots,
        "complete": kin.complete,
        "space": kin.space and pack_space(kin.space, "kin.", tensors),
        "spreads": kin.whitening and [kin.whitening.spread, kin.whitening.own_spread],
    }


def unpack_kin(
    contents: dict[str, Any],
    tensors: dict[str, Tensor],
    settings: KinSettings,
    n_classes: int,
    device: torch.device,
) -> Kin:
    rows = Sketches(table(Traits, "kin", tensors), tensors["kin.means"].double())
    n_axes = rows.traits.directions.shape[1]
    expect(rows.means.shape == (n_classes, n_axes), "its kin is off")
    expect(within(rows.traits.classes, n_classes), "its kin is off")
    space = contents["space"] and unpack_space(contents["space"], "kin.", tensors, device)
    by_chance, complete = bool(contents["by_chance"]), bool(contents["complete"])
    if not n_axes:
        return Kin(rows, settings, by_chance, space or None, complete=complete)
    whitening = Whitening(unpack_rows("kin.axes", tensors, space), *map(float, contents["spreads"]))
    limits = tensors["kin.limits"].double()
    sound = limits.shape == (2, n_classes) and ((limits > 0) & (limits <= 1)).all()
    expect(
        sound
        and len(whitening.axes) == n_axes
        and 0 <= whitening.spread <= whitening.own_spread > 0,
        "its kin is off",
    )
    copy_limits, kin_limits = limits.numpy()
    return Kin(
        rows,
        settings,
        by_chance,
        space,
        whitening,
        copy_limits,
        kin_limits,
        bool(contents["shoots"]),
    )


def pack_held(held: CalibrationRows, tensors: dict[str, Tensor]) -> None:
    tensors |= named("held", held.traits)
    if isinstance(held.source, np.ndarray):
        tensors["held.positions"] = torch.from_numpy(held.source)
    else:
        tensors |= named("holdout", held.source)
    if (without := held.without) is not None:
        arrays = {
            "groups": without.groups,
            "row_groups": without.row_groups,
            "starts": without.pairs.indptr,
            "rows": without.pairs.indices,
        }
        tensors |= {f"without.{name}": torch.tensor(a).long() for name, a in arrays.items()}


def unpack_held(tensors: dict[str, Tensor], density: KernelDensity, kin: Kin) -> CalibrationRows:
    traits, n_rows = table(Traits, "held", tensors), len(density.rows)
    expect(traits.directions.shape[1] == kin.rows.means.shape[1], "its calibration rows are off")
    source: Any
    if "holdout.values" in tensors:
        source = unpack_rows("holdout", tensors, density.space)
    else:
        source = tensors["held.positions"]
        expect(source.ndim == 1 and within(source, n_rows), "its calibration rows are off")
        source = source.numpy()
    expect(len(source) == len(traits), "its calibration rows are off")
    if "without.rows" not in tensors:
        return CalibrationRows(traits, source, None)
    groups, row_groups, starts, rows = (
        tensors[f"without.{name}"].long().numpy()
        for name in ("groups", "row_groups", "starts", "rows")
    )
    pairs = csr_array((np.ones(len(rows), dtype=bool), rows, starts), shape=(len(traits), n_rows))
    pairs.check_format()
    expect((*groups.shape, *row_groups.shape) == pairs.shape, "its groups are off")
    return CalibrationRows(
        traits, source, LeaveOut(traits.classes.numpy(), groups, row_groups, pairs)
    )
