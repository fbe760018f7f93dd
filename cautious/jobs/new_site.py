"""What to expect at a site that a model has not met, by leaving each of its sites out in turn."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from cautious._base.errors import CautiousError, CautiousWarning
from cautious.evaluation.metrics import Figures, evaluation
from cautious.features.feature_set import FeatureSet
from cautious.jobs.division import Division
from cautious.kin.sites import as_sites
from cautious.model.model import Model

_FITS, _ROWS = 8, 20_000  # More sites are left out several at a time, and more rows are sampled.


def left_out_in_turn(
    fit: Callable[[Division], Model], parts: Division, column: str
) -> dict[str, Figures]:
    """As the `sites` of `evaluate`. A site is missing if no model can be made without it."""

    def sites(data: FeatureSet) -> np.ndarray:
        return as_sites(data.source.column_named(column), len(data))

    def without(data: FeatureSet, names: np.ndarray) -> FeatureSet:
        return _sample(data, ~np.isin(sites(data), names))

    tested = parts.train if parts.holdout is None else parts.holdout
    found: dict[str, Figures] = {}
    known = np.setdiff1d(sites(tested), [""])
    for names in (
        known[first::_FITS] for first in range(min(len(known), _FITS) * (len(known) > 1))
    ):
        with warnings.catch_warnings(), suppress(CautiousError):
            warnings.simplefilter("ignore", CautiousWarning)
            holdout = None if parts.holdout is None else without(parts.holdout, names)
            model = fit(Division(without(parts.train, names), holdout, None))
            rows = _sample(tested, np.isin(sites(tested), names))
            found |= evaluation(model, rows.features, rows.labels, by=sites(rows)).figures["sites"]
    return dict(sorted(found.items()))


def _sample(data: FeatureSet, chosen: np.ndarray) -> FeatureSet:
    places = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_ROWS]
    return data.rows(np.isin(np.arange(len(data)), places))
