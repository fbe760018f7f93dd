"""What int8 costs, on photographs and on the tight classes of good parts."""

import warnings

import numpy as np

from benchmarks.data import DATA, coverage
from cautious import CautiousClassifier, CautiousWarning, extract
from cautious._base.text import markdown_table

BACKBONES = {"Inception-v3": "inception_v3.tv_in1k", "DINOv2": "dinov2"}
PARTS, RUNS = ("bottle", "cookies", "tiles", "transistor"), 20


def rows_of(pattern, backbone, precision):
    files = sorted(DATA.glob(pattern))
    data = extract(files, backbone=backbone, resize="crop", precision=precision, device="cpu")
    x = np.array(data.features)
    return x, np.array([file.parent.name for file in files])


def on_flowers(x, y, rng):
    train, test = np.split(rng.permutation(len(y)), 2)
    model = CautiousClassifier().fit(x[train], y[train])
    labels, answered = model.predict_with_reject(x[test], max_error_rate=0.05)
    covered = coverage(model, model.predict_set(x[test]), y[test])
    return (labels == y[test]).mean(), answered.mean(), covered


def on_parts(x, y, rng):
    good = rng.permutation(np.flatnonzero(y == "good"))
    train, test = np.split(good, [len(good) * 7 // 10])
    model = CautiousClassifier().fit(x[train], y[train])
    return [(model.novelty_p(new) <= 0.05).mean() for new in (x[test], x[y != "good"])]


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    rows = []
    for title, backbone in BACKBONES.items():
        for precision in ("float32", "int8"):
            flowers = rows_of("flowers/*/*/*", backbone, precision)
            parts = [rows_of(f"defects/{name}/t*/*/*", backbone, precision) for name in PARTS]
            runs = [
                [*on_flowers(*flowers, rng), *np.mean([on_parts(*one, rng) for one in parts], 0)]
                for rng in map(np.random.default_rng, range(RUNS))
            ]
            rows.append([f"{title}, {precision}", *(f"{share:.1%}" for share in np.mean(runs, 0))])
    header = ["flowers: accuracy", "answered at 5%", "coverage", "parts: false alarms", "caught"]
    return markdown_table(["", *header], rows)
