"""Figures in words, for the terminal and the report alike."""

from typing import Any

from cautious._base.errors import listing

_VERDICTS = {"kept": "is kept", "broken": "is broken", "open": "cannot be told from so few inputs"}
_PLACES = {"all": "", "class": " in every class", "site": " at every site"}


def promise_line(promise: dict[str, Any]) -> str:
    """For one of the figures' `promises`."""
    name, level = promise["promise"], promise["promised"]
    about = {
        "coverage": f"{100 * level:.3g}% coverage",
        "error rate": f"at most {100 * level:.3g}% wrong answers",
        "errors": f"at most {level:g} errors",
    }[name]
    line = f"The promise of {about}{_PLACES[promise['of']]} {_VERDICTS[promise['verdict']]}"
    if where := promise.get("broken_in"):
        return f"{line}: {listing((f'{key} has {share:.1%}' for key, share in where.items()), 5)}."
    if promise["verdict"] == "broken":
        return f"{line}: here it is {promise['measured']:{'d' if name == 'errors' else '.1%'}}."
    return f"{line}."


def site_table(sites: dict[str, dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows."""
    header = ["site", "n", "promise", "coverage", "set size", "answered", "wrong"]
    return header, [
        [
            name or "(none)",
            row["n"] + row["n_other"],
            "own" if row["promise"] else "none",
            "-" if row["coverage"] is None else f"{row['coverage']:.3f}",
            f"{row['mean_size']:.2f}",
            f"{row['answer_rate']:.1%}",
            f"{row['error_rate']:.1%}",
        ]
        for name, row in sites.items()
    ]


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
