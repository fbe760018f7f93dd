"""What `compare` and `calibrate` tell users to expect."""

import re
import shlex
import shutil

import numpy as np
import pytest
import timm
import torch

from cautious import (
    CautiousClassifier,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
    evaluate,
    load,
)
from cautious.evaluation.outlook import outlook
from cautious.features import weights
from tests.support import Blobs, write_photos


@pytest.fixture
def offline(monkeypatch):
    """timm's tiny test networks get seeded random weights, and all others fail to download."""
    create = timm.create_model

    def made(name, **options):
        if not name.startswith("test_"):
            raise OSError("no connection")
        torch.manual_seed(0)
        return create(name, **options | {"pretrained": False})

    monkeypatch.setattr(weights.timm, "create_model", made)


def test_compare_ends_with_a_command_that_works(cli, photos, offline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(photos / "train", tmp_path / "my $(photos)")
    options = ["--backbones", "test_resnet, test_vit,dinov2", "--sample", 60, "--size", 64]
    output = cli("compare", folder, *options)
    assert "60 of 120 images, in 3 of 3 classes" in output.out
    assert "dinov2 was left out" in output.err
    assert len(re.findall(r"(?m)^test_\w+ +[\d.]+% +[\d.]+ +[\d.]+% +\d+$", output.out)) == 2
    again = cli("compare", folder, *options, "--json").json
    assert f"{again['backbones'][0]['answered']:.1%}" in output.out
    cli(*shlex.split(output.out.splitlines()[-1])[1:])
    assert load("model.safetensors").backbone_.transform.height == 64


def test_compare_refuses_what_it_cannot_do(cli, photos, offline, tmp_path):
    np.savez(tmp_path / "f.npz", features=np.ones((30, 4)), labels=np.arange(30) % 2)
    cli("compare", tmp_path / "f.npz", fails="finished features")
    cli("compare", photos / "train", "--backbones", "test_vit,dino", fails="no model 'dino'")
    cli("compare", photos / "train", fails="could not get the weights")


@pytest.mark.parametrize(
    "model",
    [
        CautiousClassifier(),
        CautiousClassifier(conformity="contrast", max_error_rate=0.05),
        ConformalClassifier(LinearProbe(), gate=True, holdout_fraction=0.5),
    ],
    ids=["fused", "error rate", "probe"],
)
def test_the_outlook_is_what_new_inputs_get(model):
    blobs = Blobs()
    expected = outlook(model.fit(*blobs.frames(*blobs.draw(500), 2)).model_)
    new, truth = blobs.draw(1500)
    figures, decisions = evaluate(model, new, truth), [row.decision for row in model.decide(new)]
    assert expected.accuracy == pytest.approx(figures["top1"], abs=0.03)
    assert expected.mean_size == pytest.approx(figures["mean_size"], abs=0.06)
    assert expected.answered == pytest.approx(decisions.count("answer") / len(new), abs=0.06)
    assert expected.unknown == pytest.approx(decisions.count("unknown") / len(new), abs=0.03)


def test_calibrate_states_each_promise_and_ends_with_the_outlook(cli, photos, tiny_flags, tmp_path):
    folder = shutil.copytree(photos / "train", tmp_path / "in")
    write_photos(folder, 3, colours={"grey": (120, 120, 120)})
    output = cli("calibrate", folder, "-o", tmp_path / "m", *tiny_flags)
    assert re.search(r"(?m)^grey +3 +3 .*none$", output.out)
    assert re.search(r"(?m)^red +40 +40 .*own$", output.out)
    assert "'grey' has no promise" in output.err
    assert re.search(r"accuracy of \d+%.* \d+% will need a person", output.out.splitlines()[-1])
    assert not re.search(r"promise +threshold|bandwidth", output.out)
    verbose = cli("calibrate", folder, "-o", tmp_path / "m", *tiny_flags, "--verbose").out
    with pytest.warns(CautiousWarning, match="no promise"):
        assert f"{load(tmp_path / 'm').thresholds_[0]:.4g}" in verbose
