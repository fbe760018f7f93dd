"""Real processes: several at once, and killed."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from cautious import CautiousClassifier, extract, load, read_features
from tests.running import COMMAND, FORKS, started
from tests.support import Blobs, discrete, write_photos

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        "-m",
        "cautious",
        *map(str, arguments),
        "--device=cpu",
    ]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | LOOPBACK
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = write_photos(tmp_path_factory.mktemp("many"), 300, seed=5)
    (folder / "red" / "broken.png").write_text("broken")
    return folder


@pytest.mark.filterwarnings("ignore:1 images could not be read")
def test_a_killed_extraction_resumes_with_two_processes(many, tiny, tiny_flags, tmp_path):
    store = tmp_path / "store"
    with started(COMMAND, "extract", many, "-o", store, *tiny_flags, "--device=cpu") as (child, *_):
        while not (done := set(store.glob("shards/*.safetensors"))) and child.is_alive():
            time.sleep(0.005)
    assert not (store / "index.safetensors").exists()
    torchrun("extract", many, "-o", store, *tiny_flags)
    resumed, whole = read_features(store), extract(many, **tiny, device="cpu")
    assert done
    assert done < set(store.glob("shards/*"))
    np.testing.assert_allclose(resumed.features, whole.features, atol=1e-3)
    assert (resumed.paths.tolist(), resumed.unreadable) == (whole.paths.tolist(), whole.unreadable)


def test_two_processes_predict_as_one(many, model_path, cli, tmp_path):
    arguments = ["predict", model_path, many, "--max-errors", 3, "-o"]
    torchrun(*arguments, tmp_path / "two.jsonl")
    cli(*arguments, tmp_path / "one.jsonl", "--device=cpu")
    one, two = (
        [json.loads(line) for line in (tmp_path / name).read_text().splitlines()]
        for name in ("one.jsonl", "two.jsonl")
    )
    assert len(one) == 901
    assert one == two


def test_two_processes_break_the_ties_of_equal_rows_as_one(cli, tmp_path):
    x, y = discrete(np.random.default_rng(0), 900)
    CautiousClassifier().fit(x[:300], y[:300], holdout=(x[300:], y[300:])).save(tmp_path / "model")
    np.savez(tmp_path / "rows", features=x.astype(np.float32))
    arguments = ["predict", tmp_path / "model", tmp_path / "rows.npz", "--max-errors", 5, "-o"]
    torchrun(*arguments, tmp_path / "two.csv")
    cli(*arguments, tmp_path / "one.csv", "--device=cpu")
    assert (tmp_path / "one.csv").read_text() == (tmp_path / "two.csv").read_text()


def rewrite_for_ever(begun, folder, tiny, output):
    models = [load(output / name, "cpu") for name in ("first", "second")]
    begun.set()
    for turn in range(1000):
        for model in models * 3:
            model.save(output / "model")
        extract(
            folder,
            output / "store",
            **tiny,
            resize=["pad", "crop"][turn % 2],
            overwrite=True,
            device="cpu",
        )


def test_20_kills_at_random_moments_lose_nothing(photos, tiny, tmp_path):
    blobs, folder = Blobs(columns=512), photos / "train"
    thresholds = []
    for name in ("first", "second"):
        model = CautiousClassifier().fit(*blobs.draw(2000))
        model.save(tmp_path / name)
        thresholds.append(model.thresholds_.tolist())
    model.save(tmp_path / "model")
    expected = {
        resize: extract(folder, **tiny, resize=resize, device="cpu").features
        for resize in ("crop", "pad", "squash")
    }
    extract(folder, tmp_path / "store", **tiny, device="cpu")
    for delay in blobs.rng.uniform(0, 1, 20) ** 2:
        begun = FORKS.Event()
        child = FORKS.Process(target=rewrite_for_ever, args=(begun, folder, tiny, tmp_path))
        child.start()
        assert begun.wait(120)
        time.sleep(delay)
        assert child.is_alive()
        child.kill()
        child.join()
        assert load(tmp_path / "model").thresholds_.tolist() in thresholds
        stored = read_features(tmp_path / "store")
        np.testing.assert_allclose(
            stored.features, expected[stored.backbone.transform.resize], atol=1e-3
        )
    final = extract(folder, tmp_path / "store", **tiny, overwrite=True, device="cpu")
    np.testing.assert_allclose(final.features, expected["squash"], atol=1e-3)
    assert not list((tmp_path / "store").rglob(".partial-*"))
