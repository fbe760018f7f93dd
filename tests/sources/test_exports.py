"""Data sets as well-known tools and public collections lay them out."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from cautious import CautiousClassifier, CautiousError, CautiousWarning, extract, load
from cautious.sources.detect import read_labelled, read_source
from cautious.sources.source import Layout
from cautious.sources.tags import tags_of
from tests.support import COLOURS, Blobs, picture, write_photos

PLAIN = [("a", "cat", ""), ("b", "dog", "")]
SPLIT = [("a", "cat", "train"), ("b", "dog", "val")]


def laid_out(root, images, texts=None):
    for number, name in enumerate(images.split()):
        (root / name.lstrip("!")).parent.mkdir(parents=True, exist_ok=True)
        image = picture((120, 120, 120), number)
        mask = Image.fromarray(np.eye(40, dtype=np.uint8) * 255)
        (mask if name[0] == "!" else image).save(root / name.lstrip("!"))
    for name, text in (texts or {}).items():
        (root / name).write_text(text)
    return root


def rows(source):
    assert all(Image.open(location).size for location in source.locations)
    stems = [name.rpartition("/")[2].partition(".")[0] for name in source.names]
    return sorted(zip(stems, source.column("label"), source.splits(), strict=True))


FOLDERS = {
    "Hugging Face": (
        "train/a.png valid/b.png",
        {
            "train/metadata.csv": "file_name,label\na.png,cat",
            "valid/metadata.csv": "file_name,label\nb.png,dog",
        },
        SPLIT,
    ),
    "Hugging Face, in lines of JSON with the same names": (
        "data/train/a.png data/validation/a.png",
        {
            "data/train/metadata.jsonl": '{"file_name": "a.png", "label": 0}\n',
            "data/validation/metadata.jsonl": '{"file_name": "a.png", "label": 1}\n',
        },
        [("a", "0", "train"), ("a", "1", "val")],
    ),
    "Roboflow": (
        "train/a.png valid/b.png",
        {
            "train/_classes.csv": "filename, Big Cat, dog, Unlabeled\na.png, 1, 0, 0",
            "valid/_classes.csv": "filename, Big Cat, dog, Unlabeled\nb.png, 0, 1, 0",
        },
        [("a", "Big Cat", "train"), SPLIT[1]],
    ),
    "images beside labels": (
        "images/a.png images/b.png",
        {"labels.csv": "image;class\na.png;cat\nb.png;dog"},
        PLAIN,
    ),
    "loose images and labels": ("a.png b.png", {"labels.tsv": "a.png\tcat\nb.png\tdog"}, PLAIN),
    "FiftyOne": (
        "data/a.png data/b.png",
        {
            "labels.json": json.dumps(
                {"classes": ["cat", "dog"], "labels": {"a": 0, "b": {"label": 1}}}
            )
        },
        PLAIN,
    ),
    "Kaggle": (
        "train_images/a.png test_images/a.png",
        {
            "train.csv": "image_id,label\na,cat",
            "test.csv": "image_id\na",
            "sample_submission.csv": "image_id,label\na,dog",
        },
        [("a", "", "test"), ("a", "cat", "train")],
    ),
    "decorated splits": ("seg_train/seg_train/cat/a.png seg_val/dog/b.png", {}, SPLIT),
    "a wrapper": ("pets/Training/cat/a.png pets/valid/dog/b.png", {}, SPLIT),
    "splits without classes": (
        "train/a.png test/b.png",
        {},
        [("a", "", "train"), ("b", "", "test")],
    ),
    "classes that sound like splits": (
        "bullet_train/x/a.png test_tube/x/b.png",
        {},
        [("a", "bullet_train", ""), ("b", "test_tube", "")],
    ),
    "CVAT": ("cat/a.png dog/b.png no_label/c.png", {}, [*PLAIN, ("c", "", "")]),
    "folders that agree with a table": (
        "cat/a.png dog/b.png",
        {"l.csv": "path,label\ncat/a.png,0\ndog/b.png,1"},
        PLAIN,
    ),
    "one class beside measurements": (
        "good/a.png",
        {"m.csv": "path,weight\ngood/a.png,3"},
        [("a", "good", "")],
    ),
    "a class named mask": ("mask/a.png face/b.png", {}, [("a", "mask", ""), ("b", "face", "")]),
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_folders(kind, tmp_path):
    images, texts, expected = FOLDERS[kind]
    assert rows(read_labelled(laid_out(tmp_path, images, texts), None)) == expected


TABLES = {
    "any name for the split": (
        "path,label,subset\nx/a.png,cat,Train\nx/b.png,dog,valid",
        None,
        SPLIT,
    ),
    "filepaths": (
        "class id,filepaths,labels,data set\n0,x/a.png,cat,train\n1,x/b.png,dog,valid",
        None,
        SPLIT,
    ),
    "any name for the images": ("My photos\n\nshot,label\na.png,cat\nb.png,dog", None, PLAIN),
    "image_name without a suffix": ("image_name,target\na,cat\nb,dog", None, PLAIN),
    "Id": ("Id,breed\na,cat\nb,dog", "breed", PLAIN),
    "Id as the label": ("Image,Id\na.png,cat\nb.png,dog", "Id", PLAIN),
    "spaces": ("x/a.png  1.0  cat\nx/b.png  0.5  dog\n", "3", PLAIN),
    "spaces under a header": ("path label\nx/a.png cat\nx/b.png dog\n", None, PLAIN),
    "labels of several words": (
        "x/a.png big cat\nx/b.png dog",
        None,
        [("a", "big cat", ""), PLAIN[1]],
    ),
    "commas": ("Title\nx/a.png, cat, 0\nx/b.png, dog, 1\n", "2", PLAIN),
    "the label first": ("cat,x/a.png\ndog,x/b.png", None, PLAIN),
    "labels that could be headers": (
        "x/a.png,file\nx/b.png,image",
        None,
        [("a", "file", ""), ("b", "image", "")],
    ),
    "one-hot beside a site": ("path,cat,dog,site\nx/a.png,1,0,p\nx/b.png,0,1,q", None, PLAIN),
    "only paths": ("x/a.png\nx/b.png\n", None, [("a", "", ""), ("b", "", "")]),
    "Label Studio": (
        '"choice","id","image"\n"cat",1,"/data/upload/3/0a1b2c3d-a.png"\n"dog",2,"/data/local-files/?d=y/x/%62.png"',
        None,
        PLAIN,
    ),
    "one of several labels": (
        "path,tags\nx/a.png,p|q\nx/b.png,q",
        "tags=p",
        [("a", "p", ""), ("b", "not p", "")],
    ),
    "combinations": (
        "path,tags\nx/a.png,p|q\nx/b.png,q",
        "tags=*",
        [("a", "p|q", ""), ("b", "q", "")],
    ),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind, tmp_path):
    text, label, expected = TABLES[kind]
    laid_out(tmp_path, "x/a.png x/b.png", {"t.txt": text})
    assert rows(read_labelled(tmp_path / "t.txt", label)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "a.png,3,0\nb.png,4,1", r"name one of 2 \(3\), 3 \(0\) with --label"),
        ("t.csv", "id,breed\na,cat\nb,dog", r"t\.csv .* breed \(cat\) with --label"),
        ("t.csv", "path,label\na.png,bell|leaf\nb.png,leaf", "one model for each.* label=bell"),
        ("t.csv", "path,labels\na.png,\"['Comedy', 'Drama']\"\nb.png,['War']", "labels=Comedy"),
        ("t.csv", "path,cat,dog\na.png,1,1\nb.png,0,1", "one model for each.* --label cat"),
        ("t.csv", "path,label\na.png,cat\na.png,dog", r"a\.png has several labels in t\.csv"),
        ("t.csv", "path,x,y\n" + "a.png,1,0\n" * 3 + "b.png,n/a,1", "has 'n/a' among its 0 and 1"),
        ("t.csv", "path,label\nc.png,cat", "names none of these images"),
        ("coco.json", '{"annotations": []}', r"coco\.json is in no form"),
    ],
)
def test_a_folder_without_usable_labels_names_the_obstacle(name, text, message, tmp_path):
    source = read_source(laid_out(tmp_path, "images/a.png images/b.png", {name: text}))
    assert len(source) == 2
    with pytest.raises(CautiousError, match=message):
        source.labels()


def test_what_is_ambiguous(tmp_path):
    texts = {
        "t.csv": "id,label\na,cat",
        "u.csv": "id,label,f1,f2\nb,cat,train,test",
        "v.csv": "id,label\nb,1\nc,2",
    }
    laid_out(tmp_path, "x/a.png y/a.png y/b.png y/c.png", texts)
    with pytest.raises(CautiousError, match=r"could be x/a\.png or y/a\.png.* --image-folder"):
        read_source(tmp_path / "t.csv")
    found = read_source(tmp_path / "t.csv", Layout(image_folder=tmp_path / "y"))
    assert found.files() == [str(tmp_path / "y" / "a.png")]
    with pytest.raises(CautiousError, match="splits in the columns f1, f2"):
        read_source(tmp_path / "u.csv")
    with pytest.warns(CautiousWarning, match=r"v\.csv has others"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    "labels",
    [
        ["golden retriever", "labrador retriever", "golden eagle", "bald eagle"],
        ["crane", "crane, bird", "tench, Tinca tinca", "hen, fowl"],
        ["animal|dog", "animal|cat"],
        ["cancer", "no cancer"],
        ["(0, 10]", "(10, 20]"],
    ],
)
def test_one_label_may_have_several_words(labels):
    assert tags_of(labels) is None


@pytest.mark.parametrize(
    "masks", ["!cat/a.png !dog/b.png", "!cat/a_mask.png", "!masks/1.png !masks/2.png"]
)
def test_masks_are_passed_over(masks, tmp_path):
    laid_out(tmp_path, f"cat/a.jpg dog/b.jpg {masks}")
    with pytest.warns(CautiousWarning, match="passed over"):
        assert rows(read_source(tmp_path)) == PLAIN
    assert len(read_source(tmp_path, Layout(masks="none"))) == 2 + masks.count("!")


def test_twins_that_may_be_photos(cli, model_path, tiny_flags, tmp_path):
    root = laid_out(tmp_path / "in", "cat/a.jpg cat/a_mask.jpg dog/b.jpg dog/b_mask.jpg")
    cli("calibrate", root, "-o", tmp_path / "m", *tiny_flags, fails="--masks '*_mask.jpg'")
    assert rows(read_labelled(root, Layout(masks="*_mask.jpg"))) == PLAIN
    assert len(cli("predict", model_path, root).out.splitlines()) == 4


def test_mvtec(cli, tiny_flags, tmp_path):
    root = laid_out(tmp_path / "in", "test/good/0.png test/cut/0.png !ground_truth/cut/0_mask.png")
    write_photos(root / "train", 20, colours={"good": (99, 99, 99)})
    assert "1 mask was passed over" in cli("calibrate", root, "-o", tmp_path / "m", *tiny_flags).err
    assert cli("evaluate", tmp_path / "m", root, "--json").json["n_other"] == 1


def test_a_model_remembers_its_column_and_leaves_the_test_rows(cli, photos, tiny_flags, tmp_path):
    lines = [
        f"{file.relative_to(photos)},thing,{file.parent.name},{file.parts[-3]}"
        for file in sorted(photos.glob("t*/*/*"))
    ]
    (table := tmp_path / "t.csv").write_text("\n".join(["path,label,fine,subset", *lines]))
    model, where = tmp_path / "m", ["--image-folder", photos]
    said = cli("calibrate", table, "-o", model, "--label", "fine", *where, *tiny_flags).out
    assert "the labels from the column 'fine', the splits from the column 'subset'" in said
    cli("extract", table, "-o", tmp_path / "store", *where, *tiny_flags)
    for data in (table, tmp_path / "store", photos):
        figures = cli("evaluate", model, data, *where, "--json").json
        assert (list(figures["classes"]), figures["n"]) == (sorted(COLOURS), 60)
    with pytest.raises(CautiousError, match="--image-folder"):
        extract(table, backbone=load(model).backbone_)


def test_images_that_are_said_to_have_no_label_are_left_out(cli, photos, tiny_flags, tmp_path):
    root = shutil.copytree(photos / "train", tmp_path / "in")
    shutil.copytree(photos / "test" / "red", root / "no_label")
    assert (
        "20 images have no label" in cli("calibrate", root, "-o", tmp_path / "m", *tiny_flags).err
    )
    assert load(tmp_path / "m").classes_.tolist() == sorted(COLOURS)


def test_sites_above_the_classes(cli, tiny_flags, tmp_path):
    for seed, site in enumerate(["cartoon", "photo"]):
        write_photos(tmp_path / "in" / site, 12, seed)
        write_photos(tmp_path / "new" / site, 3, seed + 2)
    said = cli("extract", tmp_path / "in", "-o", store := tmp_path / "store", *tiny_flags).out
    assert "--label-level second, and --by subfolders" in said
    cli("calibrate", store, "-o", tmp_path / "m", "--label-level", "second", "--by", "subfolders")
    figures = cli("evaluate", tmp_path / "m", tmp_path / "new", "--json").json
    assert (list(figures["classes"]), list(figures["sites"])) == (
        sorted(COLOURS),
        ["cartoon", "photo"],
    )


def test_messages_show_labels_plainly():
    x, y = Blobs().draw(12)
    model = CautiousClassifier().fit(x, y.astype(str))
    with pytest.raises(CautiousError, match="has a class '3';"):
        model.add_class(model.classes_[3], x)
