"""Leave-out among very many classes: the cheap Gaussians say which are worth a KDE.

The other classes only add to a row's totals, by an estimate. A fit first checks on a sample that
this leaves the rows' ranks as they are.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, by_class
from cautious._base.progress import progress
from cautious.conformal.calibration import RowScores, Scored
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import same_group
from cautious.density.rows import distance_blocks
from cautious.heads.blend import Blend, Measures
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.gate import Totals, distance_totals

_LENGTHS = (16, 32, 64, 128, 256, 512, 1024)
_GAIN = 8  # A list must be this many times shorter than all classes.
_RANK_ERROR = 0.002  # The mean change in a row's quantile that a list may cause.
_CLASS_PRODUCTS = 500_000_000  # Turning to one more class takes as long as so many products.

Gated = Callable[[Tensor, Totals], Scored]


@dataclass(frozen=True)
class Shortlists(Columns):
    classes: Tensor  # (n, length) int64: a row's own class, and then its likeliest others
    distances: Tensor  # (n, length)
    rest: Tensor  # (n,) the logsumexp of the Gaussians' evidence for all other classes
    totals: Tensor  # (n, 3) as `distance_totals`

    @classmethod
    def of(
        cls,
        parts: Iterable[tuple[np.ndarray, Tensor]],
        held: CalibrationRows,
        density: KernelDensity,
        blend: Blend,
        length: int,
    ) -> "Shortlists":
        """parts: some rows' numbers in `held` and their distances, until all have come."""
        order, counts = [], torch.from_numpy(density.counts).double()

        def lists() -> Iterable[Shortlists]:
            with progress(len(held), "shortlisting") as bar:
                for index, distances in parts:
                    order.append(index)
                    yield cls.among(distances, held.traits.classes[index], counts, blend, length)
                    bar.update(len(index))

        found = cls.collect(lists(), len(held))
        return found[np.concatenate(order).argsort()]

    @classmethod
    def among(
        cls, distances: Tensor, own: Tensor, counts: Tensor, blend: Blend, length: int
    ) -> "Shortlists":
        evidence = blend.gaussian(distances, counts).scatter_(1, own[:, None], -torch.inf)
        best = evidence.topk(length - 1)
        peak = best.values[:, -1:]
        rest = evidence.sub_(peak).scatter_(1, best.indices, -torch.inf).clamp_(min=-60).exp_()
        rest = rest.sum(1).log_().add_(peak[:, 0]).nan_to_num_(-torch.inf, neginf=-torch.inf)
        classes = torch.cat([own[:, None], best.indices], 1)
        totals = torch.stack(distance_totals(distances), 1)
        return cls(classes, distances.gather(1, classes), rest.double(), totals)

    def measured(self, held: CalibrationRows, density: KernelDensity) -> Measures:
        """Of the listed classes, for training rows. Each class meets all of its rows at once."""
        without, positions = held.left_out, held.source
        assert isinstance(positions, np.ndarray)
        listed, length = self.classes.numpy().ravel(), self.classes.shape[1]
        sums, counts = torch.empty(2, len(listed), dtype=torch.float64)
        pairs, rate = without.pairs.tocsc(), -1 / (2 * density.bandwidth**2)
        for number, places in enumerate(by_class(listed)):
            span, asking = density.span(number), places // length
            ends = pairs.indptr[span.start : span.stop + 1]
            theirs, rows = pairs.indices[ends[0] : ends[-1]], np.arange(len(ends) - 1)
            at = np.searchsorted(asking, theirs)
            real = np.append(asking, -1)[at] == theirs
            at, rows = at[real], np.repeat(rows, np.diff(ends))[real]
            queries = density.rows[positions[asking]]
            for block, distances in distance_blocks(queries, density.rows[span]):
                skipped = same_group(without.groups[asking[block], None], without.row_groups[span])
                inside = (block.start <= at) & (at < block.stop)
                skipped[at[inside] - block.start, rows[inside]] = True
                exponents = distances.mul_(rate).masked_fill_(torch.from_numpy(skipped), -torch.inf)
                sums.numpy()[places[block]] = exponents.logsumexp(1).numpy()
                counts.numpy()[places[block]] = skipped.shape[1] - np.count_nonzero(skipped, 1)
        sums, counts = sums.view(-1, length), counts.view(-1, length)
        return Measures(sums.sub_(counts.clamp(min=1).log_()), self.distances.double(), counts)

    def scores(self, measures: Measures, blend: Blend, gated: Gated) -> RowScores:
        """The other classes are taken to have the density of the list's last quarter."""
        evidence, log_density = blend.evidence(measures), measures.log_density
        last = log_density[:, -(log_density.shape[1] // 4) :].median(1).values
        everyone = torch.cat([evidence, (self.rest + blend.kde * last)[:, None]], 1)
        totals = Totals(everyone.logsumexp(1), log_density.logsumexp(1), *self.totals.T)
        rows = RowScores.of(gated(evidence, totals), np.zeros(len(self), dtype=np.int64))
        return rows.replace(
            classes=self.classes[:, 0].clone(),
            best=self.classes.gather(1, rows.best[:, None])[:, 0],
        )


def shortest(measures: Measures, exact: RowScores, blend: Blend, gated: Gated) -> int:
    """The length of list under which a sample keeps its `exact` ranks; 0 if none is short."""
    for length in _LENGTHS:
        if _GAIN * length > measures.distances.shape[1] or measures.distances.is_cuda:
            break
        lists = Shortlists.among(measures.distances, exact.classes, measures.counts, blend, length)
        listed = Measures(*(part.gather(1, lists.classes) for part in measures))
        rough = lists.scores(listed, blend, gated)
        changes = (
            _rank_change(exact.scores, rough.scores),
            _rank_change(exact.familiarity, rough.familiarity),
            _rank_change(exact.top - exact.second, rough.top - rough.second),
        )
        if max(changes) <= _RANK_ERROR:
            return length
    return 0


def pays(length: int, density: KernelDensity, held: CalibrationRows) -> bool:
    """A holdout is always scored in full, so that its guarantee stays exact."""
    n_classes, products = len(density.counts), len(held) * density.rows.values.numel()
    return (
        0 < _GAIN * length <= n_classes
        and products > _CLASS_PRODUCTS * n_classes
        and held.holdout is None
        and density.truncation is None
        and density.device.type == "cpu"
    )


def _rank_change(exact: Tensor, rough: Tensor) -> float:
    """Values that differ by mere rounding count as equal."""
    ordered, slack = exact.sort().values, 1e-9
    moved = torch.searchsorted(ordered, exact.maximum(rough) - slack) - torch.searchsorted(
        ordered, exact.minimum(rough) + slack
    )
    return moved.clamp(min=0).double().mean().item() / len(exact)
