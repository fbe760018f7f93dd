"""Rows in a CSV or JSON Lines file."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cautious._base.errors import CautiousError
from cautious._base.files import check_replaceable, replacing

Line = dict[str, Any]
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def check_output(path: Path, kind: str, columns: Sequence[str], overwrite: bool) -> None:
    """An earlier file of this `kind` is known by its first two columns."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise CautiousError(f"cannot tell the format of {path}; end its name in .csv or .jsonl.")
    first, second = (name.encode() for name in columns[:2])
    start = re.compile(
        rb'(\xef\xbb\xbf)?"%b","%b",|\{"%b": .*"%b": ' % (first, second, first, second)
    )

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(start.match(file.read(1 << 15)))

    check_replaceable(path, kind, is_own, overwrite)


@contextmanager
def writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Line], object]]:
    """Writes each line as it comes. A file appears, whole, at the end."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".jsonl":
            yield lambda line: file.write(json.dumps(line) + "\n")
        else:
            table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(columns)
            yield lambda line: table.writerow(_cell(line[name]) for name in columns)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "|".join(str(label).replace("\\", "\\\\").replace("|", "\\|") for label in value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"  # A spreadsheet would run it.
    return value
