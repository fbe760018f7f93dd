"""Plots. Each draws on `ax`, or on pyplot's current axes, and returns the axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes


def plot_cumulative_errors(expected: Any, wrong: Any, ax: Axes | None = None) -> Axes:
    """Predicted against real errors as ever less sure rows are answered (Linusson et al., Fig. 1).

    expected: (n,) from `expected_errors`; wrong: (n,) bool.
    """
    expected, wrong, ax = np.asarray(expected), np.asarray(wrong), _axes(ax)
    order = expected.argsort()[: np.isfinite(expected).sum()]
    answered = np.arange(1, len(order) + 1)
    ax.plot(answered, wrong[order].cumsum(), label="real", drawstyle="steps-post")
    ax.plot(answered, expected[order], "--", label="predicted")
    ax.set(xlabel="rows answered, surest first", ylabel="errors")
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.gca()
