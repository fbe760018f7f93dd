import gc
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests import fake_cuda
from tests.support import write_photos

ROOT = Path(__file__).parents[1]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def pytest_addoption(parser):
    parser.addoption(
        "--broken", action="store_true", help="Break every promise, and expect failure"
    )


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("--broken") else ():
        item.add_marker(pytest.mark.xfail(strict=True, raises=AssertionError))


@pytest.fixture(autouse=True)
def _broken_on_purpose(request, monkeypatch):
    """Sets then miss four times as often as promised, budgets are spent four times over, and
    rounded probabilities are taken at their word.
    """
    if not request.config.getoption("--broken"):
        return
    from cautious.conformal import cutoffs, ranks, rejection
    from cautious.heads.precomputed import PrecomputedHead

    def lower(p):
        return (p / 4).clip(min=2 * p - 1)

    at_scores, p_values = ranks.Ranks._p_at_scores.func, ranks.Ranks.p_values
    place = cutoffs.ErrorCurve.place
    monkeypatch.setattr(ranks.Ranks, "_p_at_scores", property(lambda self: lower(at_scores(self))))
    monkeypatch.setattr(ranks.Ranks, "p_values", lambda *given: lower(p_values(*given)))
    monkeypatch.setattr(rejection, "expected_errors", lambda p: len(p) * p / 4)
    monkeypatch.setattr(PrecomputedHead, "beside", lambda self, rows: self)
    monkeypatch.setattr(
        cutoffs.ErrorCurve,
        "place",
        lambda self, rate, *rest: place(self, min(4 * rate, 0.99), *rest),
    )


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Networks in int8 are converted anew, and the user's cache is left alone."""
    os.environ["TORCH_HOME"] = str(tmp_path_factory.mktemp("torch"))


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that torch and the tests have imported.


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings would report the frozen objects as leaks.


@pytest.fixture(autouse=True)
def _a_gpu_or_its_stand_in(request, monkeypatch):
    marker = request.node.get_closest_marker("cuda")
    if marker is None or torch.cuda.is_available():
        yield
        return
    if marker.kwargs.get("real"):
        pytest.skip("needs a real CUDA device")
    fake_cuda.install(monkeypatch)
    with fake_cuda.FakeCuda():
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("CAUTIOUS_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set CAUTIOUS_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def features(data):
    def read(name):
        with np.load(data / "features" / f"{name}.npz") as file:
            return file["features"], file["labels"]

    return read


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The arguments of `extract` for a tiny timm network with seeded random weights."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return {"backbone": "test_resnet", "weights": str(path)}


@pytest.fixture(scope="session")
def tiny_flags(tiny):
    return ["--backbone", tiny["backbone"], "--weights", tiny["weights"]]


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """`train`, `holdout` and `test` folders of three classes. Tests must not change them."""
    root = tmp_path_factory.mktemp("photos")
    for seed, (name, count) in enumerate({"train": 40, "holdout": 20, "test": 20}.items()):
        write_photos(root / name, count, seed)
    return root


@pytest.fixture(scope="session")
def model_path(photos, tiny, tmp_path_factory):
    from cautious import CautiousClassifier, extract

    train, path = (
        extract(photos / "train", **tiny),
        tmp_path_factory.mktemp("model") / "m.safetensors",
    )
    CautiousClassifier().fit(train.features, train.labels, paths=train.paths).save(path)
    return path


class Output(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. `fails` is text that its one line of error must hold."""
    from cautious.cli import main

    def run(*arguments, fails=None):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = Output(*capsys.readouterr())
        assert bool(stop.value.code) == (fails is not None), output.err
        if fails is not None:
            assert len(output.err.splitlines()) == 1
            assert output.err.startswith("error: ")
            assert fails in output.err
        return output

    return run


@pytest.fixture
def threads():
    """`make test` gives each process one thread, and several divide their work otherwise."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    )
    if program is None:
        pytest.skip("needs Chromium on the PATH, or named in CHROMIUM")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
