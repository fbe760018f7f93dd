"""The per-class Gaussian kernel density estimate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cautious._base.devices import within_memory
from cautious._base.sums import masked, row_log_sums
from cautious._base.tracing import TRACED
from cautious.density.exact import ExactSum
from cautious.density.leave_out import LeaveOut
from cautious.density.reference import reference_log_density
from cautious.density.rows import Rows, Space, class_sums, squared_distances
from cautious.density.truncated import TruncatedSum, Truncation

_ERROR_QUERIES = 64
_ERROR_ROWS = 2048
_BATCH_VALUES = 3_840_000  # In float64 this is under the 32 MB from which glibc maps fresh pages.


@dataclass(frozen=True, eq=False)
class KernelDensity:
    """`log p̂(x|y) = logsumexp_i(-|x - x_i|² / 2h²) - log n_y` over the rows of class y."""

    space: Space
    rows: Rows  # Sorted by class.
    ids: Tensor  # (n_rows,) int64: each row's place in the order in which rows were given
    counts: np.ndarray  # (n_classes,) int64
    bandwidth: float
    minor: np.ndarray  # (n_classes,) bool: classes of a photo or two, which vouch for no input
    truncation: Truncation | None = None

    @property
    def device(self) -> torch.device:
        return self.rows.values.device

    @property
    def batch_size(self) -> int:
        """How many queries to score at once."""
        most = 8 if self.device.type == "cuda" else 1
        return most * min(1024, max(128, _BATCH_VALUES // len(self.counts)))

    def batch_size_for(self, only: int | None) -> int:
        """As `batch_size`, under all classes or `only` one."""
        return self.batch_size if only is None else 8 * self.alone(only).batch_size

    @cached_property
    def starts(self) -> np.ndarray:
        """(n_classes + 1,) int64: where each class begins in `rows`."""
        return np.concatenate([[0], self.counts.cumsum()])

    @cached_property
    def classes(self) -> np.ndarray:
        """(n_rows,) int64."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def means(self) -> Tensor:
        """(n_classes, n_features) float64."""
        return self._means(np.arange(len(self.counts)))

    def means_of(self, numbers: np.ndarray) -> Tensor:
        """Those of some classes, in order. A few are worked out without a pass over all rows."""
        return self.means[numbers] if "means" in vars(self) else self._means(numbers)

    def _means(self, numbers: np.ndarray) -> Tensor:
        counts = self.counts[numbers]
        sums = class_sums(self.rows, np.flatnonzero(np.isin(self.classes, numbers)), counts)
        return sums.div_(sums.new_tensor(counts)[:, None])

    @cached_property
    def _sum(self) -> ExactSum | TruncatedSum:
        if self.truncation:
            return TruncatedSum(self.rows, self.counts, self.bandwidth, self.truncation)
        return ExactSum(self.rows, self.counts, self.bandwidth)

    @cached_property
    def _log_counts(self) -> Tensor:
        return torch.from_numpy(np.log(self.counts)).to(self.device)

    def log_density(self, queries: Rows, leave_out: LeaveOut | None = None) -> Tensor:
        """(n_queries, n_classes) float64. Rows that are left out still count in n_y."""

        if TRACED.get():
            return self._plain_sums(queries) - self._log_counts

        def sums(part: slice) -> Tensor:
            return self._sum(queries[part], None if leave_out is None else leave_out[part])

        return within_memory(sums, 0, len(queries)).sub_(self._log_counts)

    def _plain_sums(self, query: Rows) -> Tensor:
        """(1, n_classes), in steps that ONNX has."""
        exponents = squared_distances(query, self.rows)[0].double() / (-2 * self.bandwidth**2)
        classes, zeros = torch.from_numpy(self.classes), torch.zeros_like(self._log_counts)
        peaks = (zeros - torch.inf).scatter_reduce(0, classes, exponents, "amax")
        sums = zeros.scatter_add(0, classes, (exponents - peaks[classes]).exp())
        return (sums.log() + peaks).nan_to_num(-torch.inf, neginf=-torch.inf)[None]

    @cached_property
    def minor_mask(self) -> Tensor | None:
        """`minor` on the device; None if there is none."""
        return torch.from_numpy(self.minor).to(self.device) if self.minor.any() else None

    def log_total(self, queries: Rows, leave_out: LeaveOut | None = None) -> Tensor:
        """(n_queries,) float64: log p̂(x), the sum over the classes that are not `minor`."""
        return row_log_sums(masked(self.log_density(queries, leave_out), self.minor_mask))

    def span(self, number: int) -> slice:
        """Where a class lies in `rows`."""
        return slice(self.starts[number], self.starts[number + 1])

    def alone(self, number: int) -> "KernelDensity":
        """The exact density of one class."""
        own, counts = self.span(number), self.counts[[number]]
        return replace(
            self,
            rows=self.rows[own],
            ids=self.ids[own],
            counts=counts,
            minor=self.minor[[number]],
            truncation=None,
        )

    def with_class(self, number: int, rows: Rows, ids: np.ndarray, minor: bool) -> "KernelDensity":
        """With `rows` as class `number`; later classes move up."""
        at = self.starts[number]
        return replace(
            self,
            rows=self.rows.inserting(at, rows),
            ids=torch.cat([self.ids[:at], torch.from_numpy(ids), self.ids[at:]]),
            minor=np.insert(self.minor, number, minor),
            counts=np.insert(self.counts, number, len(rows)),
            truncation=self.truncation and self.truncation.with_class(number, at, rows),
        )

    def only(self, kept: np.ndarray) -> "KernelDensity":
        """With only the classes where `kept`, (n_classes,) bool."""
        rows = np.repeat(kept, self.counts)
        return replace(
            self,
            rows=self.rows[rows],
            ids=self.ids[torch.from_numpy(rows)],
            counts=self.counts[kept],
            minor=self.minor[kept],
            truncation=self.truncation and self.truncation.only(kept, rows),
        )

    def renamed(self, ids: np.ndarray) -> "KernelDensity":
        """For a density of some of the given rows, whose places among them are `ids`."""
        return replace(self, ids=torch.from_numpy(ids)[self.ids])


def rounding_error(space: Space, sample: Tensor, classes: np.ndarray, bandwidth: float) -> float:
    """The mean error of the log density, in nats, on part of a sample that is sorted by class."""
    asks = np.zeros(len(sample), dtype=bool)
    asks[:: max(2, len(sample) // _ERROR_QUERIES)] = True
    answers = np.flatnonzero(~asks)[:: -(-len(sample) // _ERROR_ROWS)]
    if not len(answers):
        return 0.0
    counts = np.unique(classes[answers], return_counts=True)[1]
    queries, rows = (sample[torch.from_numpy(at)].double() for at in (asks, answers))
    true = reference_log_density(
        space.place(queries), space.place(rows), counts.tolist(), bandwidth
    )
    ids, minor = torch.arange(len(rows)), counts == 0
    rounded = KernelDensity(space, space.encode(rows), ids, counts, bandwidth, minor)
    return (rounded.log_density(space.encode(queries)) - true).abs().mean().item()
