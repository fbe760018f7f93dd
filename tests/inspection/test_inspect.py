import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score

from cautious import CautiousError, find_label_errors
from tests.evaluation.test_report import opened
from tests.support import Blobs, unit, write_photos


def changed(rng, labels, share=0.05):
    names, y = np.unique(labels, return_inverse=True)
    wrong = rng.random(len(y)) < share
    return names[np.where(wrong, (y + rng.integers(1, len(names), len(y))) % len(names), y)], wrong


@pytest.mark.parametrize("columns", [4, 128])
def test_wrong_labels_rank_first_even_with_copies(columns, device):
    blobs = Blobs(columns=columns, spread=0.4)
    x, y = blobs.draw(100)
    labels, wrong = changed(blobs.rng, y)
    order = blobs.rng.permutation(3 * len(y))
    x, labels = blobs.frames(x, labels, 3, 0.02 * (columns > 4))
    scores = find_label_errors(x[order], labels[order], device=device)
    assert average_precision_score(np.repeat(wrong, 3)[order], scores) > 0.95


def test_far_classes_do_not_blur_near_ones():
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    x = rng.normal(size=(600, 2)) + np.array([0, 6, 500])[y, None]
    labels, wrong = changed(rng, y)
    assert average_precision_score(wrong, find_label_errors(x, labels)) > 0.95


@pytest.mark.parametrize(
    ("name", "least"), [("cifar80_train", 0.86), ("dinov2/cifar80_train", 0.96), ("flowers", 0.75)]
)
def test_wrong_labels_among_photos(features, name, least):
    (x, y), results = features(name), []
    for rng in map(np.random.default_rng, range(3)):
        labels, wrong = changed(rng, y)
        results.append(average_precision_score(wrong, find_label_errors(x, labels)))
    assert np.mean(results) >= least


def test_what_cannot_be_judged():
    x, y = Blobs().draw([20, 20, 20, 1])
    scores = find_label_errors(x, y)
    assert (np.isfinite(scores).all(), scores[-1]) == (True, 0)
    with pytest.raises(CautiousError, match="one sample"):
        find_label_errors(x[:1], y[:1])


@pytest.mark.parametrize("folder", ["", "dinov2/"])
@pytest.mark.parametrize("planted", [100, 800])
def test_crops_planted_in_a_test_split(cli, features, tmp_path, folder, planted):
    (x, y), crops = features(f"{folder}flowers"), features(f"{folder}flowers_crops")[0]
    rng = np.random.default_rng(0)
    trains = rng.permutation(600) < 400
    chosen = rng.permutation(np.flatnonzero(np.tile(trains, 2)))[:planted]
    splits = np.where(np.append(trains, [False] * planted), "train", "test")
    rows = {"features": np.concatenate([x, crops[chosen]]), "labels": np.append(y, y[chosen % 600])}
    np.savez(tmp_path / "rows.npz", **rows, split=splits)
    findings = cli("inspect", tmp_path / "rows.npz", "--json").json["findings"]
    found = {int(one["path"]): int(one["other"]) for one in findings if "splits" in one["kind"]}
    assert np.mean([found.get(600 + at) == row % 600 for at, row in enumerate(chosen)]) >= 0.95
    assert sum(row < 600 for row in found) <= 20
    sure = [int(one["path"]) for one in findings if one["kind"] == "copy_across_splits"]
    assert sum(row < 600 for row in sure) <= 2


def test_each_fault_is_found_and_shown(browser, cli, photos, tiny_flags, tmp_path):
    root, odd = shutil.copytree(photos, tmp_path / "in"), "=1+1<script>window.ran=1"
    train = root / "train"
    write_photos(train, 3, colours={"grey": (120, 120, 120)})
    (train / "red" / "broken.png").write_text("broken")
    shutil.copy(train / "red" / "001.png", root / "test" / "red" / "leak.png")
    shutil.copy(train / "red" / "002.png", train / "red" / "twin.png")
    shutil.copy(train / "blue" / "003.png", train / "green" / "both.png")
    shutil.move(train / "red" / "004.png", train / "blue" / f"{odd}.png")
    shutil.move(train / "red" / "005.png", train / "loose.png")
    stripes = np.arange(48) % 4 < 2
    Image.fromarray(np.tile(stripes, (40, 1))).save(train / "blue" / "stripes.png")
    outputs = "-o", tmp_path / "found.csv", "--report", tmp_path / "found.html"
    for _ in range(2):
        printed = cli("inspect", root, *tiny_flags, *outputs).out
    assert "in 4 classes: test has 61, train has 125, val has 60" in printed
    assert "Rare classes: 1 (grey)" in printed
    with (tmp_path / "found.csv").open() as file:
        rows = {(row["kind"], row["path"].rpartition("/")[2]): row for row in csv.DictReader(file)}
    assert rows.keys() >= {
        ("unreadable", "broken.png"),
        ("unlabelled", "loose.png"),
        ("copy_across_labels", "both.png"),
        ("no_class", "stripes.png"),
    }
    assert rows["copy_across_splits", "leak.png"]["other"] == str(train / "red" / "001.png")
    assert rows["copy", "twin.png"]["other"] == str(train / "red" / "002.png")
    assert rows["wrong_label", f"{odd}.png"]["other_label"] == "red"
    with opened(browser, tmp_path / "found.html", 360) as page:
        assert page.locator(".card", has_text=odd).first.locator("img").count() == 2
        assert page.locator("#copy_across_splits + * .suspect", has_text="leak.png").count() == 1
        assert "can be incomplete" in page.inner_text("body")
    assert rows["copy_across_labels", "both.png"]["label"] == "green"
    bare = cli(
        "inspect", train / "red", *tiny_flags, "--json", "--report", tmp_path / "b.html"
    ).json
    copies = [(one["path"], one["other"]) for one in bare["findings"] if one["kind"] == "copy"]
    assert (str(train / "red" / "twin.png"), str(train / "red" / "002.png")) in copies
    assert (bare["classes"], bare["counts"]["unlabelled"]) == ({}, 0)


def findings_in(cli, path, x, labels, kind):
    np.savez(path / "rows.npz", features=x, labels=labels)
    return {
        int(one["path"]): one
        for one in cli("inspect", path / "rows.npz", "--json").json["findings"]
        if one["kind"] == kind
    }


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("outliers", ["dinov2/paintings", "dinov2/noise", "noise"])
def test_a_few_alike_strays_do_not_vouch_for_each_other(cli, features, tmp_path, count, outliers):
    x, y = features("dinov2/flowers" if "dinov2" in outliers else "flowers")
    odd = features(outliers)[0]
    likeness = unit(odd) @ unit(odd).T
    strays = odd[np.argsort(-likeness[np.sort(likeness)[:, -2].argmax()])[:count]]
    found = findings_in(
        cli, tmp_path, np.concatenate([strays, x]), np.append(["daisy"] * count, y), "no_class"
    )
    assert set(range(count)) <= set(found)
    assert len(found) < 30


@pytest.mark.parametrize("folder", ["", "dinov2/"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_mistyped_label_is_listed_and_accuses_no_other_row(
    cli, features, tmp_path, folder, count
):
    x, y = features(f"{folder}flowers")
    labels = (100 + np.unique(y, return_inverse=True)[1]).astype(str)
    labels[slips := np.flatnonzero(labels == "102")[5 : 5 + count]] = "l02"
    found = findings_in(cli, tmp_path, x, labels, "wrong_label")
    assert [found[row]["other_label"] for row in slips] == ["102"] * count
    assert not [one for one in found.values() if one["other_label"] == "l02"]
