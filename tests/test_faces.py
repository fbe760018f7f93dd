"""Small trees in the formats of CelebA and IMDB-Wiki, the trained backbone, and the study."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from cautious import (
    CautiousClassifier,
    CautiousError,
    ConformalClassifier,
    LinearProbe,
    extract,
    load,
)
from cautious.features.training import Schedule, train_backbone
from cautious.sources.detect import read_source
from tests.conftest import ROOT
from tests.support import picture, training_counts

COUNT = 200
MALE = np.arange(COUNT) % 2 == 0
SPLITS = np.repeat([0, 1, 2], [100, 50, 50])


def face(male, seed, shift=0):
    return picture((170 if male else 70, 100 + shift, 100), seed, (44, 54))


def celeba(root, form):
    folder = (
        root
        / {
            "original": "Img/img_align_celeba",
            "torchvision": "celeba/img_align_celeba",
            "kaggle": "img_align_celeba/img_align_celeba",
        }[form]
    )
    folder.mkdir(parents=True)
    files = [f"{number + 1:06}.jpg" for number in range(COUNT)]
    for number, file in enumerate(files):
        face(MALE[number], number).save(folder / file)
    attributes = [
        (file, 1 if number < 30 else -1, 1 if MALE[number] else -1)
        for number, file in enumerate(files)
    ]
    if form == "kaggle":
        lists = {
            "list_attr_celeba.csv": [
                "image_id,5_o_Clock_Shadow,Male",
                *("{},{},{}".format(*row) for row in attributes),
            ],
            "list_eval_partition.csv": ["image_id,partition", *map("{},{}".format, files, SPLITS)],
        }
    else:
        notes, splits = ("Anno/", "Eval/") if form == "original" else ("celeba/",) * 2
        lists = {
            f"{notes}list_attr_celeba.txt": [
                "202599",
                "5_o_Clock_Shadow Male ",
                *("{} {:2} {:2}".format(*row) for row in attributes),
            ],
            f"{notes}identity_CelebA.txt": [
                f"{file} {number // 4}" for number, file in enumerate(files)
            ],
            f"{splits}list_eval_partition.txt": list(map("{} {}".format, files, SPLITS)),
        }
    for name, lines in lists.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    return root


def imdb_wiki(root, part):
    """40 good crops, and 7 that the usual filters drop."""
    good = {
        "dob": 720_000,
        "photo_taken": 2009,
        "gender": 0.0,
        "face_score": 3.0,
        "second_face_score": np.nan,
    }
    bad = [
        {"gender": np.nan},
        {"face_score": -np.inf},
        {"face_score": 0.5},
        {"second_face_score": 1.2},
        {"dob": 47},
        {"photo_taken": 1960},
        {},
    ]
    rows = [good | {"gender": float(male)} for male in MALE[:40]] + [
        good | change for change in bad
    ]
    (folder := root / f"{part}_crop").joinpath("01").mkdir(parents=True)
    cells = {name: np.empty((1, len(rows)), dtype=object) for name in ("full_path", "name")}
    for number, row in enumerate(rows):
        name = f"01/{number}_1971-0-0_2009.jpg"
        (face(row["gender"] == 1, [1, number], 90) if number < 46 else Image.new("L", (1, 1))).save(
            folder / name
        )
        cells["full_path"][0, number], cells["name"][0, number] = (
            name,
            f"person {number}" if number else "",
        )
    record = {key: np.array([[row[key] for row in rows]]) for key in good} | cells
    savemat(
        folder / f"{part}.mat",
        {part: record | {"photo_taken": record["photo_taken"].astype(np.uint16)}},
    )
    return root


@pytest.mark.parametrize("form", ["original", "torchvision", "kaggle"])
def test_celeba(tmp_path, form):
    source = read_source(celeba(tmp_path, form))
    assert source.column("label").tolist() == np.where(MALE, "Male", "not Male").tolist()
    assert source.column("split").tolist() == np.array(["train", "val", "test"])[SPLITS].tolist()
    assert source.has_column("person") == (form != "kaggle")
    assert (
        read_source(tmp_path, "5 o clock shadow").column("label") == "5_o_Clock_Shadow"
    ).sum() == 30
    with pytest.raises(CautiousError, match="--label takes 5_o_Clock_Shadow, Male"):
        read_source(tmp_path, "Tall")


def test_imdb_wiki(tmp_path):
    imdb_wiki(imdb_wiki(tmp_path, "imdb"), "wiki")
    expected = np.where(MALE[:40], "Male", "not Male").tolist()
    assert read_source(tmp_path).column("label").tolist() == expected * 2
    for path in (tmp_path / "wiki_crop", tmp_path / "imdb_crop" / "imdb.mat"):
        assert read_source(path).column("person").tolist()[:2] == ["", "person 1"]


def test_the_study(tmp_path, cli):
    home, away = celeba(tmp_path / "celeba", "kaggle"), imdb_wiki(tmp_path / "away", "wiki")
    common = [
        "study",
        "faces",
        "--source",
        home,
        "-o",
        tmp_path / "out",
        "--epochs",
        8,
        "--size",
        32,
        "--config",
    ]
    assert "epoch 8 of 8" in cli(*common, ROOT / "configs" / "celeba.yaml").out
    assert "epoch" not in cli(*common, ROOT / "configs" / "imdb_wiki.yaml", "--shifted", away).out
    figures = json.loads((tmp_path / "out" / "study-figures.json").read_text())
    assert (figures["source"]["n"], figures["shifted"]["n"]) == (50, 40)
    assert figures["source"]["plain_accuracy"] > 0.9
    assert figures["shifted"]["shift"]["detected"]
    assert figures["shifted"]["null_rate"] > figures["source"]["null_rate"]
    assert len(load(tmp_path / "out" / "model.safetensors").model_.calibration.rows) == 50
    assert Image.open(tmp_path / "out" / "study-figure-4.png").width > 500


def test_training_resumes_to_the_same_weights(photos, tmp_path):
    source, schedule, lines = read_source(photos / "train"), Schedule(3, 32), []

    def interrupt(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_backbone(source, tmp_path / "a", schedule, "cpu", log=interrupt)
    resumed = train_backbone(source, tmp_path / "a", schedule, "cpu", log=lines.append)
    whole = train_backbone(source, tmp_path / "b", schedule, "cpu")
    assert len(lines) == 2
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict())
    with pytest.raises(CautiousError, match="other settings"):
        train_backbone(source, tmp_path / "a", Schedule(4, 32))


def test_thresholds_never_come_from_images_the_backbone_was_trained_on(photos, tmp_path, cli):
    backbone, model = tmp_path / "net", tmp_path / "model"
    assert (
        "84 of 120"
        in cli("train-backbone", photos / "train", "-o", backbone, "--epochs", 6, "--size", 32).out
    )
    moved = shutil.copytree(photos / "train", tmp_path / "moved")
    cli("calibrate", moved, "-o", model, "--backbone", backbone, "--pooled", "--near-copies", 0)
    assert training_counts(load(model)) == [28] * 3
    assert (
        cli("evaluate", model, moved, "--json").json["n"] + len(load(model).model_.calibration.rows)
        == 36
    )
    assert "84 images" in cli("calibrate", model, "-o", model, "--holdout", moved).err
    cli(
        "calibrate",
        moved,
        "-o",
        model,
        "--backbone",
        backbone,
        "--leave-one-out",
        fails="was trained on 84",
    )
    data = extract(moved, backbone=str(backbone))
    for estimator in (CautiousClassifier(), ConformalClassifier(LinearProbe())):
        with pytest.raises(CautiousError, match="the backbone was trained on"):
            estimator.fit(data.features[5:], data.labels[5:])
