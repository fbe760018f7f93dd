"""Groups that users name, such as a person or a video. Each counts as one input."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from cautious._base.labels import as_labels


def as_groups(groups: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) int64 odd codes that follow from the names alone, and 0 for no group or ""."""
    if groups is None:
        return np.zeros(n_rows, dtype=np.int64)
    names, numbers = np.unique(as_labels(groups, n_rows, "groups"), return_inverse=True)
    names = names.astype(np.int64) if names.dtype.kind == "f" else names
    codes = [
        xxh3_64_intdigest(name.encode(errors="replace")) >> 1 | 1 if name else 0
        for name in map(str, names.tolist())
    ]
    return np.array(codes, dtype=np.int64)[numbers]
