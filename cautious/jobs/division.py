"""Which of a labelled `FeatureSet`'s rows fit a model, which calibrate it and which test it."""

from dataclasses import dataclass, replace

import numpy as np

from cautious._base.errors import CautiousError, check_share, listing, warn
from cautious.density.data_kind import decide_kind
from cautious.features.feature_set import FeatureSet
from cautious.features.patches import without_patches
from cautious.kin.groups import as_groups
from cautious.kin.kin import Kin
from cautious.kin.sites import as_sites, sought_within
from cautious.kin.splits import set_aside
from cautious.model.corpus import Given
from cautious.model.model import Model
from cautious.model.settings import Settings
from cautious.sources import imagenet
from cautious.sources.provenance import by_person, drawn_at_random
from cautious.sources.source import LABEL, TEST, TRAIN, TRAINED, VAL, Source


@dataclass(frozen=True)
class Recipe:
    groups: str | None = None  # The column that groups rows.
    test_fraction: float | None = None
    holdout_fraction: float | None = None
    leave_one_out: bool = False  # Thresholds from the training rows, even beside a val split.
    by: str | None = None  # The column of the sites.

    def following(self, model: Model) -> "Recipe":
        """With the model's columns, where it names none."""
        notes = model.notes
        return replace(
            self, groups=self.groups or notes.group_column, by=self.by or notes.site_column
        )


@dataclass(frozen=True)
class Division:
    train: FeatureSet
    holdout: FeatureSet | None
    test: FeatureSet | None

    @property
    def caveat(self) -> str | None:
        return caveat((self.train if self.holdout is None else self.holdout).source)


def split_for(source: Source, *wanted: str) -> np.ndarray:
    """(n,) bool: the first of the `wanted` splits that has labels, or everything if none has."""
    splits, labelled = source.splits(), source.labelled()
    found = (splits == name for name in wanted if ((splits == name) & labelled).any())
    drawn = drawn_at_random(source)  # In a table from `label`, only those are a fair test.
    return next(found, np.ones(len(source), dtype=bool) if drawn is None else drawn)


def listed_among(source: Source, chosen: np.ndarray) -> np.ndarray:
    """`chosen`, without those that the data itself says have no label."""
    kept = chosen.copy()
    kept[chosen] = source.select(chosen).listed()
    return kept


def holdout_rows(source: Source) -> np.ndarray:
    """(n,) bool: of data that is given as a holdout, the val split if it has one."""
    return listed_among(source, split_for(source, VAL))


def fitting_rows(source: Source) -> np.ndarray:
    """(n,) bool: all but a test split that stands beside other rows, and a stray folder that has
    none of the classes. A model's own labels teach nothing.
    """
    if (own := by_person(source)) is not None:
        return own
    splits, labels = source.splits(), source.column(LABEL)
    odd = ~np.isin(splits, [TRAIN, VAL, TEST, ""]) & (len(np.unique(splits)) > 1)
    if odd.any():
        names = listing(map(repr, np.unique(splits[odd]).tolist()))
        if odd.all() or np.isin(labels[odd & source.labelled()], labels[~odd]).any():
            raise CautiousError(
                f"the data has a split named {names}, which could be meant for fitting or not; "
                "name each split train, val (or holdout) or test, or move it away. If it holds "
                "masks, name those with --masks."
            )
        warn(f"{names} stands beside the splits and has none of their classes, so it is not used.")
    return listed_among(source, ~odd & ((splits != TEST) | (splits[~odd] == TEST).all()))


def has_test(source: Source) -> bool:
    return by_person(source) is None and not split_for(source, TEST).all()


def divide(
    data: FeatureSet, holdout: FeatureSet | None, recipe: Recipe, settings: Settings, has_test: bool
) -> Division:
    """A val split sets the thresholds: half of it, unless the data also `has_test` split."""
    if (drawn := drawn_at_random(data.source)) is not None:
        if recipe.test_fraction or recipe.holdout_fraction:
            raise CautiousError(
                "a table from label has its own random rows; leave out the fraction."
            )
        if holdout is None and settings.wraps:
            return Division(data.rows(~drawn & data.source.labelled()), data.rows(drawn), None)
        return Division(
            data if holdout is None else data.rows(data.source.labelled()), holdout, None
        )
    in_val = data.source.splits() == VAL
    fraction = recipe.holdout_fraction
    if in_val.any() and not in_val.all():
        val, data = data.rows(in_val), data.rows(~in_val)
        if holdout is None and not recipe.leave_one_out and val.source.labelled().any():
            holdout, fraction = val, fraction or (1 if has_test else 0.5)
    test = None
    if recipe.test_fraction is not None:
        share = check_share("test fraction", recipe.test_fraction)
        data, test = _part(data, share, arguments(data, recipe), settings)
    if holdout is not None:
        holdout = share_of(holdout, fraction, recipe, settings)
    elif fraction is not None:
        data, holdout = _part(data, fraction, arguments(data, recipe), settings)
    return Division(data, holdout, test)


def arguments(
    data: FeatureSet, needed: Recipe, wanted: Recipe | None = None, strangers: bool = False
) -> Given:
    """With the columns that are `needed`, and those that are `wanted` if the data has them."""
    source, wanted = data.source, wanted or needed
    groups = column(source, needed.groups, wanted.groups, "groups")
    sites = column(source, needed.by, wanted.by, "sites")
    if strangers or by_person(source) is not None:  # There, a blank says that no class fits.
        labels = np.where(source.labelled() & (not strangers), source.column(LABEL), np.array(None))
    else:
        labels = source.labels()
    return Given(data.features, labels, groups, source.files(), sites)


def column(source: Source, needed: str | None, wanted: str | None, what: str) -> np.ndarray | None:
    name = needed or (wanted if wanted and source.has_column(wanted) else None)
    return source.groups(name, what) if name else None


def sites_of(source: Source, by: str | None, model: Model) -> np.ndarray | None:
    """From the column `by`, or else from the model's own if the data has it."""
    return column(source, by, model.notes.site_column, "sites")


def share_of(
    holdout: FeatureSet, fraction: float | None, recipe: Recipe, settings: Settings
) -> FeatureSet:
    """The rows of a holdout that set the thresholds."""
    holdout = _untrained(holdout)
    if fraction is None or fraction == 1:
        return holdout
    return _part(holdout, fraction, arguments(holdout, Recipe(), recipe), settings)[1]


def caveat(calibration: Source) -> str | None:
    """Why thresholds from these rows carry no guarantee, if they carry none."""
    if not imagenet.mostly_training_images(calibration):
        return None
    return (
        "Coverage is not guaranteed: the thresholds come from ImageNet training images, which a "
        "pretrained backbone has seen. Calibrate on validation images with --holdout."
    )


def _part(
    data: FeatureSet, fraction: float, given: Given, settings: Settings
) -> tuple[FeatureSet, FeatureSet]:
    """The rest, and a seeded `fraction` of each class, with kin kept on one side."""
    fraction, (x, y, groups, _, by) = check_share("holdout fraction", fraction), given
    x, classes = without_patches(x), np.unique(y, return_inverse=True)[1]
    kind = decide_kind(x, classes, settings.normalize)
    sought = sought_within(as_sites(by, len(y)), x, classes, settings.kin, kind)
    aside = set_aside(Kin.find(x, classes, as_groups(groups, len(y)), sought, kind), fraction)
    if not aside.any():
        raise CautiousError(
            f"a fraction of {fraction} sets no row or group aside; raise it, or add data."
        )
    return data.rows(~aside), data.rows(aside)


def _untrained(holdout: FeatureSet) -> FeatureSet:
    """Without the images that the backbone was trained on. If all are, the model refuses."""
    trained = holdout.source.column(TRAINED) != ""
    if not trained.any() or trained.all():
        return holdout
    warn(f"{trained.sum():,} images that the backbone was trained on were left out of the holdout.")
    return holdout.rows(~trained)
