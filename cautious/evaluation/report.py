"""One self-contained HTML page about a batch."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cautious.conformal.levels import Alpha
from cautious.conformal.ranks import rows_needed
from cautious.estimators.base import SetClassifier
from cautious.evaluation import gallery, plots
from cautious.evaluation.metrics import Figures, evaluation, unlabelled_figures
from cautious.evaluation.pages import check_output, write_page
from cautious.evaluation.row_results import RowResults, row_results
from cautious.evaluation.sentences import promise_line, site_table
from cautious.evaluation.slider import figures_at
from cautious.evaluation.verdicts import judged
from cautious.features.feature_set import FeatureSet

_UNREADABLE = 10_000
_PLOT_BOX = {"left": 0.18, "right": 0.96, "bottom": 0.19, "top": 0.95}


def write_report(
    model: SetClassifier,
    data: FeatureSet,
    path: str | PathLike[str],
    alpha: Alpha | None = None,
    *,
    by: Any = None,
    overwrite: bool = False,
) -> None:
    """The page of `evaluate --report` if `data` has labels, else that of `predict --report`."""
    check_output(Path(path), overwrite)
    fitted, name = model.snapshot(), type(model).__name__
    if data.labels is None:
        result = row_results(fitted, data.features, None, alpha, listed=True, by=by)
        write(Path(path), name, result, unlabelled_figures(result), data)
    else:
        outcome = evaluation(fitted, data.features, data.labels, alpha, listed=True, by=by)
        write(Path(path), name, outcome.results, outcome.figures, data, outcome.rows)


def write(
    path: Path,
    model_name: str,
    result: RowResults,
    figures: Figures,
    data: FeatureSet,
    rows: np.ndarray | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`result` must be `listed`. `rows` are the positions of its rows in `data`, if not all."""
    listing, model = result.listing, result.model
    assert listing is not None
    counted = data if rows is None else data.rows(np.isin(np.arange(len(data)), rows))
    notches = [figures_at(result, place) for place in range(len(listing.notches))]
    drawn = [plots.plot_coverage] * result.labelled + [plots.plot_set_size, plots.plot_empty_rate]
    strata = model.strata(result.alpha)
    write_page(
        path,
        "report.html",
        title=data.inputs.root or Path(data.inputs.origin or "The given inputs").name,
        model=model,
        model_name=model_name,
        figures=figures,
        labelled=result.labelled,
        shift=result.shift,
        notes=[*notes, *strata.sentences()],
        broken=[promise_line(one) for one in figures.get("promises", ()) if _is_broken_apart(one)],
        sites="sites" in figures and site_table(figures["sites"]),
        beyond=listing.beyond
        and (
            1 - listing.beyond,
            rows_needed(listing.beyond),
            model.calibration.fewest_units(strata),
        ),
        plots=[_picture(plot, figures) for plot in drawn],
        box=_PLOT_BOX,
        state={
            "notches": notches,
            "start": listing.start,
            "n": len(result),
            "unreadable": [
                (data.inputs.names[at], why)
                for at, why in sorted(data.problems.items())[:_UNREADABLE]
            ],
            "n_unreadable": len(data.problems),
            "n_other": int((~result.measured).sum()),
            "noun": "photo" if model.schema.backbone else "input",
            "budget": _budget(result, notches[0]),
            "shifted": bool(result.shift and result.shift.detected),
            **gallery.inputs(result, counted),
        },
    )


def _is_broken_apart(promise: Figures) -> bool:
    """Whether it is broken, and not one of those that the page's script judges."""
    return promise["verdict"] == "broken" and (
        promise["of"] != "all" or promise["promise"] == "errors"
    )


def _budget(result: RowResults, counts: Figures) -> Figures | None:
    """With a verdict, if it is an error rate and there are labels."""
    if result.selector is None:
        return None
    budget, answers = result.selector.budget, counts["answered"] + counts["wrong"]
    limits = {"rate": budget.max_error_rate, "errors": budget.max_errors}
    if budget.max_error_rate is None or not result.labelled or not answers:
        return limits
    return limits | judged(counts["answered"], answers, 1 - budget.max_error_rate)


def _picture(plot: Callable[..., Any], figures: Figures) -> dict[str, str]:
    """The axes have a fixed place, so that the page can draw the slider's α over them."""
    figure = Figure(figsize=(3.9, 2.7))
    figure.subplots_adjust(**_PLOT_BOX)
    ax = plot(figures, figure.subplots())
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    address = "data:image/svg+xml;base64," + b64encode(content.getvalue()).decode()
    return {"address": address, "about": f"{ax.get_ylabel()} against α"}
