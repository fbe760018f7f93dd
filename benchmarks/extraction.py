"""Inception-v3 and DINOv2 from JPEG files to features."""

import shutil
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import timm
import torch

from benchmarks.loops import stock_loop, write_jpegs
from benchmarks.timing import race
from cautious._base.text import markdown_table
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.spec import DEFAULT_BACKBONE
from cautious.features.store import write_store
from cautious.sources.detect import read_source

PHOTOS = {"500 × 375": ((500, 375), 160), "4,032 × 3,024": ((4032, 3024), 32)}
BACKBONES = {"Inception-v3": (DEFAULT_BACKBONE, PHOTOS), "DINOv2": ("dinov2", ["500 × 375"])}


def networks(folder, spec):
    """Each is loaded and compiled before the clock starts, as ours is."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO would report its use.
    import onnxruntime
    import openvino
    from onnxruntime.quantization import quantize_dynamic

    side, file = spec.transform.height, folder / "network.onnx"
    sized = {} if spec.name == DEFAULT_BACKBONE else {"img_size": side}
    network = timm.create_model(spec.name, pretrained=True, num_classes=0, **sized).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            torch.nn.Sequential(network),  # So that only the images count as inputs.
            torch.zeros(1, 3, side, side),
            file,
            dynamo=False,
            input_names=["x"],
            dynamic_axes={"x": {0: "n"}},
        )
    session, compiled = (
        onnxruntime.InferenceSession(file),
        openvino.Core().compile_model(file, "CPU"),
    )
    quantize_dynamic(file, folder / "int8.onnx", op_types_to_quantize=["MatMul"], reduce_range=True)
    stock = onnxruntime.InferenceSession(folder / "int8.onnx")
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    found = {
        "timm's loop, float32": network,
        "that loop on ONNX Runtime, float32": lambda batch: session.run(None, {"x": batch.numpy()})[
            0
        ],
        f"that loop on OpenVINO, {precision}": lambda batch: compiled(batch.numpy())[0],
    }
    if spec.name != DEFAULT_BACKBONE:
        found["that loop on ONNX Runtime's stock int8"] = lambda b: stock.run(
            None, {"x": b.numpy()}
        )[0]
    return found


def speed(folder):
    rates = {}
    photos = {name: write_jpegs(folder / name, *shape[::-1]) for name, shape in PHOTOS.items()}
    for title, (choice, kinds) in BACKBONES.items():
        backbone = Encoder(BackboneChoice(choice, device="cpu"))
        int8 = Encoder(BackboneChoice(choice, precision="int8"))
        others, shape = networks(folder, backbone.spec), backbone.spec.transform.height
        stock = partial(stock_loop, batch_size=8, backbone=backbone.spec.name, size=shape)
        for name in kinds:

            def ours(files=photos[name], backbone=backbone):
                write_store(folder / "store", read_source(files), backbone)
                shutil.rmtree(folder / "store")

            loops = {key: partial(stock, photos[name], forward) for key, forward in others.items()}
            own = {"cautious, to the store": ours, "the same in int8": partial(ours, backbone=int8)}
            times = race(own | loops, 2)
            rates[f"{title}, {name}"] = {
                key: f"{PHOTOS[name][1] / t:.1f}" for key, t in times.items()
            }
    rows = [[key, *(one.get(key, "") for one in rates.values())] for key in times]
    return markdown_table(["images a second", *rates], rows)


def run():
    with tempfile.TemporaryDirectory() as folder:
        return speed(Path(folder))
