"""Images that need no files: noise, abstract shapes, and scikit-learn's samples."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cautious.sources.source import LABEL, Source

_SIDE = 299


def noise(count: int, seed: int = 0) -> Source:
    """Images of uniform pixel noise."""
    makers = [partial(_noise_image, seed, number) for number in range(count)]
    return Source.of("", [f"noise-{number}" for number in range(count)], makers)


def paintings(count: int, seed: int = 0) -> Source:
    """Abstract pictures of random discs and strokes."""
    makers = [partial(_painting, seed, number) for number in range(count)]
    return Source.of("", [f"painting-{number}" for number in range(count)], makers)


def digits(tilt: float = 0) -> Source:
    """1,797 handwritten digits of 8 × 8 pixels (Alpaydin and Kaynak, UCI), shuffled.

    A `tilt`, in degrees, makes a shifted source of them.
    """
    from sklearn.datasets import load_digits

    bunch = load_digits()
    order = np.random.default_rng(0).permutation(len(bunch.target))
    images = [Image.fromarray((255 - 15 * bunch.images[row]).astype(np.uint8)) for row in order]
    if tilt:
        images = [image.resize((32, 32)).rotate(tilt, fillcolor=255) for image in images]
    labels = [str(bunch.target[row]) for row in order]
    return Source.of("", [f"digit-{row}" for row in order], images, label=labels)


def photographs() -> Source:
    """Two photographs (by danielbuechele and vultilion, CC BY 2.0), and their quarters."""
    from sklearn.datasets import load_sample_image

    images = {}
    for name in ("china", "flower"):
        whole = load_sample_image(f"{name}.jpg")
        quarters = [
            part for half in np.array_split(whole, 2) for part in np.array_split(half, 2, 1)
        ]
        images[name] = Image.fromarray(whole)
        images |= {
            f"{name}-{number}": Image.fromarray(part) for number, part in enumerate(quarters)
        }
    return Source.of("", list(images), list(images.values()))


def save(source: Source, folder: Path) -> Path:
    """Writes one of these sources as class folders of PNG files, keeping files that are there."""
    assert source.locations is not None
    for name, label, image in zip(
        source.names, source.column(LABEL), source.locations, strict=True
    ):
        path = folder / label / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            (image() if callable(image) else image).save(path)
    return folder


def _noise_image(seed: int, number: int) -> Image.Image:
    rng = np.random.default_rng([seed % 2**32, number])
    return Image.fromarray(rng.integers(0, 256, (_SIDE, _SIDE, 3), dtype=np.uint8))


def _painting(seed: int, number: int) -> Image.Image:
    rng, image = (
        np.random.default_rng([seed % 2**32, number]),
        Image.new("RGB", (_SIDE, _SIDE), "linen"),
    )
    pen = ImageDraw.Draw(image)
    for _ in range(14):
        x, y, *end = rng.integers(_SIDE, size=4).tolist()
        pen.circle((x, y), int(rng.integers(8, 60)), tuple(rng.integers(256, size=3).tolist()))
        pen.line([x, y, *end], "black", int(rng.integers(1, 6)))
    return image
