"""The public plots. Each draws on `ax`, or on pyplot's current axes, and returns the axes."""

from cautious.evaluation.pictures import plot_collage, plot_mean_image
from cautious.evaluation.plots import (
    plot_coverage,
    plot_cumulative_errors,
    plot_empty_rate,
    plot_outcomes,
    plot_regions,
    plot_set_size,
)

__all__ = [
    "plot_collage",
    "plot_coverage",
    "plot_cumulative_errors",
    "plot_empty_rate",
    "plot_mean_image",
    "plot_outcomes",
    "plot_regions",
    "plot_set_size",
]
