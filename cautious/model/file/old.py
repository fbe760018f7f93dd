"""Files of earlier versions, brought to the present layout with the same sets."""

import numpy as np
import torch
from torch import Tensor

from cautious._base.errors import warn
from cautious._base.tensor_file import Contents, Tensors, expect, named, within
from cautious.conformal.calibration import RowScores, Units, margins
from cautious.conformal.trials import Trials
from cautious.density.kde import KernelDensity
from cautious.density.rows import Decoded
from cautious.kin.kin import Kin


def migrate(contents: Contents, tensors: Tensors) -> None:
    """In place."""
    if "fitted" in contents:
        _from_1(contents, tensors)
    if "calibration.log_total" in tensors:
        _from_2(contents, tensors)
    if "minor" not in tensors:
        _from_3(contents, tensors)
    if "row_sites" not in contents and "corpus.ids" in tensors:
        contents["row_sites"] = [""]
        tensors["corpus.sites"] = tensors["corpus.eras"] = torch.zeros_like(tensors["corpus.ids"])
    if "resize" not in contents:
        _from_5(contents)


def add_trials(contents: Contents, tensors: Tensors, rows: RowScores, units: Units) -> None:
    """Up to version 4 there were no strangers, sites or eras, so the trials were the pool."""
    if "sites" in contents:
        return
    pool, contents["sites"] = rows[units.pooled], []
    wrong, zeros = pool.best != pool.classes, torch.zeros_like(pool.best)
    rest = zeros.bool(), pool.familiarity, units.pool_weights(), zeros - 1, zeros
    tensors |= named("trials", Trials(pool.best, margins(pool.top, pool.second), wrong, *rest))


def with_copies(contents: Contents, kin: Kin, density: KernelDensity) -> Kin:
    """Version 1 kept only groups, so its copies are looked for here. Nor does it say what its rows
    were scored without, so the next change scores them all again.
    """
    if contents["kin"].get("complete", True) or kin.by_chance:
        return kin
    space, rows = density.space, kin.rows
    x = Decoded(space, density.rows)
    return Kin.of_encoded(x, space, density.rows, rows.classes, rows.groups, kin.settings)


def _from_5(contents: Contents) -> None:
    """Images were cropped by default. With one class, the novelty level raised false alarms too."""
    contents["resize"], policy = None if contents["backbone"] else "crop", contents["policy"]
    if len(contents["classes"]) == 1:
        alpha = policy["alpha"][0][1] if isinstance(policy["alpha"], list) else policy["alpha"]
        if (level := policy["novelty_level"]) > alpha:
            warn(
                f"for one class, alpha ({alpha:g}) alone now gives the false alarms; set it to "
                f"{level:g} to flag as many inputs as this model's novelty level did."
            )


def _from_3(contents: Contents, tensors: Tensors) -> None:
    """It knew no strays and no minor classes, and kept its holdout apart, without an origin."""
    notes, pooled, labels = contents["notes"], tensors["units.pooled"], contents["classes"]
    tensors |= {
        "minor": torch.zeros(len(labels), dtype=torch.bool),
        "units.stray": pooled & ~pooled,
    }
    contents["settings"]["wraps"] = {"kde": False, "wrapper": True}[contents["type"]]
    if not contents["settings"].get("min_class_size"):
        notes["removed_classes"] = notes["left_out_classes"]
    if "probe" in contents:
        contents["probe"] |= {"columns": contents["columns"], "log_floor": contents["log_floor"]}
    if (totals := tensors["calibration.totals"]).shape[1:] == (1,):
        tensors["calibration.totals"] = torch.nn.functional.pad(totals.repeat(1, 2), (0, 3))
    if "density" not in contents:
        return
    names, codes = np.unique(labels, return_inverse=True)
    columns = [tensors["kin.classes"], tensors["kin.groups"], tensors["ids"]]
    if "holdout.values" in tensors:
        more = tensors["held.classes"], tensors["held.groups"], torch.full([len(pooled)], -1)
        tensors["held.positions"] = len(tensors["ids"]) + torch.arange(len(pooled))
        columns = list(map(torch.cat, zip(columns, more, strict=True)))
    roles = torch.zeros(4, len(columns[0]), dtype=torch.bool)
    roles[0, : len(tensors["ids"])] = roles[1, tensors["held.positions"]] = True
    roles[2, tensors["held.positions"]], contents["labels"] = pooled, names.tolist()
    values = torch.from_numpy(codes)[columns[0]], *columns[1:], *roles
    keys = "codes", "groups", "ids", "trains", "calibrates", "pooled", "stray"
    tensors |= {f"corpus.{key}": column for key, column in zip(keys, values, strict=True)}


def _from_2(contents: Contents, tensors: Tensors) -> None:
    """The KDE's one total was also every head's familiarity."""
    log_total = tensors["calibration.familiarity"] = tensors.pop("calibration.log_total")
    tensors["calibration.totals"] = log_total[:, None][:, : int(contents["type"] == "kde")]
    settings = contents["settings"]
    if settings["conformity"] in ("aps", "raps") and not settings["randomize"]:
        # These scores counted the class's own probability against it.
        tensors["calibration.scores"] = tensors["calibration.scores"] + tensors["calibration.own"]


def _from_1(contents: Contents, tensors: Tensors) -> None:
    fitted, density = contents.pop("fitted"), contents.get("density")
    contents["settings"] |= {"conformity": fitted["conformity_"], "random_state": fitted["seed_"]}
    policy = {
        name: contents["settings"].pop(name) for name in ("alpha", "per_class", "novelty_level")
    }
    contents |= {
        "policy": policy,
        "width": fitted.get("n_features_in_"),
        "kind": density and {"embedding": density["normalize"], "reason": "the model was made so"},
        "tie_seed": fitted["seed_"],
        "log_floor": fitted["log_floor_"],
        "outputs": fitted.get("outputs_"),
        "subclass": None,
        "notes": {
            "class_names": fitted["class_names_"],
            "left_out_classes": fitted.get("left_out_classes_", []),
            "caveat": fitted["caveat_"],
        },
    }
    classes, pooled = tensors["calibration.classes"], tensors.pop("calibration.pooled")
    expect(within(classes, len(contents["classes"])), "its calibration is off")
    weights = tensors.pop("calibration.weights")
    tensors |= {
        "calibration.log_total": tensors.pop("calibration.totals"),
        "units.groups": torch.zeros_like(classes),
        "units.copies": _even_copies(weights, classes)[classes],
        "units.pooled": pooled,
        "units.pool_copies": _even_copies(weights[pooled], 0 * classes[pooled]).repeat(
            len(classes)
        ),
    }
    if density is not None:
        density["lengths"] = None
        _kin_from_1(contents, tensors)


def _even_copies(weights: Tensor, strata: Tensor) -> Tensor:
    """Version 1 counted a stratum's independent rows by their weights, but weighed all alike."""
    rows = strata.bincount().double()
    return rows / strata.bincount(weights).round().clamp(min=1).minimum(rows) - 1


def _kin_from_1(contents: Contents, tensors: Tensors) -> None:
    counts, classes = tensors["counts"].long(), tensors["panel.classes"]
    expect(within(counts - 1, len(tensors["ids"])), "its row counts are off")
    discrete = contents["density"]["discrete"]
    contents["kin"] = {"by_chance": discrete, "complete": False, "space": None, "spreads": None}
    tensors["kin.means"] = torch.zeros(len(counts), 0)
    rows = torch.arange(len(counts)).repeat_interleave(counts)
    tensors |= {
        "kin.classes": rows,
        "kin.groups": tensors["groups"],
        "kin.contents": torch.zeros_like(rows),
        "kin.directions": torch.zeros(len(rows), 0, dtype=torch.int8),
        "kin.lengths": torch.zeros(len(rows), dtype=torch.float64),
        "held.classes": classes,
        "held.groups": tensors["panel.groups"],
    }
    tensors["held.positions"] = (counts.cumsum(0) - counts)[classes] + tensors["panel.positions"]
    if contents["type"] == "wrapper" and len(classes) == len(rows):
        # A gate around a fitted estimator has its own rows as its holdout.
        places = classes.argsort(stable=True).argsort()
        if tensors["holdout.values"].equal(tensors["rows.values"][places]):
            tensors["held.positions"] = places
            del tensors["holdout.values"]
