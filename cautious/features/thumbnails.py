"""Small copies of images, for pages. They are encoded anew, so they hold nothing but pixels."""

import io
from base64 import b64encode

import numpy as np
from PIL import Image

from cautious.features.decode import open_image
from cautious.sources.source import Location

# One scale for all photos, in spreads beyond the oddest patch of a usual good one.
_HEAT_LEVELS = 0, 1.5, 4
_HEAT_COLOURS = (255, 220, 0, 0), (255, 170, 0, 150), (240, 0, 0, 170)


def compact(
    location: Location | None, side: int, kind: str = "WEBP", heat: np.ndarray | None = None
) -> bytes | None:
    """At most `side` pixels long, under a `Scored`'s `heat`; None if the image is not at hand."""
    if location is None:
        return None
    try:
        image = open_image(location, side)
    except Exception:  # As in `pixels`, which has the reason.
        return None
    if (scale := side / max(image.size)) < 1:  # `thumbnail` would leave a thin image no pixels.
        width, height = (max(1, round(length * scale)) for length in image.size)
        image = image.resize((width, height), reducing_gap=2)
    if heat is not None:
        spread = np.asarray(
            Image.fromarray(heat.clip(-9, 9)).resize(image.size, Image.Resampling.BILINEAR)
        )
        bands = [np.interp(spread, _HEAT_LEVELS, band) for band in np.transpose(_HEAT_COLOURS)]
        image.paste(layer := Image.fromarray(np.dstack(bands).astype(np.uint8)), mask=layer)
    image.info.clear()
    image.save(content := io.BytesIO(), kind, quality=60 if kind == "WEBP" else 88, method=2)
    return content.getvalue()


def address(
    location: Location | None, side: int, kind: str = "WEBP", heat: np.ndarray | None = None
) -> str | None:
    """The same, as a `data:` address."""
    if (content := compact(location, side, kind, heat)) is None:
        return None
    return f"data:image/{kind.lower()};base64,{b64encode(content).decode()}"
