"""Images that viewers show, and that Pillow refuses or shows wrongly."""

import io
import math
import re
import struct
import sys
from typing import IO

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

# What white is, in the depths that cameras and scanners write into a wider type.
_WHITES = (1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16, 20, 24, 28, 32)))
_OVERSHOOT = 2  # Filters leave floats from 0 to 1 somewhat outside that range.
_STRAYS = 0.001  # So many of the brightest and the darkest pixels have no say in the scale.
_SAMPLE_PIXELS = 1 << 18
_WIDE_COLOUR = re.compile("(RGB[AX]?;16)([BLN])")  # Pillow's names, which end in the byte order.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)  # The markers of the kinds that can be shrunk.
_PNG_EXTRAS = (b"iCCP", b"zTXt", b"iTXt", b"tEXt")


def grey_bytes(image: Image.Image) -> Image.Image:
    """An 8-bit image from wider integers or floats, which Pillow would clip at 255."""
    values = np.asarray(image)
    grey = _scaled(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def lower_byte_tiles(image: Image.Image) -> list:
    """For 16-bit colour, before it is decoded: tiles that give the bytes that Pillow drops."""
    tiles = []
    for tile in getattr(image, "tile", ()):
        layout, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (found := _WIDE_COLOUR.fullmatch(str(layout))):
            return []
        tiles.append(tile._replace(args=(found[1] + _OTHER_ORDER[found[2]], *others)))
    return tiles


def lacks_upper_bits(image: Image.Image) -> bool:
    """Whether these upper bytes of 16-bit colour are those of data with 14 bits or fewer."""
    counts = np.reshape(image.histogram(), (-1, 256))[:3]
    return bool(counts[:, 64:].sum() <= _STRAYS * counts.sum())


def add_lower_bytes(upper: Image.Image, lower: Image.Image) -> None:
    """Scales `upper`, in place, by the range of the whole values."""
    result = np.array(upper)
    result[..., :3] = _scaled(result[..., :3].astype(np.uint16) << 8 | np.asarray(lower)[..., :3])
    upper.paste(Image.fromarray(result))


def _scaled(values: np.ndarray) -> np.ndarray:
    """uint8, by the smallest usual range that holds the values."""
    floats = values.dtype.kind == "f"
    sample = values.ravel()[:: values.size // _SAMPLE_PIXELS // 6 * 6 + 1]  # From every channel.
    sample = sample[np.isfinite(sample)].astype(np.float64)
    low, high = (0.0, 0.0)
    if len(sample):
        low = np.quantile(sample, _STRAYS, method="higher")
        high = np.quantile(sample, 1 - _STRAYS, method="lower")
        high = high if high > low else sample.max()
    slack = _OVERSHOOT if floats and high <= _OVERSHOOT else 1 + 0.05 * floats
    black, white = 0.0, next((white for white in _WHITES if high <= slack * white), high)
    if low < -0.25 * abs(high) and high > low:  # Signed data, which has no usual range.
        black, white = low, high
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num((values - np.float32(black)) * np.float32(255 / (white - black)))
    return scaled.clip(0, 255).round().astype(np.uint8)


def open_jpeg(file: IO[bytes]) -> JpegImageFile:
    """A JPEG of any size, not yet decoded. The caller must check that size.

    Pillow refuses a 200-megapixel phone photo by a limit that is global, though it can shrink one
    while decoding. So it reads such a header with another size, and then gets the real one.
    """
    file.seek(2)
    size = (0, 0)
    while len(head := file.read(9)) == 9 and head[0] == 0xFF:
        marker, length, height, width = struct.unpack(">xBHxHH", head)
        if marker in _JPEG_FRAMES:
            size = (width, height)
            break
        file.seek(length - 7, io.SEEK_CUR)
    sides = slice(file.tell() - 4, file.tell())
    file.seek(0)
    if size[0] * size[1] <= (Image.MAX_IMAGE_PIXELS or math.inf):
        return JpegImageFile(file)
    copy = io.BytesIO(file.read())
    real = bytes(copy.getbuffer()[sides])
    copy.getbuffer()[sides] = struct.pack(">HH", 1, 1)
    image = JpegImageFile(copy)
    copy.getbuffer()[sides] = real
    image._size = size
    image.tile = [tile._replace(extents=tile.extents and (0, 0, *size)) for tile in image.tile]
    return image


def jpeg_endings(content: bytes) -> list[io.BytesIO]:
    """A JPEG with its end marker, after two different fillings. If both give the same pixels,
    nothing but the marker was missing.
    """
    content = content.removesuffix(b"\xff")
    return [io.BytesIO(content + filling * 64 + b"\xff\xd9") for filling in (b"\x00", b"\xb6")]


def png_without_extras(content: bytes) -> io.BytesIO:
    """Without the profile and texts, which Pillow refuses from 1 MB on by a global limit."""
    parts, start = [content[:8]], 8
    while start + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, start)
        if kind not in _PNG_EXTRAS:
            parts.append(content[start : start + length + 12])
        start += length + 12
    return io.BytesIO(b"".join(parts))
