"""The ways in: images, a feature store or an .npz file, each as a `FeatureSet`."""

import os
from pathlib import Path

import numpy as np

from cautious._base.errors import CautiousError, listing, warn
from cautious._base.feature_array import with_backbone
from cautious.features import store
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.extraction import run
from cautious.features.feature_set import FeatureSet
from cautious.features.npz import read_npz
from cautious.features.spec import BackboneSpec
from cautious.sources import imagenet
from cautious.sources.detect import Images, read_labelled
from cautious.sources.levels import at_level
from cautious.sources.source import Layout, Source


def extract(
    images: Images,
    output: str | os.PathLike[str] | None = None,
    *,
    backbone: str | BackboneSpec | None = None,
    weights: str | Path | None = None,
    size: int | None = None,
    resize: str | None = None,
    patches: bool | None = None,
    precision: str = "auto",
    device: str = "auto",
    label: str | None = None,
    label_level: str | None = None,
    image_folder: str | os.PathLike[str] | None = None,
    masks: str | None = None,
    overwrite: bool = False,
) -> FeatureSet:
    """The `features`, `labels` and `paths` of a folder, a table, or a list of paths or PIL images.

    output: a feature store to write or resume; without one, features are float32 in memory.
    backbone: "dinov2", "dinov2-base", a timm name, or a model's `backbone_`.
    weights: a local file for it. size: the side of its input, in pixels.
    resize: "squash" (the default) or "pad" keeps the whole frame; "crop" does as the weights ask.
    patches: add the features of every patch, with which a model sees a small defect. It needs a
        vision transformer, and such rows are float16.
    precision: "int8" is fastest on most CPUs. Its features cannot be mixed with any others.
    label: the column of a table that holds the labels.
    label_level: "second" or "leaf" if that folder is an image's class, and not its first.
    image_folder: where a table's images are, if not in or below its own folder.
    masks: a pattern for files that are no photos, such as "*_mask.jpg"; or "none".

    Images that cannot be read have no row; a warning and `unreadable` list them.
    """
    source = at_level(read_labelled(images, Layout(label, image_folder, masks)), label_level)
    if source.obstacle:
        warn(source.obstacle)
    if imagenet.mostly_training_images(source):
        warn(
            "these are ImageNet training images, which a pretrained backbone has seen; set the "
            "thresholds on validation images (holdout=), or coverage is not guaranteed."
        )
    name, like = (None, backbone) if isinstance(backbone, BackboneSpec) else (backbone, None)
    choice = BackboneChoice(name, weights, resize, precision, device, like, size, patches)
    network = Encoder(
        choice if output is None or overwrite else store.following(Path(output), choice)
    )
    if output is None:
        result = in_memory(source, network)
        store.check_readable(source, result.problems)
    else:
        store.write_store(Path(output), source, network, overwrite)
        result = store.open_store(Path(output))
    if result.problems:
        described = (f"{path} ({reason})" for path, reason in result.unreadable)
        warn(f"{len(result.problems):,} images could not be read: {listing(described, 3)}.")
    return result


def read_features(path: str | os.PathLike[str]) -> FeatureSet:
    """A feature store, whose rows stay on disk, or an .npz file with `features` and `labels`."""
    path = Path(path)
    if not holds_features(path):
        raise CautiousError(f"{path} is no feature store or .npz file; make one with extract.")
    return store.open_store(path) if path.is_dir() else read_npz(path)


def holds_features(path: Path) -> bool:
    return store.is_store(path) or (path.suffix.lower() == ".npz" and path.is_file())


def in_memory(source: Source, backbone: Encoder) -> FeatureSet:
    assert source.locations is not None
    features, count, problems = np.empty((0, 0), dtype=np.float32), 0, {}
    for position, result in enumerate(run(backbone, source.locations)):
        if isinstance(result, str):
            problems[position] = result
            continue
        if not count:
            dtype = np.float16 if backbone.spec.patches else np.float32
            features = np.empty((len(source), len(result)), dtype=dtype)
        features[count] = result
        count += 1
    return FeatureSet(
        with_backbone(features[:count], backbone.spec), backbone.marked(source), problems
    )
