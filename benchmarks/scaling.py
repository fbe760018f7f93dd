"""Every operation at several sizes, on synthetic rows of 2,048 columns, with 1,000 queries."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import Synthetic
from benchmarks.timing import command, seconds
from cautious import CautiousClassifier, evaluate, load, read_features, write_report
from cautious._base.text import markdown_table

# Rows, classes, and the share of the rows in the first class if they are unequal.
CASES = [
    (200, 2, 0),
    (20_000, 2, 0),
    (200_000, 2, 0),
    (20_000, 100, 0.9),
    (200_000, 100, 0.9),
    (20_000, 1000, 0),
    (200_000, 10_000, 0),
]
QUERIES = 1000


def from_python(folder, synthetic, n_classes):
    train, test, model = (
        read_features(folder / "train"),
        read_features(folder / "test"),
        CautiousClassifier(),
    )
    x, added = np.asarray(test.features), synthetic.rows(np.full(100, 10_001))
    held = np.arange(10 * n_classes) % n_classes
    holdout = synthetic.rows(held), [f"c{number:05}" for number in held]
    operations = {
        "`fit`": lambda: model.fit(train.features, train.labels),
        "`predict_set`": lambda: model.predict_set(x),
        "`predict_p`": lambda: model.predict_p(x),
        "`decide`": lambda: list(model.decide(x)),
        "`predict_with_reject`": lambda: model.predict_with_reject(x, 5),
        "`explain`": lambda: model.explain(x),
        "`evaluate`": lambda: evaluate(model, x, test.labels),
        "`write_report`": lambda: write_report(model, test, folder / "report.html"),
        "`add_class`, 100 rows": lambda: model.add_class("added", added),
        "`remove_class`": lambda: model.remove_class("added"),
        "`save`": lambda: model.save(folder / "model"),
        "`load`": lambda: load(folder / "model"),
        "`calibrate`, 10 rows a class": lambda: model.calibrate(*holdout),
    }
    return {name: f"{seconds(work):.2f}" for name, work in operations.items()}


def from_the_command_line(folder):
    model, train, test = folder / "model", folder / "train", folder / "test"
    commands = {
        "calibrate": ["calibrate", train, "-o", model],
        "predict": ["predict", model, test, "-o", folder / "out.csv"],
        "evaluate": ["evaluate", model, test],
        "outliers": ["outliers", model, test],
        "classes add": ["classes", "add", model, "added", folder / "added"],
    }
    runs = {name: command(*arguments) for name, arguments in commands.items()}
    return {
        f"`cautious {name}`": f"{run.seconds:.1f} ({run.gigabytes:.1f} GB)"
        for name, run in runs.items()
    }


def run(cases=CASES):
    synthetic, columns = Synthetic(), {}
    for rows, n_classes, share in cases:
        first = int(share * rows)
        rest = np.arange(rows - first) % (n_classes - bool(first)) + bool(first)
        classes = np.sort(np.concatenate([np.zeros(first, dtype=int), rest]))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            synthetic.write_store(folder / "train", classes)
            synthetic.write_store(folder / "test", synthetic.rng.choice(classes, QUERIES))
            synthetic.write_store(folder / "added", np.full(100, 10_001))
            title = f"{rows:,} rows, {n_classes:,} classes" + (
                f", one with {share:.0%}" if share else ""
            )
            columns[title] = from_python(folder, synthetic, n_classes) | from_the_command_line(
                folder
            )
    operations = next(iter(columns.values()))
    return markdown_table(
        ["seconds", *columns],
        [[name, *(column[name] for column in columns.values())] for name in operations],
    )
