"""Making a model from a classifier's outputs."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious._base.labels import as_labels, known_numbers
from cautious.conformal.calibration import Calibration, Units
from cautious.features.spec import check_untrained
from cautious.heads.precomputed import PrecomputedHead, kind_of, read_outputs
from cautious.model.model import Model
from cautious.model.schema import Labelled, Schema
from cautious.model.settings import Policy, WrapperSettings


def calibrate(
    settings: WrapperSettings, policy: Policy, x: Any, y: Any, groups: Any = None
) -> Model:
    """Only named groups are kin here: the outputs of different inputs are often equal."""
    check_untrained(x)
    schema = Schema.of("ConformalClassifier", x)
    data = Labelled.of(schema.check(x), y, groups)
    header = getattr(x, "columns", None)
    labels = _column_labels(settings.classes, header, data.labels, data.x.shape[1])
    guessed = settings.outputs == "auto"
    kind = kind_of(read_outputs(data.x, slice(0, 256))) if guessed else settings.outputs
    head = PrecomputedHead(settings.rule, kind, guessed)
    scores = head.honest_scores(data.x, known_numbers(labels, data.labels)).to(CPU)
    none = torch.zeros(len(data), dtype=torch.float64)
    units = Units(torch.from_numpy(data.groups), none, none == 0, none)
    calibration = Calibration.of(scores, units, labels, settings.random_state)
    return Model(head, calibration, policy, replace(settings, cv=None), schema).checked()


def _column_labels(given: Any, columns: Any, y: np.ndarray, width: int) -> np.ndarray:
    """The labels of precomputed columns."""
    present = np.unique(y)
    if given is None and columns is not None and set(present.tolist()) <= set(columns):
        given = list(columns)
    if given is not None:
        labels = as_labels(given, width, "classes").copy()
        if len(np.unique(labels)) < width:
            raise CautiousError("classes repeats a label; give one for each column.")
        return labels
    if len(present) == width:
        return present
    if present.dtype.kind in "iuf" and 0 <= present[0] <= present[-1] < width:
        return np.arange(width)
    raise CautiousError(
        f"there are {width} columns and {len(present)} distinct labels, which are not column "
        "numbers; name the columns' labels with classes=."
    )
