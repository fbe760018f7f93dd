"""What a model is made to, and what it tells about its data."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from cautious._base.labels import class_numbers
from cautious.conformal.levels import by_label
from cautious.model.explain import Paths
from cautious.model.schema import Schema
from cautious.model.settings import Policy, Settings


@dataclass(frozen=True, eq=False)
class Notes:
    """No score depends on these."""

    paths: Paths = field(default_factory=lambda: Paths.of(None))
    class_names: dict[str, str] = field(default_factory=dict)  # Where they differ from the labels.
    left_out_classes: tuple[Any, ...] = ()  # For being too small, or
    removed_classes: tuple[Any, ...] = ()  # these among them, which only `add_class` brings back.
    updates: tuple[str, ...] = ()  # Digests of the batches of a discrete table that it has taken.
    group_column: str | None = None  # Where the data named its groups,
    site_column: str | None = None  # and its sites.
    label_level: str | None = None  # Which of a tree's folders were the classes, if not the first.
    label_column: str | None = None  # Or which of a table's columns.
    kin: str | None = None  # What kin was found among the rows that it was fitted on.
    caveat: str | None = None  # Why coverage is not guaranteed, if it is not.


@dataclass(frozen=True, eq=False)
class Blueprint:
    settings: Settings
    policy: Policy
    schema: Schema
    notes: Notes

    def with_notes(self, **changes: Any) -> Self:
        return replace(self, notes=replace(self.notes, **changes))

    def with_alpha_for(self, labels: np.ndarray, given: dict[Any, float] | None = None) -> Self:
        """With the `given` levels. Any other new class gets the loosest that a class has."""
        alpha = by_label(self.policy.alpha, labels)
        new = labels[class_numbers(np.array(list(alpha)), labels) < 0]
        more = by_label(max(alpha.values()), new) | (given or {})
        return replace(self, policy=replace(self.policy, alpha=alpha | more)) if more else self

    def with_left_out(self, labels: np.ndarray, small: Any = (), removed: Any = ()) -> Self:
        """With further classes that are not among its `labels`, and none that are."""
        notes, kept = self.notes, set(labels.tolist())
        left_out, removed = (
            tuple(name for name in dict.fromkeys([*names, *removed]) if name not in kept)
            for names in ([*notes.left_out_classes, *small], notes.removed_classes)
        )
        return self.with_notes(left_out_classes=left_out, removed_classes=removed)
