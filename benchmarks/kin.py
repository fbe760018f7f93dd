"""Coverage on real features whose training rows are not independent."""

import warnings

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.data import coverage, features
from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe
from cautious._base.text import markdown_table

REPEATS = 20
BACKBONES = {"Inception-v3": "", "DINOv2": "dinov2/"}


def flowers(backbone, copies, columns=None, share=1.0):
    """Half of the photos, a `share` of them with cropped copies, and the other half to test on."""
    (x, y), crops = features(f"{backbone}flowers"), features(f"{backbone}flowers_crops")[0]
    x, n = np.concatenate([x, crops]).astype(np.float32), len(y)
    x = x if columns is None else PCA(columns, random_state=0).fit(x[:n]).transform(x)
    for seed in range(REPEATS):
        train, test = np.split(np.random.default_rng(seed).permutation(n), 2)
        copied = train[: round(share * len(train))]
        rows = np.concatenate([train, *(copied + n * (1 + copy) for copy in range(copies))])
        yield (x[rows], y[rows % n]), (x[test], y[test])


def grocery(backbone):
    yield features(f"{backbone}grocery"), features(f"{backbone}grocery_shifted")


def cell(model, splits):
    results = []
    for train, (x, y) in splits:
        sets = model.fit(*train).predict_set(x)
        results.append([coverage(model, sets, y), sets.sum(1).mean()])
    covered, size = np.mean(results, axis=0)
    spread = np.std(results, axis=0)[0] / max(1, len(results) - 1) ** 0.5
    return f"{covered:.3f}{f' ± {spread:.3f}' if spread else ''}; {size:.2f}"


def run():
    kde, probe = CautiousClassifier, lambda **kin: ConformalClassifier(LinearProbe(), **kin)
    cases = {
        "flowers, no copies": (kde, lambda b: flowers(b, 0)),
        "one crop of each photo": (kde, lambda b: flowers(b, 1)),
        "two crops of each": (kde, lambda b: flowers(b, 2)),
        "two crops of a tenth of them": (kde, lambda b: flowers(b, 2, share=0.1)),
        "one crop, in 32 columns": (kde, lambda b: flowers(b, 1, 32)),
        "two crops, in 32 columns": (kde, lambda b: flowers(b, 2, 32)),
        "one crop, wrapped probe": (probe, lambda b: flowers(b, 1)),
        "two crops, wrapped probe": (probe, lambda b: flowers(b, 2)),
        "grocery, tested on other shoots": (kde, grocery),
    }
    settings = {"": {}, ", `near_copies=0`": {"near_copies": 0}}
    with warnings.catch_warnings(action="ignore", category=CautiousWarning):
        rows = [
            [
                name,
                *(
                    cell(make(**kin), splits(b))
                    for b in BACKBONES.values()
                    for kin in settings.values()
                ),
            ]
            for name, (make, splits) in cases.items()
        ]
    header = [f"{backbone}{setting}" for backbone in BACKBONES for setting in settings]
    return markdown_table(["coverage; set size at α = 0.1", *header], rows)
