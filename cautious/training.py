"""From a labelled `FeatureSet` to a calibrated model: which rows fit, calibrate and test it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cautious._base.errors import CautiousError, check_share, listing, warn
from cautious.density.copies import NEAR_COPY
from cautious.estimators.inputs import as_groups
from cautious.estimators.split import clusters, set_aside
from cautious.features.feature_set import FeatureSet
from cautious.sources import imagenet
from cautious.sources.source import LABEL, SPLIT, TEST, TRAIN, TRAINED, VAL, Source


@dataclass(frozen=True)
class Recipe:
    groups: str | None = None  # The column that groups rows.
    test_fraction: float | None = None
    holdout_fraction: float | None = None
    leave_one_out: bool = False  # Thresholds from the training rows, even beside a val split.
    seed: int = 0
    near_copies: float = NEAR_COPY


@dataclass(frozen=True)
class Division:
    train: FeatureSet
    holdout: FeatureSet | None
    test: FeatureSet | None


def split_for(source: Source, *wanted: str) -> np.ndarray:
    """(n,) bool: the first of the `wanted` splits that has labels, or everything if none has."""
    splits, labelled = source.column(SPLIT), source.labelled()
    found = (splits == name for name in wanted if ((splits == name) & labelled).any())
    return next(found, np.ones(len(source), dtype=bool))


def fitting_rows(source: Source) -> np.ndarray:
    """(n,) bool: all but a test split that stands beside a training split."""
    splits = source.column(SPLIT)
    return (splits != TEST) | ~(splits == TRAIN).any()


def has_test(source: Source) -> bool:
    return not split_for(source, TEST).all()


def labels_of(source: Source) -> np.ndarray:
    if len(loose := source[~source.labelled()].paths()) or not len(source):
        raise CautiousError(
            f"{len(loose):,} inputs have no label ({listing(loose, 2)}); put each image in a "
            "folder named for its class, or give a table with a label column (--label names "
            "another) or an .npz with labels."
        )
    return source.columns[LABEL]


def divide(
    data: FeatureSet, holdout: FeatureSet | None, recipe: Recipe, has_test: bool
) -> Division:
    """A val split sets the thresholds: half of it, unless the data also `has_test` split."""
    in_val = data.source.column(SPLIT) == VAL
    fraction = recipe.holdout_fraction
    if in_val.any() and not in_val.all():
        val, data = data.rows(in_val), data.rows(~in_val)
        if holdout is None and not recipe.leave_one_out and val.source.labelled().any():
            holdout, fraction = val, fraction or (1 if has_test else 0.5)
    test = None
    if recipe.test_fraction is not None:
        data, test = part(data, check_share("test fraction", recipe.test_fraction), recipe)
    if holdout is not None:
        holdout = _share_of(holdout, fraction, recipe)
    elif fraction is not None and not recipe.leave_one_out:
        data, holdout = part(data, fraction, recipe)
    return Division(data, holdout, test)


def part(data: FeatureSet, fraction: Any, recipe: Recipe) -> tuple[FeatureSet, FeatureSet]:
    """The rest, and a seeded `fraction` of each class, with near-copies and groups kept whole."""
    x, y, groups = arguments(data, recipe.groups)
    classes = np.unique(y, return_inverse=True)[1]
    cluster = clusters(x, classes, as_groups(groups, len(y)), recipe.near_copies)
    aside = set_aside(
        classes, cluster, check_share("holdout fraction", fraction), recipe.seed % 2**32
    )
    if not aside.any():
        raise CautiousError(
            f"a fraction of {fraction} sets no row or group aside; raise it, or add data."
        )
    return data.rows(~aside), data.rows(aside)


def arguments(data: FeatureSet, groups: str | None) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """`x, y, groups` for an estimator."""
    return data.features, labels_of(data.source), data.source.groups(groups) if groups else None


def fit(model: Any, division: Division, recipe: Recipe) -> None:
    held = division.holdout
    holdout = None if held is None else holdout_arguments(held, recipe.groups)
    model.fit(
        *arguments(division.train, recipe.groups),
        holdout=holdout,
        paths=division.train.source.files(),
    )
    model.class_names_ = division.train.source.class_names
    model.caveat_ = caveat(division.train if held is None else held)


def recalibrate(model: Any, holdout: FeatureSet, recipe: Recipe) -> None:
    holdout = _share_of(holdout, recipe.holdout_fraction, recipe)
    model.calibrate(*arguments(holdout, recipe.groups))
    model.caveat_ = caveat(holdout)


def class_rows(source: Source, label: str) -> np.ndarray:
    """(n,) bool: the rows labelled `label`; or all, in a folder of that name or of one class."""
    labels = source.column(LABEL).astype(str)
    if (labels == label).any():
        return labels == label
    if len(others := np.unique(labels)) > 1 and Path(source.root).name != label:
        raise CautiousError(
            f"the data holds several classes ({listing(filter(None, others), 3)}) and none is "
            f"{label!r}; correct the label, or put the new class's images in a folder of that name."
        )
    return np.ones(len(source), dtype=bool)


def add_class(
    model: Any,
    label: Any,
    data: FeatureSet,
    holdout: FeatureSet | None,
    groups: str | None,
    alpha: float | None,
) -> None:
    model.add_class(
        label,
        data.features,
        data.source.groups(groups) if groups else None,
        holdout=None if holdout is None else holdout.features,
        holdout_groups=None if holdout is None else _groups_if_any(holdout, groups),
        alpha=alpha,
        paths=data.source.files(),
    )
    model.class_names_ = data.source.class_names | model.class_names_
    model.caveat_ = model.caveat_ or caveat(data if holdout is None else holdout)


def holdout_arguments(
    data: FeatureSet, groups: str | None
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    return data.features, labels_of(data.source), _groups_if_any(data, groups)


def _share_of(holdout: FeatureSet, fraction: float | None, recipe: Recipe) -> FeatureSet:
    """The rows of a holdout that set the thresholds."""
    holdout = _untrained(holdout)
    return holdout if fraction in (None, 1) else part(holdout, fraction, recipe)[1]


def _untrained(holdout: FeatureSet) -> FeatureSet:
    """Without the images that the backbone was trained on. If all are, the model refuses."""
    trained = holdout.source.column(TRAINED) != ""
    if not trained.any() or trained.all():
        return holdout
    warn(f"{trained.sum():,} images that the backbone was trained on were left out of the holdout.")
    return holdout.rows(~trained)


def _groups_if_any(holdout: FeatureSet, groups: str | None) -> np.ndarray | None:
    """A holdout may lack the groups that the training rows have."""
    return holdout.source.groups(groups) if groups and holdout.source.has_column(groups) else None


def caveat(calibration: FeatureSet) -> str | None:
    """Why thresholds from these rows carry no guarantee, if they carry none."""
    if not imagenet.mostly_training_images(calibration.source):
        return None
    return (
        "Coverage is not guaranteed: the thresholds come from ImageNet training images, which a "
        "pretrained backbone has seen. Calibrate on validation images with --holdout."
    )
