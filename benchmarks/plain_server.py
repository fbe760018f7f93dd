"""The usual endpoint around timm's model: `python -m benchmarks.plain_server NAME SIZE`."""

import io
import socket
import sys
from typing import Annotated

import timm
import torch
import uvicorn
from fastapi import Body, FastAPI
from PIL import Image

name, size = sys.argv[1], int(sys.argv[2])
network = timm.create_model(name, pretrained=True, num_classes=0).eval()
if hasattr(network, "set_input_size"):
    network.set_input_size(size)
config = timm.data.resolve_model_data_config(network) | {"input_size": (3, size, size)}
prepare, app = timm.data.create_transform(**config), FastAPI()


@app.post("/predict")
def predict(content: Annotated[bytes, Body(media_type="image/jpeg")]):
    with torch.inference_mode():
        features = network(prepare(Image.open(io.BytesIO(content)).convert("RGB"))[None])
    return {"best": int(features.argmax())}


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
