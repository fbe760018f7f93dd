"""Which rows each query is scored without."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from cautious._base.arrays import Index


@dataclass(frozen=True, eq=False)
class LeaveOut:
    """A query skips the rows of its group, and those that `pairs` lists for it."""

    classes: np.ndarray  # (n_queries,) int64
    groups: np.ndarray  # (n_queries,) int64, 0 for none
    row_groups: np.ndarray  # (n_rows,) int64, 0 for none
    pairs: csr_array  # (n_queries, n_rows) bool

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, queries: Index) -> "LeaveOut":
        return LeaveOut(
            self.classes[queries], self.groups[queries], self.row_groups, self.pairs[queries]
        )

    def of_rows(self, rows: Index) -> "LeaveOut":
        return LeaveOut(self.classes, self.groups, self.row_groups[rows], self.pairs[:, rows])

    def mask(self, device: torch.device) -> Tensor:
        """(n_queries, n_rows) bool."""
        skipped = self.pairs.toarray() | same_group(self.groups[:, None], self.row_groups)
        return torch.from_numpy(skipped).to(device)

    def skips(self, rows: Tensor) -> Tensor:
        """(n_queries, count) bool for (n_queries, count) row numbers."""
        numbers = rows.numpy(force=True)
        width, (queries, theirs) = self.pairs.shape[1], self.pairs.nonzero()
        wanted = np.arange(len(self))[:, None] * width + numbers
        listed = np.isin(wanted, queries.astype(np.int64) * width + theirs)
        skipped = listed | same_group(self.groups[:, None], self.row_groups[numbers])
        return torch.from_numpy(skipped).to(rows.device)

    def members(self) -> tuple[csr_array, csr_array]:
        """(n_groups, n_queries) and (n_groups, n_rows) bool, for the queries' groups."""
        names = np.unique(self.groups[self.groups != 0])

        def listed(codes: np.ndarray) -> csr_array:
            inside = np.flatnonzero(np.isin(codes, names))
            places = np.searchsorted(names, codes[inside]), inside
            return csr_array((np.ones(len(inside), bool), places), shape=(len(names), len(codes)))

        return listed(self.groups), listed(self.row_groups)

    def outside_groups(self) -> csr_array:
        """`pairs`, without those that share a group."""
        queries, rows = self.pairs.nonzero()
        kept = ~same_group(self.groups[queries], self.row_groups[rows])
        return csr_array((kept[kept], (queries[kept], rows[kept])), shape=self.pairs.shape)

    def counts(self, classes: np.ndarray, n_classes: int) -> csr_array:
        """(n_queries, n_classes): how many rows of each class a query skips. classes: (n_rows,)."""
        ones, shape = np.ones(len(classes), np.int32), (len(classes), n_classes)
        of_class = csr_array((ones, classes, np.arange(len(classes) + 1)), shape=shape)
        queries, rows = self.members()
        return csr_array(self.outside_groups() @ of_class + queries.T @ (rows @ of_class))

    def any(self) -> np.ndarray:
        """(n_queries,) bool: those that skip some row."""
        grouped = (self.groups != 0) & np.isin(self.groups, self.row_groups)
        return grouped | (np.diff(self.pairs.indptr) > 0)


def same_group[Codes: (np.ndarray, Tensor)](ones: Codes, others: Codes) -> Codes:
    """Elementwise, with broadcasting. Rows without a group share none."""
    return (ones == others) & (ones != 0)
