"""Figures in words, for the terminal and the report alike."""

from typing import Any


def budget_lines(figures: dict[str, Any]) -> list[str]:
    if not (budget := figures.get("budget")):
        return []
    limit = budget["max_errors"]
    limit = (
        f"an error rate of {budget['max_error_rate']:g}"
        if limit is None
        else f"{limit:g} errors in this batch"
    )
    if budget["confidence"] is not None:
        limit += f" at confidence {budget['confidence']:g}"
    return [
        f"A budget of {limit} answered {budget['answered']:,} inputs "
        f"({budget['answered_rate']:.1%}), "
        f"{budget['errors']:,} of them wrongly ({budget['error_rate']:.1%})."
    ]


def fdr_lines(figures: dict[str, Any]) -> list[str]:
    if "fdr" not in figures:
        return []
    return [f"{figures['n_flagged']:,} outliers at a false discovery rate of {figures['fdr']:g}."]
