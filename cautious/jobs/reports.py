"""The `--report` page of a job, whose path is checked before any work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def reporter(
    path: Path | None, overwrite: bool, log: Callable[[str], object]
) -> Callable[..., None]:
    """`report.write` to `path`, or nothing without one."""
    if path is None:
        return lambda *_: None
    from cautious.evaluation import report  # matplotlib takes a while to import.

    def write(*arguments: Any) -> None:
        report.write(path, *arguments)
        log(f"The report is {path}")

    report.check_output(path, overwrite)
    return write
