"""Version 1 of the model file, brought to the layout of version 2 with the same sets."""

from typing import Any

import torch
from torch import Tensor

from cautious._base.tensor_file import expect, within


def migrate(contents: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """In place."""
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
        _migrate_kin(contents, tensors)


def _even_copies(weights: Tensor, strata: Tensor) -> Tensor:
    """Version 1 counted a stratum's independent rows by their weights, but weighed all alike."""
    rows = strata.bincount().double()
    return rows / strata.bincount(weights).round().clamp(min=1).minimum(rows) - 1


def _migrate_kin(contents: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Only groups were kept. Copies are looked for when the model is next changed."""
    counts, classes = tensors["counts"].long(), tensors["panel.classes"]
    expect(within(counts - 1, len(tensors["ids"])), "its row counts are off")
    discrete = contents["density"]["discrete"]
    contents["kin"] = {"by_chance": discrete, "complete": False, "space": None, "spreads": None}
    tensors["kin.means"] = torch.zeros(len(counts), 0)
    rows = torch.arange(len(counts)).repeat_interleave(counts)
    for prefix, numbers, groups in [("kin", rows, "groups"), ("held", classes, "panel.groups")]:
        tensors |= {
            f"{prefix}.classes": numbers,
            f"{prefix}.groups": tensors[groups],
            f"{prefix}.contents": torch.zeros_like(numbers),
            f"{prefix}.directions": torch.zeros(len(numbers), 0, dtype=torch.int8),
            f"{prefix}.lengths": torch.zeros(len(numbers), dtype=torch.float64),
        }
    tensors["held.positions"] = (counts.cumsum(0) - counts)[classes] + tensors["panel.positions"]
    if contents["type"] == "wrapper" and len(classes) == len(rows):
        # A gate around a fitted estimator has its own rows as its holdout.
        places = classes.argsort(stable=True).argsort()
        if tensors["holdout.values"].equal(tensors["rows.values"][places]):
            tensors["held.positions"] = places
            del tensors["holdout.values"]
