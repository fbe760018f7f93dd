"""Real features and photographs from `CAUTIOUS_DATA`, and synthetic rows made from them."""

import os
from pathlib import Path

import numpy as np

from cautious.features import store
from cautious.sources.source import Source

DATA = Path(os.environ.get("CAUTIOUS_DATA", "../shared/data"))


def features(name):
    with np.load(DATA / "features" / f"{name}.npz") as file:
        return file["features"], file["labels"]


def real_sets():
    """name: (training rows, holdout or None, test rows)."""
    holdouts = {"cifar80": None, "imagenet20": features("imagenet20_holdout")}
    return {
        name: (features(f"{name}_train"), held, features(f"{name}_test"))
        for name, held in holdouts.items()
    }


def coverage(model, sets, labels):
    return sets[np.arange(len(labels)), np.searchsorted(model.classes_, labels)].mean()


class Synthetic:
    """A centre from `imagenet1000` plus a mix of four within-class residuals from
    `imagenet20_train`. Beyond 1,000 classes a centre is the mean of two. For speed and memory only.
    """

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.centres = features("imagenet1000")[0].astype(np.float32)
        rows, labels = features("imagenet20_train")
        self.residuals = rows.astype(np.float32)
        for label in np.unique(labels):
            self.residuals[labels == label] -= self.residuals[labels == label].mean(0)

    def rows(self, classes):
        result = np.empty((len(classes), self.centres.shape[1]), dtype=np.float16)
        for start in range(0, len(classes), 256):
            part = classes[start : start + 256]
            block = (self.centres[part % 1000] + self.centres[(part + part // 1000) % 1000]) / 2
            for picks in self.rng.integers(len(self.residuals), size=(4, len(part))):
                block += self.residuals[picks] * self.rng.choice(
                    np.float32([-0.5, 0.5]), (len(part), 1)
                )
            result[start : start + 256] = block
        return result

    def write_store(self, path, classes, splits=()):
        names = [f"image-{row}.jpg" for row in range(len(classes))]
        source = Source.of(
            "", names, names, label=[f"c{number:05}" for number in classes], split=splits
        )
        keys, shards = np.arange(len(classes)), {}
        for part in np.array_split(keys, min(512, -(-len(keys) // 64))):
            shards[store.write_shard(path, part, self.rows(classes[part]))] = part
        store.write_index(path, source, keys, shards, {}, None)
