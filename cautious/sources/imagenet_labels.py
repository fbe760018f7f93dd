"""ImageNet's metadata: the classes' names, and the labels of the validation images."""

import io
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, cause
from cautious.sources.table import read_table

_DEVKIT = "ILSVRC2012_devkit_t12"
_META, _TRUTH = "meta.mat", "ILSVRC2012_validation_ground_truth.txt"
_SOLUTION = "LOC_val_solution.csv"
_INSIDE = ("", f"{_DEVKIT}/data", f"{_DEVKIT}/{_DEVKIT}/data", "devkit/data", "data")


@cache
def class_names() -> dict[str, str]:
    """The first name of each of the 1,000 wnids."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return {wnid: info.label_name_to_description(wnid).split(",")[0] for wnid in info.label_names()}


def validation_labels(near: Path) -> dict[int, str]:
    """Each validation image's wnid by its number, from the devkit or the Kaggle file closest to
    `near`; empty if there is none.
    """
    near = near.absolute()
    for folder in (near, *near.parents[:4]):
        try:
            for data in (folder / inside for inside in _INSIDE):
                if (data / _META).is_file() and (data / _TRUTH).is_file():
                    return from_devkit((data / _META).read_bytes(), (data / _TRUTH).read_bytes())
            if (packed := folder / f"{_DEVKIT}.tar.gz").is_file():
                with tarfile.open(packed) as tar:
                    files = (tar.extractfile(f"{_DEVKIT}/data/{name}") for name in (_META, _TRUTH))
                    return from_devkit(*(file.read() for file in files if file))
            if (folder / _SOLUTION).is_file():
                return from_kaggle(folder / _SOLUTION)
        except CautiousError:
            raise
        except Exception as error:  # tarfile, gzip and loadmat each have kinds of their own.
            raise CautiousError(
                f"the ImageNet labels in {folder} are damaged ({cause(error)}); fetch them again."
            ) from error
    return {}


def from_devkit(meta: bytes, truth: bytes) -> dict[int, str]:
    """The ground truth holds the devkit's own ids, which are not the class indices."""
    from scipy.io import loadmat

    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnids = dict(
        zip(synsets["ILSVRC2012_ID"].astype(np.int64).tolist(), synsets["WNID"], strict=True)
    )
    return {number: str(wnids[int(entry)]) for number, entry in enumerate(truth.split(), 1)}


def from_kaggle(path: Path) -> dict[int, str]:
    columns = read_table(path, ["imageid"]).columns
    rows = zip(columns["imageid"], columns["predictionstring"], strict=True)
    return {int(name.rpartition("_")[2][:8]): boxes.split()[0] for name, boxes in rows}
