"""A list of images, with what is known about each."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from cautious._base.errors import CautiousError, listing, warn
from cautious._base.text import counted
from cautious.sources.tags import tags_of

LABEL, SPLIT, SUBFOLDERS = "label", "split", "subfolders"
LEAF = "last folder"  # In a tree that is deeper than its classes.
TRAINED = "trained on"  # Not "" for an image that the backbone was trained on.
SEVERAL = "several labels"  # The column that was to give the labels, if its cells hold several.
UNLISTED = "not labelled"  # Not "" where the data itself says that an image has no label.
TRAIN, VAL, TEST = "train", "val", "test"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "holdout", "calibration"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}


@dataclass(frozen=True)
class Layout:
    """What the user says about data."""

    label: str | None = None  # The column with the labels.
    image_folder: str | os.PathLike[str] | None = None  # Where a table's images are.
    masks: str | None = None  # A pattern for the files that are no photos, or "none".


class Member(NamedTuple):
    """A file inside an uncompressed archive."""

    archive: str
    offset: int
    size: int


Location = str | bytes | Member | Image | Callable[[], Image]


@dataclass(frozen=True, eq=False)
class Source:
    root: str  # As the user gave it; `names` are relative to it.
    names: np.ndarray  # (n,) str objects
    columns: dict[str, np.ndarray]  # (n,) each: `LABEL`, `SPLIT` and groups. "" is no value.
    locations: np.ndarray | None = None  # (n,) `Location` objects, if the images can be read
    class_names: dict[str, str] = field(default_factory=dict)  # How to show a label.
    origin: str | None = None  # The absolute path that was listed,
    folder: str | None = None  # and that of `root`.
    label_name: str | None = ""  # The column that the labels came from; None if that is not known.
    notes: tuple[str, ...] = ()  # Sentences on what was taken for what.
    obstacle: str | None = None  # Why it has no labels, though the data seems to.
    doubt: str | None = None  # Why nothing should be learned from it as it is.

    @classmethod
    def of(
        cls,
        root: str,
        names: Sequence[str],
        locations: Sequence[Location],
        /,
        **columns: Sequence[str],
    ) -> "Source":
        """Columns without any value are dropped."""
        filled = {name: texts(values) for name, values in columns.items() if any(values)}
        return cls(root, objects(names), filled, objects(locations))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: np.ndarray | slice) -> "Source":
        return replace(
            self,
            names=self.names[index],
            columns={name: values[index] for name, values in self.columns.items()},
            locations=None if self.locations is None else self.locations[index],
        )

    def select(self, chosen: np.ndarray) -> "Source":
        """The inputs where `chosen`, (n,) bool."""
        return self if chosen.all() else self[chosen]

    def paths(self) -> np.ndarray:
        """(n,) str objects."""
        return objects([os.path.join(self.root, name) for name in self.names])

    def files(self) -> list[str] | None:
        """Paths, if the images are known to be files. All but those from an .npz are absolute."""
        if self.folder is None:
            return None
        return [os.path.join(self.folder, name) for name in self.names]

    def column(self, name: str) -> np.ndarray:
        """(n,), all "" if there is no such column."""
        return self.columns.get(name, np.full(len(self), ""))

    def has_column(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def column_named(self, name: str) -> np.ndarray:
        """As `column`, in any spelling."""
        return self._named(name) if self.has_column(name) else np.full(len(self), "")

    def groups(self, name: str, what: str = "groups") -> np.ndarray:
        """(n,) names from a table's or an .npz's column, or from "subfolders" of the classes."""
        if not self.has_column(name):
            raise CautiousError(
                f"the data has no {name!r} to group by, only {listing(self.columns) or 'paths'}; "
                "name a table's column, or subfolders for class/group/image."
            )
        groups = self._named(name)
        note_case_twins(groups.tolist(), what)
        return groups

    def splits(self) -> np.ndarray:
        """(n,) str: `TRAIN`, `VAL` or `TEST` however it was spelled, another name, or ""."""
        names, numbers = np.unique(self.column(SPLIT).astype(str), return_inverse=True)
        return np.array([split_named(name) for name in names.tolist()], dtype=str)[numbers]

    def labels(self) -> np.ndarray:
        """(n,), or an error if any input has none."""
        if problem := self.doubt or (not self.labelled().any() and self.obstacle):
            raise CautiousError(problem)
        if len(loose := self[~self.labelled()].paths()) or not len(self):
            raise CautiousError(
                f"{len(loose):,} inputs have no label ({listing(loose, 2)}); put each image in a "
                "folder named for its class, or give a table with a label column (--label names "
                "another) or an .npz with labels. To learn from good images alone, use --patches."
            )
        return self.columns[LABEL]

    def labelled_by(self, name: str) -> "Source | None":
        """With the column `name` as its labels; None if there is no such column.

        Of several labels in a cell, `COLUMN=LABEL` asks for one, and `COLUMN=*` for all as one.
        """
        column, _, tag = (name, "", "") if self.has_column(name) else name.partition("=")
        current, _, taken = (self.label_name or "").partition("=")
        same = column_key(current) == column_key(column) != ""
        if same and taken == tag and SEVERAL not in self.columns:
            return self
        if not (same or self.has_column(column)):
            return None
        cells = self.columns.get(SEVERAL, self.column(LABEL)) if same else self._named(column)
        return self.with_labels(cells, column, tag)

    def with_labels(self, cells: np.ndarray, column: str, tag: str = "") -> "Source":
        """From the `cells` of a `column`, with a `tag` as in `labelled_by`."""
        rest = {key: values for key, values in self.columns.items() if key not in (LABEL, SEVERAL)}
        source = replace(self, label_name=f"{column}={tag}" if tag else column, obstacle=None)
        listed = cells.tolist()
        distinct = set(listed) if cells.dtype.kind in "OU" else set()
        if (tags := None if tag == "*" else tags_of(distinct)) is None and tag in ("", "*"):
            return replace(source, columns=rest | ({LABEL: cells} if distinct != {""} else {}))
        tags = tags or {cell: [cell] for cell in distinct}
        known = sorted({one for own in tags.values() for one in own})
        if tag in known:
            labels = texts([tag if tag in tags[cell] else f"not {tag}" for cell in listed])
            return replace(source, columns=rest | {LABEL: labels, SEVERAL: cells})
        if tag:
            raise CautiousError(f"the column {column!r} has no {tag!r}; use {listing(known)}.")
        example = min(tags, key=lambda cell: (len(tags[cell]) < 2, cell))
        one, together = (shlex.quote(f"{column}={tag}") for tag in (tags[example][0], "*"))
        obstacle = (
            f"the column {column!r} has several labels for an image, as in {example!r}, and a "
            f"model gives one. Make one model for each, as with --label {one}, or pass --label "
            f"{together} to make each combination a class."
        )
        return replace(source, columns=rest | {SEVERAL: cells}, obstacle=obstacle)

    def _named(self, name: str) -> np.ndarray:
        return {column_key(key): values for key, values in self.columns.items()}[column_key(name)]

    def listed(self) -> np.ndarray:
        """(n,) bool: all but those that the data itself says have no label, with a warning."""
        listed = (self.column(UNLISTED) == "") | self.labelled() | (not self.labelled().any())
        if not listed.all():
            count = counted(len(left := self.names[~listed]), "image has", "images have")
            warn(f"{count} no label, and will not be used: {listing(left, 2)}.")
        return listed

    def labelled(self) -> np.ndarray:
        """(n,) bool."""
        return self.column(LABEL) != ""


def split_named(name: str) -> str:
    """The split that `name` stands for, or else `name`."""
    return SPLIT_NAMES.get(column_key(name), name)


def no_such_label(name: str, sources: Sequence[Source]) -> CautiousError:
    columns = dict.fromkeys(column for source in sources for column in source.columns)
    return CautiousError(
        f"the data has no column {name!r} to take the labels from, only "
        f"{listing(columns) or 'paths'}; name one of those, or drop --label (label=)."
    )


def column_key(name: str) -> str:
    """A header without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def note_case_twins(names: Sequence[object], what: str) -> None:
    """`A` and `a` may be two letters or a slip of the hand, so they stay apart, and it is said."""
    distinct = sorted(map(str, set(names)))
    spellings = Counter(name.casefold() for name in distinct)
    if twins := [repr(name) for name in distinct if spellings[name.casefold()] > 1]:
        warn(
            f"the {what} {listing(twins)} differ only in letter case and are kept apart; "
            "spell them alike if they are one."
        )


def texts(values: Sequence[str]) -> np.ndarray:
    """NumPy's strings are all as wide as the widest, so a column with a long one holds objects."""
    return (
        np.array(values, dtype=str) if max(map(len, values), default=0) <= 100 else objects(values)
    )


def objects(values: Sequence[object]) -> np.ndarray:
    return np.fromiter(values, dtype=object, count=len(values))
