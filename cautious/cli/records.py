"""Predictions as rows of a CSV or JSON Lines file, or of the terminal."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, listing
from cautious._base.files import check_replaceable, replacing
from cautious.cli.output import note, say, say_doubts
from cautious.estimators.prediction import Prediction
from cautious.streaming import Outcome

Record = dict[str, Any]
_FIELDS = [field.name for field in fields(Prediction)]
COLUMNS = ["path", *_FIELDS, "names", "reason"]
_OWN_START = re.compile(rb'(\xef\xbb\xbf)?"path","decision",|\{"path": .*"decision": ')
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def write(model: Any, outcomes: Iterable[Outcome], path: Path | None) -> None:
    """One record for each input, readable or not, and then a summary."""
    decisions: Counter[str] = Counter()
    novelty = []
    with _writer(model, path) as write_record:
        for outcome in outcomes:
            write_record(record := _record(model, *outcome))
            decisions[record["decision"]] += 1
            if record["novelty_p"] is not None:
                novelty.append(record["novelty_p"])
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(decisions.items()))
    note(f"{path}: {counts}" if path else counts)
    say_doubts(
        model, asdict(model.calibration_.shift(np.array(novelty))) if novelty else None, note
    )


def _record(model: Any, path: str, result: Prediction | str) -> Record:
    record: Record = dict.fromkeys(COLUMNS) | {"path": path}
    if isinstance(result, str):
        return record | {"decision": "unreadable", "labels": [], "reason": result}
    record |= {name: getattr(result, name) for name in _FIELDS}
    if result.expected_errors == math.inf:  # JSON has no infinity.
        record["expected_errors"] = None
    if model.class_names_:
        record["names"] = [model.class_name(label) for label in result.labels]
    return record


def check_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise CautiousError(f"cannot tell the format of {path}; end its name in .csv or .jsonl.")

    def holds_predictions(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(_OWN_START.match(file.read(1 << 15)))

    check_replaceable(path, "predictions", holds_predictions, overwrite)


@contextmanager
def _writer(model: Any, path: Path | None) -> Iterator[Callable[[Record], object]]:
    """Writes each record as it comes. A file appears, whole, at the end."""
    if path is None:
        yield lambda record: say(_line(model, record))
        return
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".jsonl":
            yield lambda record: file.write(json.dumps(record) + "\n")
        else:
            table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(COLUMNS)
            yield lambda record: table.writerow(map(_cell, record.values()))


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "|".join(str(label).replace("\\", "\\\\").replace("|", "\\|") for label in value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"  # A spreadsheet would run it.
    return value


def _line(model: Any, record: Record) -> str:
    labels = record["labels"] if record["answer"] is None else [record["answer"]]
    detail = record["reason"] or f"{{{listing(map(model.class_name, labels))}}}"
    return f"{record['decision']:<10}  {record['path']}  {detail}"
