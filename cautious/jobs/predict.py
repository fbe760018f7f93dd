"""A prediction for every input, readable or not."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cautious._base.distributed import process_group
from cautious._base.errors import CautiousError
from cautious.conformal.shift import Shift
from cautious.evaluation.metrics import unlabelled_figures
from cautious.evaluation.row_results import row_results
from cautious.jobs import prediction_file, table_file
from cautious.jobs.division import sites_of
from cautious.jobs.policy import PolicyChanges, load_model
from cautious.jobs.reading import Reader
from cautious.jobs.reports import reporter
from cautious.jobs.streaming import Outcome, outcomes
from cautious.jobs.table_file import Line
from cautious.model.model import Model


@dataclass(frozen=True)
class Summary:
    model: Model
    decisions: Counter[str]
    shift: Shift | None


def predict(
    path: Path,
    data: Path,
    output: Path | Callable[[Model, Line], object],
    reader: Reader,
    changes: PolicyChanges,
    report: Path | None = None,
    overwrite: bool = False,
    by: str | None = None,
) -> Summary | None:
    """Each line goes to `output` as it comes. Under torchrun, only the leader gets the summary."""
    if isinstance(output, Path):
        table_file.check_output(output, "predictions", prediction_file.COLUMNS, overwrite)
    write_report = reporter(report, path, overwrite, reader.log)
    with process_group(reader.choice.device) as world:
        model = load_model(path, reader.choice.device, changes).checked()
        budget = changes.budget(model)
        reader.follow(model)
        (found,) = reader.find((data, None))
        if report and world.size > 1:
            raise CautiousError(
                "--report needs one process; extract under torchrun, then predict alone."
            )
        whole = reader.features(found) if report else None
        sample: list[tuple[int, np.ndarray]] = []
        inputs = found if whole is None else whole
        results = outcomes(model, inputs, reader.features, budget, world, by, sample)
        if not world.leads:
            list(results)
            return None
        summary = _written(model, results, output, sample)
    if whole is not None and len(whole):
        result = row_results(
            model, whole.features, budget=budget, listed=True, by=sites_of(whole.source, by, model)
        )
        write_report(result, unlabelled_figures(result), whole)
    return summary


def _written(
    model: Model,
    results: Iterable[Outcome],
    output: Path | Callable[[Model, Line], object],
    sample: list[tuple[int, np.ndarray]],
) -> Summary:
    """`sample` fills as the `results` come."""
    decisions: Counter[str] = Counter()
    novelty = []
    with (
        table_file.writer(output, prediction_file.columns(model))
        if isinstance(output, Path)
        else nullcontext(partial(output, model)) as write
    ):
        for outcome in results:
            write(line := prediction_file.line_of(model, *outcome))
            decisions[line["decision"]] += 1
            if line["novelty_p"] is not None:
                novelty.append(line["novelty_p"])
    shift = None
    if novelty and sample:
        places, rows = map(np.array, zip(*sample, strict=True))
        shift = model.shift(np.array(novelty), rows, places)
    return Summary(model, decisions, shift)
