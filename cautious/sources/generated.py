"""Images that need no files: noise, and the samples that come with scikit-learn."""

from functools import partial

import numpy as np
from PIL import Image

from cautious.sources.source import Source

_NOISE_SIDE = 299


def noise(count: int, seed: int = 0) -> Source:
    """Images of uniform pixel noise."""
    makers = [partial(_noise_image, seed, number) for number in range(count)]
    return Source.of("", [f"noise-{number}" for number in range(count)], makers)


def digits() -> Source:
    """1,797 handwritten digits of 8 × 8 pixels (Alpaydin and Kaynak, UCI), shuffled."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    order = np.random.default_rng(0).permutation(len(bunch.target))
    images = [Image.fromarray((255 - 15 * bunch.images[row]).astype(np.uint8)) for row in order]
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


def _noise_image(seed: int, number: int) -> Image.Image:
    rng = np.random.default_rng([seed % 2**32, number])
    return Image.fromarray(rng.integers(0, 256, (_NOISE_SIDE, _NOISE_SIDE, 3), dtype=np.uint8))
