"""No command loses what a model or a store already holds."""

import os
import shutil
import threading
import time

import numpy as np
import pytest

from cautious import CautiousClassifier, CautiousError, extract, load, read_features
from cautious.jobs import classes
from cautious.jobs.reading import Reader
from cautious.model import file
from tests.support import Blobs, picture


def test_two_classes_added_at_once_both_stay(tmp_path, monkeypatch):
    x, y = Blobs().draw(20)
    CautiousClassifier().fit(x[y < 2], y[y < 2]).save(tmp_path / "model")
    np.savez(tmp_path / "all.npz", features=x, labels=y)
    save = file.save
    monkeypatch.setattr(file, "save", lambda *given: time.sleep(0.3) or save(*given))
    runs = [
        threading.Thread(
            target=classes.add_class,
            args=(tmp_path / "model", name, tmp_path / "all.npz", Reader()),
        )
        for name in "23"
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, runs))
    assert load(tmp_path / "model").classes_.tolist() == [0, 1, 2, 3]


def test_a_further_split_joins_the_store(cli, photos, tiny_flags, tmp_path):
    def splits(*options):
        cli("extract", photos, "-o", tmp_path / "store", *tiny_flags, *options)
        return np.unique_counts(read_features(tmp_path / "store").source.splits()).counts.tolist()

    assert splits("--split", "train") == [120]
    assert splits("--split", "test") == [60, 120]
    assert splits("--split", "test", "--overwrite") == [60]


@pytest.mark.parametrize("same_path", [False, True])
def test_files_that_only_look_the_same_get_their_own_features(tiny, tmp_path, same_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    for seed, folder in enumerate(folders):
        folder.mkdir()
        picture((90, 90, 90), seed).save(folder / "1.bmp")
        os.utime(folder / "1.bmp", (0, 0))
    extract(folders[0], tmp_path / "store", **tiny)
    expected = extract(folders[1], **tiny).features
    if same_path:
        shutil.copy2(folders[1] / "1.bmp", folders[0] / "1.bmp")
    else:
        with pytest.raises(CautiousError, match="holds the features of"):
            extract(folders[1], tmp_path / "store", **tiny)
    found = extract(folders[not same_path], tmp_path / "store", **tiny, overwrite=not same_path)
    np.testing.assert_array_equal(found.features, expected)


def test_a_loaded_model_does_not_depend_on_its_file(tmp_path):
    x, y = Blobs().draw(200)
    CautiousClassifier().fit(x, y).save(path := tmp_path / "model")
    model, expected = load(path), load(path).predict_p(x)
    for content in (bytes(path.stat().st_size), b""):
        path.write_bytes(content)
        np.testing.assert_array_equal(model.predict_p(x), expected)


def test_a_read_only_model_is_kept(cli, model_path, photos, tmp_path):
    path = shutil.copy(model_path, tmp_path / "model")
    path.chmod(0o444)
    cli("classes", "remove", path, "red", fails=f"{path} is read-only")
    cli("calibrate", photos / "train", "-o", path, "--overwrite", fails="read-only")
    with pytest.raises(CautiousError, match="read-only"):
        load(path).save(path)
    assert path.read_bytes() == model_path.read_bytes()


def test_a_write_error_names_the_file(cli, model_path, photos, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for command, name in [
        (["classes", "remove", model_path, "red"], "model"),
        (["predict", model_path, photos / "test" / "red"], "out.csv"),
    ]:
        cli(*command, "-o", tmp_path / name, fails=f"(No space left on device): {tmp_path / name}.")
