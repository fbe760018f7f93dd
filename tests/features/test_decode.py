import os

import numpy as np
import pytest
import timm.data
from PIL import Image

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


def test_phone_sized_photos_and_slivers(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "200mp.jpg")
    assert distance(pixels(str(tmp_path / "200mp.jpg"), transform()), 90) < 1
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
