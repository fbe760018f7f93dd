"""One self-contained HTML page about a batch."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from scipy import sparse

from cautious._base.files import check_replaceable, replacing
from cautious._base.progress import blocks
from cautious.conformal.levels import Alpha
from cautious.estimators.base import SetClassifier
from cautious.evaluation import plots
from cautious.evaluation.gallery import gallery
from cautious.evaluation.metrics import Figures, evaluation, unlabelled_figures
from cautious.evaluation.row_results import RowResults, row_results
from cautious.evaluation.slider import figures_at, notches_of
from cautious.features.feature_set import FeatureSet

_SIGNATURE = b'<meta name="generator" content="cautious">'
_PAIRS = 8
_LISTED = 50
_PLOT_BOX = {"left": 0.18, "right": 0.96, "bottom": 0.19, "top": 0.95}


def write_report(
    model: SetClassifier,
    data: FeatureSet,
    path: str | PathLike[str],
    alpha: Alpha | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """The page of `evaluate --report` if `data` has labels, else that of `predict --report`."""
    check_output(Path(path), overwrite)
    fitted = model.snapshot()
    if data.labels is None:
        result = row_results(fitted, data.features, None, alpha)
        write(Path(path), result, unlabelled_figures(result), data)
    else:
        outcome = evaluation(fitted, data.features, data.labels, alpha)
        write(Path(path), outcome.results, outcome.figures, data, outcome.rows)


def check_output(path: Path, overwrite: bool) -> None:
    def is_report(path: Path) -> bool:
        with path.open("rb") as file:
            return _SIGNATURE in file.read(1024)

    check_replaceable(path, "report", is_report, overwrite)


def write(
    path: Path,
    result: RowResults,
    figures: Figures,
    data: FeatureSet,
    rows: np.ndarray | None = None,
    notes: Sequence[str] = (),
) -> None:
    """`rows` are the positions in `data` of the rows of `result`, if it has not all of them."""
    counted = data if rows is None else data.rows(np.isin(np.arange(len(data)), rows))
    notches, start = notches_of(result)
    drawn = [plots.plot_coverage] * result.labelled + [plots.plot_set_size, plots.plot_empty_rate]
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        title=data.inputs.root or "the given inputs",
        model=result.model,
        figures=figures,
        labelled=result.labelled,
        shift=result.shift,
        notes=notes,
        plots=[_picture(plot, figures) for plot in drawn],
        box=_PLOT_BOX,
        pairs=_pairs(result),
        others=list(figures.get("other_classes", {}).items())[:_LISTED],
        unreadable=data.unreadable[:_LISTED],
        n_unreadable=len(data.problems),
        state={
            "notches": [figures_at(result, notch) for notch in notches],
            "start": start,
            "n": len(result),
        }
        | gallery(result, counted, notches),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _picture(plot: Callable[..., Any], figures: Figures) -> dict[str, str]:
    """The axes have a fixed place, so that the page can draw the slider's α over them."""
    figure = Figure(figsize=(3.9, 2.7))
    figure.subplots_adjust(**_PLOT_BOX)
    ax = plot(figures, figure.subplots())
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    address = "data:image/svg+xml;base64," + b64encode(content.getvalue()).decode()
    return {"address": address, "about": f"{ax.get_ylabel()} against α"}


def _pairs(result: RowResults) -> list[tuple[str, str, int]]:
    """The two labels that share the most sets, the next two, and so on."""
    labels = result.model.classes.tolist()
    parts = (result.packed_sets[block] for block in blocks(len(result), 4096))
    sets = sparse.vstack(
        [sparse.csr_array(np.unpackbits(part, axis=1), dtype=np.int32) for part in parts]
    )
    shared = sparse.triu(sets.T @ sets, 1).tocoo()
    name = result.model.class_name
    return [
        (name(labels[shared.row[at]]), name(labels[shared.col[at]]), int(shared.data[at]))
        for at in np.argsort(-shared.data, kind="stable")[:_PAIRS]
    ]
