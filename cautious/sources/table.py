"""The cells of a table, as people and programs save one."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cautious._base.errors import CautiousError, cause, listing
from cautious._base.text import read_text
from cautious.sources import folder
from cautious.sources.source import column_key

SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 30
_SPACED = re.compile(rf"\s*(.+?(?:{'|'.join(map(re.escape, folder.SUFFIXES))}))\s+(.*)", re.I)


@dataclass(frozen=True)
class Table:
    """Cells stay text, so `007` and `NA` are labels like any other."""

    lines: list[int]
    columns: dict[str, list[str]]  # By `column_key`, or without a header by number from 1.
    titles: dict[str, str]  # How the header spells each key.


def read_table(path: Path, key_columns: Collection[str]) -> Table:
    """Its header has one of `key_columns`, or stands above the first row that names an image, or
    is absent. Empty rows are skipped.
    """
    text = io.StringIO(read_text(path), newline=None)
    try:
        start, separator, headed = _find_start(path, list(islice(text, _TITLE_LINES)), key_columns)
        text.seek(0)
        lines = islice(text, start, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        cells = map(_spaced, lines) if separator == " " else reader
        titles = tuple(map(str.strip, next(cells))) if headed else ()
        rows, numbers, line = [], [], start + headed + 1
        for given in cells:
            row = tuple(map(str.strip, given))  # The garbage collector would keep walking lists.
            if any(row) and row != titles:  # Joined tables repeat their header.
                rows.append(row)
                numbers.append(line)
            line = max(line, start + reader.line_num) + 1
    except csv.Error as error:
        raise CautiousError(f"{path} is not a table ({cause(error)}); check its quotes.") from None
    widths = set(map(len, rows))
    if separator == " " and len(widths) > 1 and len(titles) <= 2:  # Labels of several words.
        rows, widths = [(row[0], " ".join(row[1:])) for row in rows], {2}
    header = list(map(column_key, titles)) or [str(place + 1) for place in range(len(rows[0]))]
    for line, row in zip(numbers, rows, strict=True) if widths != {len(header)} else ():
        if any(row[len(header) :]):
            raise CautiousError(
                f"{path}, line {line}, has {len(row)} cells in a table of {len(header)} columns; "
                f"put quotes around cells that hold a {separator!r}."
            )
    if min(widths, default=0) < len(header):
        rows = [row + ("",) * (len(header) - len(row)) for row in rows]
    if repeated := {key for key in header if key and header.count(key) > 1}:
        raise CautiousError(
            f"{path} has two columns named {listing(sorted(repeated))}; rename one."
        )
    columns = {key: [row[at] for row in rows] for at, key in enumerate(header) if key}
    return Table(numbers, columns, dict(zip(header, titles, strict=False)))


def _spaced(line: str) -> list[str]:
    """A path can hold spaces, and ends with its suffix."""
    found = _SPACED.fullmatch(line.rstrip())
    return (
        [found[1], *found[2].split()]
        if found
        else [line]
        if folder.is_image_name(line.strip())
        else line.split()
    )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _spaced(line)
    return [
        *map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
    ]


def _find_start(path: Path, lines: list[str], keys: Collection[str]) -> tuple[int, str, bool]:
    """How many lines stand above the table, its separator, and whether it has a header."""
    first, own = next(
        (
            (at, max(found, key=lambda separator: (separator != " ", len(_cells(line, separator)))))
            for at, line in enumerate(lines)
            if (found := _separators_around_image(line))
        ),
        (len(lines), ""),
    )
    for fewest in (2, 1):  # A lone "Image" may be a title, so headers of several cells go first.
        for above, line in enumerate(lines[:first]):
            for separator in " " if own == " " else _SEPARATORS:
                named = set(map(column_key, cells := _cells(line, separator))) - {""}
                wide = not own or len(cells) > 1 or len(_cells(lines[first], own)) == 1
                if len(named) >= fewest and wide and not named.isdisjoint(keys):
                    return above, separator, True
    if not own:
        raise CautiousError(
            f"{path} has no column of image files, and none named {listing(keys, 4)}; give that "
            "column such a header."
        )
    row = _cells(lines[first], own)
    for above in reversed(range(first)):
        if any(cells := _cells(lines[above], own)):
            filled = sum(map(bool, cells)) >= sum(map(bool, row)) - (not cells[0])
            if len(cells) >= len(row) > 1 and filled:
                return above, own, True
            break
    return first, own, False


def _separators_around_image(line: str) -> list[str]:
    """Those under which a cell of the line is an image's name."""
    found = [one for one in _SEPARATORS if any(map(folder.is_image_name, _cells(line, one)))]
    return found or [" "] * bool(_SPACED.fullmatch(line.rstrip()))
