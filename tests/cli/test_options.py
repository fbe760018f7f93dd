"""Every option takes effect, or the command says why it cannot."""

import json

import numpy as np
import pytest

from cautious import CautiousError, extract, load
from tests.support import Blobs, check_outcomes, outcome, write_photos


def save(path, x, y, **columns):
    np.savez(path, features=x, labels=y, **columns)
    return path.with_suffix(".npz")


def test_options_that_cannot_apply(cli, photos, tiny, tiny_flags, tmp_path):
    data, model = save(tmp_path / "rows", *Blobs().draw(60)), tmp_path / "model"
    store = tmp_path / "store"
    cli("extract", photos / "train", "-o", store, *tiny_flags)
    calibrate = ["calibrate", data, "-o", model]
    cli(*calibrate)
    for message, arguments in [
        ("--leave-one-out sets", [*calibrate, "--probe", "--leave-one-out"]),
        ("--leave-one-out sets", [*calibrate, "--holdout", data, "--leave-one-out"]),
        ("--leave-one-out sets", [*calibrate, "--holdout-fraction", 0.3, "--leave-one-out"]),
        ("goes with max_error_rate", [*calibrate, "--confidence", 0.9]),
        ("takes no bandwidth", [*calibrate, "--probe", "--bandwidth", 2]),
        ("no column 'kind'", [*calibrate, "--label", "kind"]),
        ("no column 'kind'", ["calibrate", store, "-o", model, "--label", "kind"]),
        ("no column 'kind'", ["extract", photos / "test", "-o", store, "--label", "kind"]),
        ("cannot change", ["calibrate", model, "-o", model, "--holdout", data, "--neighbors", 9]),
        ("give one budget", ["predict", model, data, "--rule", "confidence"]),
        ("give one budget", ["predict", model, data, "--max-errors", 1, "--max-error-rate", 0.1]),
    ]:
        cli(*arguments, fails=message)
    assert (
        "--precision changed nothing" in cli("predict", model, data, "--precision", "float32").err
    )
    for option in (["--backbone", "resnet18"], ["--resize", "pad"]):
        assert f"{option[0]} changed nothing" in cli("calibrate", store, "-o", model, *option).err
    assert "changed nothing" not in cli("calibrate", store, "-o", model, *tiny_flags).err
    with pytest.raises(CautiousError, match="no column 'kind'"):
        extract(photos / "test", **tiny, label="kind")


def test_label_picks_a_column_of_a_store(cli, photos, tiny_flags, tmp_path):
    files = sorted((photos / "train").glob("*/*"))
    lines = [f"{file},{file.parent.name},{file.parent.name == 'red'}" for file in files]
    (tmp_path / "t.csv").write_text("\n".join(["path,Colour,Is red", *lines]))
    cli("extract", tmp_path / "t.csv", "-o", tmp_path / "store", "--label", "colour", *tiny_flags)
    for label, classes in {"Colour": ["blue", "green", "red"], "is_red": ["False", "True"]}.items():
        cli("calibrate", tmp_path / "store", "-o", tmp_path / "model", "--label", label)
        assert load(tmp_path / "model").classes_.tolist() == classes


@pytest.mark.parametrize("name", ["holdout", "Hold-out", "Validation", "calibration"])
def test_a_holdout_split_sets_the_thresholds(cli, name, tmp_path):
    x, y = Blobs().draw(60)
    splits = np.array(["train", "Train", "train", name, name, "TEST"])[np.arange(240) % 6]
    cli("calibrate", save(tmp_path / "rows", x, y, split=splits), "-o", tmp_path / "model")
    model = load(tmp_path / "model").model_
    assert (model.density.counts.tolist(), len(model.calibration)) == ([30] * 4, 80)
    odd = save(tmp_path / "rows", x, y, split=np.where(splits == name, "extra", splits))
    cli("calibrate", odd, "-o", tmp_path / "model", fails="a split named 'extra'")


@pytest.mark.promise
def test_an_added_class_follows_the_models_groups_and_the_datas_splits(cli, tmp_path):
    results, model = [], tmp_path / "model"
    for seed in range(10):
        blobs = Blobs(seed, classes=3, columns=10)
        x, y = blobs.frames(*blobs.draw(40), 5, 0.2)
        video = np.arange(len(y)) // 5
        columns = {"video": video, "split": np.where(video % 4 == 0, "test", "train")}
        first = save(
            tmp_path / "first", x[y < 2], y[y < 2], **{k: v[y < 2] for k, v in columns.items()}
        )
        cli("calibrate", first, "-o", model, "--groups", "video")
        cli(
            "classes",
            "add",
            model,
            2,
            save(tmp_path / "plain", x, y),
            fails="no 'video' to group by",
        )
        assert (
            "with 150 rows"
            in cli("classes", "add", model, 2, save(tmp_path / "all", x, y, **columns)).out
        )
        new, truth = blobs.frames(*blobs.draw(300), 1, 0.2)
        results.append(outcome(load(model), new[truth == 2], truth[truth == 2]))
    check_outcomes(results, 1.3)


def test_an_added_class_takes_its_holdout_from_a_val_split(cli, tmp_path):
    x, y = Blobs(classes=3).draw(60)
    splits = np.array(["train", "val", "test"])[np.arange(180) % 3]
    cli(
        "calibrate",
        save(tmp_path / "a", x[:120], y[:120], split=splits[:120]),
        "-o",
        tmp_path / "m",
    )
    cli("classes", "add", tmp_path / "m", 2, save(tmp_path / "b", x, y, split=splits))
    model = load(tmp_path / "m").model_
    assert model.density.counts.tolist() == model.calibration.ranks(True).rows.tolist() == [20] * 3


def test_a_classs_own_folder_has_its_groups_as_subfolders(cli, tiny_flags, tmp_path):
    for place, colour in {"in/a": (200, 0, 0), "in/b": (0, 0, 200), "c": (0, 200, 0)}.items():
        write_photos(tmp_path / place, 2, colours={f"{place[-1]}{n}": colour for n in range(10)})
    flags = ["--groups", "subfolders", "--near-copies", 0, *tiny_flags]
    cli("calibrate", tmp_path / "in", "-o", tmp_path / "m", *flags)
    cli("classes", "add", tmp_path / "m", "c", tmp_path / "c")
    assert load(tmp_path / "m").model_.calibration.ranks(True).units.tolist() == [10] * 3


def test_calibrate_says_what_it_found_and_saves_an_error_rate(cli, tmp_path):
    blobs, model = Blobs(), tmp_path / "model"
    data, test = (
        save(tmp_path / "a", *blobs.frames(*blobs.draw(200), 2)),
        save(tmp_path / "b", *blobs.draw(500)),
    )
    printed = cli("calibrate", data, "-o", model, "--max-error-rate", 0.03).out
    assert "treated as embeddings" in printed
    assert "about 100% of the rows have a near-copy" in printed
    expected = float(printed.partition("expects to answer ")[2].partition("%")[0]) / 100
    budget = cli("evaluate", model, test, "--json").json["budget"]
    assert budget["answered_rate"] == pytest.approx(expected, abs=0.06)
    cli("predict", model, test, "-o", tmp_path / "p.jsonl")
    decisions = [json.loads(line)["decision"] for line in (tmp_path / "p.jsonl").open()]
    assert decisions.count("answer") == budget["answered"]
    assert "budget" not in cli("evaluate", model, test, "--json", "--no-error-rate").json

    few = save(tmp_path / "c", *Blobs(spread=0.1).draw(10))
    printed = cli("calibrate", few, "-o", model, "--max-error-rate", 0.01).out
    wanted = int(printed.partition("needs about ")[2].split()[0])
    assert 60 <= wanted <= 80  # A hundred answers, beside the few novel rows.
    assert "answers nothing" in cli("predict", model, few).err
