"""Whether rows are a network's embeddings, whose length says little, or a table, whose does."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Index, Matrix, spread_out, take, to_numpy
from cautious._base.devices import CPU
from cautious._base.errors import CautiousError
from cautious._base.progress import blocks
from cautious.density.rows import EMBEDDING_COLUMNS, Lengths, Space, row_lengths, unit_length

_SAMPLE_ROWS = 4096
_COLUMN_SAMPLE = 256, 512  # Rows and columns.
_QUERIES = 1024
_FEW_ROWS = 3  # So many rows of an odd length may be a mistake.


@dataclass(frozen=True)
class DataKind:
    embedding: bool  # Embeddings are scaled to unit length, and a table is used as it is.
    reason: str  # A clause that follows "because".
    # Evidence can mislead, so embeddings that rest on it must also be about as long as these.
    lengths: Lengths | None = None

    def __str__(self) -> str:
        kind = "embeddings, scaled to unit length" if self.embedding else "a table, used as it is"
        return f"The rows are treated as {kind}, because {self.reason}."


def decide_kind(x: Matrix, classes: np.ndarray, normalize: bool | str = "auto") -> DataKind:
    """From `normalize`, else from where `x` came from, else from a sample. classes: (n,) int64."""
    if normalize not in ("auto", True, False):
        raise CautiousError(f"normalize is {normalize!r}; use auto, true or false.")
    if normalize != "auto":
        return DataKind(bool(normalize), f"normalize is {str(bool(normalize)).lower()}")
    if getattr(x, "backbone", None) is not None:
        return DataKind(True, "they come from a backbone")
    if x.shape[1] < EMBEDDING_COLUMNS:
        return DataKind(False, f"they have fewer than {EMBEDDING_COLUMNS} columns")
    chosen = _sample(classes)
    sample = take(x, chosen, CPU).double()
    if coarse_share(sample) > 0.1:
        return DataKind(False, "many columns hold counts or categories")
    if not sample.any():
        return DataKind(False, "they hold only zeros")
    lengths, (shortest, longest) = row_lengths(sample), usual_lengths(sample)
    usual = (shortest <= lengths) & (lengths <= longest)
    sample, numbers = sample[usual], torch.from_numpy(classes[chosen])[usual]
    if unlike_scales(sample):
        return DataKind(False, "their columns differ widely in scale")
    if _length_matters(sample, numbers.unique(return_inverse=True)[1]):
        return DataKind(False, "their classes differ in magnitude")
    reason = "their columns are alike and their lengths say little about the class"
    return DataKind(True, reason, (shortest, longest))


def usual_lengths(sample: Tensor) -> Lengths:
    """The range of the rows' lengths, widened on both sides by its own ratio, and at least by 2.
    A few strays at either end do not count.
    """
    lengths = row_lengths(sample).sort().values
    lengths = lengths[lengths > 0]
    spared = min(_FEW_ROWS, (len(lengths) - 1) // 2)
    shortest, longest = lengths[spared].item(), lengths[-1 - spared].item()
    margin = min(max(2.0, longest / shortest), 10.0)
    return shortest / margin, longest * margin


def widened(space: Space, x: Matrix) -> Space:
    """With the lengths of the new rows `x` among the usual ones, unless they are only a few."""
    if space.lengths is None or len(x) <= _FEW_ROWS:
        return space
    shortest, longest = usual_lengths(take(x, spread_out(len(x), _SAMPLE_ROWS), CPU))
    return replace(space, lengths=(min(shortest, space.lengths[0]), max(longest, space.lengths[1])))


def coarse_share(sample: Tensor) -> float:
    """The share of the columns that repeat a few values, as counts and categories do."""
    rows, columns = map(spread_out, sample.shape, _COLUMN_SAMPLE)
    values = sample[rows][:, columns].unique(dim=0).sort(0).values
    # Zeros do not count, because embeddings after a ReLU are full of them.
    filled = (values != 0).sum(0)
    distinct = ((values.diff(dim=0, prepend=values[:1] * 0) != 0) & (values != 0)).sum(0)
    whole = (values.frac() == 0).all(0)
    judged = filled > 1
    return ((4 * distinct <= filled) | whole)[judged].double().mean().nan_to_num().item()


def unlike_scales(sample: Tensor) -> bool:
    """Whether the columns seem to be in different units."""
    spreads = sample.std(0, correction=0)
    if not len(spreads := spreads[spreads > 0]):
        return False
    low, middle, high, top = spreads.quantile(spreads.new_tensor([0.1, 0.5, 0.9, 1])).tolist()
    return high > 10 * low or top > 100 * middle


def zero_rows(x: Matrix) -> np.ndarray:
    """(n,) bool. If a sample shows none, any others are too few to matter, and are not sought."""

    def zero(index: Index) -> np.ndarray:
        return np.asarray(~to_numpy(x[index]).any(1))

    sample = np.random.default_rng(0).choice(len(x), min(len(x), _SAMPLE_ROWS), replace=False)
    if not zero(np.sort(sample)).any():
        return np.zeros(len(x), dtype=bool)
    return np.concatenate([zero(block) for block in blocks(len(x), 1024)])


def _sample(classes: np.ndarray) -> np.ndarray:
    """Runs of rows of one class, so that even among thousands of classes each has several."""
    order, run = np.argsort(classes, kind="stable"), 8
    firsts = run * spread_out(-(-len(order) // run), _SAMPLE_ROWS // run)
    places = (firsts[:, None] + np.arange(run)).ravel()
    return order[places[places < len(order)]]


def _length_matters(sample: Tensor, classes: Tensor) -> bool:
    """Whether the class all but fixes a row's length, or scaling makes classes harder to tell."""
    counts = classes.bincount()
    if not 1 < len(counts) < len(classes):
        return False
    logs = row_lengths(sample).log()
    within = (logs - (classes.bincount(logs) / counts)[classes]).square().sum()
    within, total = within / (len(classes) - len(counts)), logs.var()
    if within < 0.2 * total and total - within > 0.05**2:
        return True
    raw, scaled = (_nearest_mean(rows, classes, counts) for rows in (sample, unit_length(sample)))
    gains, losses = (raw & ~scaled).sum().item(), (scaled & ~raw).sum().item()
    return gains - losses > max(3 * (gains + losses) ** 0.5, 0.02 * len(raw))


def _nearest_mean(rows: Tensor, classes: Tensor, counts: Tensor) -> Tensor:
    """For some of the rows: whether the nearest class mean, without the row, is its own."""
    means = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, classes, rows)
    asking = spread_out(len(rows), _QUERIES)
    distances, own = torch.cdist(rows[asking], means / counts[:, None]), classes[asking]
    distances[range(len(own)), own] *= counts[own] / (counts[own] - 1)
    return distances.nan_to_num_(torch.inf).argmin(1) == own
