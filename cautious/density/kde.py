"""The per-class Gaussian kernel density estimate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Matrix, by_class, take
from cautious._base.devices import CPU, within_memory
from cautious._base.errors import CautiousError
from cautious.density.bandwidth import choose_bandwidth, tuning_sample
from cautious.density.copies import NEAR_COPY, LeaveOut, copy_radii, is_discrete
from cautious.density.exact import ExactSum
from cautious.density.reference import reference_log_density
from cautious.density.rows import EMBEDDING_COLUMNS, MAX_COLUMNS, Rows, Space
from cautious.density.truncated import TruncatedSum, Truncation

_MAX_INT8_ERROR = 0.04  # Mean, in nats.
_ERROR_QUERIES = 64
_ERROR_ROWS = 2048
_BATCH_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """`log p̂(x|y) = logsumexp_i(-|x - x_i|² / 2h²) - log n_y` over the rows of class y."""

    space: Space
    rows: Rows  # Sorted by class.
    groups: Tensor  # (n_rows,) int64, 0 for none
    ids: Tensor  # (n_rows,) int64: each row's place in the order in which rows were given
    counts: np.ndarray  # (n_classes,) int64
    bandwidth: float
    near_copies: float = NEAR_COPY
    discrete: bool = False  # Whether equal rows arise by chance.
    truncation: Truncation | None = None

    @classmethod
    def fit(
        cls,
        features: Matrix,
        classes: np.ndarray,
        groups: np.ndarray | None = None,
        *,
        bandwidth: float | None = None,
        normalize: bool | None = None,
        near_copies: float = NEAR_COPY,
        neighbors: int | None = None,
        device: torch.device = CPU,
        seed: int = 0,
    ) -> "KernelDensity":
        """features: (n, n_features); classes: (n,) int64, each of 0 to n_classes - 1 present;
        groups: (n,) int64, 0 for none. A `bandwidth` or `normalize` of None is chosen from
        the data. With `neighbors`, sums are truncated to so many rows.
        """
        width = features.shape[1]
        if width > MAX_COLUMNS:
            raise CautiousError(
                f"the features have {width:,} columns and the limit is {MAX_COLUMNS:,}; "
                "pool them or pass them through a backbone first."
            )
        rng = np.random.default_rng(seed)
        row_groups = torch.as_tensor(np.zeros_like(classes) if groups is None else groups).to(
            device
        )
        chosen = tuning_sample(classes, rng)
        sample = take(features, chosen, device)
        space = Space.around(sample, width >= EMBEDDING_COLUMNS if normalize is None else normalize)

        def tuned(space: Space) -> float:
            return bandwidth or choose_bandwidth(
                space.encode(sample),
                torch.from_numpy(classes[chosen]).to(device),
                row_groups[chosen],
                near_copies,
                rng,
            )

        h = tuned(space)
        if (
            not space.wide
            and not _rounding_error(space, sample, classes[chosen], h) <= _MAX_INT8_ERROR
        ):
            space = replace(space, wide=True)
            h = tuned(space)
        order = np.argsort(classes, kind="stable")
        rows = space.encode(features, order, "reading features")
        counts = np.bincount(classes)
        truncation = Truncation.build(rows, counts, neighbors, seed) if neighbors else None
        ids, discrete = torch.from_numpy(order), is_discrete(sample)
        return cls(
            space, rows, row_groups[order], ids, counts, h, near_copies, discrete, truncation
        )

    @property
    def device(self) -> torch.device:
        return self.rows.values.device

    @property
    def batch_size(self) -> int:
        """How many queries to score at once."""
        most = 8 if self.device.type == "cuda" else 1
        return most * min(1024, max(128, _BATCH_VALUES // len(self.counts)))

    @cached_property
    def starts(self) -> np.ndarray:
        """(n_classes + 1,) int64: where each class begins in `rows`."""
        return np.concatenate([[0], self.counts.cumsum()])

    @cached_property
    def _sum(self) -> ExactSum | TruncatedSum:
        if self.truncation:
            return TruncatedSum(
                self.rows, self.counts, self.groups, self.bandwidth, self.truncation
            )
        return ExactSum(self.rows, self.counts, self.groups, self.bandwidth)

    @cached_property
    def _log_counts(self) -> Tensor:
        return torch.from_numpy(np.log(self.counts)).to(self.device)

    def log_density(self, queries: Rows, leave_out: LeaveOut | None = None) -> Tensor:
        """(n_queries, n_classes) float64. Rows that are left out still count in n_y."""

        def sums(part: slice) -> Tensor:
            return self._sum(queries[part], None if leave_out is None else leave_out[part])

        return within_memory(sums, 0, len(queries)).sub_(self._log_counts)

    def class_rows(self, number: int) -> Rows:
        return self.rows[self.starts[number] : self.starts[number + 1]]

    def radii(self, queries: Rows, classes: np.ndarray) -> Tensor:
        """(n_queries,) float64: `copy_radii` of each query in its class."""
        radii = torch.empty_like(queries.norms)
        for number, members in enumerate(by_class(classes)):
            if len(members):
                radii[members] = copy_radii(
                    queries[members], self.class_rows(number), self.near_copies
                )
        return radii

    def alone(self, number: int) -> "KernelDensity":
        """The exact density of one class."""
        own, counts = slice(self.starts[number], self.starts[number + 1]), self.counts[[number]]
        return replace(
            self,
            rows=self.rows[own],
            groups=self.groups[own],
            ids=self.ids[own],
            counts=counts,
            truncation=None,
        )

    def with_class(self, number: int, rows: Rows, groups: np.ndarray) -> "KernelDensity":
        """With `rows` as class `number`; later classes move up."""
        at, ids = self.starts[number], torch.arange(len(rows)) + self.ids.max() + 1
        return replace(
            self,
            rows=Rows.concat([self.rows[:at], rows, self.rows[at:]]),
            groups=torch.cat([self.groups[:at], self.groups.new_tensor(groups), self.groups[at:]]),
            ids=torch.cat([self.ids[:at], ids, self.ids[at:]]),
            counts=np.insert(self.counts, number, len(rows)),
            truncation=self.truncation and self.truncation.with_class(number, at, rows),
        )

    def only(self, kept: np.ndarray) -> "KernelDensity":
        """With only the classes where `kept`, (n_classes,) bool."""
        rows = np.repeat(kept, self.counts)
        return replace(
            self,
            rows=self.rows[rows],
            groups=self.groups[rows],
            ids=self.ids[rows],
            counts=self.counts[kept],
            truncation=self.truncation and self.truncation.only(kept, rows),
        )

    def renamed(self, ids: np.ndarray) -> "KernelDensity":
        """For a density of some of the given rows, whose places among them are `ids`."""
        return replace(self, ids=torch.from_numpy(ids)[self.ids])


def _rounding_error(space: Space, sample: Tensor, classes: np.ndarray, bandwidth: float) -> float:
    """The mean error of the log density, in nats, on part of a sample that is sorted by class."""
    asks = np.zeros(len(sample), dtype=bool)
    asks[:: max(2, len(sample) // _ERROR_QUERIES)] = True
    answers = np.flatnonzero(~asks)[:: -(-len(sample) // _ERROR_ROWS)]
    if not len(answers):
        return 0.0
    counts = np.unique(classes[answers], return_counts=True)[1]
    queries, rows = sample[asks].double(), sample[answers].double()
    true = reference_log_density(
        space.place(queries), space.place(rows), counts.tolist(), bandwidth
    )
    groups = torch.zeros(len(rows), dtype=torch.int64, device=rows.device)
    rounded = KernelDensity(space, space.encode(rows), groups, groups, counts, bandwidth)
    return (rounded.log_density(space.encode(queries)) - true).abs().mean().item()
