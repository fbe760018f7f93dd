import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cautious import load
from tests.support import Blobs, picture, write_photos


def jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def npz(tmp_path):
    blobs = Blobs()

    def write(name, counts, **changes):
        x, y = blobs.draw(counts)
        np.savez(tmp_path / name, **{"features": x, "labels": y} | changes)
        return tmp_path / f"{name}.npz"

    return write


def test_help_does_not_import_torch():
    code = "import sys, cautious.cli as cli\ntry: cli.main(['--help'])\n"
    code += "finally: print('torch' in sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "calibrate" in output
    assert output.endswith("False\n")


def test_help_lists_every_command_by_job(cli):
    from typer.main import get_command

    from cautious.cli import app

    said = cli("--help").out.partition("Classify with an error rate:")[2]
    listed = [line.split()[0] for line in said.splitlines() if line[:3].strip() and line[0] == " "]
    assert sorted(listed) == sorted(get_command(app).commands)
    assert listed[-2:] == ["train-backbone", "study"]


def test_images_and_their_store_give_the_same_model(cli, photos, tiny_flags, tmp_path):
    cli("extract", photos / "train", "-o", tmp_path / "store", *tiny_flags)
    printed = cli(
        "calibrate", tmp_path / "store", "-o", tmp_path / "a", "--holdout", photos / "holdout"
    ).out
    cli("calibrate", photos / "train", "-o", tmp_path / "b", *tiny_flags)
    cli("calibrate", tmp_path / "b", "-o", tmp_path / "b", "--holdout", photos / "holdout")
    thresholds = load(tmp_path / "a").thresholds_
    np.testing.assert_array_equal(load(tmp_path / "b").thresholds_, thresholds)
    name, rows, held, *_, promise = printed.splitlines()[1].split()
    assert (name, rows, held, promise) == ("blue", "40", "20", "own")
    assert cli("evaluate", tmp_path / "a", photos / "test", "--json").json["top1"] > 0.9
    cli("evaluate", tmp_path / "a", photos / "holdout", fails="every one of these rows")


def test_every_input_has_one_row(cli, model_path, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    names = ["0.png", "a.png", "b\x1b[2J.png", "c.jpg", "d.png", "z.heic"]
    for seed, name in enumerate(names):
        picture((200, 40, 40), seed).save(folder / name, "PNG")
    for name in names[::3] + names[-1:]:
        (folder / name).write_text("broken")
    for extra in ([], ["--max-errors", 2]):
        cli("predict", model_path, folder, "-o", tmp_path / "p.jsonl", *extra)
        rows = jsonl(tmp_path / "p.jsonl")
        assert [row["path"] for row in rows] == [str(folder / name) for name in names]
        assert [row["best"] for row in rows] == [None, "red", "red", None, "red", None]
        assert all((row["decision"] == "unreadable") == bool(row["reason"]) for row in rows)
    assert "\x1b" not in cli("predict", model_path, folder).out
    assert cli("predict", model_path, folder / "0.png", "--max-error-rate", 0.1).out.startswith(
        "unreadable"
    )


def test_csv_turns_no_name_into_a_formula(cli, npz, tmp_path):
    labels = np.repeat(["=cmd()", "-1", "a|b", "@x"], 20)
    data = npz("rows", 20, labels=labels, paths=[f"+{row}" for row in range(80)])
    cli("calibrate", data, "-o", tmp_path / "model")
    cli("predict", tmp_path / "model", data, "-o", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["best"] for row in rows} == {"'=cmd()", "-1", "a|b", "'@x"}
    assert rows[0]["path"] == "'+0"
    assert "a\\|b" in rows[40]["labels"]


def test_test_fraction_with_groups(cli, npz, tmp_path):
    data = npz("rows", 100, person=np.arange(400) // 5)
    printed = cli(
        "calibrate", data, "-o", tmp_path / "model", "--test-fraction", 0.2, "--groups", "person"
    ).out
    model = load(tmp_path / "model")
    assert "80 inputs" in printed
    assert model.model_.density.counts.tolist() == [80] * 4
    assert model.model_.calibration.ranks(True).units.tolist() == [16] * 4
    cli(
        "calibrate",
        data,
        "-o",
        tmp_path / "model",
        "--groups",
        "site",
        fails="no 'site' to group by",
    )


def test_subfolders_as_groups(cli, tiny_flags, tmp_path):
    for name, colour in {"a": (200, 0, 0), "b": (0, 0, 200)}.items():
        write_photos(
            tmp_path / "in" / name, 3, colours={f"{name}{video}": colour for video in range(10)}
        )
    cli(
        "calibrate",
        tmp_path / "in",
        "-o",
        tmp_path / "m",
        "--groups",
        "subfolders",
        "--near-copies",
        0,
        *tiny_flags,
    )
    assert load(tmp_path / "m").model_.calibration.ranks(True).units.tolist() == [10, 10]


def test_classes(cli, model_path, photos, tmp_path):
    model = shutil.copy(model_path, tmp_path / "model")
    shades = {"yellow/pale": (230, 230, 60), "yellow/deep": (210, 210, 20)}
    yellow = write_photos(tmp_path / "new", 15, colours=shades)
    assert cli("evaluate", model, photos / "test", "--json").json["other_classes"] == {}
    cli("classes", "add", model, "yellow", yellow / "yellow")
    cli("classes", "remove", model, "green")
    assert [line.split()[0] for line in cli("classes", "list", model).out.splitlines()[1:]] == [
        "blue",
        "red",
        "yellow",
    ]
    assert (
        cli("evaluate", model, photos / "test", "--json").json["other_classes"]["green"][
            "unknown_rate"
        ]
        > 0.9
    )
    cli("classes", "add", model, "gren", photos / "train", fails="none is 'gren'")
    assert "with 40 rows" in cli("classes", "add", model, "green", photos / "train").out


def test_probe_budget_and_fdr(cli, npz, tmp_path):
    model, test = tmp_path / "model", npz("test", 100)
    cli("calibrate", npz("train", 200), "-o", model, "--probe")
    figures = cli("evaluate", model, test, "--max-errors", 5, "--json").json
    assert figures["coverage"] > 0.85
    assert figures["mean_size"] < 1.2
    assert figures["budget"]["answered"] > 100
    assert (
        "answered" in cli("evaluate", model, test, "--max-error-rate", 0.1, "--only-label", 2).out
    )
    mixed = npz(
        "mixed", 30, features=np.concatenate([Blobs().outliers(20), np.load(test)["features"][::4]])
    )
    found = cli("outliers", model, mixed, "--fdr", 0.1, "--json").json
    assert set(map(str, range(20))) <= set(found["flagged"])
    assert found["n_flagged"] < 28
    assert "differ from the calibration data" in cli("predict", model, mixed).err
    assert "differ" not in cli("predict", model, test).err
    cli("classes", "remove", model, 1, fails="fixed when it is trained")


def test_alpha_by_class_and_small_classes(cli, npz, tmp_path):
    data, model = npz("rows", [30, 30, 30, 4]), tmp_path / "model"
    assert "Class 3 has no promise" in cli("calibrate", data, "-o", model).out
    assert "left out" in cli("calibrate", data, "-o", model, "--min-class-size", 9).err
    cli("calibrate", data, "-o", model, "--class-alpha", "3=0.2")
    assert load(model).alpha == {0: 0.1, 1: 0.1, 2: 0.1, 3: 0.2}


def test_bad_input_gets_one_line(cli, npz, model_path, photos, tmp_path, monkeypatch):
    good, out = npz("good", 20), tmp_path / "out"
    cli("calibrate", good, "-o", model := tmp_path / "model")
    (tmp_path / "empty").mkdir()
    (notes := tmp_path / "notes.csv").write_text("mine")
    (damaged := tmp_path / "damaged").write_bytes(model.read_bytes()[:-10])
    cases = {
        "is nan": [
            "calibrate",
            npz("nan", 20, features=np.full((80, 64), np.nan)),
            "-o",
            out,
        ],
        "is inf": ["predict", model, npz("inf", 1, features=np.full((4, 64), np.inf))],
        "expecting 64": ["predict", model, npz("narrow", 1, features=np.ones((4, 9)))],
        "numpy.savez": ["calibrate", npz("pickled", 1, labels=np.array([{}] * 4)), "-o", out],
        "alpha is 1.5": ["calibrate", good, "-o", out, "--alpha", 1.5],
        "alpha is 0.0": ["evaluate", model, good, "--alpha", 0],
        "bandwidth is": ["calibrate", good, "-o", out, "--bandwidth", 0],
        "no images": ["extract", tmp_path / "empty", "-o", out],
        "have no label": ["evaluate", model_path, photos / "test" / "red"],
        "damaged": ["predict", damaged, good],
        "no model at": ["predict", out, good],
        "--backbone": ["predict", model, photos / "test"],
        "timm has no model": ["extract", photos / "test", "-o", out, "--backbone", "resnet19"],
        "holds no model": ["calibrate", good, "-o", notes],
        "holds no predictions": ["predict", model, good, "-o", notes],
        "--holdout": ["calibrate", model, "-o", out],
        "not available": ["predict", model, good, "--device", "cuda:99"],
        "--noise": ["outliers", model],
    }
    for message, arguments in cases.items():
        cli(*arguments, fails=message)

    def offline(*_, **__):
        raise ConnectionError("no route\nto the hub")

    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    cli("extract", photos / "test", "-o", out, fails="give a local file with --weights")
    assert not out.exists()
    assert notes.read_text() == "mine"
