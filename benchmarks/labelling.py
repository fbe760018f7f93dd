"""`cautious label` with a scripted person."""

import csv
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np

from benchmarks.data import features
from cautious._base.text import markdown_table
from tests.running import COMMAND, listening


def person(link, truth, most=None):
    """Labels each name by `truth` until the work is done. Returns the wait for each photo."""
    address, _, key = link.partition("#key=")
    waits = []
    with httpx.Client(base_url=address, headers={"authorization": f"Bearer {key}"}) as client:
        while len(waits) != most:
            start, reply = time.perf_counter(), client.get("review").json()
            assert not reply["fault"]
            if reply["done"]:
                break
            if item := reply["item"]:
                waits.append(time.perf_counter() - start)
                given = {"id": item["id"], "label": truth(item["name"])}
                client.post("feedback", json=given).raise_for_status()
    return waits


def labelled(x, y, folder):
    np.savez(folder / "rows.npz", features=x)
    command = COMMAND, "label", folder / "rows.npz", "-o", folder / "labels.csv", "--port", 0
    with listening(*command) as (process, _):
        waits = person(process.link, lambda name: str(y[int(name)]))
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))
    own = np.array([row["source"] == "person" for row in rows])
    wrong = np.array([row["label"] for row in rows]) != y
    return own.mean(), wrong[~own].mean(), np.quantile(waits, 0.99)


def run():
    parts = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    sets = {
        "600 flowers": (features("dinov2/flowers"), 10),
        "8,800 of `cifar80`": (tuple(map(np.concatenate, zip(*parts, strict=True))), 1),
    }
    rows = []
    for name, (data, runs) in sets.items():
        with tempfile.TemporaryDirectory() as root:
            made = [labelled(*data, Path(tempfile.mkdtemp(dir=root))) for _ in range(runs)]
        own, wrong, wait = np.mean(made, 0)
        rows.append([name, runs, f"{own:.1%}", f"{wrong:.1%}", f"{1000 * wait:.0f}"])
    header = ["runs", "labelled by the person", "wrong among the rest", "slowest 1% of photos, ms"]
    return markdown_table(["at 5%", *header], rows)
