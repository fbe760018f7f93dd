"""GPUs that are too old, too full or too few, and logs that are no terminal."""

import os
import pickle
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
import torch

import cautious
from cautious import CautiousClassifier, CautiousError, CautiousWarning, extract, load
from cautious._base import devices, progress
from cautious._base.devices import full_precision
from cautious._base.distributed import process_group
from cautious._base.tensor_file import Unusable
from cautious.density import blocked, index
from cautious.density.exact import best_kernel
from cautious.density.rows import Rows
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.features.weights import create_network, digest
from cautious.model import file
from tests.conftest import ROOT
from tests.fake_cuda import FakeCuda
from tests.support import Blobs, picture


def failing(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize("fault", ["The NVIDIA driver is too old", "CUDA error: no kernel image"])
def test_a_card_that_does_not_work_gives_way_to_the_cpu(fault, model_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "_run_a_kernel", failing(RuntimeError(fault)))
    for make in (lambda: CautiousClassifier().fit(*Blobs().draw(20)), lambda: load(model_path)):
        with pytest.warns(CautiousWarning, match=f"{fault}.*CPU"):
            assert make().model_.density.device.type == "cpu"
    with pytest.raises(CautiousError, match=f"{fault}.*use device cpu"):
        load(model_path, "cuda")


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("can't allocate memory")],
)
def test_a_full_machine_is_no_damaged_model(error, model_path, monkeypatch):
    monkeypatch.setattr(file, "unpack_density", failing(error))
    with pytest.raises(CautiousError, match="free some memory") as caught:
        load(model_path)
    assert not isinstance(caught.value, Unusable)


@pytest.mark.cuda
def test_without_a_compiler_the_blocked_kernel_runs(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    ones = torch.ones(4, dtype=torch.float64, device="cuda")
    assert (
        best_kernel(Rows(torch.ones(4, 64, dtype=torch.int8, device="cuda"), ones, ones)) is blocked
    )


@pytest.mark.cuda
def test_the_neighbour_search_is_bounded_and_pickles(monkeypatch):
    pytest.importorskip("faiss")
    blobs = Blobs()
    model, new = CautiousClassifier(n_neighbors=16).fit(*blobs.draw(50)), blobs.draw(10)[0]
    expected, found = model.log_density(new), model.model_.density.truncation.index
    real, sizes = found._faiss, []

    class Unpicklable:
        def search_preassigned(self, queries, *rest):
            sizes.append(len(queries))
            return real.search_preassigned(queries, *rest)

    vars(found)["_faiss"] = Unpicklable()
    monkeypatch.setattr(index, "_SCRATCH_BYTES", 12 * 16 * 7)
    np.testing.assert_array_equal(model.log_density(new), expected)
    assert max(sizes) == 7
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).log_density(new), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("conformity", ["fused", "contrast"])
def test_wide_rows_in_many_classes_score_alike_in_any_batch(conformity):
    blobs = Blobs(classes=300, columns=1100)
    model, new = CautiousClassifier(conformity=conformity).fit(*blobs.draw(9)), blobs.draw(1)[0]
    parts = [model.conformity_scores(part) for part in np.split(new, [1, 4, 90])]
    np.testing.assert_array_equal(np.concatenate(parts), model.conformity_scores(new))


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:0", "all 3 processes on one card"), ("auto", "3 processes for 2")],
)
def test_each_process_needs_a_card_of_its_own(device, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name, value in {"WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3, "RANK": 0, "LOCAL_RANK": 0}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(CautiousError, match=message), process_group(device):
        pass


def test_float32_means_float32(tiny):
    encoder, seen = Encoder(BackboneChoice(tiny["backbone"], tiny["weights"], None, "float32")), []
    convolutions = torch.backends.cudnn.conv
    encoder.network.register_forward_hook(
        lambda _, __, output: seen.append((convolutions.fp32_precision, output.dtype))
    )
    with torch.autocast("cpu"):
        encoder([np.asarray(picture((9, 9, 9), 0, (160, 160)))])
    assert seen == [("ieee", torch.float32)]
    assert convolutions.fp32_precision == "tf32"


def test_a_programs_lower_precision_changes_no_fit():
    rows = Blobs(columns=128).draw(40)
    expected = CautiousClassifier(near_copies=0, bandwidth=0.2).fit(*rows).thresholds_
    torch.set_float32_matmul_precision("medium")
    try:
        found = CautiousClassifier(near_copies=0, bandwidth=0.2).fit(*rows).thresholds_
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_array_equal(found, expected)


def test_the_stand_in_gpu_keeps_to_cudas_rules(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    with FakeCuda():
        there, here = torch.ones(3, device="cuda"), torch.ones(3)
        assert (there[1:] * here.sum()).is_cuda
        assert not (there.cpu() + here).is_cuda
        for mixed in (lambda: there + here, lambda: here[there.long()], there.numpy):
            with pytest.raises((RuntimeError, TypeError), match=r"same device|cuda tensor"):
                mixed()


def test_the_gpu_check_finds_its_tests_without_the_dev_extra(tmp_path):
    for name in ("pandas", "hypothesis", "crepes", "mapie", "playwright", "nbclient", "fastapi"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "cuda",
        "--co",
        "-p",
        "no:hypothesispytest",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]
    assert "test_order_and_batching_change_nothing[fused-cuda]" in result.stdout


def test_version(cli):
    assert cli("--version").out == f"cautious {cautious.__version__}\n"


def test_a_log_gets_plain_lines_of_progress(photos, tiny, capsys, monkeypatch):
    extract(photos / "test", **tiny)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_LINE_SECONDS", 1e-6)
    extract(photos / "test", **tiny)
    log = capsys.readouterr().err
    assert "extracting: 60 of 60 images (100%)" in log.splitlines()[-1]
    assert log.replace("\n", "").isprintable()


def test_inherited_precisions_stay_inherited():
    backends, seen = torch.backends, []
    switches = backends.mkldnn.conv, backends.mkldnn.matmul, backends.cuda.matmul
    before = [switch.fp32_precision for switch in switches]
    try:
        for switch in switches[1:]:
            switch.fp32_precision = "none"
        backends.fp32_precision, switches[0].fp32_precision = "tf32", "bf16"
        with full_precision():
            seen.append([switch.fp32_precision for switch in switches])
        backends.fp32_precision = "none"
        seen.append([switch.fp32_precision for switch in switches])
    finally:
        backends.fp32_precision = "none"
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
    assert seen == [["ieee"] * 3, ["bf16", "none", "none"]]


def test_threads_take_turns_on_mps(tiny, monkeypatch):
    encoder, inside = Encoder(BackboneChoice(tiny["backbone"], tiny["weights"], device="cpu")), []

    def features(*_):
        inside.append(1)
        time.sleep(0.02)
        return torch.full([1, 1], len(inside) * inside.pop())

    encoder.device = torch.device("mps")
    monkeypatch.setattr("cautious.features.encoder.within_memory", features)
    with ThreadPoolExecutor(4) as pool:
        assert max(row.item() for row in pool.map(encoder, [[None]] * 8)) == 1


def test_weights_that_are_here_load_without_asking_the_hub(monkeypatch):
    expected = digest(create_network("resnet18.a1_in1k", None))
    asked = []
    monkeypatch.setattr(socket.socket, "sendall", lambda *_: asked.append(1) or 1 / 0)
    monkeypatch.setattr(ssl.SSLSocket, "send", lambda *_: asked.append(1) or 1 / 0)
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: asked.append(1) or 1 / 0)
    assert (digest(create_network("resnet18", None)), asked) == (expected, [])


def test_the_hub_is_reached_under_a_timeout_of_decades(tmp_path):
    asked = []

    class Empty(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Empty) as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        settings = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
        }
        code = "import cautious.features.weights as w; w.create_network('resnet18', None)"
        subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True)
        hub.shutdown()
    assert "/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in asked
