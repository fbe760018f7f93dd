"""Curves and regions. Each draws on `ax`, or on pyplot's current axes, and returns the axes."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.base import ClassifierMixin


def plot_coverage(figures: dict[str, Any], ax: Axes | None = None) -> Axes:
    """Observed and promised coverage against α, from the result of `evaluate`."""
    ax = _against_alpha(figures, {"coverage": "observed"}, "true label in the set", ax)
    ax.plot([0, 1], [1, 0], "--", color="grey", linewidth=1, label="promised")
    ax.legend(frameon=False)
    return ax


def plot_set_size(figures: dict[str, Any], ax: Axes | None = None) -> Axes:
    """The mean set size against α."""
    return _against_alpha(figures, {"mean_size": "mean size"}, "labels in a set", ax)


def plot_empty_rate(figures: dict[str, Any], ax: Axes | None = None) -> Axes:
    """The share of empty sets against α."""
    return _against_alpha(figures, {"null_rate": "empty"}, "empty sets", ax)


def plot_outcomes(figures: dict[str, Any], ax: Axes | None = None) -> Axes:
    """The shares of right, wrong, several-label and empty sets against α (Fig. 4c)."""
    several = "both labels" if len(figures["classes"]) == 2 else "several labels"
    names = {"right": "right", "wrong": "wrong", "several": several, "null_rate": "empty"}
    ax = _against_alpha(figures, names, "inputs", ax)
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_regions(
    model: ClassifierMixin, x: Any, y: Any, ax: Axes | None = None, margin: float = 0.6
) -> Axes:
    """Where each label is given, around the rows x: (n, 2) (Fig. 1).

    Sets overlap, and are white where they are empty. A plain classifier colours the whole plane.
    """
    x, y, ax = np.asarray(x), np.asarray(y), axes(ax)
    low, high = x.min(0) - margin * np.ptp(x, axis=0), x.max(0) + margin * np.ptp(x, axis=0)
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 300).T), axis=-1)
    points = grid.reshape(-1, 2)
    sets = (
        model.predict_set(points)
        if hasattr(model, "predict_set")
        else model.predict(points)[:, None] == model.classes_
    )
    for number, label in enumerate(model.classes_):
        colour, region = colormaps["tab10"](number % 10), sets[:, number].reshape(grid.shape[:2])
        ax.contourf(grid[..., 0], grid[..., 1], region, [0.5, 1.5], colors=[colour], alpha=0.3)
        ax.scatter(x[y == label, 0], x[y == label, 1], s=9, color=colour, label=str(label))
    return ax


def plot_cumulative_errors(expected: Any, wrong: Any, ax: Axes | None = None) -> Axes:
    """Predicted against real errors as ever less sure rows are answered (Linusson et al., Fig. 1).

    expected: (n,) from `expected_errors`; wrong: (n,) bool.
    """
    expected, wrong, ax = np.asarray(expected), np.asarray(wrong), axes(ax)
    order = expected.argsort()[: np.isfinite(expected).sum()]
    answered = np.arange(1, len(order) + 1)
    ax.plot(answered, wrong[order].cumsum(), label="real", drawstyle="steps-post")
    ax.plot(answered, expected[order], "--", label="predicted")
    ax.set(xlabel="rows answered, surest first", ylabel="errors")
    ax.legend()
    return ax


def _against_alpha(
    figures: dict[str, Any], names: dict[str, str], what: str, ax: Axes | None
) -> Axes:
    ax, curve = axes(ax), figures["curve"]
    for key, name in names.items():
        ax.plot(curve["alpha"], curve[key], label=name)
    ax.set(xlim=(0, 1), xlabel="α", ylabel=what)
    if "mean_size" in names:
        ax.set_ylim(0, max(1, *curve["mean_size"]) * 1.05)
    else:
        ax.set_ylim(-0.01, 1.02)
        ax.yaxis.set_major_formatter(PercentFormatter(1, symbol="%"))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.gca()
