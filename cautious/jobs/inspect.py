"""What is wrong with data."""

from pathlib import Path

from cautious._base.errors import check_share
from cautious.evaluation import pages
from cautious.features.store import check_readable
from cautious.inspection import findings, presenting
from cautious.inspection.findings import Finding, Inspection
from cautious.jobs import table_file
from cautious.jobs.reading import Reader


def inspect(
    data: Path,
    reader: Reader,
    *,
    groups: str | None = None,
    alpha: float = 0.1,
    seed: int = 0,
    output: Path | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> Inspection:
    """Over all splits. `output` gets a row for each finding, and `report` a page."""
    check_share("alpha", alpha)
    if output is not None:
        table_file.check_output(output, "findings", Finding._fields, overwrite)
    if report is not None:
        pages.check_output(report, overwrite)
    (found,) = reader.find((data, None))
    reader.announce(found, hint=groups is None)
    rows = reader.features(found)
    check_readable(rows.inputs, rows.problems)
    result = findings.inspect(rows, groups, alpha, reader.choice.device, seed % 2**32)
    if output is not None:
        with table_file.writer(output, Finding._fields) as write:
            for finding in result.findings:
                write(finding._asdict())
    if report is not None:
        presenting.write(report, result)
        reader.log(f"The report is {report}")
    return result
