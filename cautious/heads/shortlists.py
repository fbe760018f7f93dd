"""Calibration among very many classes: the cheap Gaussians say which are worth a KDE.

The other classes only add to a row's totals, by an estimate. A sample first shows that
this leaves the quantiles of the scores where they are.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Columns, by_class
from cautious._base.sums import masked
from cautious.conformal.calibration import RowScores
from cautious.conformal.scores import log_add
from cautious.density.kde import KernelDensity
from cautious.density.leave_out import same_group
from cautious.density.rows import distance_blocks
from cautious.heads.blend import Blend, Measures
from cautious.heads.calibration_rows import CalibrationRows
from cautious.heads.density_head import DensityHead
from cautious.heads.gate import Totals, distance_totals

_LENGTHS = (16, 32, 64, 128, 256, 512, 1024)
_GAIN = 8  # A list must be this many times shorter than all classes.
_QUANTILE_ERROR = 0.004  # How far a list may move a quantile's level, on average.
_CLASS_PRODUCTS = 500_000_000  # Turning to one more class takes as long as so many products.
_EXACT_CLASSES = 2000  # Up to so many, a holdout is scored in full, so that its promise is exact.


class Plan(NamedTuple):
    length: int
    # What the estimates of the other classes' evidence and density lack, on a sample.
    evidence_offset: float = 0.0
    density_offset: float = 0.0


@dataclass(frozen=True)
class Shortlists(Columns):
    classes: Tensor  # (n, length) int64: a row's own class, and then its likeliest others
    distances: Tensor  # (n, length)
    rest: Tensor  # (n,) the logsumexp of the Gaussians' evidence for all other classes
    totals: Tensor  # (n, 3) as `distance_totals`

    @classmethod
    def among(
        cls, distances: Tensor, truth: np.ndarray, density: KernelDensity, blend: Blend, length: int
    ) -> "Shortlists":
        own, counts = torch.from_numpy(truth), torch.from_numpy(density.counts).double()
        others = masked(distances, density.minor_mask, torch.inf)
        evidence = blend.gaussian(others, counts).scatter_(1, own[:, None], -torch.inf)
        best = evidence.topk(length - 1)
        peak = best.values[:, -1:]
        rest = evidence.sub_(peak).scatter_(1, best.indices, -torch.inf).clamp_(min=-60).exp_()
        rest = rest.sum(1).log_().add_(peak[:, 0]).nan_to_num_(-torch.inf, neginf=-torch.inf)
        classes = torch.cat([own[:, None], best.indices], 1)
        totals = torch.stack(distance_totals(others), 1)
        return cls(classes, distances.gather(1, classes), rest.double(), totals)

    def measured(self, held: CalibrationRows, density: KernelDensity) -> Measures:
        """Of the listed classes. Each class meets all of its rows at once."""
        without = held.left_out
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
            queries = held.table[held.places[asking]]
            for block, distances in distance_blocks(queries, density.rows[span]):
                skipped = same_group(without.groups[asking[block], None], without.row_groups[span])
                inside = (block.start <= at) & (at < block.stop)
                skipped[at[inside] - block.start, rows[inside]] = True
                exponents = distances.mul_(rate).masked_fill_(torch.from_numpy(skipped), -torch.inf)
                sums.numpy()[places[block]] = exponents.logsumexp(1).numpy()
                counts.numpy()[places[block]] = skipped.shape[1] - np.count_nonzero(skipped, 1)
        sums, counts = sums.view(-1, length), counts.view(-1, length)
        return Measures(sums.sub_(counts.clamp(min=1).log_()), self.distances.double(), counts)

    def others(self, measures: Measures, blend: Blend) -> tuple[Tensor, Tensor]:
        """(n,) each: estimates of the other classes' total evidence and total log density, as if
        they were like the last quarter of the list.
        """
        last = Measures(*(part[:, -(self.classes.shape[1] // 4) :] for part in measures))
        log_density = last.log_density.median(1).values
        crowd = self.rest - blend.gaussian(last.distances, last.counts).median(1).values
        return self.rest + blend.kde * log_density, crowd.nan_to_num_(0, 0) + log_density

    def scores(self, measures: Measures, head: DensityHead, blend: Blend, plan: Plan) -> RowScores:
        evidence, others = blend.evidence(measures), self.others(measures, blend)
        minor = None if (mask := head.density.minor_mask) is None else mask[self.classes]
        log_sum, log_total = (
            log_add(masked(listed, minor).logsumexp(1), rest + offset)
            for listed, rest, offset in zip(
                (evidence, measures.log_density), others, plan[1:], strict=True
            )
        )
        scored = head.gated(evidence, Totals(log_sum, log_total, *self.totals.T), minor)
        rows = RowScores.of(scored, np.zeros(len(self), dtype=np.int64))
        return rows.replace(
            classes=self.classes[:, 0].clone(),
            best=self.classes.gather(1, rows.best[:, None])[:, 0],
        )


def scores(
    head: DensityHead,
    blend: Blend,
    plan: Plan,
    held: CalibrationRows,
    distances: Iterable[tuple[np.ndarray, Tensor]],
) -> RowScores:
    """distances: some rows' numbers in `held` and their distances, until all have come."""
    parts = (
        (at, Shortlists.among(values, held.classes[at], head.density, blend, plan.length))
        for at, values in distances
    )
    lists = Shortlists.in_order(parts, len(held))
    return lists.scores(lists.measured(held, head.density), head, blend, plan)


def shortest(head: DensityHead, blend: Blend, measures: Measures, truth: np.ndarray) -> Plan | None:
    """The shortest lists under which a sample keeps its exact quantiles, if any are short."""
    lengths = [length for length in _LENGTHS if _GAIN * length <= (~head.density.minor).sum()]
    if not lengths or measures.distances.is_cuda:
        return None
    major = ~head.density.minor[truth]
    measures, truth = Measures(*(part[major] for part in measures)), truth[major]
    exact = RowScores.of(head.scored(measures), truth)
    measures = measures.without(head.density.minor_mask)
    for length in lengths:
        lists = Shortlists.among(measures.distances, truth, head.density, blend, length)
        listed = Measures(*(part.gather(1, lists.classes) for part in measures))
        truths = (
            values.scatter(1, lists.classes, -torch.inf).logsumexp(1)
            for values in (blend.evidence(measures), measures.log_density)
        )
        gaps = (
            true - guess for true, guess in zip(truths, lists.others(listed, blend), strict=True)
        )
        plan = Plan(length, *(gap.nanmedian().nan_to_num(0, 0, 0).item() for gap in gaps))
        rough = lists.scores(listed, head, blend, plan)
        shifts = (
            _shift(exact.scores, rough.scores),
            _shift(exact.familiarity, rough.familiarity),
            _shift(exact.top - exact.second, rough.top - rough.second),
        )
        if max(shifts) <= _QUANTILE_ERROR:
            return plan
    return None


def pays(density: KernelDensity, held: CalibrationRows) -> bool:
    n_classes, products = len(density.counts), len(held) * density.rows.values.numel()
    exact = density.truncation or (is_holdout(density, held) and n_classes <= _EXACT_CLASSES)
    return bool(products > _CLASS_PRODUCTS * n_classes and not exact)


def is_holdout(density: KernelDensity, held: CalibrationRows) -> bool:
    return bool(held.places.min() >= len(density.rows))


def _shift(exact: Tensor, rough: Tensor) -> float:
    """The mean gap between two distribution functions. Mere rounding makes none."""
    exact, rough = exact.sort().values, rough.sort().values
    low, high = exact.minimum(rough) + 1e-9, exact.maximum(rough) - 1e-9
    passed = torch.searchsorted(exact, high) - torch.searchsorted(exact, low)
    return passed.clamp(min=0).double().mean().item() / len(exact)
