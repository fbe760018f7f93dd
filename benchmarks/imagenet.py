"""The command line at ImageNet's size and at a tenth of it, on synthetic rows."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import Synthetic
from benchmarks.timing import command, race
from cautious import load, read_features
from cautious._base.text import markdown_table

TRAIN, VAL, CLASSES = 1_281_167, 50_000, 1000
CONFIG = Path(__file__).parents[1] / "configs" / "imagenet.yaml"


def measure(folder, train, val, classes):
    numbers = np.concatenate([np.arange(train) * classes // train, np.arange(val) % classes])
    store = folder / "store"
    Synthetic().write_store(store, numbers, ["train"] * train + ["val"] * val)
    runs, models = {}, {}
    for name, neighbors in {"exact": 0, "256 neighbours": 256}.items():
        path = folder / f"{neighbors}.safetensors"
        fitting = command(
            "calibrate", store, "-o", path, "--config", CONFIG, "--neighbors", neighbors
        )
        runs[name] = fitting, command("evaluate", path, store, "--json"), path.stat().st_size
        models[name] = load(path).model_.density
    queries = models["exact"].space.encode(read_features(store).features[train : train + 4096])
    parts = [queries[start : start + 1024] for start in range(0, len(queries), 1024)]
    kernels = race(
        {name: lambda m=model: list(map(m.log_density, parts)) for name, model in models.items()}, 1
    )
    for name, (fitting, testing, size) in runs.items():
        kernel, figures = kernels[name] * val / len(queries), json.loads(testing.output)
        yield [
            f"{train:,} rows, {classes:,} classes, {name}",
            *(f"{run.seconds:.0f} s, {run.gigabytes:.1f} GB" for run in (fitting, testing)),
            f"{size / 1e9:.2f} GB",
            f"{kernel:.1f} s",
            f"{(fitting.seconds + testing.seconds) / kernel:.2f}",
            f"{figures['coverage']:.3f}",
        ]


def run():
    rows = []
    for share in (10, 1):
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(Path(folder), TRAIN // share, VAL // share, CLASSES // share)
    header = [
        "",
        "`calibrate`",
        "`evaluate`",
        "model",
        "kernel alone",
        "commands / kernel",
        "coverage",
    ]
    return markdown_table(header, rows)
