"""Small trees in each layout, with the real metadata."""

import csv
import io
import shutil
import tarfile

import numpy as np
import pytest

from cautious import CautiousError, CautiousWarning, load
from cautious.features.decode import open_image
from cautious.sources import archive, imagenet_labels
from cautious.sources.detect import read_source
from tests.conftest import ROOT
from tests.support import COLOURS, picture

WNIDS = {"n02012849": 134, "n02119789": 278, "n03126707": 517}  # Two of them are "crane".
TRUTH = "ILSVRC2012_validation_ground_truth.txt"


@pytest.fixture(scope="module")
def meta(data):
    return data / "imagenet"


@pytest.fixture(scope="module")
def truth(meta):
    return imagenet_labels.from_devkit(
        (meta / "meta.mat").read_bytes(), (meta / TRUTH).read_bytes()
    )


@pytest.fixture(scope="module")
def images(truth):
    """(split, wnid, file name, bytes): 12 training and all 50 validation images of each class."""
    names = [("train", wnid, f"{wnid}_{number}.JPEG") for wnid in WNIDS for number in range(12)]
    names += [
        ("val", wnid, f"ILSVRC2012_val_{number:08}.JPEG")
        for number, wnid in truth.items()
        if wnid in WNIDS
    ]
    colours, result = dict(zip(WNIDS, COLOURS.values(), strict=True)), []
    for seed, (split, wnid, name) in enumerate(names):
        picture(colours[wnid], seed).save(content := io.BytesIO(), "PNG")
        result.append((split, wnid, name, content.getvalue()))
    return result


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def tar(files, mode="w"):
    with tarfile.open(fileobj=(result := io.BytesIO()), mode=mode) as packed:
        for name, content in reversed(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))
    return result.getvalue()


def devkit(meta):
    return {
        f"ILSVRC2012_devkit_t12/data/{name}": (meta / name).read_bytes()
        for name in ("meta.mat", TRUTH)
    }


def flat(images, prefix=""):
    return {
        f"{prefix}{split}/{f'{wnid}/' * (split == 'train')}{name}": content
        for split, wnid, name, content in images
    }


def class_folders(images, meta):
    return {f"{split}/{wnid}/{name}": content for split, wnid, name, content in images}


def with_devkit(images, meta):
    return flat(images) | devkit(meta)


def kaggle(images, meta):
    rows = "".join(
        f"{name[:-5]},{wnid} 1 2 3 4 \n" for split, wnid, name, _ in images[::-1] if split == "val"
    )
    return flat(images, "ILSVRC/Data/CLS-LOC/") | {
        "LOC_val_solution.csv": f"ImageId,PredictionString\n{rows}".encode()
    }


def official(images, meta):
    inner = {
        f"{w}.tar": tar({n: c for s, wnid, n, c in images if (s, wnid) == ("train", w)})
        for w in WNIDS
    }
    return {
        "ILSVRC2012_img_train.tar": tar(inner),
        "ILSVRC2012_img_val.tar": tar(
            {name: content for split, _, name, content in images if split == "val"}
        ),
        "ILSVRC2012_devkit_t12.tar.gz": tar(devkit(meta), "w:gz"),
    }


def half_unpacked(images, meta):
    return official(images, meta) | flat([image for image in images if image[0] == "val"])


def webdataset(images, meta):
    shards = {}
    for number, (split, wnid, _, content) in enumerate(images):
        name = f"imagenet1k-{split.replace('val', 'validation')}-{number % 2:02}.tar"
        shards.setdefault(name, {}).update(
            {
                f"{number}.jpg": content,
                f"{number}.cls": b"%d" % WNIDS[wnid],
                f"{number}.json": b"{}",
            }
        )
    return {name: tar(files) for name, files in shards.items()} | {"_info.json": b"{}"}


def table(images, meta):
    rows = "".join(f"all/{name},{wnid}\n" for _, wnid, name, _ in images)
    return {f"all/{name}": content for *_, name, content in images} | {
        "list.csv": f"path,label\n{rows}".encode()
    }


@pytest.mark.parametrize(
    "layout", [class_folders, with_devkit, kaggle, official, half_unpacked, webdataset, table]
)
def test_every_layout_gives_the_same_images(layout, images, meta, tmp_path):
    write(tmp_path, layout(images, meta))
    source = read_source(tmp_path / "list.csv" if layout is table else tmp_path)
    write(tmp_path / "plain", {name: content for *_, name, content in images})
    expected = [
        (split, wnid, open_image(str(tmp_path / "plain" / name), 99).tobytes())
        for split, wnid, name, _ in images
    ]
    for locations in (source.locations, archive.locate(source.files())):
        contents = [open_image(location, 99).tobytes() for location in locations]
        assert sorted(
            zip(source.column("split"), source.column("label"), contents, strict=True)
        ) == sorted(expected)
    assert source.class_names == {
        "n02012849": "crane",
        "n02119789": "kit fox",
        "n03126707": "crane",
    }


def test_the_devkit_and_kaggle_agree(truth, meta):
    theirs = imagenet_labels.from_kaggle(meta / "LOC_val_solution.csv")
    assert theirs == {number: truth[number] for number in range(1, 1001)}
    assert truth[48_981] == "n03995372"
    listed = [
        line.split()[0] for line in (meta / "LOC_synset_mapping.txt").read_text().splitlines()
    ]
    assert listed == sorted(imagenet_labels.class_names())


def test_one_folder_or_tar_finds_the_labels_above_it(images, meta, tmp_path):
    write(tmp_path / "a", kaggle(images, meta))
    write(tmp_path / "b", official(images, meta))
    for path in (tmp_path / "a/ILSVRC/Data/CLS-LOC/val", tmp_path / "b/ILSVRC2012_img_val.tar"):
        assert read_source(path).column("label").tolist() == [
            wnid for split, wnid, *_ in images if split == "val"
        ]
    (tmp_path / "a" / "LOC_val_solution.csv").unlink()
    with pytest.warns(CautiousWarning, match="have no labels"):
        read_source(tmp_path / "a")


def test_the_users_own_classes_win(tmp_path):
    write(tmp_path, {"dog/n02085620_1.JPEG": b"", "fox/n02119789_2.JPEG": b""})
    assert read_source(tmp_path).column("label").tolist() == ["dog", "fox"]


def test_a_cut_tar_is_refused(images, meta, tmp_path):
    write(tmp_path, {"val.tar": official(images, meta)["ILSVRC2012_img_val.tar"][:20_100]})
    with pytest.raises(CautiousError, match="cut short"):
        read_source(tmp_path)


def test_from_the_tars_to_the_papers_evaluation(images, meta, tmp_path, cli, tiny_flags):
    pytest.importorskip("faiss")
    write(tmp_path / "in", official(images, meta))
    store, model, config = (
        tmp_path / "store",
        tmp_path / "model",
        ["--config", ROOT / "configs/imagenet.yaml"],
    )
    cli("extract", tmp_path / "in", "-o", store, *config, *tiny_flags)
    shutil.rmtree(tmp_path / "in")
    assert "kit fox (n02119789)" in cli("calibrate", store, "-o", model, *config).out
    fitted = load(model)
    assert fitted.model_.density.counts.tolist() == [12] * 3
    assert fitted.n_neighbors == 256
    held = len(fitted.model_.calibration.rows)
    figures = cli("evaluate", model, store, "--json", *config).json
    assert held == pytest.approx(75, abs=6)
    assert (figures["n"], figures["n_seen"], figures["caveat"]) == (150 - held, held, None)
    assert "as a group" in cli("outliers", model, "--noise", 5, "--alpha", 0.02).err
    assert cli("outliers", model, "--noise", 5, "--alpha", 0.02, "--pooled", "--json").json[
        "pooled"
    ]
    cli("predict", model, store, "--split", "val", "-o", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open() as file:
        assert np.sum(["crane" in row["names"] for row in csv.DictReader(file)]) > 50

    paper = cli("calibrate", store, "-o", model, "--config", ROOT / "configs/imagenet_paper.yaml")
    assert "Coverage is not guaranteed" in paper.out
    assert (load(model).bandwidth_, load(model).model_.density.space.normalize) == (1, False)
    assert "Coverage is not guaranteed" in cli("evaluate", model, store).out
