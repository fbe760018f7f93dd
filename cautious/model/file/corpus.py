"""The parts of the model file that say which rows it holds, and which belong together."""

from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array

from cautious._base.tensor_file import Contents, Tensors, expect, named, table, within
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import LeaveOut
from cautious.density.stack import Stack
from cautious.heads.calibration_rows import CalibrationRows
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.sketches import Sketches, Traits, Whitening
from cautious.model.corpus import Corpus
from cautious.model.file.density import pack_space, unpack_rows, unpack_space

_NUMBERS, _ROLES = ("codes", "groups", "ids", "eras"), ("trains", "calibrates", "pooled", "stray")


def pack_kin(kin: Kin, tensors: Tensors) -> Contents:
    tensors |= named("kin", kin.rows.traits) | {"kin.means": kin.rows.means}
    if kin.whitening is not None:
        tensors |= named("kin.axes", kin.whitening.axes)
        tensors["kin.limits"] = torch.from_numpy(np.stack([kin.copy_limits, kin.kin_limits]))
    return {
        "by_chance": kin.by_chance,
        "shoots": kin.shoots,
        "space": kin.space and pack_space(kin.space, "kin.", tensors),
        "spreads": kin.whitening and [kin.whitening.spread, kin.whitening.own_spread],
    }


def unpack_kin(
    contents: Contents,
    tensors: Tensors,
    settings: KinSettings,
    n_classes: int,
    device: torch.device,
) -> Kin:
    rows = Sketches(table(Traits, "kin", tensors), tensors["kin.means"].double())
    n_axes = rows.traits.directions.shape[1]
    expect(rows.means.shape == (n_classes, n_axes), "its kin is off")
    expect(within(rows.traits.classes, n_classes), "its kin is off")
    space = contents["space"] and unpack_space(contents["space"], "kin.", tensors, device)
    kin = Kin(
        rows,
        settings,
        bool(contents["by_chance"]),
        space or None,
        shoots=bool(contents.get("shoots")),
    )
    if not n_axes:
        return kin
    whitening = Whitening(unpack_rows("kin.axes", tensors, space), *map(float, contents["spreads"]))
    limits = tensors["kin.limits"].double().numpy()
    sound = limits.shape == (2, n_classes) and ((limits > 0) & (limits <= 1)).all()
    spreads = 0 <= whitening.spread <= whitening.own_spread > 0
    expect(sound and spreads and len(whitening.axes) == n_axes, "its kin is off")
    return replace(kin, whitening=whitening, copy_limits=limits[0], kin_limits=limits[1])


def pack_corpus(corpus: Corpus, held: CalibrationRows, tensors: Tensors) -> Contents:
    """The density has its first rows."""
    arrays = {f"corpus.{name}": getattr(corpus, name) for name in _NUMBERS + _ROLES}
    sites, arrays["corpus.sites"] = np.unique(corpus.sites, return_inverse=True)
    arrays["held.positions"] = held.places
    arrays |= {"corpus.fits": corpus.fits} if corpus.fits.size else {}
    if (without := held.without) is not None:
        arrays |= {"without.groups": without.groups, "without.row_groups": without.row_groups}
        arrays |= {"without.starts": without.pairs.indptr, "without.rows": without.pairs.indices}
    tensors |= {name: torch.from_numpy(values) for name, values in arrays.items()}
    tensors |= named("holdout", rest) if len(rest := corpus.stack.blocks[1]) else {}
    return {"labels": corpus.names.tolist(), "row_sites": sites.tolist()}


def unpack_corpus(
    contents: Contents, tensors: Tensors, density: KernelDensity, classes: np.ndarray
) -> tuple[Corpus, CalibrationRows]:
    """classes: those of the calibration rows."""
    space, names = density.space, np.array(contents["labels"], contents["classes_dtype"])
    rest = unpack_rows("holdout", tensors, space) if "holdout.values" in tensors else space.empty(0)
    everyone, places = (
        np.arange(len(stack := Stack((density.rows, rest), space))),
        tensors["held.positions"],
    )
    columns = {name: tensors[f"corpus.{name}"].long().numpy() for name in _NUMBERS}
    columns |= {name: tensors[f"corpus.{name}"].bool().numpy() for name in _ROLES}
    expect(within(tensors["corpus.sites"], len(contents["row_sites"])), "its rows are off")
    columns["sites"] = np.array(contents["row_sites"], dtype=str)[tensors["corpus.sites"].numpy()]
    sound = all(values.shape == everyone.shape for values in columns.values())
    sound &= np.array_equal(names, np.unique(names)) and within(
        tensors["corpus.codes"] + 1, len(names) + 1
    )
    expect(
        sound and places.shape == classes.shape and within(places, len(stack)), "its rows are off"
    )
    columns["fits"] = tensors.get("corpus.fits", torch.empty(len(stack), 0)).double().numpy()
    expect(columns["fits"].ndim == 2 and len(columns["fits"]) == len(stack), "its rows are off")
    corpus = Corpus(stack, names, places=everyone, titles=np.full(len(stack), None), **columns)
    numbers, n_rows = corpus.classes(contents["classes"]), len(density.rows)
    sound = (numbers[:n_rows] == density.classes).all() and (numbers[places] == classes).all()
    expect(sound and (corpus.ids[:n_rows] == density.ids.numpy()).all(), "its rows are off")
    without = None
    if "without.rows" in tensors:
        groups, row_groups, starts, rows = (
            tensors[f"without.{name}"].long().numpy()
            for name in ("groups", "row_groups", "starts", "rows")
        )
        pairs = csr_array((np.ones(len(rows), bool), rows, starts), shape=(len(classes), n_rows))
        pairs.check_format()
        expect((*groups.shape, *row_groups.shape) == pairs.shape, "its groups are off")
        without = LeaveOut(classes, groups, row_groups, pairs)
    return corpus, CalibrationRows(stack, places.numpy(), classes, without)
