"""The `--report` page of a job, whose path is checked before any work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def reporter(
    path: Path | None, model: Path, overwrite: bool, log: Callable[[str], object]
) -> Callable[..., None]:
    """`report.write` to `path` about the `model`, or nothing without a path."""
    if path is None:
        return lambda *_: None
    from cautious.evaluation import pages, report  # matplotlib takes a while to import.

    def write(*arguments: Any) -> None:
        report.write(path, model.name, *arguments)
        log(f"The report is {path}")

    pages.check_output(path, overwrite)
    return write
