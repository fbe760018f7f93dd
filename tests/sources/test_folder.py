import pytest

from cautious import CautiousError
from cautious.sources.detect import read_source


def tree(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def rows(source, *columns):
    return list(zip(source.names, *map(source.column, columns), strict=True))


def test_clutter_nesting_links_and_names(tmp_path):
    clutter = [
        ".DS_Store",
        "cat/._a.JPG",
        "__MACOSX/cat/a.jpg",
        "cat/.ipynb_checkpoints/a.jpg",
        "cat/notes.txt",
    ]
    root = tree(
        tmp_path / "in", "cat/a.JPG", "cat/tom/deep/b.webp", "e\u0301te\u0301/猫.tiff", *clutter
    )
    (root / "dog").symlink_to(tree(tmp_path / "elsewhere", "c.png"))
    (root / "cat" / "loop").symlink_to(root)
    assert rows(read_source(root), "label", "subfolders") == [
        ("cat/a.JPG", "cat", ""),
        ("cat/tom/deep/b.webp", "cat", "tom"),
        ("dog/c.png", "dog", ""),
        ("e\u0301te\u0301/猫.tiff", "été", ""),
    ]


def test_split_folders_are_not_classes(tmp_path):
    source = read_source(tree(tmp_path / "a", "Train/cat/a.jpg", "test/b.jpg", "valid/dog/c.jpg"))
    assert [row[1:] for row in rows(source, "split", "label")] == [
        ("train", "cat"),
        ("test", ""),
        ("val", "dog"),
    ]
    vehicles = read_source(tree(tmp_path / "b", "train/steam/a.jpg", "bus/b.jpg"))
    assert vehicles.column("label").tolist() == ["bus", "train"]


def test_nothing_to_read(tmp_path):
    for path, message in [(tmp_path, "no images"), (tmp_path / "gone", "nothing at")]:
        with pytest.raises(CautiousError, match=message):
            read_source(path)
