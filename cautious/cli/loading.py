"""From a command's arguments to its model and its data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, check_share, listing
from cautious.cli.output import note
from cautious.conformal.levels import by_label
from cautious.conformal.rejection import Budget
from cautious.estimators.inputs import known_numbers
from cautious.features.data import holds_features, in_memory, read_features
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.feature_set import FeatureSet, inputs_of
from cautious.features.spec import BackboneSpec
from cautious.features.store import check_readable
from cautious.sources.detect import read_source
from cautious.sources.source import SPLIT, SPLIT_NAMES, Source

Chooser = Callable[[Source], np.ndarray]


@dataclass
class Reader:
    """Reads any kind of DATA. The backbone is loaded once, and only if there are images."""

    choice: BackboneChoice
    label: str | None = None
    split: str | None = None
    needs_name: bool = False  # Whether the default backbone would be a guess.

    @classmethod
    def like(
        cls,
        spec: BackboneSpec | None,
        choice: BackboneChoice,
        label: str | None = None,
        split: str | None = None,
    ) -> "Reader":
        """For data that must match features from `spec`, which may not be known."""
        return cls(replace(choice, like=spec), label, split, spec is None)

    @cached_property
    def backbone(self) -> Encoder:
        if self.needs_name and not self.choice.name:
            raise CautiousError(
                "the model was fitted on features of unknown origin, so it cannot take images; "
                "give features, or name the backbone that made them with --backbone."
            )
        return Encoder(self.choice)

    def find(self, path: Path, choose: Chooser | None = None) -> FeatureSet | Source:
        """The inputs of `--split`, or else those that `choose` picks, with no image decoded yet."""
        found = read_features(path) if holds_features(path) else read_source(path, self.label)
        source = inputs_of(found)
        if self.split is not None:
            chosen = source.column(SPLIT) == SPLIT_NAMES.get(self.split.lower(), self.split)
            if not chosen.any():
                splits = listing(filter(None, np.unique(source.column(SPLIT)))) or "none"
                raise CautiousError(
                    f"{path} has no split {self.split!r}; its splits are: {splits}."
                )
        elif choose is not None:
            chosen = choose(source)
        else:
            return found
        if len(used := set(source.column(SPLIT)[chosen]) - {""}) == 1 and not chosen.all():
            note(f"using the {used.pop()} split of {path}")
        return found.select(chosen)

    def features(self, found: FeatureSet | Source) -> FeatureSet:
        return found if isinstance(found, FeatureSet) else in_memory(found, self.backbone)

    def read(self, path: Path, choose: Chooser | None = None) -> FeatureSet:
        """Lists the inputs that could not be read."""
        return listed(self.features(self.find(path, choose)))


def listed(data: FeatureSet) -> FeatureSet:
    check_readable(data.inputs, data.problems)
    for path, reason in data.unreadable:
        note(f"unreadable: {path}: {reason}")
    return data


def adjust(
    model: Any,
    labels: np.ndarray,
    alpha: float | None,
    class_alpha: list[str] | None,
    pooled: bool | None,
    novelty_level: float | None,
) -> None:
    """Apply the options that need no refit to a model with these class `labels`."""
    if alpha is not None:
        model.alpha = check_share("alpha", alpha)
    if class_alpha:
        names, levels = labels.tolist(), by_label(model.alpha, labels)
        for entry in class_alpha:
            label, _, value = entry.rpartition("=")
            if not label:
                raise CautiousError(f"--class-alpha is {entry!r}; write it as LABEL=ALPHA.")
            levels[names[known_numbers(labels, [label])[0]]] = check_share(
                f"alpha for {label!r}", value
            )
        model.alpha = levels
    if pooled is not None:
        model.per_class = not pooled
    if novelty_level is not None:
        model.novelty_level = check_share("novelty level", novelty_level)


def open_model(path: Path, device: str, *settings: Any) -> Any:
    """A model with `adjust`'s settings applied, checked before any image is read."""
    from cautious.estimators.model_file import load

    model = load(path, device)
    adjust(model, model.classes_, *settings)
    model.thresholds()
    return model


def budget_of(
    model: Any, errors: float | None, rate: float | None, rule: str, only: str | None
) -> Budget | None:
    if errors is None and rate is None and only is None:
        return None
    model.class_number(only)
    return Budget(errors, rate, rule, only)


def reporter(path: Path | None, overwrite: bool) -> Callable[..., None]:
    """`report.write` for `--report`, whose path is checked before any work."""
    if path is None:
        return lambda *_: None
    from cautious.evaluation import report

    def write(*arguments: Any) -> None:
        report.write(path, *arguments)
        note(f"The report is {path}")

    report.check_output(path, overwrite)
    return write
