"""The density in plain float64: the yardstick for every kernel."""

import torch
from torch import Tensor


def reference_log_density(
    queries: Tensor, rows: Tensor, counts: list[int], bandwidth: float
) -> Tensor:
    """`logsumexp_i(-|x - x_i|² / 2h²) - log n_y`, holding the whole distance matrix.

    queries: (n_queries, n_features); rows: (n_rows, n_features), sorted by class, with `counts`
    rows in each. Returns (n_queries, n_classes) float64.
    """
    logits = -torch.cdist(queries.double(), rows.double()).square() / (2 * bandwidth**2)
    sums = torch.stack([part.logsumexp(1) for part in logits.split(counts, dim=1)], dim=1)
    return sums - sums.new_tensor(counts).log()
