import numpy as np
import pytest
import timm
import yaml

from cautious import load
from tests.conftest import ROOT
from tests.support import Blobs


@pytest.fixture
def calibrate(cli, tmp_path):
    x, y = Blobs(classes=2).draw(30)
    np.savez(tmp_path / "rows", features=x, labels=np.array(["007", "no"])[y])

    def run(config, *flags, fails=None):
        (tmp_path / "c.yaml").write_bytes(config)
        cli(
            "calibrate",
            tmp_path / "rows.npz",
            "-o",
            tmp_path / "m",
            "--config",
            tmp_path / "c.yaml",
            *flags,
            fails=fails,
        )
        return fails or load(tmp_path / "m")

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_as_editors_save_it(calibrate, encoding):
    text = "# réglages\r\nAlpha: 2e-1\r\nnoise: 5\r\ngroups:\r\n"
    text += "calibrate:\r\n\tclass-alpha:\r\n\t\t007: 0.3\r\n\t\tno: .4\r\n"
    assert calibrate(text.encode(encoding)).alpha == {"007": 0.3, "no": 0.4}


def test_flags_win(calibrate):
    config = b"alpha: 0.2\npooled: yes\nconformity: density\nnormalize: False"
    model = calibrate(config, "--alpha", 0.3)
    assert (model.alpha, model.per_class, model.conformity, model.normalize) == (
        0.3,
        False,
        "density",
        False,
    )
    assert calibrate(config, "--per-class").per_class


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (b"alhpa: 0.2", "did you mean 'alpha'"),
        (b"calibrate:\n  neighbours: 9", "did you mean 'neighbors'"),
        (b"alpha: [1, 2]", "one value"),
        (b"alpha: 0.1\nalpha: 0.2", "twice"),
        (b"alpha: 0,1", "--alpha"),
        (b"alpha: 'a", "line 1"),
        (b"- alpha", "does not hold options"),
    ],
)
def test_mistakes_are_named(calibrate, config, message):
    calibrate(config, fails=message)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem
)
def test_the_shipped_configs_are_valid(calibrate, path):
    settings = yaml.safe_load(path.read_text())
    assert "backbone" not in settings or settings["backbone"] in timm.list_pretrained()
    calibrate(path.read_bytes(), "--alpha", 7, fails="alpha is 7")
