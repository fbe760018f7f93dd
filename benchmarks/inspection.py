"""Finding wrong labels beside cleanlab, finding planted crops, and opening a large report."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from playwright.sync_api import sync_playwright
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from benchmarks.data import DATA, features
from benchmarks.timing import seconds
from cautious import CautiousClassifier, find_label_errors, write_report
from cautious._base.text import markdown_table
from cautious.features.feature_set import FeatureSet
from cautious.inspection.findings import inspect
from cautious.sources.source import Source

SETS = {
    "cifar80_train": 3,
    "dinov2/cifar80_train": 3,
    "flowers": 8,
    "dinov2/flowers": 8,
}  # Repeats.


def by_cleanlab(x, y):
    # On two cores, the solver is several times faster with one BLAS thread than with two.
    with threadpool_limits(1):
        p = cross_val_predict(
            LogisticRegression(alpha=1 / 30, max_iter=1000), normalize(x), y, method="predict_proba"
        )
    return -get_label_quality_scores(y, p)


def wrong_labels():
    rows = []
    for name, repeats in SETS.items():
        x, labels = features(name)
        x, y, results = x.astype(np.float32), np.unique(labels, return_inverse=True)[1], []
        for rng in map(np.random.default_rng, range(10, 10 + repeats)):
            wrong = rng.random(len(y)) < 0.05
            given = np.where(wrong, (y + rng.integers(1, y.max() + 1, len(y))) % (y.max() + 1), y)
            for find in (find_label_errors, by_cleanlab):
                start = time.perf_counter()
                scores = find(x, given)
                results.append(
                    [time.perf_counter() - start, average_precision_score(wrong, scores)]
                )
        times, precisions = np.reshape(results, (repeats, 2, 2)).T
        rows.append(
            [name, *(f"{v:.3f}" for v in precisions.mean(1)), *(f"{v:.2f}" for v in times.min(1))]
        )
    header = ["average precision", "cleanlab's", "seconds", "cleanlab's"]
    return markdown_table(["5% of labels changed", *header], rows)


def planted_crops():
    rows = []
    for folder, backbone in {"": "Inception-v3", "dinov2/": "DINOv2"}.items():
        (x, y), crops = features(f"{folder}flowers"), features(f"{folder}flowers_crops")[0]
        trains = np.random.default_rng(10).permutation(600) < 400
        for count in (100, 800):
            chosen = np.random.default_rng(11).permutation(np.flatnonzero(np.tile(trains, 2)))[
                :count
            ]
            names = list(map(str, range(600 + count)))
            splits = np.where(np.append(trains, [False] * count), "train", "test").tolist()
            source = Source.of("", names, names, label=[*y, *y[chosen % 600]], split=splits)
            found = inspect(
                FeatureSet(np.concatenate([x, crops[chosen]]), source, {}), None, 0.1, "cpu", 0
            )
            named = np.array(
                [int(a.path) for a in found.findings if a.kind == "copy_across_splits"]
            )
            shares = (named >= 600).sum() / count, (named < 600).sum() / 200
            rows.append([f"{backbone}, {count} crops", *(f"{share:.1%}" for share in shares)])
    return markdown_table(
        ["planted in a test split", "crops found", "other test photos named"], rows
    )


def large_report():
    (x, y), rng = features("dinov2/cifar80_test"), np.random.default_rng(0)
    photos, rows = (
        sorted(map(str, (DATA / "flowers").rglob("*.jpg"))),
        rng.integers(len(y), size=50_000),
    )
    model = CautiousClassifier().fit(
        *features("dinov2/cifar80_train"), paths=rng.choice(photos, 6400)
    )
    names = [f"test/image-{row:05}.jpg" for row in range(len(rows))]
    source = Source.of("", names, rng.choice(photos, len(rows)).tolist(), label=y[rows].tolist())
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        path = Path(folder, "report.html")
        writing = seconds(lambda: write_report(model, FeatureSet(x[rows], source, {}), path))
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        opening = seconds(lambda: (page.goto(path.as_uri()), page.wait_for_selector(".card")))
        return (
            f"A report on 50,000 inputs in 80 classes takes {writing:.1f} s to write, has "
            f"{path.stat().st_size / 1e6:.1f} MB, and opens in Chromium in {opening:.1f} s."
        )


def run():
    return "\n\n".join([wrong_labels(), planted_crops(), large_report()])
