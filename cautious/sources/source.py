"""A list of images, with what is known about each."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from cautious._base.errors import CautiousError, listing, warn

LABEL, SPLIT, SUBFOLDERS = "label", "split", "subfolders"
LEAF = "last folder"  # In a tree that is deeper than its classes.
TRAINED = "trained on"  # Not "" for an image that the backbone was trained on.
TRAIN, VAL, TEST = "train", "val", "test"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "holdout", "calibration"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}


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
        if len(loose := self[~self.labelled()].paths()) or not len(self):
            raise CautiousError(
                f"{len(loose):,} inputs have no label ({listing(loose, 2)}); put each image in a "
                "folder named for its class, or give a table with a label column (--label names "
                "another) or an .npz with labels."
            )
        return self.columns[LABEL]

    def labelled_by(self, name: str) -> "Source | None":
        """With the column `name` as its labels; None if there is no such column."""
        if self.label_name and column_key(self.label_name) == column_key(name):
            return self
        if not self.has_column(name):
            return None
        return replace(self, columns=self.columns | {LABEL: self._named(name)}, label_name=name)

    def _named(self, name: str) -> np.ndarray:
        return {column_key(key): values for key, values in self.columns.items()}[column_key(name)]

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
    distinct = sorted(set(map(str, names)))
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
