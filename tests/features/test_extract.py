import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cautious import CautiousError, CautiousWarning, extract, load
from cautious.features import folding, packing
from tests.support import picture


def test_features_are_timms(photos, tiny, device):
    network = timm.create_model(tiny["backbone"], checkpoint_path=tiny["weights"]).eval()
    network.reset_classifier(0)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    paths = sorted((photos / "test").glob("*/00[0-4].png"))
    with torch.no_grad():
        expected = network(torch.stack([prepare(Image.open(path)) for path in paths])).numpy()
    for precision, tolerance in [("float32", 0.005), ("bfloat16", 0.03)]:
        found = extract(paths, **tiny, resize="crop", precision=precision, device=device).features
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def test_an_unreadable_image_shifts_no_row(photos, tiny, tmp_path):
    shutil.copytree(photos / "test", tmp_path / "in")
    (tmp_path / "in" / "green" / "004x.png").write_text("broken")
    clean = extract(photos / "test", **tiny)
    for output in (None, tmp_path / "store"):
        with pytest.warns(CautiousWarning, match="004x.png"):
            found = extract(tmp_path / "in", output, **tiny)
        np.testing.assert_allclose(found.features, clean.features, atol=1e-3)
        assert found.labels.tolist() == clean.labels.tolist()
        assert [path for path, _ in found.unreadable] == [
            str(tmp_path / "in" / "green" / "004x.png")
        ]


def test_pil_images_equal_their_files(photos, tiny):
    path = photos / "test" / "red" / "000.png"
    np.testing.assert_array_equal(
        extract([Image.open(path)], **tiny).features, extract(path, **tiny).features
    )


def test_features_from_another_backbone_are_refused(photos, tiny, model_path, tmp_path):
    model, folder = load(model_path), photos / "test" / "red"
    assert model.predict_set(extract(folder, backbone=model.backbone_).features[:5]).shape == (5, 3)
    save_file(
        {key: value * 2 for key, value in load_file(tiny["weights"]).items()},
        tmp_path / "w.safetensors",
    )
    for other in ({"resize": "pad"}, {"weights": tmp_path / "w.safetensors"}):
        with pytest.raises(CautiousError, match="these features come from"):
            model.predict_set(extract(folder, **tiny | other).features[2:])
        with pytest.raises(CautiousError, match="the model was fitted on"):
            extract(folder, backbone=model.backbone_, **other)


def test_computed_features_claim_no_backbone(photos, tiny):
    features = extract(photos / "test" / "red", **tiny).features
    assert type(features - 1) is np.ndarray
    assert isinstance(features.mean(), np.floating)
    features *= 2
    assert features.backbone is None


class Payload:
    def __reduce__(self):
        return (print, ("code ran",))


def test_wrong_weights_are_refused(photos, tiny, tmp_path, capsys):
    weights = load_file(tiny["weights"])
    first = next(key for key in weights if key.endswith(".weight"))
    cases = [
        ("do not match", {key: value for key, value in weights.items() if key != first}),
        ("do not match", weights | {"layer9.weight": torch.zeros(1)}),
        ("no plain weights", {"state_dict": Payload()}),
    ]
    for message, contents in cases:
        torch.save(contents, tmp_path / "w.pt")
        with pytest.raises(CautiousError, match=message):
            extract(photos / "test", backbone=tiny["backbone"], weights=tmp_path / "w.pt")
    assert "code ran" not in capsys.readouterr().out


def test_the_callers_random_state_is_untouched(photos, tiny):
    before = torch.get_rng_state()
    extract(photos / "test" / "red" / "000.png", **tiny)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """DINOv2's architecture with random weights, and its features at 70 pixels by timm alone."""
    torch.manual_seed(0)
    network = timm.create_model("vit_small_patch14_dinov2", num_classes=0).eval()
    for name, parameter in network.named_parameters():
        if name.endswith(("gamma", "bias")):
            parameter.data.uniform_(-0.5, 0.5)
    path = tmp_path_factory.mktemp("weights") / "dinov2.safetensors"
    save_file(network.state_dict(), path)
    network.set_input_size(70)
    config = timm.data.resolve_model_data_config(network) | {"input_size": (3, 70, 70)}
    images = [picture((200, 90, 40), seed, (70, 70)) for seed in range(6)]
    with torch.no_grad():
        expected = network(torch.stack(list(map(timm.data.create_transform(**config), images))))
    return images, {"backbone": "DINOv2", "weights": path}, expected.numpy()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.002), ("bfloat16", 0.03)])
@pytest.mark.parametrize("private", [True, False], ids=["oneDNN", "plain"])
def test_a_transformers_features_are_timms(
    transformer, precision, tolerance, private, device, monkeypatch
):
    images, backbone, expected = transformer
    if not private:
        monkeypatch.setattr(packing, "_OPERATORS", ["_an_operator_that_is_gone"])
    found = extract(images, **backbone, size=70, precision=precision, device=device).features
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def test_the_size_travels_with_the_features(transformer, tiny):
    images, backbone, _ = transformer
    assert extract(images[:1], **backbone).backbone.transform.height == 224
    for options in (backbone, tiny):
        small = extract(images, **options, size=42)
        np.testing.assert_array_equal(
            extract(images, backbone=small.backbone).features, small.features
        )
        with pytest.raises(CautiousError, match=r"size 42.*size 56"):
            extract(images, backbone=small.backbone, size=56)
    for size, message in [(5, "cannot take a size of 5"), (0, "size is 0"), (9999, "limited to")]:
        with pytest.raises(CautiousError, match=message):
            extract(images, **backbone, size=size)


def test_packed_weights_suit_each_batch_and_number_of_threads():
    """A wrong layout gives the right features, several times slower."""
    network = timm.create_model("inception_v3", num_classes=0).eval().requires_grad_(False)
    folding.fold(network, torch.device("cpu"), torch.float32)
    layers = [layer for layer in network.modules() if isinstance(layer, folding.PackedConvReLU)]
    if not layers:
        pytest.skip("this CPU takes the plain path")
    ops, before = torch.ops.mkldnn, torch.get_num_threads()

    def check(layer, inputs, _):
        own = layer.convolution
        geometry = own.padding, own.stride, own.dilation, own.groups
        wanted = ops._reorder_convolution_weight(own.weight, *geometry, list(inputs[0].shape))
        used = layer.layouts.get(inputs[0], pytest.fail)
        assert torch.equal(*map(ops._get_mkldnn_serialized_md, (used, wanted)))

    for layer in layers:
        layer.register_forward_hook(check)
    try:
        for threads, count in [(2, 1), (1, 1), (2, 2)]:
            torch.set_num_threads(threads)
            network(torch.zeros(count, 3, 299, 299).contiguous(memory_format=torch.channels_last))
    finally:
        torch.set_num_threads(before)
