"""The classifier of "Cautious Deep Learning": a density and a conformal threshold per class."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cautious._base.arrays import Matrix, Subset, take
from cautious._base.devices import scoring_device
from cautious._base.errors import CautiousError, check_choice, listing, warn
from cautious.conformal.calibration import Calibration, Record, Scored
from cautious.conformal.levels import Alpha, by_label, check_sizes, class_alphas
from cautious.conformal.ranks import rows_needed
from cautious.conformal.scores import contrast
from cautious.density.copies import NEAR_COPY
from cautious.density.index import MAX_NEIGHBORS, import_faiss
from cautious.density.kde import KernelDensity
from cautious.estimators import changes
from cautious.estimators.base import SetClassifier
from cautious.estimators.explain import Paths
from cautious.estimators.inputs import as_groups, as_labels, class_numbers, known_numbers
from cautious.estimators.panel import Panel, log_floor
from cautious.features.spec import check_untrained

CONFORMITIES = ("contrast", "density")
_POOL_ROWS = 10_000  # Leave-one-out scores this many rows across the classes,
_CLASS_ROWS = 100  # and at least this many of each.


class CautiousClassifier(SetClassifier):
    """Label sets from a Gaussian KDE per class, empty for inputs unlike the training rows.

    alpha: the share of true labels that the sets may miss; a number or {label: number}.
    conformity: "contrast" scores a class against the others, which gives small sets; "density"
        scores each class alone, so classes do not affect each other.
    per_class: whether coverage holds in every class, or only over all of them.
    bandwidth: the kernel's h, or "auto".
    normalize: whether rows are scaled to unit length; "auto" does so from 64 columns up.
    n_neighbors: sum only this many rows, proposed by FAISS: an approximation for large data.
    novelty_level: a row with a novelty p-value up to this is never answered automatically.
    near_copies: rows within this share of a row's median squared distance to its class are left
        out with it; 0 leaves out exact copies only, as is always so below 64 columns.
    min_class_size: classes with fewer rows to calibrate on are left out, and listed in
        `left_out_classes_`.
    """

    density_: KernelDensity
    panel_: Panel
    conformity_: str
    left_out_classes_: list[Any]

    def __init__(
        self,
        alpha: Alpha = 0.1,
        *,
        conformity: str = "contrast",
        per_class: bool = True,
        bandwidth: float | str = "auto",
        normalize: bool | str = "auto",
        n_neighbors: int | None = None,
        novelty_level: float = 0.05,
        near_copies: float = NEAR_COPY,
        min_class_size: int = 0,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.conformity = conformity
        self.per_class = per_class
        self.bandwidth = bandwidth
        self.normalize = normalize
        self.n_neighbors = n_neighbors
        self.novelty_level = novelty_level
        self.near_copies = near_copies
        self.min_class_size = min_class_size
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        x: Any,
        y: Any,
        groups: Any = None,
        *,
        holdout: tuple[Any, ...] | None = None,
        paths: Any = None,
    ) -> Self:
        """Fit the densities and set the thresholds by leave-one-out.

        x: (n, n_features); y: (n,) labels; groups: (n,) names of what rows have in common, such
        as a person, a video or a site. `holdout=(x, y)` or `(x, y, groups)` does what a later
        `calibrate` would, and skips the leave-one-out pass. `paths`, (n,) image files, are kept
        for `explain` and the report.
        """
        with self._changing():
            self._start()
            settings = self._density_settings()
            given, x = x, self._matrix(x, reset=True)
            y, groups = as_labels(y, len(x)), as_groups(groups, len(x))
            self.paths_ = Paths.of(paths, len(x))
            self.classes_, numbers = np.unique(y, return_inverse=True)
            self.conformity_, self.left_out_classes_ = self.conformity, []
            held = self._holdout(*holdout) if holdout else None
            check_untrained(None if held else given)
            kept = self._large_enough(held[1] if held else numbers)
            density = KernelDensity.fit(*_only(kept, x, numbers, groups), **settings)
            self.density_ = density.renamed(np.flatnonzero(kept[numbers]))
            self.log_floor_ = log_floor(self.density_, self.seed_)
            if held:
                self._calibrate_on(*_only(kept, *held))
            else:
                rate = _POOL_ROWS / len(density.rows)
                self._adopt(*self._leave_one_out(np.arange(len(self.classes_)), rate))
        return self

    def calibrate(self, x: Any, y: Any, groups: Any = None) -> Self:
        """Set the thresholds from a holdout, which the model keeps. The guarantee is then exact."""
        self._density()
        with self._changing():
            held = self._holdout(x, y, groups)
            kept = self._large_enough(held[1])
            if not kept.all():
                self.density_ = self.density_.only(kept)
            self._calibrate_on(*_only(kept, *held))
            self.caveat_ = None
        return self

    def add_class(
        self,
        label: Any,
        x: Any,
        groups: Any = None,
        *,
        holdout: Any = None,
        holdout_groups: Any = None,
        alpha: float | None = None,
        paths: Any = None,
    ) -> Self:
        """Add a class with the rows `x`, keeping the bandwidth, the scaling and ε.

        A model that was calibrated on a holdout needs `holdout` rows of the new class. `alpha`
        gives the class a level of its own. `classes_` stays sorted.
        """
        old = self._density()
        with self._changing():
            if (holdout is None) != (self.panel_.holdout is None):
                raise CautiousError(
                    "the model was calibrated on a holdout, so the new class needs holdout rows "
                    "too; give them with --holdout (holdout=)."
                    if holdout is None
                    else "the model was calibrated by leave-one-out, which takes no holdout; add "
                    "the class without one, then calibrate on a holdout of all classes."
                )
            check_untrained(x if holdout is None else holdout)
            x = self._matrix(x)
            new_paths = Paths.of(paths, len(x))
            number = self._insert_label(label, alpha)
            self.paths_ = self.paths_.extended(int(old.ids.max()) + 1, new_paths)
            self.density_ = old.with_class(number, old.space.encode(x), as_groups(groups, len(x)))
            before = np.arange(len(old.counts))
            panel = self.panel_.renumbered(before + (before >= number))
            record = changes.with_class(self.calibration_.record, panel, self.density_, number)
            record = self._mended(panel, record, torch.zeros_like(record.pooled))
            if holdout is None:
                rate = record.pooled.sum().item() / len(old.rows)
                new_panel, new_record = self._leave_one_out(np.array([number]), rate)
            else:
                held = self._matrix(holdout)
                codes = as_groups(holdout_groups, len(held))
                new_panel, new_record = self._held_out(held, np.full(len(held), number), codes)
            self._adopt(panel.extended(new_panel), Record.concat([record, new_record]))
        return self

    def remove_class(self, label: Any) -> Self:
        """Remove a class, and bring the stored calibration up to date."""
        self._density()
        number = int(known_numbers(self.classes_, [label])[0])
        if len(self.classes_) == 1:
            raise CautiousError(f"{label!r} is the model's only class; add another first.")
        with self._changing():
            kept = np.arange(len(self.classes_)) != number
            self._leave_out_classes(kept)
            removed, self.density_ = self.density_.alone(number), self.density_.only(kept)
            staying = self.panel_.members.classes != number
            panel, old = (
                self.panel_[staying].renumbered(kept.cumsum() - 1),
                self.calibration_.record[staying],
            )
            record, stale = changes.without_class(old, panel, self.density_, removed, number)
            self._adopt(panel, self._mended(panel, record, stale))
        return self

    def _rows(self, x: Any) -> Matrix:
        return self._matrix(x)

    def _batch_size(self, rows: Matrix) -> int:
        return self.density_.batch_size

    def _slice(self, rows: Matrix, block: slice) -> Tensor:
        return take(rows, block, self.density_.device)

    def _scored(self, rows: Tensor) -> Scored:
        return self._from_density(self.density_.log_density(self.density_.space.encode(rows)))

    def _from_density(self, log_density: Tensor, totals: Tensor | None = None) -> Scored:
        totals = log_density.logsumexp(1) if totals is None else totals
        if self.conformity_ == "density":
            return Scored(log_density, log_density, totals)
        return Scored(log_density, contrast(log_density, totals, self.log_floor_), totals)

    def _density_settings(self) -> dict[str, Any]:
        check_choice("conformity", self.conformity, CONFORMITIES)
        h = self.bandwidth
        if h != "auto" and not (isinstance(h, Real) and 1e-15 <= float(h) <= 1e15):
            raise CautiousError(f"bandwidth is {h!r}; give a positive number or auto.")
        if self.normalize not in ("auto", True, False):
            raise CautiousError(f"normalize is {self.normalize!r}; use auto, true or false.")
        k = self.n_neighbors
        if k is not None and not (isinstance(k, Integral) and 1 <= int(k) <= MAX_NEIGHBORS):
            raise CautiousError(
                f"n_neighbors is {k!r}; give a whole number from 1 to {MAX_NEIGHBORS}."
            )
        if k is not None:
            import_faiss()
        return {
            "neighbors": k and int(k),
            "bandwidth": None if h == "auto" else float(h),
            "normalize": None if self.normalize == "auto" else bool(self.normalize),
            "near_copies": float(self.near_copies),
            "device": scoring_device(self.device),
            "seed": self.seed_,
        }

    def _holdout(self, x: Any, y: Any, groups: Any = None) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """A holdout's rows, class numbers and groups, less those of classes that were left out."""
        check_untrained(x)
        x = self._matrix(x)
        y, groups = as_labels(y, len(x)), as_groups(groups, len(x))
        index = np.flatnonzero(class_numbers(np.array(self.left_out_classes_), y) < 0)
        return Subset(x, index), known_numbers(self.classes_, y[index]), groups[index]

    def _large_enough(self, numbers: np.ndarray) -> np.ndarray:
        """Apply `min_class_size` to these calibration rows, and fail before any long work if a
        class is too small for α. Returns (n_classes,) bool: which of the earlier classes stay.
        """
        counts = np.bincount(numbers, minlength=len(self.classes_))
        kept = counts >= self.min_class_size
        if not kept.any():
            raise CautiousError(
                f"no class has {self.min_class_size} calibration rows; lower --min-class-size."
            )
        if not kept.all():
            names = listing(map(repr, self.classes_[~kept].tolist()))
            warn(f"left out for having fewer than {self.min_class_size} calibration rows: {names}.")
            self._leave_out_classes(kept)
        alphas = class_alphas(self.alpha, self.classes_, self.per_class)
        if self.per_class:
            check_sizes(self.classes_, alphas, counts[kept])
        else:
            check_sizes(None, alphas[:1], counts[kept].sum(keepdims=True))
        return kept

    def _leave_out_classes(self, kept: np.ndarray) -> None:
        self.left_out_classes_ = self.left_out_classes_ + self.classes_[~kept].tolist()
        self.classes_ = self.classes_[kept]

    def _insert_label(self, label: Any, alpha: float | None) -> int:
        """Put a new label into `classes_`, and return its place."""
        new = as_labels([label], 1)
        if class_numbers(self.classes_, new)[0] >= 0:
            raise CautiousError(f"the model already has a class {label!r}; remove it first.")
        if (new.dtype.kind in "OU") != (self.classes_.dtype.kind in "OU"):
            raise CautiousError(
                f"the label {label!r} is not of the same kind as the model's, such as "
                f"{self.classes_.tolist()[0]!r}; give a label of that kind."
            )
        if alpha is not None:
            self.alpha = by_label(self.alpha, self.classes_) | {label: alpha}
        self.left_out_classes_ = [old for old in self.left_out_classes_ if old != label]
        self.classes_ = np.sort(np.concatenate([self.classes_, new]))
        return int(np.searchsorted(self.classes_, new[0]))

    def _mended(self, panel: Panel, record: Record, stale: Tensor) -> Record:
        """After a change of classes: scores from the new totals, and `stale` rows scored again."""
        if self.density_.truncation:  # Classes compete for a row's neighbours.
            stale = torch.ones_like(stale)
        scores = self._from_density(record.own[:, None], record.totals).scores[:, 0]
        record = record.replace(scores=scores)
        if not stale.any():
            return record
        fresh = self._record(panel[stale]).replace(
            weights=record.weights[stale], pooled=record.pooled[stale]
        )
        columns = zip(record.tensors().values(), fresh.tensors().values(), strict=True)
        return Record(*(old.masked_scatter(stale, new) for old, new in columns))

    def _leave_one_out(self, numbers: np.ndarray, rate: float) -> tuple[Panel, Record]:
        """Score a seeded sample of these classes. A share `rate` of each goes in the pool."""
        rng = np.random.default_rng(self.seed_)
        alphas = class_alphas(self.alpha, self.classes_, self.per_class)
        places, pooled = [], []
        for number in numbers:
            count = self.density_.counts[number]
            enough = max(_CLASS_ROWS, _POOL_ROWS // len(alphas), 5 * rows_needed(alphas[number]))
            share = math.floor(count * rate + rng.random())
            places.append(rng.permutation(count)[: max(enough, share)])
            pooled.append(np.arange(len(places[-1])) < share)
        classes = np.repeat(numbers, [len(chosen) for chosen in places])
        panel = Panel.of_training(self.density_, classes, np.concatenate(places))
        in_pool = torch.from_numpy(np.concatenate(pooled)).to(self.density_.device)
        return panel, self._record(panel).replace(
            weights=panel.weights(self.density_), pooled=in_pool
        )

    def _held_out(self, x: Matrix, numbers: np.ndarray, groups: np.ndarray) -> tuple[Panel, Record]:
        order = np.argsort(numbers, kind="stable")
        rows = self.density_.space.encode(x, order)
        panel = Panel.of_holdout(self.density_, rows, numbers[order], groups[order])
        return panel, self._record(panel).replace(weights=panel.weights(self.density_))

    def _calibrate_on(self, x: Matrix, numbers: np.ndarray, groups: np.ndarray) -> None:
        self._adopt(*self._held_out(x, numbers, groups))

    def _record(self, panel: Panel) -> Record:
        records = (
            Record.of(self._from_density(log_density), panel.members.classes[block])
            for block, log_density in panel.log_densities(self.density_)
        )
        return Record.collect(records, len(panel))

    def _adopt(self, panel: Panel, record: Record) -> None:
        self.panel_ = panel
        self.calibration_ = Calibration(record, self.classes_, bool(panel.members.groups.any()))


def _only(
    kept: np.ndarray, x: Matrix, numbers: np.ndarray, groups: np.ndarray
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """The rows of the classes where `kept`, with the classes numbered anew."""
    index = np.flatnonzero(kept[numbers])
    return Subset(x, index), (kept.cumsum() - 1)[numbers[index]], groups[index]
