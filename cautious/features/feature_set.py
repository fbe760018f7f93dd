"""Features, with the images that they came from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cautious._base.arrays import Subset
from cautious._base.errors import CautiousError
from cautious._base.feature_array import with_backbone
from cautious.features.spec import BackboneSpec, backbone_of
from cautious.sources.archive import locations_of
from cautious.sources.source import LABEL, TRAINED, Source, objects


class Unreadable(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """`features`, `labels` and `paths` have one entry for each input that could be read."""

    features: Any  # (n, n_features): an array, or a store's rows, which are read on request
    inputs: Source  # All inputs, readable or not.
    problems: dict[int, str]  # Why an input could not be read, by its position in `inputs`.

    def __post_init__(self) -> None:
        if TRAINED in self.inputs.columns and self.backbone is not None:
            self.features.trained = self.source.columns[TRAINED] != ""

    def __len__(self) -> int:
        return len(self.features)

    @cached_property
    def readable(self) -> np.ndarray:
        """(n_inputs,) bool."""
        readable = np.ones(len(self.inputs), dtype=bool)
        readable[list(self.problems)] = False
        return readable

    @cached_property
    def source(self) -> Source:
        """The readable inputs."""
        return self.inputs[self.readable] if self.problems else self.inputs

    @property
    def labels(self) -> np.ndarray | None:
        """(n,), with "" for an image outside any class folder; None if none has a label."""
        return self.source.columns.get(LABEL)

    @cached_property
    def paths(self) -> np.ndarray:
        """(n,) str."""
        return self.source.paths().astype(str)

    @property
    def unreadable(self) -> list[Unreadable]:
        positions = np.array(sorted(self.problems), dtype=np.int64)
        paths = self.inputs[positions].paths()
        return [
            Unreadable(path, self.problems[at])
            for path, at in zip(paths, positions.tolist(), strict=True)
        ]

    @property
    def backbone(self) -> BackboneSpec | None:
        return backbone_of(self.features)

    def select(self, chosen: np.ndarray) -> "FeatureSet":
        """The inputs where `chosen`, (n_inputs,) bool."""
        if chosen.all():
            return self
        places = chosen.cumsum() - 1
        problems = {int(places[at]): reason for at, reason in self.problems.items() if chosen[at]}
        rows = Subset(self.features, np.flatnonzero(chosen[self.readable]))
        return FeatureSet(rows, self.inputs[chosen], problems)

    def rows(self, chosen: np.ndarray) -> "FeatureSet":
        """The readable inputs where `chosen`, (n,) bool."""
        return FeatureSet(Subset(self.features, np.flatnonzero(chosen)), self.source[chosen], {})


def inputs_of(found: FeatureSet | Source) -> Source:
    """All inputs, whether or not their features have been extracted."""
    return found.inputs if isinstance(found, FeatureSet) else found


def with_inputs(found: FeatureSet | Source, inputs: Source) -> FeatureSet | Source:
    """`found` with other columns for the same inputs."""
    return replace(found, inputs=inputs) if isinstance(found, FeatureSet) else inputs


def concatenated(parts: list[FeatureSet]) -> FeatureSet:
    """The readable rows of `parts`, one after another, without their columns."""
    if len(parts) == 1:
        return parts[0]
    if len({part.features.shape[1] for part in parts}) > 1:
        raise CautiousError("these inputs have features of different widths; use one backbone.")
    if (backbone := parts[-1].backbone) is not None:
        for part in parts:
            backbone.check_same(part.backbone)
    features = with_backbone(np.concatenate([part.features for part in parts]), backbone)
    locations = objects([location for part in parts for location in locations_of(part.source)])
    return FeatureSet(
        features,
        Source("", np.concatenate([part.source.paths() for part in parts]), {}, locations),
        {},
    )
