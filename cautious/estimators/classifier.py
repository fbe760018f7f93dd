"""The classifier of "Cautious Deep Learning": a density and a conformal threshold per class."""

from typing import Any, Self

from cautious._base.errors import CautiousError
from cautious.conformal.levels import Alpha
from cautious.estimators.base import SetClassifier
from cautious.model import changes
from cautious.model.corpus import Given


class CautiousClassifier(SetClassifier):
    """Label sets from densities fitted to each class, empty for inputs unlike the training rows.

    alpha: the share of true labels that the sets may miss; a number or {label: number}.
    conformity: "fused" multiplies a KDE by a Gaussian for each class, and gives the smallest sets.
        "contrast" scores each class's KDE against the others. "density" scores it alone, so that
        classes do not affect each other.
    per_class: whether coverage holds in every class, or only over all of them. Classes that are
        too small for α share a threshold, and `promises_` says which they are.
    bandwidth: the kernel's h, or "auto".
    normalize: whether rows are scaled to unit length. "auto" does so for embeddings and not for a
        table, and `data_kind_` says which it found.
    n_neighbors: sum only this many rows, proposed by FAISS: an approximation for large data.
    novelty_level: a row with a novelty p-value up to this is never answered automatically.
    max_error_rate, rate_confidence: an error rate for `decide` and `predict_with_reject` to keep
        when they are given no budget, and the `confidence` with which to keep it.
    near_copies: "auto" finds how close copies are. With a number, rows whose whitened cosine is
        over 1 minus it are copies as well. With 0, only equal rows are.
    shoots: whether rows are also judged without their looser look-alikes. "auto" does so, with a
        warning, if the rows seem to have been taken in shoots.
    min_class_size: classes with fewer rows to calibrate on are left out, and listed in
        `left_out_classes_`. The model keeps their rows, for an `update` that brings enough.
    """

    def __init__(
        self,
        alpha: Alpha = 0.1,
        *,
        conformity: str = "fused",
        per_class: bool = True,
        bandwidth: float | str = "auto",
        normalize: bool | str = "auto",
        n_neighbors: int | None = None,
        novelty_level: float = 0.05,
        max_error_rate: float | None = None,
        rate_confidence: float | None = None,
        near_copies: float | str = "auto",
        shoots: bool | str = "auto",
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
        self.max_error_rate = max_error_rate
        self.rate_confidence = rate_confidence
        self.near_copies = near_copies
        self.shoots = shoots
        self.min_class_size = min_class_size
        self.device = device
        self.random_state = random_state

    @property
    def left_out_classes_(self) -> list[Any]:
        return list(self.model_.notes.left_out_classes)

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        holdout: tuple[Any, ...] | None = None,
        paths: Any = None,
        by: Any = None,
        holdout_by: Any = None,
    ) -> Self:
        """Fit the densities and set the thresholds by leave-one-out.

        X: (n, n_features); y: (n,) labels; groups: (n,) names of what rows have in common, such
        as a person or a video. `holdout=(X, y)` or `(X, y, groups)` does what a later
        `calibrate` would, and skips the leave-one-out pass. `paths`, (n,) image files, are kept
        for `explain` and the report. `by`, (n,) sites, gives each site the promises for itself, and
        `holdout_by` names the holdout's.
        """
        given, held = Given(X, y, groups, paths, by), Given.held(holdout, holdout_by)
        self.model_ = changes.fit(self._settings(), self._policy(), given, held)
        return self

    def calibrate(self, X: Any, y: Any, groups: Any = None, *, by: Any = None) -> Self:
        """Set the thresholds from a holdout, which the model keeps. The guarantee is then exact.

        A row labelled None, or with a label that the model lacks, is a stranger: any answer to it
        counts against an error budget.
        """
        settings, given = self._settings(), Given(X, y, groups, None, by)
        return self._change(lambda model: changes.calibrate(model, settings, given))

    def add_class(
        self,
        label: Any,
        X: Any,
        groups: Any = None,
        *,
        holdout: Any = None,
        holdout_groups: Any = None,
        alpha: float | None = None,
        paths: Any = None,
        by: Any = None,
        holdout_by: Any = None,
    ) -> Self:
        """Add a class with the rows `X`, keeping the bandwidth, the scaling and the covariance.

        A model that was calibrated on a holdout needs `holdout` rows of the new class, and one
        with groups needs its `groups`. `alpha` gives the class a level of its own. `classes_`
        stays sorted.
        """
        if holdout is None and holdout_groups is not None:
            raise CautiousError("there are holdout_groups and no holdout; give both or neither.")
        given = Given(X, None, groups, paths, by)
        held = None if holdout is None else Given(holdout, None, holdout_groups, None, holdout_by)
        return self._change(lambda model: changes.add_class(model, label, given, held, alpha))

    def update(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        random_sample: Any = False,
        paths: Any = None,
        by: Any = None,
    ) -> Self:
        """Learn from more rows, of these classes or of new ones. Rows that it has are skipped.

        The new rows help to set the thresholds only if they are a `random_sample` of the inputs,
        which is one bool or one for each row. Cases that were picked for being hard are not. For a
        model with groups, such a sample needs its `groups`. A removed class stays out. A row
        labelled None is a stranger, and teaches the model to turn away its like.
        """
        given = Given(X, y, groups, paths, by)
        return self._change(lambda model: changes.update(model, given, random_sample)[0])

    def remove_class(self, label: Any) -> Self:
        """Remove a class, and bring the stored calibration up to date. If the class shaped the
        fused head's covariance, that is estimated again from the rows that the model holds.
        """
        return self._change(lambda model: changes.remove_class(model, label))
