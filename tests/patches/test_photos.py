"""Patches and the whole frame, from image files through a tiny vision transformer."""

import base64
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from cautious import CautiousClassifier, CautiousError, Predictor, extract, load
from cautious.conformal.assessment import DECISIONS
from cautious.features.patches import parts
from tests.running import serving
from tests.serve.test_page import at, opened

SIZE, FLAW = (320, 800), (260, 60)
pytestmark = pytest.mark.filterwarnings("ignore:.*far odder")


def part(seed, flawed=False):
    cells = np.random.default_rng(seed).normal(150, 8, (20, 8, 3)).astype(np.uint8)
    image = Image.fromarray(cells).resize(SIZE, Image.Resampling.BILINEAR)
    if flawed:
        image.paste("red", (FLAW[0] - 15, FLAW[1] - 30, FLAW[0] + 15, FLAW[1] + 30))
    return image


def at_flaw(spot):
    return (np.abs(np.subtract(spot, FLAW)) <= np.divide(SIZE, 8)).all()


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("vit") / "w.safetensors"
    save_file(timm.create_model("test_vit").state_dict(), path)
    return {"backbone": "test_vit", "weights": str(path), "size": 128}


@pytest.fixture(scope="module")
def flags(vit):
    return [word for name, value in vit.items() for word in (f"--{name}", value)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    for kind, (name, count) in enumerate(
        {"train/good": 40, "test/good": 10, "test/bad": 5}.items()
    ):
        (root / name).mkdir(parents=True)
        for number in range(count):
            part([kind, number], "bad" in name).save(root / name / f"{number}.jpg", quality=95)
    return root


@pytest.fixture(scope="module")
def model(root, vit):
    train = extract(root / "train", **vit, patches=True)
    CautiousClassifier(0.05).fit(train.features, train.labels, paths=train.paths).save(root / "m")
    return root / "m"


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_rows_hold_what_timm_gives(vit, precision, device):
    network = timm.create_model("test_vit", checkpoint_path=vit["weights"]).eval()
    network.set_input_size((128, 128))
    found = []
    for number in (0, 2, 3, 4):
        network.blocks[number].register_forward_hook(lambda *seen: found.append(seen[2][0, 1:]))
    image = part(0, True).resize((128, 128))
    x = extract([image], **vit, patches=True, precision=precision, device=device).features
    mean, std = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((torch.tensor(np.asarray(image)) / 255 - mean) / std).permute(2, 0, 1)[None]
    with torch.inference_mode():
        expected = network.forward_head(network.forward_features(pixels), pre_logits=True)[0]
    tokens = torch.stack(found)
    tokens = (tokens - tokens.mean(2, True)) / tokens.std(2, keepdim=True, correction=0)
    whole, patches, size = parts(torch.from_numpy(np.asarray(x[0])).float(), 8)
    slack = 0.1 if precision == "int8" else 0.01
    torch.testing.assert_close((whole, patches), (expected, tokens.mean(0)), atol=slack, rtol=0)
    assert size.tolist() == [128, 128]


def test_the_commands(cli, root, flags, tmp_path):
    model, report = tmp_path / "m", tmp_path / "r.html"
    said = cli("calibrate", root, "-o", model, *flags).out
    assert "1 class, 8 × 8 patches" in said
    assert "false alarms on at most 5%" in said
    assert "2% needs 49" in said
    assert "accuracy" not in said
    assert "caught        100.0%" in cli("evaluate", model, root, "--report", report).out
    page = report.read_text()
    assert 'id="heat"' in page
    state = json.loads(page.partition('type="application/json">')[2].partition("</script>")[0])
    for row, address in state["images"].items():
        shown = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))
        beside = shown.getpixel(
            (int(shown.width * 230 / SIZE[0]), int(shown.height * 60 / SIZE[1]))
        )
        assert beside[0] - beside[2] > 60 or "good" in state["paths"][int(row)]
        assert abs(np.subtract(*shown.getpixel((5, shown.height - 5))[::2])) < 60
    cli("predict", model, root / "test" / "bad", "-o", tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [at_flaw(list(map(int, row["spot"].split("|")))) for row in rows] == [True] * 5
    found = cli("outliers", model, root / "test" / "bad", "--noise", 2, "--json").json
    assert len(found["flagged"]) == 7
    assert all(map(at_flaw, found["spots"][:5]))
    assert "many are defects" in cli("outliers", model, root / "test" / "bad").out
    shutil.copytree(root / "test" / "bad", tmp_path / "confirmed" / "good")
    cli("update", model, tmp_path / "confirmed")
    assert cli("predict", model, root / "test" / "bad").out.count("answer") == 5


def test_other_ways_to_one_class(cli, root, flags, tiny_flags, tmp_path):
    model, store = tmp_path / "m", tmp_path / "store"
    assert "--backbone dinov2 --patches" in cli("calibrate", root, "-o", model, *tiny_flags).out
    cli("calibrate", root, "-o", model, *tiny_flags, "--patches", fails="use --backbone dinov2")
    cli("calibrate", root, "-o", model, *flags, "--patches", "--probe", fails="do not go with")
    cli("calibrate", root, "-o", model, *flags, "--no-patches", "--novelty-level", 0.2)
    assert (load(model).backbone_.patches, load(model).alpha) == (0, 0.2)
    cli("extract", root / "train" / "good", "-o", store, *flags, "--patches")
    cli("extract", root / "train" / "good", "-o", store, *flags)
    cli("calibrate", store, "-o", model, "--holdout-fraction", 0.5)
    assert (load(model).backbone_.patches, load(model).classes_.tolist()) == (8, ["good"])
    cli("inspect", store)


def test_the_spot_is_in_the_upright_images_own_pixels(model, tmp_path):
    large, exif = part(7, True).resize((SIZE[0] * 7, SIZE[1] * 7)), Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    made = Predictor(model)([tmp_path / "a.jpg", Image.new("RGB", SIZE)])
    assert at_flaw(np.divide(made[0].spot, 7))
    assert [row.decision for row in made] == ["unknown"] * 2


def test_it_exports(cli, model, root, tmp_path):
    cli("export", model, "-o", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    images = [Image.open(file) for file in sorted(root.glob("test/*/*"))]
    for image, own in zip(images, Predictor(model, precision="float32")(images), strict=True):
        code, p, spot = session.run(["decision", "novelty_p", "spot"], {"image": np.asarray(image)})
        assert (DECISIONS[code], p) == (own.decision, pytest.approx(own.novelty_p, abs=0.06))
        assert own.decision == "answer" or tuple(spot) == own.spot


def test_the_ends_of_a_long_image_count(tiny):
    plain, painted = part(0), part(0)
    painted.paste("red", (0, 0, SIZE[0], SIZE[1] // 4))
    assert not np.array_equal(*extract([plain, painted], **tiny).features)
    assert np.array_equal(*extract([plain, painted], **tiny, resize="crop").features)


def test_stores_and_models_keep_their_resizing(photos, tiny, tmp_path):
    extract(photos / "test", tmp_path / "store", **tiny, resize="crop")
    assert extract(photos / "test", tmp_path / "store", **tiny).backbone.transform.resize == "crop"
    with pytest.raises(CautiousError, match="--overwrite"):
        extract(photos / "test", tmp_path / "store", **tiny, resize="squash")
    old = load(Path(__file__).parents[1] / "saved" / "v5" / "grouped.safetensors")
    old.save(tmp_path / "m")
    schema = load(tmp_path / "m").model_.schema
    assert (schema.backbone, schema.resize) == (None, "crop")


def test_the_server_gives_the_spot_and_the_page_marks_it(model, root, browser, tmp_path):
    httpx = pytest.importorskip("httpx")
    with serving(shutil.copy(model, tmp_path / "m.safetensors")) as (process, address):
        photo = (root / "test" / "bad" / "0.jpg").read_bytes()
        assert at_flaw(httpx.post(f"{address}/predict", content=photo).json()["spot"])
        with opened(browser, process.link) as page:
            at(page, 1)
            marked = page.get_attribute("#image", "src")
            assert page.locator("#candidates img").count() == 3
            page.uncheck("#marked")
            assert page.get_attribute("#image", "src") != marked
            page.keyboard.press("1")
            page.click("#teach")
            page.wait_for_selector("text=The model has learned")
        assert httpx.post(f"{address}/predict", content=photo).json()["decision"] == "answer"
