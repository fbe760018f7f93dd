"""Reading any kind of data, so that no option about it goes unheeded."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, listing, warn
from cautious.features.data import holds_features, in_memory, read_features
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.feature_set import FeatureSet, inputs_of, with_inputs
from cautious.features.spec import BackboneSpec
from cautious.features.store import check_readable
from cautious.model.model import Model
from cautious.sources import levels
from cautious.sources.detect import read_source
from cautious.sources.source import LABEL, Layout, Source, no_such_label, split_named

Chooser = Callable[[Source], np.ndarray]
Found = FeatureSet | Source
_LONG_RUN = 1000  # Images, which take a minute or more.


@dataclass
class Reader:
    """The reader of one job. The backbone is loaded once, and only if there are images."""

    choice: BackboneChoice = field(default_factory=BackboneChoice)
    label: str | None = None
    split: str | None = None
    log: Callable[[str], object] = print
    label_level: str | None = None
    tell: Callable[[str], object] = print  # For results, where `log` is for notes.
    image_folder: Path | None = None
    masks: str | None = None
    _usual_label: str | None = None  # The model's column, for data that has it.
    _needs_name: bool = False  # Whether the default backbone would be a guess.
    _inherited: str | None = None  # The resizing that the model asked for, and not the user.

    def match(self, spec: BackboneSpec | None) -> None:
        """From now on, features must match those from `spec`, which may not be known."""
        self.choice, self._needs_name = replace(self.choice, like=spec), spec is None

    def follow(self, model: Model) -> None:
        """From now on, data is read as the model's was."""
        self.match(model.schema.backbone)
        self.choice = model.schema.following(self.choice)
        self._inherited = model.schema.resize
        self.label_level = self.label_level or model.notes.label_level
        self._usual_label = model.notes.label_column

    def announce(self, found: Found, hint: bool = True) -> None:
        """Says which classes some images have, before the long wait for their features."""
        if isinstance(found, Source):
            if found.doubt:
                raise CautiousError(found.doubt)
            for sentence in levels.summary(found, hint and self.label_level is None):
                self.tell(sentence)

    def advise(self, source: Source) -> None:
        """Before a long run, while the precision can still be chosen."""
        free = self.choice.like is None and not self._needs_name
        if free and len(source) >= _LONG_RUN and self.encoder.int8_is_faster:
            self.log(
                "On this CPU, --precision int8 is about twice as fast and about as accurate. To "
                "use it, stop now and add that option."
            )

    @cached_property
    def encoder(self) -> Encoder:
        if self._needs_name and not self.choice.name:
            raise CautiousError(
                "the model was fitted on features of unknown origin, so it cannot take images; "
                "give features, or name the backbone that made them with --backbone."
            )
        return Encoder(self.choice)

    def find(self, *wanted: tuple[Path, Chooser | None], more_images: bool = False) -> list[Found]:
        """At each path, the inputs of `--split`, or else those that its chooser picks.

        No image is decoded yet. These are all of the job's inputs, unless there are `more_images`.
        """
        found = [self._opened(path) for path, _ in wanted]
        if self.label and self.label_level in ("leaf", "second"):
            raise CautiousError(
                f"--label and --label-level {self.label_level} both pick the labels; drop one."
            )
        found = [
            with_inputs(one, levels.at_level(inputs_of(one), self.label_level)) for one in found
        ]
        found = self._labelled(found)
        self._check_backbone(found, more_images)
        return [self._chosen(one, *place) for one, place in zip(found, wanted, strict=True)]

    def features(self, found: Found) -> FeatureSet:
        if isinstance(found, FeatureSet):
            return found
        self.advise(found)
        return in_memory(found, self.encoder)

    def readable(self, found: Found) -> FeatureSet:
        """As `features`, and it lists the inputs that could not be read."""
        data = self.features(found)
        check_readable(data.inputs, data.problems)
        for path, reason in data.unreadable:
            self.log(f"unreadable: {path}: {reason}")
        return data

    def read(self, path: Path, choose: Chooser | None = None) -> FeatureSet:
        return self.readable(self.find((path, choose))[0])

    def in_split(self, source: Source, path: Path) -> np.ndarray:
        """(n,) bool: the inputs of `--split`."""
        splits = source.splits()
        if not (chosen := splits == split_named(str(self.split))).any():
            names = listing(filter(None, np.unique(splits))) or "none"
            raise CautiousError(f"{path} has no split {self.split!r}; its splits are: {names}.")
        return chosen

    def _opened(self, path: Path) -> Found:
        def opened(label: str | None) -> Found:
            layout = Layout(label, self.image_folder, self.masks)
            return read_features(path) if holds_features(path) else read_source(path, layout)

        if self.label is None and self._usual_label not in (None, LABEL):
            with suppress(CautiousError):
                found = opened(self._usual_label)
                source = inputs_of(found).labelled_by(str(self._usual_label))
                if source is not None:
                    return with_inputs(found, source)
        return opened(self.label)

    def _chosen(self, found: Found, path: Path, choose: Chooser | None) -> Found:
        source = inputs_of(found)
        if self.split is not None:
            chosen = self.in_split(source, path)
        elif choose is None:
            return found
        else:
            chosen = choose(source)
        splits = source.splits()
        if len(used := set(splits[chosen]) - {""}) == 1 and not chosen.all():
            self.log(f"using the {used.pop()} split of {path}")
        return found.select(chosen)

    def _labelled(self, found: list[Found]) -> list[Found]:
        """With `--label` applied to the inputs that have such a column, as one at least must."""
        if self.label is None:
            return found
        sources = [inputs_of(one) for one in found]
        labelled = [source.labelled_by(self.label) for source in sources]
        if all(source is None for source in labelled):
            if all(source.label_name is not None for source in sources):
                raise no_such_label(self.label, sources)
            warn(
                f"the store has no column {self.label!r}, so its labels are those that it was "
                "extracted with; extract it again with this --label to be sure of them."
            )
        return [
            one if source is None else with_inputs(one, source)
            for one, source in zip(found, labelled, strict=True)
        ]

    def _check_backbone(self, found: list[Found], more_images: bool) -> None:
        """Finished features cannot follow the backbone's options."""
        if more_images or any(isinstance(one, Source) for one in found):
            return
        choice = self.choice
        specs = [one.backbone for one in found if isinstance(one, FeatureSet) and one.backbone]
        weights = choice.weights and str(Path(choice.weights).resolve())
        given = {
            "--backbone": choice.name and not any(spec.is_named(choice.name) for spec in specs),
            "--resize": choice.resize not in (None, self._inherited)
            and all(spec.transform.choice != choice.resize for spec in specs),
            "--patches" if choice.patches else "--no-patches": choice.patches is not None
            and choice.patches != any(spec.patches for spec in specs),
            "--size": choice.size and all(spec.transform.height != choice.size for spec in specs),
            "--weights": weights and all(spec.weights != weights for spec in specs),
            "--precision": choice.precision != "auto"
            and not (choice.precision == "int8" and any(spec.int8 for spec in specs)),
        }
        if idle := [name for name, value in given.items() if value]:
            origin = f" from {specs[0]}" if specs else ""
            warn(f"the data holds finished features{origin}, so {listing(idle)} changed nothing.")
