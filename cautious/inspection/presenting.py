"""An inspection in words, and as a page with the pictures."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import listing
from cautious._base.text import counted
from cautious.evaluation.pages import write_page
from cautious.features.thumbnails import address
from cautious.inspection.findings import ACTIONS, KINDS, Inspection
from cautious.sources.archive import locations_of

_ABOUT_LABELS = ("unlabelled", "copy_across_labels", "wrong_label")
_CARDS, _SIDE = 120, 200  # For each kind of finding.


def overview(inspection: Inspection) -> str:
    figures = inspection.figures
    splits = ", ".join(f"{name} has {count:,}" for name, count in figures["splits"].items())
    classes = counted(len(figures["classes"]), "class", "classes")
    classes = f"in {classes}" if figures["classes"] else "without labels"
    return f"Found {counted(figures['n'], 'input')} {classes}{f': {splits}' if splits else ''}."


def notes(inspection: Inspection) -> list[str]:
    figures, found = inspection.figures, []
    if rare := [label for label, row in figures["classes"].items() if row["rare"]]:
        found.append(
            f"Rare classes: {len(rare):,} ({listing(rare)}). For a promise of its own, a class "
            f"needs {figures['rows_needed']} inputs in the split that sets the thresholds."
        )
    if inspection.shoots:
        found.append(
            "The photos seem to come in shoots. If you know them, name them with --groups."
        )
    return [*found, "These lists can be incomplete, and not all that they name is at fault."]


def kinds(inspection: Inspection) -> list[dict[str, Any]]:
    return [
        {"name": name, "title": title, "advice": advice, "tone": tone, "action": ACTIONS.get(name)}
        | {"findings": [one for one in inspection.findings if one.kind == name]}
        for name, (title, advice, tone) in KINDS.items()
        if inspection.figures["classes"] or name not in _ABOUT_LABELS
    ]


def write(path: Path, inspection: Inspection) -> None:
    shown, source = kinds(inspection), inspection.data.source
    names = {
        name
        for kind in shown
        for one in kind["findings"][:_CARDS]
        for name in (one.path, one.other)
    }
    source = source[np.array([name in names for name in source.paths()], dtype=bool)]
    with ThreadPoolExecutor() as pool:
        pictures = pool.map(partial(address, side=_SIDE), locations_of(source))
    write_page(
        path,
        "inspection.html",
        title=source.root or Path(source.origin or "The given inputs").name,
        figures=inspection.figures,
        n_flagged=len({one.path for one in inspection.findings if one.kind != "copy"}),
        overview=overview(inspection),
        notes=notes(inspection),
        kinds=shown,
        most=_CARDS,
        pictures=dict(zip(source.paths(), pictures, strict=True)),
    )
