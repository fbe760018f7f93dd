import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from cautious import Budget, CautiousClassifier, CautiousError, Predictor, extract, load
from tests.support import Blobs, picture


@pytest.fixture(scope="module")
def predictor(model_path):
    return Predictor(model_path)


def test_every_form_of_an_image_gives_one_prediction(predictor, photos):
    path = photos / "test" / "red" / "000.png"
    image, expected = Image.open(path), predictor(path)
    pixels = np.asarray(image)
    opaque = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    tensor = torch.tensor(pixels).permute(2, 0, 1) / 255
    forms = [
        str(path),
        path.read_bytes(),
        image,
        pixels,
        opaque,
        pixels / 255,
        1.0 * pixels,
        tensor,
    ]
    assert [predictor(form) for form in forms] == predictor(forms) == [expected] * len(forms)
    assert predictor(np.stack([pixels] * 2)) == [expected] * 2
    assert predictor(pixels[:, :, 0]) == predictor(image.getchannel(0))
    assert predictor([]) == []


def test_it_decides_as_the_command_does_from_any_thread(cli, model_path, photos, tmp_path):
    cli(
        "predict", model_path, photos / "test", "--max-error-rate", 0.05, "-o", tmp_path / "p.jsonl"
    )
    lines = list(map(json.loads, (tmp_path / "p.jsonl").read_text().splitlines()))
    with ThreadPoolExecutor(8) as pool:
        made = list(
            pool.map(Predictor(model_path, max_error_rate=0.05), (a["path"] for a in lines))
        )
    for line, prediction in zip(lines, made, strict=True):
        assert asdict(prediction).items() <= line.items()


def test_what_is_no_image(predictor, photos):
    normalised = np.random.default_rng(0).normal(size=(9, 9, 3))
    cases = {"no such file": "gone.jpg", "not an image": b"text", "normalised": normalised}
    for reason, image in (cases | {"shape": np.zeros(384)}).items():
        with pytest.raises(CautiousError, match=reason):
            predictor(image)
        bad, good = predictor([image, photos / "test" / "red" / "000.png"])
        assert (bad.decision, good.best) == ("unreadable", "red")
        assert reason in bad.reason
    with pytest.raises(CautiousError, match="a dict is no image"):
        predictor({})


def test_a_model_of_unknown_origin_needs_its_backbone(photos, tiny):
    train = extract(photos / "train", **tiny)
    model = CautiousClassifier().fit(np.array(train.features), train.labels)
    with pytest.raises(CautiousError, match="unknown origin"):
        Predictor(model)
    assert Predictor(model, **tiny)(photos / "test" / "blue" / "001.png").best == "blue"


def test_a_prediction_has_probabilities_and_says_why_not(tmp_path):
    blobs = Blobs(spread=1.5)
    CautiousClassifier().fit(*blobs.draw(60)).save(tmp_path / "model")
    model, new = load(tmp_path / "model"), np.concatenate([blobs.draw(30)[0], blobs.outliers(1)])
    for budget, words in [(None, "labels fit it"), (Budget(max_error_rate=0.1), "error budget")]:
        rows = list(model.decide(new, budget=budget))
        for row, p in zip(rows, model.predict_proba(new), strict=True):
            assert row.probabilities == p[row.labels].tolist() == sorted(row.probabilities)[::-1]
            assert (row.reason is None) == (row.decision == "answer")
            assert row.decision != "ambiguous" or words in row.reason
        assert {row.decision for row in rows} == {"answer", "ambiguous", "unknown"}
        assert "unlike the data" in rows[-1].reason


@pytest.mark.parametrize("channels", [1, 3])
def test_an_array_of_16_bits(model_path, channels):
    values, predictor = (
        np.asarray(picture((200, 40, 40), 0))[:, :, :channels],
        Predictor(model_path),
    )
    assert predictor(values.astype(np.uint16) * 257) == predictor(values)
