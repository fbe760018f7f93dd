"""Models and stores on disk: every released version opens, and damage is refused."""

import json
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from cautious import CautiousClassifier, CautiousError, extract, load, read_features
from cautious._base import tensor_file
from cautious.features import store
from cautious.model import file as model_file
from tests.support import COLOURS, Blobs, picture

SAVED = Path(__file__).parent / "saved"
V1 = SAVED / "v1"


def test_the_current_versions_have_saved_files():
    assert (SAVED / f"v{model_file.VERSION}" / "kde.safetensors").exists()
    assert (SAVED / f"v{store.VERSION}" / "store").exists()


@pytest.mark.parametrize(
    "path",
    sorted(SAVED.glob("*/*.safetensors")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
@pytest.mark.filterwarnings(
    "ignore:.*(guaranteed only to|promise of its own|no promise for inputs)"
)
def test_saved_models_and_stores_give_their_recorded_answers(path):
    if path.stem == "truncated":
        pytest.importorskip("faiss")
    model, data = load(path), read_features(V1 / "store")
    expected = json.loads((path.parent / "expected.json").read_text())
    assert data.labels.tolist() == json.loads((V1 / "expected.json").read_text())["labels"]
    assert len(data.unreadable) == 1
    x = (
        np.asarray(data.features)[:, : model.n_features_in_]
        if model.backbone_ is None
        else data.features
    )
    np.testing.assert_allclose(model.predict_p(x, smooth=True), expected[path.stem], atol=1e-7)
    for level, sets in json.loads((path.parent / "sets.json").read_text())[path.stem].items():
        alpha, thresholds = level.split()
        model.set_params(alpha=float(alpha), per_class=thresholds == "per-class")
        assert "".join(map(str, model.predict_set(x).astype(int).ravel())) == sets


@pytest.mark.parametrize("name", ["kde", "wide", "truncated", "grouped"])
@pytest.mark.filterwarnings("ignore:.*guaranteed only to")
def test_a_version_1_model_can_be_saved_again_and_changed(name, tmp_path):
    if name == "truncated":
        pytest.importorskip("faiss")
    old = load(V1 / f"{name}.safetensors")
    x = np.asarray(read_features(V1 / "store").features)[:, : old.n_features_in_]
    old.save(tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict_p(x, smooth=True), old.predict_p(x, smooth=True))
    model.remove_class(model.classes_[0]).save(tmp_path / "model")
    assert load(tmp_path / "model").model_.held.without is not None
    np.testing.assert_allclose(model.log_density(x)[3:6, 0], old.log_density(x)[3:6, 1], atol=0.05)
    assert model.predict_set(x[3:]).any()


def test_saved_patches_give_their_recorded_answers():
    model, data = load(SAVED / "v6/patches/model.safetensors"), read_features(SAVED / "v3/store")
    made = [[row.decision, row.novelty_p, list(row.spot)] for row in model.decide(data.features)]
    assert made == json.loads((SAVED / "v6/patches/expected.json").read_text())


def test_a_saved_backbone_gives_its_recorded_features():
    images = [picture(colour, 0) for colour in COLOURS.values()]
    backbone = str(V1 / "backbone" / "trained.safetensors")
    features = extract(images, backbone=backbone, precision="float32").features
    expected = json.loads((V1 / "backbone" / "expected.json").read_text())
    np.testing.assert_allclose(features, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(
    "name", ["truncated.safetensors", "store/index.safetensors", "store/shards/*"]
)
def test_fuzzed_bytes_are_refused_or_change_nothing(name, tmp_path):
    shutil.copytree(V1, tmp_path, dirs_exist_ok=True)
    path, rng = next(tmp_path.glob(name)), np.random.default_rng(0)

    def read():
        return (
            np.asarray(read_features(tmp_path / "store").features)
            if "store" in name
            else load(path).thresholds_
        )

    whole, expected, refused = path.read_bytes(), read().copy(), 0
    for _ in range(300):
        at, content = int(len(whole) * rng.random() ** 3), bytearray(whole)
        content[at : at + rng.choice([1, 1, 1, 9, len(whole)])] = rng.bytes(1)
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(read(), expected)
        except CautiousError:
            refused += 1
    assert refused > 280


def mutations(contents, tensors):
    """Each JSON value and each tensor in turn, made wrong in several ways."""

    def changed(value):
        yield from (None, -1, 10**15, "x", [], {})
        if isinstance(value, dict):
            yield from (value | {key: new} for key in value for new in changed(value[key]))

    yield from ((new, tensors) for new in changed(contents))
    for name, tensor in tensors.items():
        for new in (
            tensor[1:],
            tensor[:0],
            tensor[None],
            tensor.half(),
            torch.full_like(tensor, 99),
            tensor.long() - 10**12,
        ):
            yield contents, tensors | {name: new}


@pytest.mark.parametrize(
    "name",
    [
        "v1/store/index",
        *(f"v{version}/{name}" for version in (1, 2) for name in ("kde", "truncated", "probe")),
        "v3/kde",
        "v4/strays",
        "v5/sites",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_inconsistent_files_with_a_valid_checksum_never_crash(name, tmp_path):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    kind, path = "feature index" if "store" in name else "model", tmp_path / f"{name}.safetensors"
    with tensor_file.reading(
        SAVED / f"{name}.safetensors", kind, model_file.VERSION, ""
    ) as original:
        cases = list(mutations(*original))
    x = np.asarray(read_features(V1 / "store").features)[:, : 8 if "sites" in name else None]
    for contents, tensors in cases:
        tensor_file.write(path, kind, int(name[1]), contents, tensors)
        with suppress(CautiousError):
            if kind == "model":
                model = load(path)
                assert len([model.model_.class_name(row.best) for row in model.decide(x)]) == len(x)
            else:
                data = read_features(path.parent)
                assert len(data.paths) == len(data.features[:])


def test_absurd_sizes_are_refused_at_once(tmp_path):
    header = json.dumps(
        {"rows": {"dtype": "I8", "shape": [10**12, 2048], "data_offsets": [0, 2048 * 10**12]}}
    ).encode()
    for content in (struct.pack("<Q", 2**60) + b"{}", struct.pack("<Q", len(header)) + header):
        (tmp_path / "model").write_bytes(content)
        start = time.perf_counter()
        with pytest.raises(CautiousError, match="damaged"):
            load(tmp_path / "model")
        assert time.perf_counter() - start < 5


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    tensor_file.write(tmp_path / "model", "model", model_file.VERSION + 1, {}, {})
    with pytest.raises(CautiousError, match="upgrade cautious"):
        load(tmp_path / "model")


def test_a_full_disk_keeps_the_earlier_model(tmp_path):
    resource = pytest.importorskip("resource")
    path = shutil.copy(V1 / "kde.safetensors", tmp_path / "model")
    model, limits = (
        CautiousClassifier().fit(*Blobs().draw(50)),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"could not write .File too large.: '{path}'"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == (V1 / "kde.safetensors").read_bytes()


@pytest.mark.parametrize(
    "labels", [[True, False], [3, -1], [2.0, 7.0], np.array(["b", "a"], dtype=object)]
)
def test_labels_keep_their_type(labels, tmp_path):
    x, y = Blobs(classes=2).draw(20)
    model = CautiousClassifier(dict.fromkeys(labels, 0.2)).fit(x, np.asarray(labels)[y])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.classes_.dtype, loaded.alpha) == (model.classes_.dtype, model.alpha)
    np.testing.assert_array_equal(loaded.predict_set(x), model.predict_set(x))


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
@pytest.mark.parametrize("name", ["kde", "grouped"])
@pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")
def test_a_model_of_any_version_keeps_its_rows_through_every_change(version, name, tmp_path):
    model = load(SAVED / f"v{version}" / f"{name}.safetensors")
    corpus = model.model_.corpus
    rows, labels, aside = corpus.x[:], corpus.labels, not model.model_.leaves_one_out
    new = rows[:12] + rows.std() * np.random.default_rng(0).normal(size=rows[:12].shape)
    held, groups = {"holdout": new[6:], "holdout_groups": [""] * 6} if aside else {}, [""] * 6
    model.add_class("new", new[:6], groups, **held).remove_class("new")
    model.update(new[:6], labels[:6], groups).save(tmp_path / "model")
    assert load(tmp_path / "model").seen(rows, labels).all()
    assert len(model.model_.corpus) == len(corpus) + 6
