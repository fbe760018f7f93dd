"""From a file as cameras and editors save it to the pixels that a network takes."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cautious._base.errors import CautiousError, cause
from cautious.features import mending
from cautious.features.spec import Transform
from cautious.sources.source import Location, Member

MAX_JPEG_PIXELS = 300_000_000
MAX_PIXELS = 89_000_000  # Other formats cannot be shrunk while they are decoded.
MAX_PROGRESSIVE_PIXELS = 65_000_000  # Such a JPEG holds 6 bytes a pixel, however it is shrunk.
# Not everything that Pillow opens: for EPS it would start Ghostscript, which runs the file.
_FORMATS = ("PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_BACKGROUND = "white"
_SIZE = "size before shrinking"


class Pixels(np.ndarray):
    original: tuple[int, int]  # The width and the height of the upright image.


def pixels(location: Location, transform: Transform) -> np.ndarray | str:
    """(height, width, 3) uint8, or the reason why the image cannot be read."""
    try:
        image = open_image(location, max(transform.scaled))
        fitted = np.asarray(fit(image, transform)).view(Pixels)
        fitted.original = image.info[_SIZE]
        return fitted
    except UnidentifiedImageError:
        return "not an image in a format that can be read"
    except Exception as error:  # Pillow's decoders raise many kinds for damaged files.
        return getattr(error, "strerror", None) or cause(error)


def open_image(location: Location, side: int) -> Image.Image:
    """An upright RGB image. A JPEG may come back shrunk, though never below `side` pixels."""
    if isinstance(location, str | bytes | Member):
        with open_file(location) as file:
            image = _decode(file, side)
    else:
        image = location.copy() if isinstance(location, Image.Image) else location()
    # Once they are read the tags go, since Pillow would write them anew and fail on any odd one.
    with suppress(Exception):
        image.getexif()
    for key in ("exif", "Raw profile type exif"):
        image.info.pop(key, None)
    stored, size = image.size, image.info.pop(_SIZE, image.size)
    ImageOps.exif_transpose(image, in_place=True)
    image = _to_rgb(image)
    image.info[_SIZE] = size if image.size == stored else size[::-1]
    return image


def fit(image: Image.Image, transform: Transform) -> Image.Image:
    """Resize as timm does, but without computing what is cropped away."""
    size = (transform.width, transform.height)
    resample = Image.Resampling[transform.interpolation.upper()]
    scaled = list(transform.scaled[::-1])
    if transform.resize != "squash":
        pick = max if transform.resize == "crop" else min
        target, given = pick(
            zip(scaled, image.size, strict=True), key=lambda pair: pair[0] / pair[1]
        )
        scaled = [max(1, side * target // given) for side in image.size]
    kept = [min(pair) for pair in zip(size, scaled, strict=True)]
    first = [round((whole - part) / 2) for whole, part in zip(scaled, kept, strict=True)]
    left, top, right, bottom = (
        (first[axis] + end * kept[axis]) * image.size[axis] / scaled[axis]
        for end in (0, 1)
        for axis in (0, 1)
    )
    if image.height - kept[1] > 2 * (image.width - kept[0]):
        # Some releases of Pillow would shrink its height first, which rounds differently.
        image = image.resize((kept[0], image.height), resample, (left, 0, right, image.height))
        left, right = 0, kept[0]
    image = image.resize((kept[0], kept[1]), resample, (left, top, right, bottom))
    if image.size == size:
        return image
    canvas = Image.new("RGB", size, transform.padding)
    canvas.paste(image, ((size[0] - kept[0]) // 2, (size[1] - kept[1]) // 2))
    return canvas


def open_file(location: str | bytes | Member) -> IO[bytes]:
    if isinstance(location, bytes):
        return io.BytesIO(location)
    if isinstance(location, Member):
        with open(location.archive, "rb") as archive:
            archive.seek(location.offset)
            return io.BytesIO(archive.read(location.size))
    if not os.path.isfile(location):  # Opening a pipe would wait for ever.
        raise CautiousError("no such file")
    return open(location, "rb")


def _decode(file: IO[bytes], side: int) -> Image.Image:
    start = file.read(32)

    def whole() -> bytes:
        file.seek(0)
        return file.read()

    if start.startswith(b"\xff\xd8"):
        try:
            return _loaded(mending.open_jpeg, file, side)
        except OSError:
            with suppress(OSError, SyntaxError):
                one, other = (
                    _loaded(mending.open_jpeg, end, side) for end in mending.jpeg_endings(whole())
                )
                if one.tobytes() == other.tobytes():
                    return one
            raise
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start:
        return _loaded(_heif_decoder(), file, side)
    usual = partial(Image.open, formats=_FORMATS)
    try:
        return _loaded(usual, file, side)
    except ValueError as error:
        if not start.startswith(b"\x89PNG") or isinstance(error, CautiousError):
            raise
        return _loaded(usual, mending.png_without_extras(whole()), side)


def _loaded(decoder: Callable[[IO[bytes]], Image.Image], file: IO[bytes], side: int) -> Image.Image:
    file.seek(0)
    image = decoder(file)
    limit = MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS
    limit = MAX_PROGRESSIVE_PIXELS if image.info.get("progressive") else limit
    if image.width * image.height > limit:
        raise CautiousError(f"{image.width} × {image.height} pixels is over the limit of {limit:,}")
    if image.format == "JPEG":  # For a HEIC photo, a draft would be its thumbnail.
        image.info[_SIZE] = image.size
        image.draft(None, (side, side))
    tiles = mending.lower_byte_tiles(image)
    image.load()
    if tiles and mending.lacks_upper_bits(image):
        file.seek(0)
        lower: Any = decoder(file)
        lower.tile = tiles
        mending.add_lower_bytes(image, lower)
    return image


def _heif_decoder() -> Callable[[IO[bytes]], Image.Image]:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise CautiousError(
            'HEIC needs the heic extra: in the checkout, pip install ".[heic]"'
        ) from None
    return HeifImageFile


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = mending.grey_bytes(image)
    if image.has_transparency_data:  # Hidden pixels can hold any colour.
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, _BACKGROUND), image.convert("RGBA")
        )
    return image if image.mode == "RGB" else image.convert("RGB")
