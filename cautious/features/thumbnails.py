"""Small copies of images, for pages. They are encoded anew, so they hold nothing but pixels."""

import io
from base64 import b64encode

from cautious.features.decode import open_image
from cautious.sources.source import Location


def compact(location: Location | None, side: int, kind: str = "WEBP") -> bytes | None:
    """At most `side` pixels long; None if the image is not at hand."""
    if location is None:
        return None
    try:
        image = open_image(location, side)
    except Exception:  # As in `pixels`, which has the reason.
        return None
    if (scale := side / max(image.size)) < 1:  # `thumbnail` would leave a thin image no pixels.
        width, height = (max(1, round(length * scale)) for length in image.size)
        image = image.resize((width, height), reducing_gap=2)
    image.info.clear()
    image.save(content := io.BytesIO(), kind, quality=60 if kind == "WEBP" else 88, method=2)
    return content.getvalue()


def address(location: Location | None, side: int, kind: str = "WEBP") -> str | None:
    """The same, as a `data:` address."""
    if (content := compact(location, side, kind)) is None:
        return None
    return f"data:image/{kind.lower()};base64,{b64encode(content).decode()}"
