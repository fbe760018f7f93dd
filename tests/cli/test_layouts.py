"""Trees as people have them."""

import shutil

import pytest

from cautious import CautiousWarning, extract, load
from cautious.sources.detect import read_source
from tests.support import COLOURS, write_photos


@pytest.mark.parametrize("stray", ["unsorted", "misc/2021"])
def test_splits_beside_another_folder(cli, photos, tiny_flags, tmp_path, stray):
    root = shutil.copytree(photos, tmp_path / "in")
    shutil.copytree(photos / "test" / "red", root / stray)
    output = cli("calibrate", root, "-o", tmp_path / "m", *tiny_flags)
    assert f"{stray.split('/')[0]!r} stands beside the splits" in output.err
    assert load(tmp_path / "m").classes_.tolist() == sorted(COLOURS)
    assert cli("evaluate", tmp_path / "m", root, "--json", "--include-seen").json["n"] == 60
    shutil.copytree(photos / "test", root / "more")
    cli("calibrate", root, "-o", tmp_path / "m", *tiny_flags, fails="could be meant for fitting")


def test_a_class_may_be_named_train(tmp_path):
    colours = {f"{kind}/{site}": (9, 9, 9) for kind in ("bus", "car", "train") for site in "ab"}
    assert set(read_source(write_photos(tmp_path, 1, colours=colours)).labels()) == {
        "bus",
        "car",
        "train",
    }


@pytest.fixture
def deep(tmp_path):
    names = ["Apple/Green", "Apple/Gala", "Kiwi", "Pear/Green"]
    colours = dict(zip(names, [*COLOURS.values(), (200, 200, 40)], strict=True))
    write_photos(tmp_path / "test", 4, 1, colours)
    return write_photos(tmp_path / "fruit", 12, 0, colours)


def test_the_last_folder_can_be_the_class(cli, deep, tiny, tiny_flags, tmp_path):
    leaves, model = ["Apple/Green", "Gala", "Kiwi", "Pear/Green"], tmp_path / "m"
    first, hint, _ = cli("extract", deep, "-o", tmp_path / "store", *tiny_flags).out.splitlines()
    assert first == "Found 48 images in 3 classes: Apple (24), Kiwi (12), Pear (12)."
    assert "--label-level leaf" in hint
    for data, flags in [(deep, tiny_flags), (tmp_path / "store", [])]:
        output = cli("calibrate", data, "-o", model, "--label-level", "leaf", *flags)
        assert "--label-level" not in output.out
        assert load(model).classes_.tolist() == leaves
        assert list(cli("evaluate", model, tmp_path / "test", "--json").json["classes"]) == leaves
    assert sorted(set(extract(deep, label_level="leaf", **tiny).labels)) == leaves
    cli("extract", deep, "-o", tmp_path / "store", "--label-level", "leaf", *tiny_flags)
    cli("calibrate", tmp_path / "store", "-o", model, "--label-level", "top")
    assert load(model).classes_.tolist() == ["Apple", "Kiwi", "Pear"]
    cli(
        "calibrate",
        deep,
        "-o",
        model,
        "--label-level",
        "last",
        fails="use one of top, second, leaf",
    )


def test_a_class_does_not_vanish_without_a_word(tmp_path):
    write_photos(tmp_path, 1)
    (tmp_path / "gone").symlink_to(tmp_path / "unplugged disk")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    (tmp_path / "hollow").mkdir()
    with pytest.warns(CautiousWarning) as caught:
        assert len(read_source(tmp_path)) == 3
    for name, warning in zip(
        ["gone is a link", "hollow is empty", "loop is a link"], caught, strict=True
    ):
        assert name in str(warning.message)
