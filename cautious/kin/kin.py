"""`Kin`: the one definition of which rows belong together, and the rows that it was found in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cautious._base.arrays import by_class, occurrences, spread_out, take
from cautious._base.devices import CPU
from cautious._base.inputs import as_matrix, numbers_in
from cautious.density.bandwidth import tuning_sample
from cautious.density.data_kind import DataKind, coarse_share, decide_kind
from cautious.density.leave_out import same_group
from cautious.density.rows import MAX_COLUMNS, Rows, Space
from cautious.kin import limits, search
from cautious.kin.bursts import representative
from cautious.kin.search import Pairs
from cautious.kin.sketches import Sketches, Traits, Whitening
from cautious.kin.ties import contents_of, ties_by_chance

_FEWEST_COLUMNS = 16  # In fewer, close rows are natural, and only equal ones are copies.
_PROBE_ROWS, _CLASS_PROBE_ROWS = 2048, 32
_SHOOT_PROBE_ROWS = 768
_COUNTED_ROWS = 8192
_WIDE_VALUES = 1 << 24  # Larger sets of embeddings are read as int8, for speed and memory.


@dataclass(frozen=True)
class KinSettings:
    """As the estimators' settings of these names."""

    near_copies: float | str = "auto"
    shoots: bool | str = "auto"
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Kin:
    """Two rows are kin if they share a named group, are copies, or come from one shoot.

    Copies and groups also count as one unit of evidence. Kin is no partition: the kin of a row's
    kin need not be its own.
    """

    rows: Sketches
    settings: KinSettings
    by_chance: bool  # Whether equal rows are independent observations.
    space: Space | None = None  # How rows are read, if they are read as numbers.
    whitening: Whitening | None = None  # None where only equal rows are copies.
    # (n_classes,) cosines from which rows count as one unit, and from which they are kin at all.
    copy_limits: np.ndarray = field(default_factory=lambda: np.empty(0))
    kin_limits: np.ndarray = field(default_factory=lambda: np.empty(0))
    shoots: bool = False  # Whether looser look-alikes are kin too.

    @classmethod
    def find(
        cls,
        x: Any,
        classes: np.ndarray,
        groups: np.ndarray,
        settings: KinSettings,
        kind: DataKind | None = None,
    ) -> "Kin":
        """In anything that has rows. classes, groups: (n,) int64, where group 0 is none."""
        matrix = numbers_in(x)
        if matrix is None or not _FEWEST_COLUMNS <= matrix.shape[1] <= MAX_COLUMNS:
            return cls.of_equal_rows(x, classes, groups, settings)
        kind = kind or decide_kind(matrix, classes)
        sample = take(matrix, spread_out(len(matrix), _PROBE_ROWS), CPU)
        wide = not kind.embedding or math.prod(matrix.shape) <= _WIDE_VALUES
        space = replace(Space.around(sample, kind.embedding), wide=wide)
        rows = space.encode(matrix, what="looking for copies")
        return cls.of_encoded(matrix, space, rows, classes, groups, settings)

    @classmethod
    def of_encoded(
        cls,
        x: Any,
        space: Space,
        rows: Rows,
        classes: np.ndarray,
        groups: np.ndarray,
        settings: KinSettings,
    ) -> "Kin":
        """As `find`, where `rows` are the matrix `x` in `space`."""
        rng, numbers = np.random.default_rng(settings.seed), torch.from_numpy(classes)
        whitening = None
        if (
            settings.near_copies != 0
            and x.shape[1] >= _FEWEST_COLUMNS
            and coarse_share(take(x, spread_out(len(x), 256), CPU)) <= 0.5
        ):
            counted = representative(rows, classes)
            chosen = np.flatnonzero(counted)[tuning_sample(classes[counted], rng)]
            whitening = Whitening.fit(rows[chosen], numbers[chosen], rng)
        if whitening is None:
            return replace(cls.of_equal_rows(x, classes, groups, settings, rows), space=space)
        means = whitening.class_means(rows, classes, counted)
        traits = _traits(classes, groups, None, whitening.sketch(rows, numbers, means))
        return cls(Sketches(traits, means), settings, False, space, whitening)._with_limits(rows)

    @classmethod
    def of_equal_rows(
        cls,
        x: Any,
        classes: np.ndarray,
        groups: np.ndarray,
        settings: KinSettings,
        rows: Rows | None = None,
    ) -> "Kin":
        """Named groups, and equal rows unless they agree by chance. Without `x`, groups alone."""
        contents = None if x is None else contents_of(x if rows is None else rows)
        by_chance = contents is None or ties_by_chance(x, classes, contents)
        traits = _traits(classes, groups, None if by_chance else contents, None)
        means = torch.zeros(classes.max() + 1, 0, dtype=torch.float64)
        return cls(Sketches(traits, means), settings, by_chance)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> "Kin":
        """The same definition, among some of the rows."""
        return replace(self, rows=self.rows[index])

    def among(
        self,
        x: Any,
        classes: np.ndarray,
        groups: np.ndarray,
        rows: Rows | None = None,
        fresh: np.ndarray | None = None,
    ) -> "Kin":
        """The same definition, among new rows of these classes. `rows` is `x` in this space.

        Where the new rows are full of copies, of ours or of each other, more count as copies.
        Only the `fresh` ones, (n,) bool, are examined for that.
        """
        if rows is None and self.space is not None:
            rows = self.space.encode(as_matrix(x))
        if self.whitening is None or rows is None:
            contents = None if self.by_chance else contents_of(x if rows is None else rows)
            return self.holding(_traits(classes, groups, contents, None))
        sketch = self.whitening.sketch(rows, torch.from_numpy(classes), self.rows.means)
        new = self.holding(_traits(classes, groups, None, sketch))
        if not len(some := new if fresh is None or fresh.all() else new[fresh]):
            return new
        return new._limited(np.minimum(some._lowered(some)[0], some._lowered(self)[0]))

    def holding(self, traits: Traits) -> "Kin":
        return replace(self, rows=Sketches(traits, self.rows.means))

    def of_new_class(self, rows: Rows, groups: np.ndarray) -> "Kin":
        """The same definition, among the rows of a further class, which comes last."""
        classes, means = np.full(len(groups), len(self.rows.means)), self.rows.means
        if self.whitening is None:
            means = means.new_zeros(len(means) + 1, 0)
            return replace(self, rows=replace(self.rows, means=means)).among(
                None, classes, groups, rows
            )
        numbers = torch.from_numpy(classes)
        means = torch.cat(
            [means, self.whitening.class_means(rows, 0 * classes, representative(rows, classes))]
        )
        traits = _traits(classes, groups, None, self.whitening.sketch(rows, numbers, means))
        new = replace(self, rows=Sketches(traits, means))._with_limits(rows, self.shoots)
        return replace(
            new,
            copy_limits=np.append(self.copy_limits, new.copy_limits[-1]),
            kin_limits=np.append(self.kin_limits, new.kin_limits[-1]),
            shoots=self.shoots or new.shoots,
        )

    def with_class(self, number: int, new: "Kin") -> "Kin":
        """For rows that are sorted by class: with those `of_new_class` as the class `number`."""
        at, last = int(self.rows.counts[:number].sum()), len(self.rows.means)
        joined = new.holding(self.rows.traits.inserting(at, new.rows.traits))
        return joined.renumbered(np.insert(np.arange(last), number, last))

    def renumbered(self, old: np.ndarray) -> "Kin":
        """With class `old[i]` as class i. No row may be of another class."""
        numbers = torch.full([len(self.rows.means)], -1)
        numbers[old] = torch.arange(len(old))
        traits = self.rows.traits.replace(classes=numbers[self.rows.traits.classes])
        kin = replace(self, rows=Sketches(traits, self.rows.means[old]))
        if self.whitening is None:
            return kin
        return replace(kin, copy_limits=self.copy_limits[old], kin_limits=self.kin_limits[old])

    def pairs(self, queries: "Kin", loose: bool = True, across: bool = True) -> Iterator[Pairs]:
        """Each query's copies among these rows, and its `loose` kin. Near-copies under another
        label are sought only if `across`.

        Named groups are not listed. A row is its own copy, unless ties are by chance.
        """
        asked, rows = queries.rows, self.rows
        if self.whitening is None:
            yield from search.equal(asked, rows)
            return
        own = queries.kin_limits if loose else queries.copy_limits
        yield from search.within_classes(asked, rows, own, self._device)
        if across:
            limit = limits.strict_limits(self.whitening, np.array([len(rows)]), self._reach).item()
            yield from search.across_classes(asked, rows, limit, self._device)

    def copies(self, suspects: np.ndarray | None = None) -> np.ndarray:
        """(n,) float64: how many copies each row has outside its group, under any label.

        A large class is counted on a sample. `suspects`, (n,) bool, are the rows that can have any.
        """
        classes, groups, contents = self.rows.classes, self.rows.groups, self.rows.traits.contents
        if self.whitening is None:
            if not contents.any():
                return np.zeros(len(self))
            own = np.where(groups == 0, 1, occurrences(contents.numpy(), groups))
            return (occurrences(contents.numpy()) - own).astype(np.float64)
        if not len(asked := np.arange(len(self)) if suspects is None else np.flatnonzero(suspects)):
            return np.zeros(len(self))
        sample = self._of_each_class(_COUNTED_ROWS)
        counted, counts = self if len(sample) == len(self) else self[sample], np.zeros(len(self))
        stands_for = (self.rows.counts / counted.rows.counts.clip(1))[classes]
        for asking, found, _ in counted.pairs(self[asked], loose=False):
            asking, found = asked[asking], sample[found]
            others = (asking != found) & ~same_group(groups[asking], groups[found])
            np.add.at(counts, asking[others], stands_for[found[others]])
        return counts

    def probe(self, most: int = _PROBE_ROWS) -> np.ndarray:
        """The sorted positions of a seeded sample."""
        return np.sort(np.random.default_rng(self.settings.seed).permutation(len(self))[:most])

    @property
    def _device(self) -> torch.device:
        return CPU if self.space is None else self.space.centre.device

    @property
    def _reach(self) -> float | None:
        return None if self.settings.near_copies == "auto" else float(self.settings.near_copies)

    @property
    def _strict(self) -> np.ndarray:
        assert self.whitening is not None
        return limits.strict_limits(self.whitening, self.rows.counts, self._reach)

    def _with_limits(self, rows: Rows, shoots: bool = False) -> "Kin":
        """With the limits that these rows call for. `shoots` spares the test for them."""
        assert self.whitening is not None
        strict, (lowered, everywhere) = self._strict, self._lowered(self)
        close = np.minimum(strict, lowered)
        if self.settings.shoots != "auto":
            shoots = bool(self.settings.shoots)
        elif not shoots:
            asking, copies = self.probe(_SHOOT_PROBE_ROWS), close if everywhere else strict
            shoots = limits.in_shoots(self.whitening, self.rows, rows, asking, copies)
        if shoots:
            loose = np.minimum(close, limits.loose_limit(self.whitening, found=True))
            return replace(self, copy_limits=close, kin_limits=loose, shoots=True)
        copy_limits = np.minimum(limits.unit_limits(strict, self._reach), lowered)
        return replace(self, copy_limits=copy_limits, kin_limits=close)

    def _limited(self, lowered: np.ndarray) -> "Kin":
        return replace(
            self,
            copy_limits=np.minimum(self.copy_limits, lowered),
            kin_limits=np.minimum(self.kin_limits, lowered),
        )

    def _lowered(self, other: "Kin") -> tuple[np.ndarray, bool]:
        """`limits.lowered` for these rows' copies among the `other` rows."""
        assert self.whitening is not None
        classes = int(np.count_nonzero(self.rows.counts))
        chosen = self._of_each_class(max(_CLASS_PROBE_ROWS, _PROBE_ROWS // classes))
        asked, strict = self.rows[chosen], other._strict
        found = search.within_classes(asked, other.rows, strict, self._device)
        if other is self:
            found = (pairs.where(chosen[pairs.queries] != pairs.rows) for pairs in found)
        return limits.lowered(strict, self.whitening, asked, found, other.rows.counts)

    def _of_each_class(self, most: int) -> np.ndarray:
        """The positions of at most so many rows of each class."""
        if self.rows.counts.max() <= most:
            return np.arange(len(self))
        rng, members = np.random.default_rng(self.settings.seed), by_class(self.rows.classes)
        return np.concatenate([np.sort(rng.permutation(own)[:most]) for own in members])


def _traits(
    classes: np.ndarray,
    groups: np.ndarray,
    contents: np.ndarray | None,
    sketch: tuple[torch.Tensor, torch.Tensor] | None,
) -> Traits:
    n = len(classes)
    sketch = sketch or (torch.zeros(n, 0, dtype=torch.int8), torch.zeros(n, dtype=torch.float64))
    contents = np.zeros(n, dtype=np.int64) if contents is None else contents
    numbers, codes, hashes = map(torch.from_numpy, (classes, groups, contents))
    return Traits(numbers, codes, hashes, *sketch)
