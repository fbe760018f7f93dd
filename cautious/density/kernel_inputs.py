"""What a kernel is given: the factors of the exponents, and the pieces that they are summed in."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns


class Pieces:
    """Rows sorted by class, with each class cut into runs of at most `size` rows.

    How a class is cut depends on that class alone, so its density stays the same to the last bit
    when other classes come and go.
    """

    def __init__(self, counts: np.ndarray, size: int, device: torch.device) -> None:
        per_class = -(-counts // size)
        classes = np.repeat(np.arange(len(counts)), per_class)
        number = np.arange(len(classes)) - (per_class.cumsum() - per_class)[classes]
        lengths = np.minimum(size, counts[classes] - number * size)
        self.bounds = np.concatenate([[0], lengths.cumsum()])  # (n_pieces + 1,) first rows
        self.starts = torch.from_numpy(self.bounds).to(device)
        self.classes = torch.from_numpy(classes).to(device)  # (n_pieces,)
        self.first = torch.from_numpy(per_class.cumsum() - per_class).to(device)  # (n_classes,)
        self.of_row = torch.from_numpy(np.repeat(np.arange(len(classes)), lengths)).to(device)

    def __len__(self) -> int:
        return len(self.classes)


@dataclass(frozen=True)
class KernelRows(Columns):
    """The exponent of a query and a row is `product * row.gain * query.gain + row.bias`.

    It is in base 2, and lacks the query's own squared length, which every row shares.
    """

    values: Tensor  # (n_rows, n_features) integers
    gain: Tensor  # (n_rows,) float
    bias: Tensor  # (n_rows,) float


@dataclass(frozen=True)
class KernelQueries(Columns):
    values: Tensor  # (n_queries, n_features) integers
    gain: Tensor  # (n_queries,) float
