"""One image through `Predictor`, and the server under load."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import timm
from safetensors.torch import save_file

from benchmarks.data import features
from benchmarks.loops import write_jpegs
from benchmarks.timing import race, resident
from cautious import CautiousClassifier, Predictor, extract
from cautious._base.feature_array import with_backbone
from cautious._base.text import markdown_table
from cautious.features.data import in_memory
from cautious.features.decode import pixels
from cautious.sources.detect import read_source
from tests.running import listening, serving

CLIENTS, IMAGES, REQUESTS = 16, 128, 20_000


def post(address, bodies):
    """The replies in order, from so many clients that each keep their connection."""

    def client(own):
        connection, replies = HTTPConnection(address.removeprefix("http://")), []
        for body in own:
            connection.request("POST", "/predict", body, {"content-type": "image/jpeg"})
            response = connection.getresponse()
            assert response.status == 200
            replies.append(json.load(response))
        return replies

    share = len(bodies) // CLIENTS
    with ThreadPoolExecutor(CLIENTS) as pool:
        parts = pool.map(client, (bodies[at : at + share] for at in range(0, len(bodies), share)))
        return [reply for part in parts for reply in part]


def speeds(backbone, shared, photos, folder, precision="auto"):
    spec = extract(photos[0], backbone=backbone, precision=precision).backbone
    model = folder / f"{backbone} {precision}.safetensors"
    x, y = features(f"{shared}cifar80_train")
    CautiousClassifier().fit(with_backbone(x.astype(np.float32), spec), y).save(model)
    predictor, bodies = Predictor(model), [path.read_bytes() for path in photos]
    decoded = [pixels(str(path), spec.transform) for path in photos[:20]]
    single = race(
        {
            "pass": lambda: [predictor.encoder([image]) for image in decoded],
            "whole": lambda: [predictor(path) for path in photos[:20]],
        },
        5,
    )
    plain = Path(__file__).with_name("plain_server.py"), spec.name, spec.transform.height
    with serving(model) as (_, ours), listening(*plain) as (_, theirs):
        pairs = zip(post(ours, bodies), predictor(photos), strict=True)
        same = np.mean([(a["decision"], a["labels"]) == (b.decision, b.labels) for a, b in pairs])
        times = race(
            {
                "ours": lambda: post(ours, bodies),
                "extract": lambda: in_memory(read_source(photos), predictor.encoder),
                "plain": lambda: post(theirs, bodies[: IMAGES // 4]),
            },
            2,
        )
    return {
        "the backbone's pass, ms": f"{50 * single['pass']:.1f}",
        "`Predictor`, from the file to the decision, ms": f"{50 * single['whole']:.1f}",
        "`cautious serve`, images a second": f"{IMAGES / times['ours']:.1f}",
        "`extract`": f"{IMAGES / times['extract']:.1f}",
        "a plain endpoint": f"{IMAGES / 4 / times['plain']:.1f}",
        "the server's decisions that equal those of a batch": f"{same:.0%}",
    }


def memory(folder):
    save_file(timm.create_model("test_resnet").state_dict(), folder / "tiny.safetensors")
    photos = sorted(write_jpegs(folder / "small", 400, (96, 64)).rglob("*.jpg"))
    rows = extract(
        photos, backbone="test_resnet", weights=folder / "tiny.safetensors", size=32
    ).features
    CautiousClassifier(shoots=False, near_copies=0).fit(rows, np.arange(400) % 4).save(folder / "m")
    bodies, sizes = list(islice(cycle(map(Path.read_bytes, photos)), REQUESTS // 10)), []
    with serving(folder / "m", "--journal-size", 64) as (process, address):
        for _ in range(10):
            post(address, bodies)
            sizes.append(resident(process.pid) / 1e6)
    return (
        f"The server holds {sizes[0]:.0f} MB after {len(bodies):,} requests, {sizes[4]:.0f} MB "
        f"after {5 * len(bodies):,} and {sizes[-1]:.0f} MB after {REQUESTS:,}."
    )


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        photos = sorted(write_jpegs(folder / "in", IMAGES, (500, 375)).rglob("*.jpg"))
        columns = {
            "Inception-v3": speeds("inception_v3", "", photos, folder),
            "DINOv2": speeds("dinov2", "dinov2/", photos, folder),
            "DINOv2 in int8": speeds("dinov2", "dinov2/", photos, folder, "int8"),
        }
        rows = [[key, *(one[key] for one in columns.values())] for key in columns["DINOv2"]]
        return f"{markdown_table(['', *columns], rows)}\n\n{memory(folder)}"
