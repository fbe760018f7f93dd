"""Whole commands on small inputs, where start-up is what users wait for."""

import sys
import tempfile
from pathlib import Path

from benchmarks.data import DATA
from benchmarks.timing import command, process, race
from cautious._base.text import markdown_table

BARE = """
import sys, timm, torch
from PIL import Image
network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
with torch.inference_mode():
    network(prepare(Image.open(sys.argv[1]).convert("RGB"))[None])
"""


def run():
    image = min((DATA / "flowers" / "test").glob("*/*"))
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        command("calibrate", DATA / "flowers" / "train", "-o", model)
        times = race(
            {
                "a bare script that loads the backbone and runs it once": lambda: process(
                    sys.executable, "-c", BARE, image
                ),
                "`cautious predict` on one image": lambda: command("predict", model, image),
                "`cautious --help`": lambda: command("--help"),
            },
            5,
        )
    bare = next(iter(times.values()))
    return markdown_table(
        ["", "seconds", "times the bare script"],
        [[name, f"{taken:.2f}", f"{taken / bare:.2f}"] for name, taken in times.items()],
    )
