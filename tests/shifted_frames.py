"""Features of four frames of each training flower, each shifted by six pixels.

The backbone needs minutes for them on a CPU with AVX2 alone, so they are stored, as the square
roots in one byte each. `python -m tests.shifted_frames DATA` writes them again. The photographs are
TensorFlow's flower_photos (CC BY 2.0), whose LICENSE.txt names the photographers.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from cautious import extract

STORED, SCALE = Path(__file__).with_suffix(".npz"), 64
SHIFTS = [(0, 0), (6, 0), (0, 6), (6, 6)]


def photos(data):
    return sorted((data / "flowers" / "train").glob("*/*"))


def extracted(paths):
    frames = []
    for path in paths:
        with Image.open(path) as image:
            width, height = image.width - 6, image.height - 6
            frames += [image.crop((x, y, width + x, height + y)) for x, y in SHIFTS]
    return extract(frames, resize="crop").features.astype(np.float32)


def stored():
    with np.load(STORED) as file:
        roots = file["steps"].cumsum(1, dtype=np.uint8).reshape(-1, 2048)
    return np.square(roots / SCALE, dtype=np.float32)


if __name__ == "__main__":
    roots = (SCALE * np.sqrt(extracted(photos(Path(sys.argv[1]))))).round().astype(np.uint8)
    steps = np.diff(roots.reshape(-1, len(SHIFTS), 2048), axis=1, prepend=np.uint8(0))
    np.savez_compressed(STORED, steps=steps)
