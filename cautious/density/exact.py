"""The exact sum over all rows, on the fastest kernel that the rows and the device allow."""

import math
import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from cautious.density import blocked
from cautious.density.kernel_inputs import KernelQueries, KernelRows, Pieces
from cautious.density.leave_out import LeaveOut
from cautious.density.rows import Rows


def best_kernel(rows: Rows) -> ModuleType:
    values = rows.values
    fusable = values.is_cuda and values.dtype == torch.int8 and _triton_can_launch()
    # Triton's int8 product needs the tensor cores of Ampere or later.
    if fusable and torch.cuda.get_device_capability(values.device) >= (8, 0):
        from cautious.density import triton_kernel

        return triton_kernel
    return blocked


def _triton_can_launch() -> bool:
    """It builds its launcher from C at first use, which a slim container cannot."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return (
        find_spec("triton") is not None
        and any(map(shutil.which, compilers))
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    )


class ExactSum:
    """`logsumexp_i(-|x - x_i|² / 2h²)` for each class of `rows`, which are sorted by class."""

    def __init__(
        self,
        rows: Rows,
        counts: np.ndarray,
        bandwidth: float,
        kernel: ModuleType | None = None,
    ) -> None:
        kernel = kernel or best_kernel(rows)
        self.piece_sums = kernel.piece_sums
        self.pieces = Pieces(counts, kernel.PIECE_ROWS, rows.values.device)
        self.rate = 1 / (2 * bandwidth**2 * math.log(2))  # Base-2 exponent per squared distance.
        bias = (-self.rate * rows.norms).to(rows.float_dtype)
        self.rows = KernelRows(rows.values, self._gain(rows), bias)

    def __call__(self, queries: Rows, leave_out: LeaveOut | None = None) -> Tensor:
        """(n_queries, n_classes) float64."""
        asked = KernelQueries(queries.values, self._gain(queries))
        sums = blocked.class_sums(
            self.piece_sums(asked, self.rows, self.pieces, leave_out), self.pieces
        )
        sums = sums.T.contiguous().double().sub_(self.rate * queries.norms[:, None])
        # Exponents overflow only for queries so far away that the density is 0.
        return sums.mul_(math.log(2)).nan_to_num_(-math.inf, -math.inf, -math.inf)

    def _gain(self, rows: Rows) -> Tensor:
        return (math.sqrt(2 * self.rate) * rows.scales).to(rows.float_dtype)
