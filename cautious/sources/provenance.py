"""The table of `cautious label`, which says who gave each label and which rows were random."""

import numpy as np

from cautious.sources.source import Source

PERSON, MODEL = "person", "model"


def by_person(source: Source) -> np.ndarray | None:
    """(n,) bool; None unless it is such a table."""
    if not (source.has_column("source") and source.has_column("random")):
        return None
    givers = np.char.lower(source.column_named("source").astype(str))
    return givers == PERSON if np.isin(givers, [PERSON, MODEL]).all() else None


def drawn_at_random(source: Source) -> np.ndarray | None:
    """As `by_person`."""
    if by_person(source) is None:
        return None
    return np.isin(np.char.lower(source.column_named("random").astype(str)), ["true", "1", "yes"])
