"""The neighbour index: rows projected to a few 8-bit columns and filed in lists, for FAISS.

It is kept as plain tensors, and FAISS's own structure is filled from them. So a model file holds
nothing for FAISS to parse, classes come and go by editing rows, and every step is exact integer
arithmetic that no batch size changes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cautious._base.errors import CautiousError
from cautious._base.progress import blocks
from cautious.density.products import products
from cautious.density.rows import Rows, principal_axes, project, round_rows

MAX_NEIGHBORS = 2048  # FAISS's limit on a GPU.
_COLUMNS = 128
_SAMPLE_ROWS = 16_384
_ROWS_PER_CENTROID = 48
_SCRATCH_BYTES = 256 << 20
_SCANNED_ROWS = 8192  # A query is compared with about this many rows,
_SCANNED_PER_NEIGHBOR = 32  # or with this many for each neighbour, if that is more.


def import_faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise CautiousError(
            'truncation needs FAISS: in the checkout, pip install ".[faiss-cpu]" or, with CUDA, '
            '".[faiss-gpu]"; or calibrate without --neighbors (n_neighbors) for exact scoring.'
        ) from None
    return faiss


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    basis: Rows  # The principal axes, scaled so that projections fit in int8.
    centroids: Tensor  # (n_lists, n_columns) int8
    codes: Tensor  # (n_rows, n_columns) int8
    lists: Tensor  # (n_rows,) int32, each row's nearest centroid

    @classmethod
    def build(cls, rows: Rows, seed: int) -> "NeighborIndex":
        faiss, rng = import_faiss(), np.random.default_rng(seed)
        order = rng.permutation(len(rows))
        basis = _basis(rows[np.sort(order[:_SAMPLE_ROWS])], rng)
        n_lists = math.isqrt(len(rows)) if len(rows) > _SCANNED_ROWS else 1
        sample = _project(rows[np.sort(order[: n_lists * _ROWS_PER_CENTROID])], basis)
        means = faiss.Kmeans(
            sample.shape[1], n_lists, niter=10, seed=seed % 2**31, min_points_per_centroid=1
        )
        means.train(sample.float().numpy(force=True))
        centroids = torch.from_numpy(means.centroids).round().to(sample)
        return cls(basis, centroids, sample[:0], sample.new_empty(0, dtype=torch.int32)).inserting(
            0, rows
        )

    def inserting(self, at: int, rows: Rows) -> "NeighborIndex":
        """With `rows` in front of row `at`."""
        # Filled in place: small results kept between large temporaries fragment the heap.
        codes, lists = (
            torch.cat([old[:at], old.new_empty(len(rows), *old.shape[1:]), old[at:]])
            for old in (self.codes, self.lists)
        )
        for block in blocks(len(rows), 1024, "indexing"):
            new = slice(at + block.start, at + block.stop)
            codes[new] = _project(rows[block], self.basis)
            lists[new] = self._list_distances(codes[new]).argmin(1)
        return replace(self, codes=codes, lists=lists)

    def only(self, kept: np.ndarray) -> "NeighborIndex":
        return replace(self, codes=self.codes[kept], lists=self.lists[kept])

    def search(self, queries: Rows, count: int, neighbors: int) -> Tensor:
        """(n_queries, count) int64 row numbers, nearest first, and -1 where there are no more.

        `neighbors` sets how many lists are scanned, so a larger `count` only extends the result.
        """
        scanned = max(_SCANNED_ROWS, _SCANNED_PER_NEIGHBOR * neighbors)
        n_lists = len(self.centroids)
        probes = min(math.ceil(scanned * n_lists / len(self.codes)), n_lists, MAX_NEIGHBORS)
        codes = _project(queries, self.basis)
        distances = self._list_distances(codes).long() * n_lists  # The list's number breaks ties.
        distances += torch.arange(n_lists, device=distances.device)
        lists = distances.topk(probes, largest=False).indices.numpy(force=True)
        self._faiss.nprobe = probes
        shifted = codes.float().numpy(force=True) + 128
        found = np.empty((len(codes), count), dtype=np.int64)
        # On a GPU, FAISS takes 12 bytes of scratch memory for each query, list and neighbour.
        most = max(1, _SCRATCH_BYTES // (12 * probes * count)) if codes.is_cuda else len(codes)
        for block in blocks(len(codes), most):
            unused = np.zeros(lists[block].shape, "f4")
            found[block] = self._faiss.search_preassigned(
                shifted[block], count, lists[block], unused
            )[1]
        return torch.from_numpy(found).to(codes.device)

    def __getstate__(self) -> dict[str, Any]:
        """Without FAISS's index, which cannot be pickled from a GPU, and is built again."""
        return {name: value for name, value in vars(self).items() if name != "_faiss"}

    def _list_distances(self, codes: Tensor) -> Tensor:
        """(n, n_lists) int32: squared distances, less each code's own squared length."""
        return products(codes, self.centroids).mul_(-2).add_(self._centroid_norms)

    @cached_property
    def _centroid_norms(self) -> Tensor:
        return self.centroids.int().square().sum(1, dtype=torch.int32)

    @cached_property
    def _faiss(self) -> Any:
        faiss, (n_lists, width) = import_faiss(), self.centroids.shape
        coarse = faiss.IndexFlatL2(width)
        coarse.add(self.centroids.float().numpy(force=True) + 128)
        bytes_as_they_are = faiss.ScalarQuantizer.QT_8bit_direct
        index = faiss.IndexIVFScalarQuantizer(
            coarse, width, n_lists, bytes_as_they_are, faiss.METRIC_L2, False
        )
        index.is_trained = True
        for block in blocks(len(self.codes), 65_536):
            # FAISS's standalone code: the list's number, low byte first, then the unsigned columns.
            lists = self.lists[block].numpy(force=True).astype("<u4")[:, None].view("u1")
            codes = self.codes[block].numpy(force=True).view("u1") ^ 128
            entries = np.hstack([lists[:, : index.coarse_code_size()], codes])
            index.add_sa_codes(entries, np.arange(block.start, block.stop))
        if self.codes.is_cuda and faiss.get_num_gpus():
            return faiss.index_cpu_to_gpu(
                faiss.StandardGpuResources(), self.codes.device.index, index
            )
        return index


def _project(rows: Rows, basis: Rows) -> Tensor:
    return project(rows, basis).round_().clamp_(-127, 127).to(torch.int8)


def _basis(sample: Rows, rng: np.random.Generator) -> Rows:
    """The principal axes, padded with zeros to a width that FAISS vectorises."""
    points = sample.values.float() * (sample.scales / sample.scales.max()).float()[:, None]
    points /= points.abs().max().clamp(min=1e-30)
    axes = principal_axes(points, min(_COLUMNS, points.shape[1]), rng, 4)
    axes = torch.nn.functional.pad(axes.T, (0, 0, 0, -axes.shape[1] % 32)).contiguous()
    basis = round_rows(axes.to(sample.float_dtype), wide=sample.values.dtype != torch.int8)
    extents = project(sample, basis).abs().amax(1)
    return basis.replace(scales=basis.scales * (127 / (extents.quantile(0.99).item() or 1)))
