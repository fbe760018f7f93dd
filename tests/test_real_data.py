"""The headline figures, on real features and photographs."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from cautious import CautiousClassifier, ConformalClassifier, LinearProbe, read_features
from tests import shifted_frames
from tests.conftest import ROOT
from tests.running import started
from tests.support import check_outcomes, covered, empty_rate, log_density, outcome, unit

LIMITS = {"cifar80": (0.885, 5.1), "imagenet20": (0.88, 1.05)}


def fitted(features, name, model):
    holdout = features("imagenet20_holdout") if name == "imagenet20" else None
    return model.fit(*features(f"{name}_train"), holdout=holdout)


@cache
def by_default(features, name):
    return fitted(features, name, CautiousClassifier())


@pytest.mark.promise
@pytest.mark.parametrize("name", LIMITS)
def test_defaults(features, name):
    model, (x, y) = by_default(features, name), features(f"{name}_test")
    noise, paintings = features("noise")[0], features("paintings")[0]
    assert covered(model, x, y).mean() >= LIMITS[name][0]
    assert model.predict_set(x).sum(1).mean() <= LIMITS[name][1]
    assert empty_rate(model, noise) >= 0.99
    assert empty_rate(model, paintings) >= 0.95
    assert unknown_rate(model, paintings, 0.05) >= 0.95
    rows, labels = features(f"{name}_train")
    expected = log_density(unit(x[::20]), unit(rows), labels, model.bandwidth_)
    assert np.abs(model.log_density(x[::20]) - expected).mean() <= 0.05
    clean = x[np.random.default_rng(0).permutation(len(x))[:400]]
    assert not model.check_shift(clean).detected
    assert model.check_shift(np.concatenate([clean, paintings[:100]])).detected
    assert not model.predict_with_reject(np.concatenate([clean[:200], noise]), 5)[1][200:].any()


@pytest.mark.promise
@pytest.mark.parametrize(
    ("folder", "size", "right", "empty", "auroc"),
    [("", 5.1, 0.25, 0.95, 0.66), ("dinov2/", 1.4, 0.67, 0.8, 0.86)],
)
def test_few_cases_are_left_for_a_person(features, folder, size, right, empty, auroc):
    train, (x, y) = features(f"{folder}cifar80_train"), features(f"{folder}cifar80_test")
    names = ("noise", "paintings", "cifar80_unseen")
    noise, paintings, unseen = (features(folder + name)[0] for name in names)
    model = by_default(features, f"{folder}cifar80")
    contrast = CautiousClassifier(conformity="contrast").fit(*train)
    hits, sizes = covered(model, x, y), model.predict_set(x).sum(1)
    assert hits.mean() >= 0.885
    assert sizes.mean() <= size
    assert (hits & (sizes == 1)).mean() >= right
    assert empty_rate(model, noise) >= 0.99
    assert empty_rate(model, paintings) >= empty
    p = model.novelty_p(np.concatenate([x, unseen]))
    assert roc_auc_score(np.arange(len(p)) < len(x), p) >= auroc
    for odd in (noise, paintings, unseen):
        assert unknown_rate(model, odd) >= unknown_rate(contrast, odd) - 0.03


def unknown_rate(model, x, alpha=None):
    return np.mean([row.decision == "unknown" for row in model.decide(x, alpha)])


@pytest.mark.promise
@pytest.mark.parametrize("name", LIMITS)
def test_256_neighbours_are_as_good(features, name):
    pytest.importorskip("faiss")
    exact = by_default(features, name)
    truncated = fitted(features, name, CautiousClassifier(n_neighbors=256))
    x, y = features(f"{name}_test")
    assert covered(truncated, x, y).mean() >= LIMITS[name][0]
    assert truncated.predict_set(x).sum() <= 1.1 * exact.predict_set(x).sum()
    for odd in (features("noise")[0], features("paintings")[0]):
        assert empty_rate(truncated, odd) >= empty_rate(exact, odd) - 0.05


def test_the_direct_rule_answers_many_more(features):
    model, x = by_default(features, "cifar80"), features("cifar80_test")[0]
    direct, paper = (
        model.predict_with_reject(x, 5, rule=rule)[1].sum() for rule in ("direct", "confidence")
    )
    assert direct >= max(150, 4 * paper)


@pytest.mark.promise
def test_the_gated_probe(features):
    model, (x, y) = (
        fitted(features, "cifar80", ConformalClassifier(LinearProbe(), gate=True)),
        features("cifar80_test"),
    )
    assert covered(model, x, y).mean() >= 0.88
    assert model.predict_set(x).sum(1).mean() <= 7.2
    assert empty_rate(model, features("noise")[0]) >= 0.99


def script(name, *arguments):
    with started(ROOT / "scripts" / f"{name}.py", *arguments) as (process, out, err):
        process.join()
        assert process.exitcode == 0, err.read()
        return out.read()


def test_the_five_scripts_on_flowers(data, tmp_path):
    store, model = tmp_path / "out" / "train", tmp_path / "out" / "flowers.safetensors"
    script("extract_features", data / "flowers" / "train", "-o", store)
    assert read_features(store).features.shape == (400, 2048)
    assert "sunflowers" in script("calibrate", store, "-o", model, "--alpha", 0.1)
    figures = json.loads(script("evaluate", model, data / "flowers" / "test", "--json"))
    assert figures["n"] == 200
    assert figures["coverage"] >= 0.85
    assert figures["mean_size"] <= 1.6
    assert len(script("predict", model, data / "paintings").splitlines()) == 60
    assert (
        json.loads(script("check_outliers", model, "--noise", 100, "--json"))["null_rate"] >= 0.99
    )


@pytest.mark.promise
def test_four_shifted_frames_of_each_flower(data):
    frames, paths = shifted_frames.stored(), shifted_frames.photos(data)
    fresh = shifted_frames.extracted(paths[::200])
    assert ((unit(fresh) * unit(frames[[0, 1, 2, 3, 800, 801, 802, 803]])).sum(1) > 0.998).all()
    model = CautiousClassifier().fit(frames, np.repeat([path.parent.name for path in paths], 4))
    flowers = read_features(data / "features" / "flowers.npz")
    new = np.array(["test" in Path(path).parts for path in flowers.paths])
    assert new.sum() == 200
    check_outcomes([outcome(model, flowers.features[new], flowers.labels[new])], 1.6, 0.85)


def test_the_uci_study(data, tmp_path):
    for name in ("balance-scale", "hepatitis"):
        (tmp_path / f"{name}.arff").symlink_to(data / "uci" / f"{name}.arff")
    # Not forked: such a process would wait minutes for its idle workers to end.
    command = [sys.executable, ROOT / "scripts" / "reproduce_uci.py", tmp_path, "--repeats=4"]
    table = subprocess.check_output([*command, "--trees=20", "-o", tmp_path / "out"], text=True)
    row = next(line for line in table.splitlines() if "balance-scale" in line).split("|")
    answered, share, errors = map(float, row[5:8])  # At k = 5, where the paper has 80.2% and 4.4.
    assert answered / share == pytest.approx(5.76, abs=0.01)
    assert share > 65
    assert errors < 8
    assert (tmp_path / "out" / "uci-figure-1.png").stat().st_size > 10_000
