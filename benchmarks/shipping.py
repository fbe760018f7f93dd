"""Exported models beside `predict`: their decisions, their promise and their first answer."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.data import DATA
from benchmarks.precision import BACKBONES
from benchmarks.timing import command, process, race
from cautious import CautiousClassifier, CautiousWarning, Predictor, extract
from cautious._base.text import markdown_table
from cautious.conformal.assessment import DECISIONS

BARE = """
import sys, numpy, onnxruntime
from PIL import Image
image = numpy.asarray(Image.open(sys.argv[2]).convert("RGB"))
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": image})
"""


def figures(folder, backbone, precision):
    path, file = folder / "model.safetensors", folder / "model.onnx"
    train = extract(DATA / "flowers" / "train", backbone=backbone, precision=precision)
    model = CautiousClassifier(max_error_rate=0.05).fit(train.features, train.labels)
    model.save(path)
    command("export", path, "-o", file)
    photos = sorted(DATA.glob("flowers/test/*/*"))
    files, session = (
        [*photos, *sorted(DATA.glob("paintings/*.jpg"))],
        onnxruntime.InferenceSession(file),
    )
    made = [session.run(None, {"image": np.asarray(Image.open(f).convert("RGB"))}) for f in files]
    decisions, best, sets = (np.array(column) for column in list(zip(*made, strict=True))[:3])
    same = np.array(DECISIONS)[decisions] == [
        row.decision for row in Predictor(path, precision=precision)(files)
    ]
    truth = np.searchsorted(model.classes_, [photo.parent.name for photo in photos])
    wrong = (best[: len(truth)] != truth)[decisions[: len(truth)] == 0]
    times = race(
        {
            "exported": lambda: process(sys.executable, "-c", BARE, file, photos[0]),
            "predict": lambda: command("predict", path, photos[0]),
        },
        2,
    )
    shares = same.mean(), sets[np.arange(len(truth)), truth].mean(), wrong.mean()
    size = f"{file.stat().st_size / 1e6:.0f}"
    return [size, *(f"{share:.1%}" for share in shares), *(f"{t:.2f}" for t in times.values())]


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            [f"{title}, {precision}", *figures(Path(folder), backbone, precision)]
            for title, backbone in BACKBONES.items()
            for precision in ("float32", "auto", "int8")
        ]
    header = ["MB", "same decision", "coverage", "wrong", "first answer, s", "`cautious predict`"]
    return markdown_table(["", *header], rows)
