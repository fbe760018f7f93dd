"""A prediction as a row of a file."""

import math
from dataclasses import fields

from cautious.jobs.table_file import Line
from cautious.model.model import Model
from cautious.model.prediction import Prediction

_FIELDS = [field.name for field in fields(Prediction)]
COLUMNS = ["path", *_FIELDS[:-4], "names", "reason", "probabilities"]


def columns(model: Model) -> list[str]:
    sites = ["site_promise"] * bool(len(model.calibration.sites))
    return COLUMNS + sites + ["spot"] * bool(model.patches)


def line_of(model: Model, path: str, result: Prediction | str) -> Line:
    line: Line = dict.fromkeys(columns(model)) | {"path": path}
    if isinstance(result, str):
        return line | {
            "decision": "unreadable",
            "labels": [],
            "probabilities": [],
            "reason": result,
        }
    line |= {name: getattr(result, name) for name in _FIELDS}
    if result.spot:
        line["spot"] = list(result.spot)
    if result.expected_errors == math.inf:  # JSON has no infinity.
        line["expected_errors"] = None
    if model.notes.class_names:
        line["names"] = [model.class_name(label) for label in result.labels]
    return line
