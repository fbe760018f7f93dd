"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_LINE_SECONDS = 15
_LINE = "{desc}: {n:,} of {total:,}{unit} ({percentage:.0f}%), {remaining} left"


class _Lines(tqdm):
    monitor_interval = 0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def progress(total: int, what: str, unit: str = "rows") -> tqdm:
    options: dict[str, Any] = {"total": total, "desc": what, "unit": f" {unit}", "leave": False}
    if sys.stderr is None or sys.stderr.isatty():
        return tqdm(delay=1, disable=sys.stderr is None, **options)
    wait = _LINE_SECONDS
    return _Lines(delay=wait, mininterval=wait, miniters=1, bar_format=_LINE, **options)


def blocks(total: int, size: int, what: str | None = None) -> Iterator[slice]:
    """Consecutive slices of at most `size` rows, with a progress bar if `what` names the work."""
    parts = (slice(start, min(start + size, total)) for start in range(0, total, size))
    if what is None or total <= size:
        yield from parts
        return
    with progress(total, what) as bar:
        for part in parts:
            yield part
            bar.update(part.stop - part.start)
