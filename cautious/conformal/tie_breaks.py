"""Random numbers that follow from a seed and a row's content, so that order changes nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from cautious._base.arrays import to_numpy


def row_draws(rows: Any, seed: int, purpose: str) -> Tensor:
    """(n,) float64, uniform on (0, 1). Each `purpose` has draws of its own."""
    seed = xxh3_64_intdigest(f"{purpose} {seed}".encode())
    contents: Iterator[Any]
    if hasattr(rows, "toarray"):  # A SciPy sparse matrix.
        contents = (row.indices.tobytes() + row.data.tobytes() for row in rows.tocsr())
    elif (values := to_numpy(rows)).dtype.kind in "biuf":
        numbers = np.ascontiguousarray(values, dtype=np.float64).reshape(len(values), -1)
        contents = (row.data for row in numbers)
    else:
        contents = (repr(row).encode() for row in values.tolist())
    hashes = np.fromiter((xxh3_64_intdigest(content, seed) for content in contents), np.uint64)
    return torch.from_numpy(((hashes >> 12) + 0.5) / 2**52)
