"""Sites that users name, such as a camera or a shop. Unlike a group, a site is many inputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from cautious._base.arrays import by_class, to_numpy
from cautious._base.errors import CautiousError
from cautious._base.inputs import some_rows
from cautious.density.data_kind import DataKind
from cautious.kin.kin import Kin, KinSettings

MAX_NAME_LENGTH = 200
_SITES, _ROWS, _FEWEST_ROWS = 16, 8192, 32  # Shoots are sought in so many sites, of so many rows.


def as_sites(by: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) texts, from one site or one for each row. None, NaN and "" are no site: ""."""
    values = np.asarray(by, dtype=object) if isinstance(by, list | tuple) else to_numpy(by)
    if values.shape not in ((), (n_rows,), (n_rows, 1)):
        raise CautiousError(
            f"by has shape {values.shape} for {n_rows:,} rows; give one site, or one for each row."
        )
    given = values.ravel().tolist()
    if not all(isinstance(site, str | bytes) or not np.iterable(site) for site in given):
        raise CautiousError("by holds lists; give one name or number for each row.")
    names = {site: _name(site) for site in set(given)}
    if max(map(len, names.values()), default=0) > MAX_NAME_LENGTH:
        raise CautiousError(f"a site's name has over {MAX_NAME_LENGTH} characters; shorten it.")
    return np.broadcast_to(np.array([names[site] for site in given], dtype=str), n_rows)


def _name(site: Any) -> str:
    if site is None or (not isinstance(site, str) and str(site) in ("nan", "<NA>", "NaT")):
        return ""
    if isinstance(site, float | np.floating) and float(site).is_integer():
        return str(int(site))
    return (site.decode(errors="replace") if isinstance(site, bytes) else str(site)).strip()


def sought_within(
    sites: np.ndarray, x: Any, classes: np.ndarray, settings: KinSettings, kind: DataKind | None
) -> KinSettings:
    """With the question of shoots settled inside each site, since a site looks like one itself."""
    if settings.shoots != "auto" or not (sites != "").any():
        return settings
    members = sorted(by_class(np.unique(sites, return_inverse=True)[1]), key=len, reverse=True)
    for rows in members[:_SITES]:
        # Whole classes, because a sample of a shoot would not look like one.
        rows = np.sort(rows[np.argsort(classes[rows], kind="stable")][:_ROWS])
        own, none = np.unique(classes[rows], return_inverse=True)[1], np.zeros_like(rows)
        if (
            len(rows) >= _FEWEST_ROWS
            and Kin.find(some_rows(x, rows), own, none, settings, kind).shoots
        ):
            return replace(settings, shoots=True)
    return replace(settings, shoots=False)
