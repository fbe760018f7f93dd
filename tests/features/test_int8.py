"""Backbones in int8: close to float32, the same everywhere, and never mixed with it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from cautious import CautiousClassifier, CautiousError, Predictor, extract, load, read_features
from cautious.features import encoder
from cautious.features.encoder import BackboneChoice, Encoder
from cautious.jobs import reading
from tests.conftest import ROOT
from tests.support import COLOURS, picture, unit

graph = pytest.importorskip("cautious.features.graph", exc_type=ImportError)
SAVED = ROOT / "tests" / "saved"
IMAGES = [picture(colour, seed) for colour in COLOURS.values() for seed in range(2)]


def features(images=IMAGES, **options):
    return np.array(extract(images, **options).features)


@pytest.mark.parametrize("backbone", ["dinov2", "inception_v3"])
def test_photos_keep_their_features_whatever_their_batch(data, backbone):
    photos = sorted((data / "flowers" / "test").glob("*/*"))[::40]
    options = {"backbone": backbone, "size": 112}
    rounded, exact = (features(photos, precision=p, **options) for p in ("int8", "float32"))
    assert (unit(rounded) * unit(exact)).sum(1).min() > 0.95
    np.testing.assert_array_equal(
        features(photos[3:0:-1], precision="int8", **options), rounded[3:0:-1]
    )


def test_a_released_store_in_int8_is_made_again(device):
    """The rounding must never change, or models would be calibrated on other features."""
    backbone, store = (
        str(SAVED / "v1/backbone/trained.safetensors"),
        read_features(SAVED / "v2/store"),
    )
    found = extract(IMAGES, backbone=backbone, precision="int8", device=device)
    assert found.backbone.same_as(store.backbone)
    kept, exact = np.asarray(store.features), features(backbone=backbone, precision="float32")
    assert np.abs(found.features - kept).mean() < 0.1 * np.abs(exact - kept).mean()


def test_a_store_and_a_model_remember_it_and_refuse_others(cli, photos, tiny, tiny_flags, tmp_path):
    store, model = tmp_path / "store", tmp_path / "model"
    cli("extract", photos / "train", "-o", store, *tiny_flags, "--precision", "int8")
    shards = sorted(store.glob("shards/*"))
    cli("extract", photos / "train", "-o", store, *tiny_flags)
    assert extract(photos / "train", store, **tiny).backbone.int8
    assert sorted(store.glob("shards/*")) == shards
    cli(
        "extract",
        photos / "train",
        "-o",
        store,
        *tiny_flags,
        "--precision",
        "float32",
        fails="int8",
    )
    cli("calibrate", store, "-o", model)
    assert cli("evaluate", model, photos / "test", "--json").json["coverage"] > 0.75
    assert Predictor(model).encoder.precision == "int8"
    cli("predict", model, photos / "test", "--precision", "float32", fails="in int8")
    plain = extract(photos / "train", **tiny)
    with pytest.raises(CautiousError, match="in int8"):
        load(model).predict_set(plain.features)
    with pytest.raises(CautiousError, match="--precision"):
        Predictor(CautiousClassifier().fit(plain.features, plain.labels), precision="int8")


def test_it_is_converted_once_and_a_bad_cache_does_no_harm(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "hub")
    calls, real, choice = [], graph.graph_of, BackboneChoice(*tiny.values(), None, "int8", size=32)
    monkeypatch.setattr(graph, "graph_of", lambda *a: calls.append(1) or real(*a))
    with ThreadPoolExecutor(2) as pool:
        first, second = (one.network.graph for one in pool.map(Encoder, [choice] * 2))
    assert (len(calls), first) == (1, second)
    (file,) = (tmp_path / "hub").glob("*/*.safetensors")
    file.write_bytes(file.read_bytes()[:-99] + bytes(99))
    assert Encoder(choice).network.graph == first
    monkeypatch.setattr(torch.hub, "get_dir", lambda: file)  # No folder can be made there.
    assert Encoder(choice).network.graph == first


def test_where_it_is_faster_a_long_run_and_compare_say_so(
    cli, photos, tiny_flags, monkeypatch, tmp_path
):
    monkeypatch.setattr(reading, "_LONG_RUN", 100)
    monkeypatch.setattr(encoder, "cpu_has", lambda _: True)
    monkeypatch.setattr(encoder, "fast_bfloat16", lambda _: False)
    for folder, told in (("train", True), ("test", False)):
        said = cli(
            "extract", photos / folder, "-o", tmp_path / folder, *tiny_flags, "--device", "cpu"
        ).err
        assert ("--precision int8" in said) == told
    backbone = SAVED / "v1/backbone/trained.safetensors"
    said = cli("compare", photos / "train", "--backbones", backbone, "--device", "cpu").out
    assert "trained.safetensors in int8" in said


def test_a_network_and_its_twin_with_another_activation_differ(tmp_path):
    name, weights = "vit_base_patch32_clip{}_224", tmp_path / "w.safetensors"
    save_file(timm.create_model(name.format(""), num_classes=0).half().state_dict(), weights)
    one, other = (
        extract(IMAGES[:1], backbone=name.format(twin), weights=weights).backbone
        for twin in ("", "_quickgelu")
    )
    assert one.digest == other.digest
    assert not one.same_as(replace(other, transform=one.transform))
