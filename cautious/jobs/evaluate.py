"""A saved model's figures: on labelled data, or on inputs that may be outliers."""

from pathlib import Path

from cautious._base.errors import CautiousError, check_share, warn
from cautious.evaluation.metrics import Figures, evaluation, outlier_figures
from cautious.evaluation.row_results import row_results
from cautious.evaluation.sentences import fdr_lines
from cautious.features.feature_set import concatenated, inputs_of
from cautious.jobs.division import listed_among, sites_of, split_for
from cautious.jobs.policy import PolicyChanges, load_model
from cautious.jobs.reading import Reader
from cautious.jobs.reports import reporter
from cautious.model.model import Model
from cautious.sources import generated
from cautious.sources.source import TEST, VAL

MAX_NOISE = 1_000_000


def evaluate(
    path: Path,
    data: Path,
    reader: Reader,
    changes: PolicyChanges,
    include_seen: bool = False,
    report: Path | None = None,
    overwrite: bool = False,
    by: str | None = None,
) -> tuple[Model, Figures]:
    """On the data's test split, else its val split, else all of it."""
    write_report = reporter(report, path, overwrite, reader.log)
    model = load_model(path, reader.choice.device, changes).checked()
    budget = changes.budget(model)
    reader.follow(model)
    (found,) = reader.find(
        (data, lambda source: listed_among(source, split_for(source, TEST, VAL)))
    )
    sites_of(inputs_of(found), by, model)  # Before the long wait for features.
    inputs_of(found).labels()
    for sentence in inputs_of(found).notes:
        reader.log(sentence)
    rows = reader.readable(found)
    result = evaluation(
        model,
        rows.features,
        rows.source.labels(),
        None,
        budget,
        include_seen,
        bool(report),
        sites_of(rows.source, by, model),
    )
    figures = result.figures | {"n_unreadable": len(rows.problems)}
    write_report(result.results, figures, rows, result.rows)
    return model, figures


def outliers(
    path: Path,
    data: Path | None,
    reader: Reader,
    changes: PolicyChanges,
    *,
    noise: int = 0,
    seed: int | None = None,
    fdr: float | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> tuple[Model, Figures]:
    """On the data and so many images of `noise`, made from `seed`."""
    if not 0 <= noise <= MAX_NOISE or (data is None and not noise):
        raise CautiousError(
            f"give DATA, or --noise with a number from 1 to {MAX_NOISE:,}, or both."
        )
    if fdr is not None:
        check_share("fdr", fdr)
    if seed and not noise:
        warn("there is no --noise to make, so --seed changed nothing.")
    if reader.split and data is None:
        raise CautiousError("--split picks from DATA; give some, or drop it.")
    write_report = reporter(report, path, overwrite, reader.log)
    model = load_model(path, reader.choice.device, changes).checked()
    reader.follow(model)
    found = [] if data is None else reader.find((data, None), more_images=bool(noise))
    if noise:
        found.append(generated.noise(noise, seed or 0))
    parts = [reader.readable(one) for one in found]
    rows = concatenated(parts)
    result = row_results(
        model, rows.features, listed=bool(report), by=sites_of(rows.source, None, model)
    )
    figures, flagged = outlier_figures(result, fdr)
    figures |= {
        "n_unreadable": len(parts[0].problems),
        "flagged": rows.source[flagged].paths().tolist(),
    }
    if result.spots is not None:
        figures["spots"] = result.spots[flagged].tolist()
    write_report(result, figures, rows, None, fdr_lines(figures))
    return model, figures
