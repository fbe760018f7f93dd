"""Tables 3 to 5 and Fig. 1 of Linusson et al. (2018), "Classification With Reject Option Using
Conformal Prediction": random forests of 100 trees, the margin score, and repeated 10-fold splits.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.io.arff import loadarff
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.parallel import Parallel, delayed

from cautious._base.errors import CautiousError
from cautious._base.progress import progress
from cautious._base.text import markdown_table
from cautious.estimators.wrapper import ConformalClassifier
from cautious.evaluation.plots import plot_cumulative_errors

BUDGETS = (1, 5, 10)
# Each method's `per_class` and `rule`. The last is not in the paper.
METHODS = {
    "pooled": (False, "confidence"),
    "label-conditional": (True, "confidence"),
    "direct": (False, "direct"),
}
_TABLES = {
    "Table 3: pooled": ("pooled", ("#pred", "%pred", "#err")),
    "Table 4: pooled, the minority class": ("pooled", ("#pred", "#min", "%min")),
    "Table 5: label-conditional": ("label-conditional", ("#pred", "%pred", "%min", "#err")),
    "The direct rule": ("direct", ("#pred", "%pred", "#err")),
}
_PLOTTED = ("balance-scale", "hepatitis")


@dataclass(frozen=True)
class Run:
    """One cross-validation. Arrays are (n,), for the whole data set."""

    minority: np.ndarray
    expected: dict[str, np.ndarray]  # Each row's expected error count, by method.
    wrong: dict[str, np.ndarray]

    def counts(self, method: str, k: float) -> list[int]:
        """Rows answered, those of them that are wrong, and those of the minority class."""
        accepted = self.expected[method] <= k
        return [
            int((accepted & rows).sum()) for rows in (accepted, self.wrong[method], self.minority)
        ]


def read_arff(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Features with NaN for missing numbers and a column for each nominal value, and labels.

    Only the two largest classes are kept, which drops balance-scale's class B as the paper does.
    """
    table, meta = loadarff(path)
    *names, target = meta.names()
    columns = [
        table[name][:, None] == np.unique(table[name])
        if meta[name][0] == "nominal"
        else table[name]
        for name in names
    ]
    labels, y, counts = np.unique(table[target], return_inverse=True, return_counts=True)
    kept = np.isin(y, counts.argsort()[-2:])
    x = np.column_stack(columns).astype(np.float64)
    return x[kept][:, ~np.isnan(x).all(0)], labels.astype(str)[y[kept]]


def cross_validate(x: np.ndarray, y: np.ndarray, seed: int, trees: int = 100) -> Run:
    labels, counts = np.unique(y, return_counts=True)
    expected = {method: np.empty(len(y)) for method in METHODS}
    wrong = {method: np.empty(len(y), dtype=bool) for method in METHODS}
    for fold, (train, test) in enumerate(
        StratifiedKFold(10, shuffle=True, random_state=seed).split(x, y)
    ):
        state = 10 * seed + fold
        forest = RandomForestClassifier(trees, random_state=state)
        model = ConformalClassifier(
            forest, 0.5, conformity="margin", per_class=False, random_state=state
        )
        model.fit(x[train], y[train])
        for method, (per_class, rule) in METHODS.items():
            model.per_class = per_class
            (batch,) = model.snapshot().assess(x[test])
            best, p = batch.error_p(rule)
            # k and n refer to the whole data set, not to the fold.
            expected[method][test] = len(y) * p.numpy()
            wrong[method][test] = model.classes_[best.numpy()] != y[test]
    return Run(y == labels[counts.argmin()], expected, wrong)


def run_study(
    folder: Path, repeats: int = 10, trees: int = 100, jobs: int = -1
) -> dict[str, list[Run]]:
    """`repeats` runs for each ARFF file in `folder`."""
    files = sorted(folder.glob("*.arff"))
    if not files or repeats < 2:
        raise CautiousError(
            f"give a folder of .arff files ({folder} has {len(files)}) and at least 2 repeats."
        )
    runs = {}
    with Parallel(jobs) as parallel, progress(len(files), "cross-validating", "data sets") as bar:
        for file in files:
            x, y = read_arff(file)
            runs[file.stem] = parallel(
                delayed(cross_validate)(x, y, seed, trees) for seed in range(repeats)
            )
            bar.update()
    return runs


def tables(study: dict[str, list[Run]]) -> str:
    """Markdown. Under the means stands the standard error of the mean error count."""
    sections = []
    for title, (method, measures) in _TABLES.items():
        rows = {
            name: [_measures(runs, method, k)[measure] for k in BUDGETS for measure in measures]
            for name, runs in study.items()
        }
        rows["**mean**"] = np.mean(list(rows.values()), axis=0).tolist()
        header = ["data set", *(f"k={k} {measure}" for k in BUDGETS for measure in measures)]
        body = [[name, *(f"{value:.2f}" for value in values)] for name, values in rows.items()]
        errors = np.array(
            [
                [[run.counts(method, k)[1] for k in BUDGETS] for run in runs]
                for runs in study.values()
            ]
        )
        spread = np.sqrt(errors.var(1, ddof=1).sum(0) / errors.shape[1]) / len(errors)
        note = f"Standard errors of the mean #err: {', '.join(f'{value:.2f}' for value in spread)}."
        sections.append(f"## {title}\n\n{markdown_table(header, body)}\n\n{note}\n")
    return "\n".join(sections)


def figure(study: dict[str, list[Run]]) -> Figure:
    """Fig. 1, from the first run of two data sets."""
    names = [name for name in _PLOTTED if name in study] or list(study)[:2]
    result = Figure(figsize=(4.5 * len(names), 6.5), layout="constrained")
    for row, method in zip(result.subplots(2, len(names), squeeze=False), METHODS, strict=False):
        for ax, name in zip(row, names, strict=True):
            run = study[name][0]
            plot_cumulative_errors(run.expected[method], run.wrong[method], ax).set_title(
                f"{name}, {method}"
            )
    return result


def _measures(runs: list[Run], method: str, k: float) -> dict[str, float]:
    answered, errors, minority = np.mean([run.counts(method, k) for run in runs], axis=0)
    return {
        "#pred": answered,
        "%pred": 100 * answered / len(runs[0].minority),
        "#err": errors,
        "#min": minority,
        "%min": 100 * minority / answered if answered else 0.0,
    }
