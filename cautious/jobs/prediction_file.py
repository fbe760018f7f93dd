"""Predictions as rows of a CSV or JSON Lines file."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from cautious._base.errors import CautiousError
from cautious._base.files import check_replaceable, replacing
from cautious.model.model import Model
from cautious.model.prediction import Prediction

Line = dict[str, Any]
_FIELDS = [field.name for field in fields(Prediction)]
COLUMNS = ["path", *_FIELDS[:-2], "names", "reason", "probabilities"]
_OWN_START = re.compile(rb'(\xef\xbb\xbf)?"path","decision",|\{"path": .*"decision": ')
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def line_of(model: Model, path: str, result: Prediction | str) -> Line:
    line: Line = dict.fromkeys(COLUMNS) | {"path": path}
    if isinstance(result, str):
        return line | {
            "decision": "unreadable",
            "labels": [],
            "probabilities": [],
            "reason": result,
        }
    line |= {name: getattr(result, name) for name in _FIELDS}
    if result.expected_errors == math.inf:  # JSON has no infinity.
        line["expected_errors"] = None
    if model.notes.class_names:
        line["names"] = [model.class_name(label) for label in result.labels]
    return line


def check_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise CautiousError(f"cannot tell the format of {path}; end its name in .csv or .jsonl.")

    def holds_predictions(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_OWN_START.match(file.read(1 << 15)))

    check_replaceable(path, "predictions", holds_predictions, overwrite)


@contextmanager
def writer(path: Path) -> Iterator[Callable[[Line], object]]:
    """Writes each line as it comes. A file appears, whole, at the end."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".jsonl":
            yield lambda line: file.write(json.dumps(line) + "\n")
        else:
            table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(COLUMNS)
            yield lambda line: table.writerow(map(_cell, line.values()))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "|".join(str(label).replace("\\", "\\\\").replace("|", "\\|") for label in value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"  # A spreadsheet would run it.
    return value
