"""Conformal sets and a reject option for a classifier that already exists."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from cautious._base.arrays import LazyRows, Matrix, Subset, to_numpy, to_tensor
from cautious._base.devices import CPU, scoring_device
from cautious._base.errors import CautiousError, check_choice, check_share, listing, warn
from cautious._base.progress import blocks
from cautious.conformal import scores
from cautious.conformal.calibration import Calibration, Record, Scored
from cautious.conformal.levels import Alpha
from cautious.conformal.tie_breaks import row_draws
from cautious.density.copies import NEAR_COPY
from cautious.density.kde import KernelDensity
from cautious.estimators.base import SetClassifier
from cautious.estimators.explain import Paths
from cautious.estimators.inputs import (
    as_groups,
    as_labels,
    as_matrix,
    count_rows,
    known_numbers,
    read_rows,
    some_rows,
)
from cautious.estimators.outputs import KINDS, as_probabilities, kind_of, read_outputs
from cautious.estimators.panel import Panel, log_floor
from cautious.estimators.split import cluster_weights, clusters, set_aside
from cautious.features.spec import check_untrained

CONFORMITIES = ("lac", "margin", "aps", "raps")
_BATCH_VALUES = 1 << 20


class ConformalClassifier(SetClassifier):
    """Label sets and an error budget from any classifier's probabilities.

    estimator: a scikit-learn classifier with `predict_proba`; or "precomputed", and then `x` is
        (n, n_classes) probabilities or logits, and tensors give tensors on their device.
    conformity: "lac" (the probability; the smallest sets), "margin", "aps" or "raps".
    gate: multiply the probabilities by a density's `p̂(x) / (p̂(x) + ε)`, so that unfamiliar rows
        get the empty set and a novelty p-value. For "lac", on numeric features.
    holdout_fraction: the share of rows that `fit` keeps for calibration.
    randomize: whether "aps" and "raps" use a draw per row; without it their sets are larger.
    raps_penalty, raps_free: "raps" adds the penalty for each label beyond the first `raps_free`.
    classes, outputs: for "precomputed", the columns' labels (by default their numbers), and
        whether they hold "probabilities" or "logits".

    The other settings are those of `CautiousClassifier`.
    """

    estimator_: Any  # None if precomputed.
    conformity_: str
    outputs_: str

    def __init__(
        self,
        estimator: Any = "precomputed",
        alpha: Alpha = 0.1,
        *,
        conformity: str = "lac",
        per_class: bool = True,
        gate: bool = False,
        holdout_fraction: float = 0.25,
        randomize: bool = True,
        raps_penalty: float = 0.01,
        raps_free: int = 5,
        classes: Any = None,
        outputs: str = "auto",
        novelty_level: float = 0.05,
        near_copies: float = NEAR_COPY,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.conformity = conformity
        self.per_class = per_class
        self.gate = gate
        self.holdout_fraction = holdout_fraction
        self.randomize = randomize
        self.raps_penalty = raps_penalty
        self.raps_free = raps_free
        self.classes = classes
        self.outputs = outputs
        self.novelty_level = novelty_level
        self.near_copies = near_copies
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
        """Fit a clone of the estimator on most rows, and calibrate on the rest.

        Near-copies and `groups` stay on one side. `holdout=(x, y)` or `(x, y, groups)` is used in
        place of that split. To keep an estimator that is already fitted, call `calibrate` alone.
        """
        with self._changing():
            self._start()
            if isinstance(self.estimator, str | FrozenEstimator) and not (holdout and self.gate):
                self._calibrate(None, *(holdout or (x, y, groups)))
                return self
            numeric = self._matrix(x, reset=True) if self.gate else _numbers_in(x)
            self._check_backbone(x, reset=True)
            x = x if isinstance(x, Matrix) else indexable(x)[0]
            y, codes = as_labels(y, count_rows(x)), as_groups(groups, count_rows(x))
            numbers, cluster = np.unique(y, return_inverse=True)[1], None
            fitting = np.arange(len(y))
            if holdout is None:
                cluster = clusters(numeric, numbers, codes, self.near_copies)
                fraction = check_share("holdout_fraction", self.holdout_fraction)
                aside = set_aside(numbers, cluster, fraction, self.seed_)
                if not aside.any():
                    raise CautiousError("no class has two distinct rows to split; add rows.")
                fitting, held, cluster = fitting[~aside], fitting[aside], cluster[aside]
                names = None if groups is None else to_numpy(groups)[held]
                holdout = (some_rows(x, held), y[held], names)
            self.estimator_ = clone(self.estimator).fit(read_rows(x, fitting), y[fitting])
            self.classes_ = np.asarray(self.estimator_.classes_)
            if self.gate and numeric is not None:
                density = self._fit_density(Subset(numeric, fitting), y[fitting], codes[fitting])
                self.density_, self.paths_ = density.renamed(fitting), Paths.of(paths, len(y))
            self._calibrate(cluster, *holdout)
        return self

    def calibrate(self, x: Any, y: Any, groups: Any = None) -> Self:
        """Set the thresholds from rows that the estimator was not fitted on.

        Without an earlier `fit` the estimator is used as it is, and a gate's density comes from
        these rows, by leave-one-out.
        """
        with self._changing():
            if not hasattr(self, "calibration_") or self.estimator_ is None:
                self._start()
            self._calibrate(None, x, y, groups)
            self.caveat_ = None
        return self

    def add_class(self, label: Any, *args: Any, **kwargs: Any) -> Self:
        raise CautiousError(
            "a wrapped classifier's classes are fixed when it is trained; fit it again, or use "
            "CautiousClassifier (calibrate without --probe), whose classes can change."
        )

    remove_class = add_class

    def _start(self) -> None:
        super()._start()
        check_choice("conformity", self.conformity, CONFORMITIES)
        check_choice("outputs", self.outputs, KINDS)
        if isinstance(self.estimator, str):
            check_choice("estimator", self.estimator, ["precomputed"])
        elif not hasattr(self.estimator, "predict_proba"):
            raise CautiousError(
                f"{type(self.estimator).__name__} has no predict_proba; wrap it in scikit-learn's "
                'CalibratedClassifierCV, or pass its scores with estimator="precomputed".'
            )
        if self.gate and (self.conformity != "lac" or isinstance(self.estimator, str)):
            raise CautiousError(
                'gate=True needs conformity="lac" and an estimator on features, such as '
                "LinearProbe(); change those, or drop the gate."
            )
        self.conformity_, self.estimator_, self.outputs_ = self.conformity, None, "probabilities"

    def _calibrate(self, cluster: np.ndarray | None, x: Any, y: Any, groups: Any = None) -> None:
        check_untrained(x)
        y = as_labels(y, count_rows(x))
        codes = as_groups(groups, len(y))
        if not hasattr(self, "classes_"):
            self._take_as_fitted(x, y, codes)
        rows, numbers = self._rows(x), known_numbers(self.classes_, y)
        totals, density = None, self.density_
        if density is not None:
            encoded = density.space.encode(self._matrix(x))
            self.panel_ = Panel.of_holdout(density, encoded, numbers, codes)
            totals, weights = self.panel_.totals(density).cpu(), self.panel_.weights(density).cpu()
        else:
            cluster = clusters(None, numbers, codes) if cluster is None else cluster
            weights = torch.from_numpy(cluster_weights(numbers, cluster))
        records = (
            Record.of(
                self._scored(self._slice(rows, block), None if totals is None else totals[block]),
                torch.from_numpy(numbers[block]),
            )
            for block in blocks(len(y), self._batch_size(rows), "calibrating")
        )
        record = Record.collect(records, len(y)).to(CPU).replace(weights=weights)
        self.calibration_ = Calibration(record, self.classes_, bool(codes.any()))
        if density is not None and len(stuck := self.classes_[self.thresholds_ <= 0]):
            warn(
                f"the estimator gives probability 0 to so many rows of {listing(stuck)} that "
                "these are in every set, and none is empty. Raise alpha, or use a smoother "
                "estimator; novel rows are still marked unknown."
            )

    def _take_as_fitted(self, x: Any, y: np.ndarray, codes: np.ndarray) -> None:
        """Learn the classes from a fitted estimator, or from the first precomputed rows."""
        if isinstance(self.estimator, str):
            matrix = self._matrix(x, reset=True)
            self.classes_ = _column_labels(
                self.classes, getattr(x, "columns", None), y, matrix.shape[1]
            )
            first = read_outputs(matrix, slice(0, 256))
            self.outputs_ = kind_of(first) if self.outputs == "auto" else self.outputs
            return
        try:
            check_is_fitted(self.estimator)
        except NotFittedError:
            raise NotFittedError("the estimator is not fitted; call fit, not calibrate.") from None
        self.estimator_, self.classes_ = self.estimator, np.asarray(self.estimator.classes_)
        self._check_backbone(x, reset=True)
        if self.gate:
            density = self._fit_density(self._matrix(x, reset=True), y, codes)
            # These rows are the density's own, so each must be left out even if ties are natural.
            self.density_ = replace(density, discrete=False)

    def _fit_density(self, x: Matrix, y: np.ndarray, codes: np.ndarray) -> KernelDensity:
        numbers = known_numbers(self.classes_, y)
        if len(absent := self.classes_[np.bincount(numbers, minlength=len(self.classes_)) == 0]):
            raise CautiousError(
                f"the gate needs rows of every class; add some of {listing(absent)}."
            )
        device = scoring_device(self.device)
        self.density_ = KernelDensity.fit(
            x, numbers, codes, near_copies=self.near_copies, device=device, seed=self.seed_
        )
        self.log_floor_ = log_floor(self.density_, self.seed_)
        return self.density_

    def _rows(self, x: Any) -> Any:
        if self.estimator_ is None:
            return self._matrix(x)
        if self.density_ is not None:
            self._matrix(x)
        self._check_backbone(x, reset=False)
        if not count_rows(x):
            raise CautiousError("there are no rows; give some.")
        return x if isinstance(x, Matrix) else indexable(x)[0]

    def _batch_size(self, rows: Any) -> int:
        if self.density_ is not None:
            return self.density_.batch_size
        on_gpu = isinstance(rows, Tensor) and rows.is_cuda
        return max(128, min(65_536, _BATCH_VALUES * (64 if on_gpu else 1) // len(self.classes_)))

    def _slice(self, rows: Any, block: slice) -> Any:
        return read_outputs(rows, block) if self.estimator_ is None else read_rows(rows, block)

    def _output(self, result: Tensor, x: Any) -> Any:
        if self.estimator_ is None and isinstance(x, Tensor):
            fits = not (x.is_mps and result.dtype == torch.float64)
            return (result if fits else result.float()).to(x.device)
        return super()._output(result, x)

    def _scored(self, rows: Any, totals: Tensor | None = None) -> Scored:
        density = self.density_
        if density is not None and totals is None:
            totals = density.log_density(density.space.encode(as_matrix(rows))).logsumexp(1).cpu()
        if self.estimator_ is None:
            p = as_probabilities(rows, self.outputs_, checked=self.outputs == "auto")
        else:
            p = to_tensor(np.asarray(self.estimator_.predict_proba(rows)))
            if not p.sum().isfinite():
                raise CautiousError("the estimator gave NaN probabilities; check its inputs.")
        if self.conformity_ == "lac":
            return Scored(
                p, p if totals is None else scores.gated(p, totals, self.log_floor_), totals
            )
        if self.conformity_ == "margin":
            return Scored(p, scores.margin(p), None)
        draws = row_draws(rows, self.seed_, "adaptive").to(p.device) if self.randomize else None
        penalty = self.raps_penalty if self.conformity_ == "raps" else 0.0
        return Scored(p, scores.adaptive(p, draws, penalty, self.raps_free), None)


def _numbers_in(x: Any) -> Matrix | None:
    """`x` if it is a full table of numbers, in which near-copies can be looked for."""
    try:
        matrix = as_matrix(x)
    except (CautiousError, TypeError):
        return None
    return matrix if isinstance(matrix, LazyRows) or np.isfinite(to_numpy(matrix)).all() else None


def _column_labels(given: Any, columns: Any, y: np.ndarray, width: int) -> np.ndarray:
    """The labels of precomputed columns."""
    present = np.unique(y)
    if given is None and columns is not None and set(present.tolist()) <= set(columns):
        given = list(columns)
    if given is not None:
        labels = as_labels(given, width, "classes")
        if len(np.unique(labels)) < width:
            raise CautiousError("classes repeats a label; give one for each column.")
        return labels
    if len(present) == width:
        return present
    if present.dtype.kind in "iuf" and 0 <= present[0] <= present[-1] < width:
        return np.arange(width)
    raise CautiousError(
        f"there are {width} columns and {len(present)} distinct labels, which are not column "
        "numbers; name the columns' labels with classes=."
    )
