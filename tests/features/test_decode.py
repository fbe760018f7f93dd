import os
import struct
import sys

import numpy as np
import pytest
import timm.data
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cautious.features.decode import open_image, pixels
from cautious.features.spec import Transform
from tests.support import picture


def transform(resize="crop", crop_pct=0.875):
    return Transform(64, 64, resize, crop_pct, "bicubic", (0.5,) * 3, (0.5,) * 3)


def distance(one, other):
    return np.abs(np.asarray(one, dtype=float) - np.asarray(other, dtype=float)).mean()


def read(path):
    return np.asarray(open_image(str(path), 4096))


@pytest.mark.parametrize("size", [(500, 375), (90, 333), (32, 32)])
@pytest.mark.parametrize(("resize", "mode"), [("crop", "center"), ("squash", "squash")])
def test_resizing_is_timms(size, resize, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8))
    theirs = timm.data.create_transform(
        64, interpolation="bicubic", crop_pct=0.875, crop_mode=mode, normalize=False
    )
    assert distance(pixels(image, transform(resize)), theirs(image).permute(1, 2, 0).numpy()) < 0.05


@pytest.mark.parametrize(("resize", "kept"), [("crop", False), ("pad", True), ("squash", True)])
def test_edges_of_wide_frames(resize, kept):
    frame = Image.new("RGB", (400, 100))
    frame.paste("red", (0, 0, 20, 100))
    assert (pixels(frame, transform(resize, 1))[32, 0, 0] == 255) == kept


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_exif_rotation(data, orientation):
    upright, turned = (
        pixels(str(data / f"awkward/exif/Landscape_{n}.jpg"), transform("pad", 1))
        for n in (1, orientation)
    )
    assert distance(upright, turned) < 3


def test_every_kind_of_png(data):
    suite = data / "awkward" / "pngsuite"
    assert all(pixels(str(path), transform()).shape == (64, 64, 3) for path in suite.iterdir())
    assert 60 < read(suite / "basn0g16.png").mean() < 190
    assert distance(read(suite / "basn0g16.png"), read(suite / "basi0g16.png")) == 0
    for path in [*suite.glob("tb*"), suite / "tp1n3p08.png", *suite.glob("basn[46]a*")]:
        assert read(path)[0, 0].tolist() == [255] * 3, path.name


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("a.JPEG", "RGB", "PNG"),
        ("a.jpg", "CMYK", "JPEG"),
        ("a.webp", "RGBA", "WEBP"),
        ("a.TIF", "CMYK", "TIFF"),
        ("a.gif", "RGB", "GIF"),
        ("a.bmp", "RGB", "BMP"),
    ],
)
def test_formats_and_modes(tmp_path, name, mode, kind):
    image = picture((200, 90, 40), 0)
    image.convert(mode).save(tmp_path / name, kind, quality=95)
    assert distance(read(tmp_path / name), image) < 4


@pytest.mark.parametrize(
    ("name", "dtype", "scale"),
    [("a.png", "u1", 1), ("a.png", "u2", 257), ("a.tif", "u2", 257), ("a.tif", "f4", 1 / 255)],
)
def test_grey_is_scaled_not_clipped(tmp_path, name, dtype, scale):
    grey = np.arange(256).reshape(16, 16)
    Image.fromarray((grey * scale).astype(dtype)).save(tmp_path / name)
    assert distance(read(tmp_path / name)[..., 1], grey) == 0


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    "options", [None, {}, {"byteorder": ">"}, {"compression": "zlib"}, {"rowsperstrip": 5}]
)
def test_colour_in_16_bits_keeps_its_levels(tmp_path, bits, channels, options):
    colours = np.random.default_rng(0).integers(256, size=(24, 32, 3))
    values = np.full((24, 32, channels), 65_535, dtype=np.uint16)
    values[..., :3] = (colours * (2**bits - 1) / 255).round()
    if options is None:
        writer = pytest.importorskip("png").Writer(
            32, 24, greyscale=False, alpha=channels == 4, bitdepth=16
        )
        with open(tmp_path / "a", "wb") as file:
            writer.write(file, values.reshape(24, -1).tolist())
    else:
        pytest.importorskip("tifffile").imwrite(
            tmp_path / "a", values, photometric="rgb", **options
        )
    assert distance(read(tmp_path / "a"), colours) == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(12_000, 9_000), (16_320, 12_240)])
def test_phone_sized_photos(tmp_path, size):
    photo, tags = Image.new("L", size, 90), Image.Exif()
    photo.paste(200, (0, 0, size[0] // 2, size[1]))
    tags[0x0112] = 6  # The left side is the top.
    photo.save(tmp_path / "large.jpg", exif=tags)
    found = pixels(str(tmp_path / "large.jpg"), transform())
    assert distance(found[:28], 200) + distance(found[36:], 90) < 1


def test_slivers():
    for resize in ("crop", "pad"):
        assert pixels(Image.new("RGB", (60_000, 1)), transform(resize)).shape == (64, 64, 3)


def test_what_cannot_be_read_has_a_reason(tmp_path):
    picture((9, 9, 9), 0, (300, 300)).save(tmp_path / "whole.jpg")
    whole = (tmp_path / "whole.jpg").read_bytes()
    frame = whole.index(b"\xff\xc0") + 5
    contents = {
        "truncated": whole[: len(whole) // 2],
        "over the limit": whole[:frame] + b"\xf0\x00\xf0\x00" + whole[frame + 4 :],
        "not an image": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
    }
    for reason, content in contents.items():
        (tmp_path / "bad.jpg").write_bytes(content)
        assert reason in pixels(str(tmp_path / "bad.jpg"), transform())
    os.mkfifo(tmp_path / "pipe.jpg")
    assert pixels(str(tmp_path / "pipe.jpg"), transform()) == "no such file"


GREY = np.tile(np.arange(256), (64, 1))


@pytest.mark.parametrize(
    ("dtype", "scale", "stray"),
    [
        *(("f4", 1 / 255, stray) for stray in (1.01, 900, -0.2, np.nan, np.inf)),
        ("f4", 1, 255.4),
        ("f4", 257, np.nan),
        ("i4", 1, 0),
        ("i4", 257, 0),
        *(("u2", (2**bits - 1) / 255, 65_535) for bits in (8, 10, 12, 14)),
    ],
)
def test_grey_keeps_its_levels_whatever_its_range(tmp_path, dtype, scale, stray):
    values = (GREY * scale).astype(dtype)
    values[0, 0] = stray
    Image.fromarray(values).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read(tmp_path / "a.tif")[1:, :, 0], GREY[1:])


def test_signed_grey_keeps_its_dark_half(tmp_path):
    Image.fromarray((GREY / 127.5 - 1).astype("f4")).save(tmp_path / "a.tif")
    assert distance(read(tmp_path / "a.tif")[..., 0], GREY) < 1


@pytest.mark.parametrize("tag", [0x011A, 0x0128, 0x0100])
def test_an_odd_exif_tag_does_not_stop_the_rotation(tmp_path, tag):
    image = picture((200, 90, 40), 0)
    entries = sorted([(0x0112, 3, 1, b"\6\0\0\0"), (tag, 2, 3, b"72\0\0")])  # Text for a number.
    tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    image.save(
        tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\2\0" + tags + bytes(4), quality=95
    )
    upright = image.transpose(Image.Transpose.ROTATE_270)
    assert distance(read(tmp_path / "a.jpg"), upright) < 4
    with Image.open(tmp_path / "a.jpg") as opened:
        assert distance(open_image(opened, 64), upright) < 4
        assert opened.getexif()[0x0112] == 6


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_and_no_more(tmp_path, progressive):
    picture((200, 90, 40), 0, (300, 200)).save(tmp_path / "a.jpg", progressive=progressive)
    whole, expected = (tmp_path / "a.jpg").read_bytes(), read(tmp_path / "a.jpg")
    for lost in (1, 2):
        (tmp_path / "a.jpg").write_bytes(whole[:-lost])
        np.testing.assert_array_equal(read(tmp_path / "a.jpg"), expected)
    (tmp_path / "a.jpg").write_bytes(whole[:-300])
    with pytest.raises(OSError, match="truncated"):
        read(tmp_path / "a.jpg")


def test_a_png_with_a_large_profile_or_text(tmp_path):
    image, notes = picture((200, 90, 40), 0), PngInfo()
    notes.add_text("history", "x" * 3_000_000, zip=True)
    for extra in ({"icc_profile": bytes(2_000_000)}, {"pnginfo": notes}):
        image.save(tmp_path / "a.png", **extra)
        assert distance(read(tmp_path / "a.png"), image) == 0


def test_heic_with_and_without_its_extra(tmp_path, monkeypatch):
    image = picture((200, 90, 40), 0, (96, 64))
    pytest.importorskip("pillow_heif").from_pillow(image).save(tmp_path / "a.heic", quality=95)
    assert distance(read(tmp_path / "a.heic"), image) < 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "HEIC needs the heic extra" in pixels(str(tmp_path / "a.heic"), transform())


def test_a_heic_photo_is_read_and_not_its_thumbnail(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    image = picture((200, 90, 40), 0, (800, 600))
    heif.from_pillow(image).save(tmp_path / "a.heic", thumbnails=[400])
    assert open_image(str(tmp_path / "a.heic"), 100).size == image.size
