"""The rows that a model holds, and every check on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from cautious._base.arrays import by_class
from cautious._base.errors import CautiousError, listing, warn
from cautious._base.inputs import as_matrix, as_rows, count_rows
from cautious._base.labels import (
    about_twins,
    as_labels,
    can_be_like,
    check_not_blank,
    class_numbers,
    known_numbers,
    labels_like,
    labels_or_none,
    twins,
)
from cautious._base.progress import blocks
from cautious._base.text import counted
from cautious.density.data_kind import DataKind, zero_rows
from cautious.density.kde import KernelDensity
from cautious.density.rows import Rows, Space
from cautious.density.stack import Stack
from cautious.features.spec import check_untrained
from cautious.kin.groups import as_groups
from cautious.kin.kin import KinSettings
from cautious.kin.seen import occur_in
from cautious.kin.sites import as_sites, sought_within
from cautious.kin.strangers import Strangers
from cautious.model.blueprint import Blueprint
from cautious.model.explain import Paths


class Given(NamedTuple):
    """Labelled rows, as a user gives them."""

    x: Any
    y: Any = None
    groups: Any = None
    paths: Any = None
    sites: Any = None

    @classmethod
    def held(cls, holdout: tuple[Any, ...] | None, sites: Any) -> "Given | None":
        """From the arguments of `fit`."""
        if not holdout and sites is not None:
            raise CautiousError("there is a holdout_by and no holdout; give both or neither.")
        return cls(*holdout)._replace(sites=sites) if holdout else None


@dataclass(frozen=True, eq=False)
class Corpus:
    """A row for each example. Editing it copies no features.

    A row whose label is no class of the model waits until the label becomes one. Meanwhile it is a
    stranger if it calibrates. So is a row without a label, and that one can also train.
    """

    stack: Stack  # The features.
    names: np.ndarray  # The sorted labels. All further fields are (n,).
    codes: np.ndarray  # int64: its label among `names`, or -1 for none
    places: np.ndarray  # int64: its features in `stack`
    groups: np.ndarray  # int64, 0 for none
    ids: np.ndarray  # int64: its origin, as a place among the model's `Paths`; -1 for none
    titles: np.ndarray  # Its path, or its place among the rows just given; None for earlier rows.
    trains: np.ndarray  # bool: its role is to train,
    calibrates: np.ndarray  # bool: to set thresholds, or both.
    pooled: np.ndarray  # bool: it calibrates, in a sample where the classes have their true shares
    stray: np.ndarray  # bool: it fits no class, so it is kept out of the density
    sites: np.ndarray  # str, "" for none
    eras: np.ndarray  # int64: as in `Trials`
    fits: np.ndarray  # (n, n_classes) float64: its patches' fits. It has no columns without those.

    @classmethod
    def of(cls, given: Given, strangers: bool = False) -> "Corpus":
        """Rows that only train. With `strangers`, a label may be None."""
        places, paths = np.arange(n := count_rows(given.x)), given.paths
        if paths is not None and len(paths) != n:
            raise CautiousError(f"there are {len(paths):,} paths for {n:,} rows; give one each.")
        y, named = labels_or_none(given.y, n) if strangers else (as_labels(given.y, n), places)
        codes = np.full(n, -1)
        names, codes[named] = np.unique(y, return_inverse=True)
        titles, no = places if paths is None else np.fromiter(paths, object, n), places < 0
        columns = codes, places, as_groups(given.groups, n), places, titles, ~no, no, no, no
        sites = as_sites(given.sites, n)
        return cls(Stack((given.x,)), names, *columns, sites, 0 * places, np.empty((n, 0)))

    @classmethod
    def holdout(
        cls,
        plan: Blueprint,
        given: Given,
        labels: np.ndarray,
        known: np.ndarray,
        refuse: bool = False,
    ) -> "Corpus":
        """Rows that only calibrate the classes `labels`. The last two are for `check_groups`."""
        check_untrained(given.x)
        x, schema = plan.schema.check(given.x), plan.schema
        rows = cls.of(given._replace(x=as_rows(given.x) if plan.settings.wraps else x), True)
        rows = rows.as_holdout().sampled_for(labels, plan.notes.left_out_classes)
        rows = rows.without_blanks(schema.kind if schema.width else None)
        rows.check_groups(known, given, refuse)
        return rows

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: np.ndarray) -> "Corpus":
        return replace(self, **{name: values[index] for name, values in self._columns().items()})

    def __add__(self, more: "Corpus") -> "Corpus":
        """For new rows, whose labels must be of the same type."""
        names = np.union1d(self.names, more.names)
        ours, theirs = (part.relabelled(part.names, names)._columns() for part in (self, more))
        theirs["places"] = more.places + len(self.stack)
        theirs["fits"] = np.full((len(more), self.fits.shape[1]), np.nan)
        stack = replace(self.stack, blocks=self.stack.blocks + more.stack.blocks)
        return Corpus(stack, names, *(np.concatenate([ours[key], theirs[key]]) for key in ours))

    @property
    def x(self) -> Any:
        return self.stack.features(self.places)

    @property
    def labels(self) -> np.ndarray:
        """For rows that have one."""
        return self.names[self.codes]

    @property
    def nameless(self) -> np.ndarray:
        return self.codes < 0

    @property
    def in_use(self) -> np.ndarray:
        return self.trains | self.calibrates

    @property
    def fresh(self) -> np.ndarray:
        """(n,) bool: the rows that were just given."""
        return np.not_equal(self.titles, np.array(None))

    def classes(self, labels: np.ndarray) -> np.ndarray:
        """(n,) int64: each row's place among `labels`, or -1."""
        return np.append(class_numbers(labels, self.names), -1)[self.codes]

    def training(self, labels: np.ndarray) -> "Corpus":
        """The rows that train these classes, sorted by class."""
        classes = np.where(self.trains, self.classes(labels), -1)
        return self[np.argsort(classes, kind="stable")[(classes < 0).sum() :]]

    def counts(self, chosen: np.ndarray) -> np.ndarray:
        """For each of `names`, how many of its rows are `chosen`, (n,) bool."""
        return np.bincount(self.codes[chosen] + 1, minlength=len(self.names) + 1)[1:]

    def marked(self, **columns: Any) -> "Corpus":
        """With these columns, each given as one value or as one for each row."""
        columns = {key: np.full(len(self), value) for key, value in columns.items()}
        return replace(self, **columns)

    def with_fits(self, fits: np.ndarray) -> "Corpus":
        return replace(self, fits=fits)

    def as_holdout(self) -> "Corpus":
        return self.marked(trains=False, calibrates=True, pooled=True, ids=-1)

    def without_calibration(self) -> "Corpus":
        return self[self.trains].marked(calibrates=False, pooled=False, eras=0)

    def less(self, withdrawn: Given, paths: Paths) -> "Corpus":
        """Without the rows that came in under these paths and labels. An equal row stays."""
        codes = {str(name): code for code, name in enumerate(self.names.tolist())} | {None: -1}
        names = (None if label is None else str(label) for label in withdrawn.y)
        gone = set(zip(withdrawn.paths, map(codes.get, names), strict=True))
        origins = map(dict(enumerate(paths if gone else ())).get, self.ids.tolist())
        return self[np.array([row not in gone for row in zip(origins, self.codes, strict=True)])]

    def relabelled(self, new: np.ndarray, names: np.ndarray) -> "Corpus":
        """With `new` in place of each of its names, among these sorted `names`."""
        return replace(
            self, names=names, codes=np.append(np.searchsorted(names, new), -1)[self.codes]
        )

    def named_like(self, classes: np.ndarray) -> "Corpus":
        """With labels of the type of `classes`. One that cannot be such becomes none."""
        kept = can_be_like(classes, self.names)
        names, codes = np.unique(labels_like(classes, self.names[kept]), return_inverse=True)
        numbers = np.full(len(kept) + 1, -1)
        numbers[:-1][kept] = codes
        return replace(self, names=names, codes=numbers[self.codes])

    def sampled_for(self, labels: np.ndarray, told: Any = ()) -> "Corpus":
        """For new rows that calibrate these classes. Other labels mean strangers, and are named
        unless they were `told` before.
        """
        lacking = self.names[class_numbers(labels, self.names) < 0]
        check_not_blank(lacking)
        if found := {
            slip: twin for slip, twin in twins(labels, lacking).items() if twin in labels.tolist()
        }:
            raise CautiousError(f"{about_twins(found)}; correct the label.")
        if (self.classes(labels) < 0).all():
            known_numbers(labels, self.names)
            raise CautiousError("every row is a stranger; add rows of the model's classes.")
        if len(new := lacking[class_numbers(np.array(told), lacking) < 0]):
            warn(
                f"the model has no class {listing(map(repr, new.tolist()), 20)}, so "
                f"{counted(int((self.classes(new) >= 0).sum()), 'row is', 'rows are')} taken for "
                "strangers, to which any answer is wrong. Correct a label if it is a slip."
            )
        return self.named_like(labels)

    def sought(self, settings: KinSettings, kind: DataKind | None) -> KinSettings:
        """How to look for kin among these rows."""
        named = (self.sites != "").any()
        return sought_within(self.sites, self.x, self.codes, settings, kind) if named else settings

    def in_space(self, space: Space) -> "Corpus":
        return replace(self, stack=replace(self.stack, encoding=space))

    def without_blanks(self, kind: DataKind | None) -> "Corpus":
        """An embedding of zeros is a failed extraction, and says nothing about its class."""
        if kind is None or not kind.embedding or not (blank := zero_rows(as_matrix(self.x))).any():
            return self
        if blank.all():
            raise CautiousError("every row is all zeros; check how the features were made.")
        warn(
            f"{blank.sum():,} rows are all zeros and were left out, the first at position "
            f"{self.places[blank][0]}; the promise does not cover such inputs."
        )
        return self[~blank]

    def of_welcome_classes(self, known: np.ndarray, removed: tuple[Any, ...]) -> "Corpus":
        """For new rows. A label that may be a slip for a `known` one is refused."""
        check_not_blank(self.names[class_numbers(known, self.names) < 0])
        if found := twins(known, self.names):
            raise CautiousError(
                f"{about_twins(found)}; correct the label or, if it is another class, add it with "
                "classes add (add_class)."
            )
        if (unwelcome := self.classes(np.array(removed)) >= 0).any():
            warn(
                f"the rows of {listing(np.unique(self.labels[unwelcome]))} teach nothing, "
                "because that class was removed; to bring it back, use classes add (add_class)."
            )
        return self.marked(trains=~unwelcome)[~unwelcome | self.calibrates]

    def check_groups(self, known: np.ndarray, given: Given, refuse: bool = False) -> None:
        """For new rows. If they may belong to the `known` groups and were `given` without theirs,
        they would flatter the thresholds.
        """
        if given.groups is not None or not known.any() or not len(self):
            return
        if refuse:
            raise CautiousError(
                "the model's rows come in groups, so a new row must name its own; give them with "
                '--groups (groups= and holdout_groups=), with "" for a row that is in none.'
            )
        rows = "the new rows have" if self.trains.any() else "the holdout has"
        warn(
            f"the model's rows have groups and {rows} none, so the promise needs those to share no "
            "group with the others; name their groups too, if they may."
        )

    def holds(self, other: "Corpus") -> np.ndarray:
        """(len(other),) bool: its rows that are here too, under the same label."""
        space, members = self.stack.space, by_class(self.codes + 1, len(self.names) + 1)
        found, codes = np.zeros(len(other), dtype=bool), other.classes(self.names) + 1
        codes[(codes == 0) & ~other.nameless] = -1
        order = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
        for asked in map(order.__getitem__, blocks(len(order), 8192)):
            rows = other.in_space(space).stack[other.places[asked]]
            for code, part in enumerate(by_class(codes[asked])):
                if len(part) and len(members[code]):
                    known = self.stack[self.places[members[code]]]
                    equal = occur_in(rows[part[0] : part[-1] + 1], known, space.normalize)
                    found[asked[part]] = equal.numpy(force=True)
        return found

    def described(self, paths: Paths) -> Iterator[str]:
        """Each row's name and label, for a message."""
        columns = self.titles, self.ids, self.trains, self.labels.tolist()
        for title, row, trains, label in zip(*columns, strict=True):
            if isinstance(title, Integral):
                title = f"row {title}" + " of the holdout" * bool(row < 0)
            earlier = f"earlier row {row}" if trains else "an earlier row of the holdout"
            yield f"{title or (row >= 0 and paths[row]) or earlier} (labelled {label!r})"

    def lacking_in(self, density: KernelDensity) -> Rows:
        """For rows that train: the strays, which the density is without."""
        places = self.places[~np.isin(self.ids, density.ids.numpy())]
        return self.in_space(density.space).stack[places]

    def strangers(self, density: KernelDensity) -> Strangers | None:
        """Those that train. None do where patches alone decide, which they do for one class."""
        teach = self.nameless & self.trains & (self.fits.shape[1] != 1)
        rows = self.in_space(density.space).stack[self.places[teach]]
        return Strangers.of(rows, density)

    def around(self, density: KernelDensity, labels: np.ndarray) -> tuple["Corpus", np.ndarray]:
        """As a model keeps it: the density's own rows, then the rest. Also each row's new place."""
        by_id = np.argsort(self.ids)
        first = by_id[np.searchsorted(self.ids, density.ids.numpy(), sorter=by_id)]
        rest = np.delete(np.arange(len(self)), first)
        others = self.in_space(density.space).stack[self.places[rest]]
        order, stack = np.concatenate([first, rest]), Stack((density.rows, others), density.space)
        kept = replace(self[order], stack=stack, places=np.arange(len(self)))
        absent = (kept.places >= len(first)) & (kept.classes(labels) >= 0)
        return kept.marked(stray=np.where(kept.trains, absent, kept.stray)), order.argsort()

    def _columns(self) -> dict[str, Any]:
        return dict(list(vars(self).items())[2:])


def check_sites(known: np.ndarray, given: Given) -> None:
    """For rows that are `given` to set thresholds, beside rows of the `known` sites."""
    if given.sites is None and (known != "").any():
        warn(
            "the model has sites and the rows that set its thresholds name none, so those count "
            "for no site's promise; give theirs with --by (by=)."
        )
