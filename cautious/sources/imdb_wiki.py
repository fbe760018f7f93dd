"""IMDB-Wiki's face crops (Rothe et al. 2016), from `imdb.mat` and `wiki.mat`."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from cautious._base.errors import CautiousError, cause
from cautious.sources.celeba import DEFAULT_ATTRIBUTE, label_of
from cautious.sources.source import Source

_MIN_FACE_SCORE = 1.0
_MAX_AGE = 100
_MIN_SIDE = 8
_SMALL_FILE_BYTES = 2048


def find(path: Path) -> list[Path]:
    """The .mat files that `path` is or holds."""
    if path.suffix.lower() == ".mat":
        return [path]
    places = (
        path / inside / f"{part}.mat"
        for part in ("imdb", "wiki")
        for inside in ("", f"{part}_crop")
    )
    return [place for place in places if place.is_file()]


def read(path: Path, files: list[Path], attribute: str | None = None) -> Source:
    """Crops with one clear face, a known gender and a possible age, labelled as CelebA's `Male`."""
    if attribute and attribute.lower() not in ("male", "gender"):
        raise CautiousError(
            f"IMDB-Wiki has no label {attribute!r}, only gender; leave out --label."
        )
    root = path if path.is_dir() else path.parent
    rows = [
        (
            (file.parent / name).relative_to(root).as_posix(),
            label_of(DEFAULT_ATTRIBUTE, male),
            person,
        )
        for file in files
        for name, male, person in _usable(file)
        if not _is_placeholder(file.parent / name)
    ]
    names, labels, people = ([row[column] for row in rows] for column in range(3))
    return Source.of(
        str(root), names, [os.path.join(root, name) for name in names], label=labels, person=people
    )


def _usable(file: Path) -> list[tuple[str, bool, str]]:
    from scipy.io import loadmat

    try:
        contents = loadmat(file)
        record = contents["imdb" if "imdb" in contents else "wiki"][0, 0]
        born, taken, gender, score, second = (
            record[name][0].astype(np.float64)
            for name in ("dob", "photo_taken", "gender", "face_score", "second_face_score")
        )
        paths, people = (
            ["".join(cell.ravel()).strip() for cell in record[name][0]]
            for name in ("full_path", "name")
        )
        # `dob` counts days from the year 0, and a photograph is dated to 1 July.
        age = np.floor(taken + 0.5 - born / 365.2425)
        one_face = np.isfinite(score) & (score >= _MIN_FACE_SCORE) & ~(second > 0)
        kept = one_face & np.isin(gender, (0, 1)) & (age >= 0) & (age <= _MAX_AGE)
        return [
            (paths[at].lstrip("/"), bool(gender[at]), people[at]) for at in np.flatnonzero(kept)
        ]
    except Exception as error:  # loadmat raises many kinds.
        raise CautiousError(
            f"{file} is not IMDB-Wiki's metadata ({cause(error)}); give the imdb.mat or wiki.mat "
            "that comes with the crops."
        ) from error


def _is_placeholder(file: Path) -> bool:
    """Broken crops are valid JPEGs of one pixel. Unreadable files stay, to be reported."""
    try:
        if file.stat().st_size > _SMALL_FILE_BYTES:
            return False
        with Image.open(file, formats=["JPEG"]) as image:
            return min(image.size) < _MIN_SIDE
    except (OSError, Image.DecompressionBombError):
        return False
