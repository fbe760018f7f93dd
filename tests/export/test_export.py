"""An exported file decides as the model does."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from cautious import CautiousClassifier, ConformalClassifier, LinearProbe, Predictor, extract, load
from cautious.export.resizing import Resizing
from cautious.features.decode import fit
from cautious.features.spec import Transform
from tests.conftest import ROOT
from tests.support import Blobs, picture

onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
pytestmark = pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")
DECISIONS = ["answer", "ambiguous", "unknown"]


def run(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def with_everything(x, y, blobs):
    """Sites, strangers, a class of one row, and an error rate."""
    model = CautiousClassifier(max_error_rate=0.1).fit(x, y, by=np.arange(len(y)) % 2)
    odd = Blobs(5, columns=x.shape[1]).draw(5)[0]
    return model.update(odd, [None] * 19 + [7])


@pytest.mark.parametrize(
    ("columns", "make"),
    [
        (80, with_everything),
        (5, lambda x, y, _: CautiousClassifier().fit(x + 1e9, y)),
        (80, lambda x, y, _: CautiousClassifier(conformity="contrast", per_class=False).fit(x, y)),
        (80, lambda x, y, _: ConformalClassifier(LinearProbe(), gate=True).fit(x, y)),
        (
            5,
            lambda x, y, _: ConformalClassifier(
                LinearProbe(), conformity="raps", randomize=False
            ).fit(x, y),
        ),
    ],
    ids=["everything", "table", "contrast", "gated", "raps"],
)
def test_from_features(cli, columns, make, tmp_path):
    blobs, file = Blobs(columns=columns), tmp_path / "m.onnx"
    (model := make(*blobs.draw(80), blobs)).save(tmp_path / "m")
    by = "1" if model.sites_ else None
    cli("export", tmp_path / "m", "-o", file, *["--by", by] * bool(by))
    onnx.checker.check_model(file)
    strangers = Blobs(5, columns=columns).draw(5)[0]
    x = np.concatenate([blobs.draw(100)[0], blobs.outliers(9), strangers, np.zeros((1, columns))])
    large = model.model_.head.density is not None and columns == 5
    x = x + 1e9 if large else x.astype(np.float32)
    found, rows = run(file, features=x), list(model.decide(x, by=by))
    assert [DECISIONS[at] for at in found["decision"]] == [row.decision for row in rows]
    best = [row.best if row.answer is None else row.answer for row in rows]
    assert (model.classes_[found["best"]] == best)[:400].all()
    np.testing.assert_array_equal(found["set"], model.predict_set(x, by=by))
    np.testing.assert_allclose(
        found["probabilities"][:400], model.predict_proba(x)[:400], atol=2e-3
    )
    np.testing.assert_allclose(
        found["novelty_p"], np.array([r.novelty_p for r in rows], float), atol=0.005
    )
    x[0, 0], x[1, 0] = np.nan, np.inf
    broken = run(file, features=x[:2])
    assert (broken["decision"].tolist(), broken["set"].any()) == ([2, 2], False)


@pytest.mark.parametrize("resize", ["crop", "pad", "squash"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_resizing_equals_pillows(resize, interpolation):
    rng, share = np.random.default_rng(0), 0.875 if resize == "crop" else 1.0
    transform = Transform(32, 40, resize, share, interpolation, (0.5, 0.4, 0.3), (1, 1, 1))
    for size in [(1, 1), (1, 90), (32, 40), (36, 45), *rng.integers(2, 200, (20, 2))]:
        image = rng.integers(256, size=(*size, 3), dtype=np.uint8)
        found = Resizing(transform).fitted(torch.from_numpy(image)).numpy()
        np.testing.assert_array_equal(found, fit(Image.fromarray(image), transform))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_from_images_without_torch(cli, photos, tiny, precision, tmp_path):
    train, file = extract(photos / "train", precision=precision, **tiny), tmp_path / "m.onnx"
    CautiousClassifier().fit(train.features, train.labels).save(tmp_path / "m")
    cli("export", tmp_path / "m", "-o", file)
    assert tiny["weights"].encode() not in file.read_bytes()
    session, predictor = (
        onnxruntime.InferenceSession(file),
        Predictor(tmp_path / "m", precision=precision),
    )
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    images = [
        picture((200 - 6 * n, 40 + 5 * n, 40), n, (1 + 19 * n, 300 - 9 * n)) for n in range(30)
    ]
    for image, row in zip(images, predictor(images), strict=True):
        decision, best, chosen, _, novelty = session.run(None, {"image": np.asarray(image)})
        assert (DECISIONS[decision], classes[best]) == (row.decision, row.answer or row.best)
        assert {classes[at] for at in np.flatnonzero(chosen)} == set(row.labels)
        assert novelty == pytest.approx(row.novelty_p, abs=0.02)
    code = f"""import sys, numpy, onnxruntime
onnxruntime.InferenceSession({str(file)!r}).run(None, {{"image": numpy.zeros((9, 9, 3), "u1")}})
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_cannot_be_exported_is_refused_with_the_reason(cli, tmp_path):
    (x, y), path, file = Blobs().draw(40), tmp_path / "m", tmp_path / "m.onnx"
    models = {
        "name one of 0, 1 with --by": CautiousClassifier().fit(x, y, by=y % 2),
        "another model's outputs": ConformalClassifier().calibrate(np.eye(4)[y] + x[:, :4], y),
        "randomize=False": ConformalClassifier(LinearProbe(), conformity="aps").fit(x, y),
        "FAISS": load(ROOT / "tests/saved/v4/truncated.safetensors"),
    }
    for reason, model in models.items():
        model.save(path)
        cli("export", path, "-o", file, fails=reason)
    next(iter(models.values())).save(path)
    cli("export", path, "-o", file, "--by", "east", fails="no site 'east'")
    cli("export", path, "-o", path, fails="--overwrite")
    assert not file.exists()
