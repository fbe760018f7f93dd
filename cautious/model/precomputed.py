"""Making a model from a classifier's outputs."""

from dataclasses import replace
from typing import Any

import torch

from cautious._base.devices import CPU
from cautious._base.inputs import as_columns
from cautious._base.labels import known_numbers
from cautious.conformal.calibration import Calibration, Units
from cautious.features.spec import check_untrained
from cautious.heads.precomputed import PrecomputedHead, kind_of, read_outputs
from cautious.model.columns import check_columns_fit, column_labels
from cautious.model.model import Model
from cautious.model.schema import Labelled, Schema
from cautious.model.settings import Policy, WrapperSettings


def calibrate(
    settings: WrapperSettings, policy: Policy, x: Any, y: Any, groups: Any = None
) -> Model:
    """Only named groups are kin here: the outputs of different inputs are often equal."""
    check_untrained(x)
    x = as_columns(x)
    schema = Schema.of("ConformalClassifier", x)
    data = Labelled.of(schema.check(x), y, groups)
    header = getattr(x, "columns", None)
    labels = column_labels(settings.classes, header, data.labels, data.x.shape[1])
    guessed = settings.outputs == "auto"
    kind = kind_of(read_outputs(data.x, slice(0, 256))) if guessed else settings.outputs
    head = PrecomputedHead(settings.rule, kind, guessed)
    scores = head.honest_scores(data.x, known_numbers(labels, data.labels)).to(CPU)
    named = settings.classes is not None or schema.columns is not None
    check_columns_fit(labels, scores.classes.numpy(), scores.best.numpy(), named)
    head = head.after(scores, data.x.shape[1])
    none = torch.zeros(len(data), dtype=torch.float64)
    units = Units(torch.from_numpy(data.groups), none, none == 0, none)
    calibration = Calibration.of(scores, units, labels, settings.random_state)
    return Model(head, calibration, policy, replace(settings, cv=None), schema).checked()
