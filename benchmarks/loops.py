"""timm's stock extraction loop, around any network, and photographs to time it on."""

import os

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from cautious.features.spec import DEFAULT_BACKBONE


def stock_loop(folder, forward, batch_size, workers=None, backbone=DEFAULT_BACKBONE, size=None):
    config = timm.get_pretrained_cfg(backbone).to_dict()
    config["input_size"] = (3, size, size) if size else config["input_size"]
    images = ImageFolder(
        folder, timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    )
    workers = len(os.sched_getaffinity(0)) if workers is None else workers
    loader = DataLoader(
        images, batch_size, num_workers=workers, pin_memory=torch.cuda.is_available()
    )
    with torch.inference_mode():
        return torch.cat([torch.as_tensor(forward(batch)) for batch, _ in loader]).cpu()


def write_jpegs(folder, count, size):
    """Crops of scikit-learn's two photographs, with grain, so that they decode as photos do."""
    from sklearn.datasets import load_sample_images

    rng, photos = (
        np.random.default_rng(0),
        [Image.fromarray(p) for p in load_sample_images().images],
    )
    (folder / "photos").mkdir(parents=True)
    grain = rng.integers(-8, 9, (size[1], size[0], 1), dtype=np.int16)
    for number in range(count):
        left, top = rng.integers(100, size=2)
        photo = photos[number % 2].resize(size, box=(left, top, left + 430, top + 320))
        Image.fromarray((np.asarray(photo) + grain).clip(0, 255).astype(np.uint8)).save(
            folder / "photos" / f"{number}.jpg", quality=90
        )
    return folder
