"""Features in an .npz file: `features`, and optionally `labels`, `paths` and other columns."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from cautious._base.errors import CautiousError, cause, listing
from cautious.features.feature_set import FeatureSet
from cautious.sources.source import LABEL, Source, objects

MAX_NPZ_BYTES = 64 << 30


def read_npz(path: Path) -> FeatureSet:
    try:
        with ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_NPZ_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_NPZ_BYTES >> 30} GB")
        with np.load(path, allow_pickle=False) as file:
            arrays = {name.lower(): np.asarray(file[name]) for name in file.files}
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own.
        raise CautiousError(
            f"could not read {path} ({cause(error)}); save plain arrays, with labels as str or "
            "int, by numpy.savez(path, features=..., labels=...)."
        ) from error
    features = arrays.get("features", np.empty(0))
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not features.size:
        raise CautiousError(
            f"{path} has no array 'features' of (rows, columns) numbers, only {listing(arrays)}; "
            "save it by numpy.savez(path, features=..., labels=...)."
        )
    columns = {}
    for name, values in arrays.items():
        if name != "features" and values.shape in ((len(features),), (len(features), 1)):
            columns[name] = (
                np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
            ).ravel()
        elif name in ("labels", "paths"):
            raise CautiousError(
                f"{path} has {name} of shape {values.shape} for {len(features):,} rows; "
                "give one for each row."
            )
    if "labels" in columns:
        columns[LABEL] = columns.pop("labels")
    folder = "" if "paths" in columns else None  # Where they start from is not known.
    names = objects(columns.pop("paths", np.arange(len(features))).astype(str).tolist())
    return FeatureSet(features, Source("", names, columns, None, {}, str(path), folder), {})
