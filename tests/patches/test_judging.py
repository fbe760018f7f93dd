"""Patches on synthetic rows, where an image is a grid of points."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.ndimage import generic_filter
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    Monitor,
    evaluate,
    load,
)
from cautious._base.feature_array import with_backbone
from cautious.density import products
from cautious.features.patches import size_columns
from cautious.features.spec import BackboneSpec, Transform
from cautious.model import patches
from tests.support import at_most, covered, scatter

GRID, WIDTH = 4, 64
SPEC = BackboneSpec(
    "net", None, "0", Transform(8, 8, "squash", 1, "bicubic", (0,), (1,)), patches=GRID
)
pytestmark = pytest.mark.filterwarnings("ignore:.*far odder")


class Parts:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.layouts = 1 + self.rng.normal(size=(3, 1 + GRID**2, WIDTH))

    def draw(self, count, kind=0, flaw=None, frames=1):
        """A `flaw` is the number of a patch. The whole image's features never show it."""
        x = self.layouts[kind] + 0.5 * self.rng.normal(size=(count, 1 + GRID**2, WIDTH))
        x = x.repeat(frames, 0)
        x += 0.02 * self.rng.normal(size=x.shape)
        if flaw is not None:
            x[:, 1 + flaw] += 2 * np.sign(self.layouts[2, flaw] - 1)
        rows = np.hstack([x.reshape(len(x), -1), size_columns([(4000, 1200)] * len(x))])
        return with_backbone(rows.astype(np.float16), SPEC)


def fitted(x, **options):
    return CautiousClassifier(**options).fit(x, ["good"] * len(x))


def flagged(model, x, **options):
    return np.array([row.decision == "unknown" for row in model.decide(x, **options)])


def test_scores_are_those_of_a_plain_search(device):
    parts = Parts()
    train, x = parts.draw(30), np.concatenate([parts.draw(3), parts.draw(3, flaw=6)])
    model = fitted(train, device=device)
    known, asked = (np.asarray(one, float)[:, WIDTH:-4].reshape(-1, WIDTH) for one in (train, x))
    covariance = np.cov(known.T, bias=True)
    inverse = np.linalg.inv(covariance + covariance.diagonal().mean() * np.eye(WIDTH))
    maps = cdist(asked, known, "mahalanobis", VI=inverse).min(1).reshape(-1, GRID, GRID) ** 2
    means = generic_filter(maps, np.nanmean, (1, 3, 3), mode="constant", cval=np.nan)
    centre, spread = model.model_.patches.scales[:, 0].tolist()
    expected = -np.log(12**2 * (0.5 * maps + 0.5 * means).max((1, 2)))
    np.testing.assert_allclose(
        model.conformity_scores(x)[:, 0] * spread + centre, expected, atol=0.02
    )
    assert [row.spot for row in model.decide(x)][3:] == [(2500, 450)] * 3


@pytest.mark.parametrize("case", ["plain", "bursts", "groups", "holdout", "sample", "updated"])
def test_false_alarms_keep_to_alpha_and_flaws_are_caught(case, monkeypatch):
    if case == "sample":
        monkeypatch.setattr(patches, "SAMPLE", 200)
    alarms, caught = [], []
    for seed in range(12):
        parts, model = Parts(seed), CautiousClassifier(0.1)
        x = parts.draw(29, frames=3 if case in ("bursts", "groups", "sample") else 1)
        groups = np.arange(len(x)) // 3 if case == "groups" else None
        holdout = (parts.draw(29), ["good"] * 29) if case == "holdout" else None
        model.fit(x, ["good"] * len(x), groups, holdout=holdout)
        if case == "updated":
            model.update(parts.draw(10, frames=2), ["good"] * 20, random_sample=True)
        alarms.append(flagged(model, parts.draw(100)).mean())
        caught.append(flagged(model, parts.draw(10, flaw=5)).mean())
    assert at_most(alarms, 0.1, scatter(0.1, 29, 100)), np.mean(alarms)
    assert np.mean(alarms) > 0.02
    assert np.mean(caught) > 0.9


def test_a_site_keeps_its_own_false_alarms():
    parts = Parts()
    x, by = np.concatenate([parts.draw(200), parts.draw(30, kind=1)]), ["a"] * 200 + ["b"] * 30
    model = CautiousClassifier(0.1).fit(x, ["good"] * 230, by=by)
    assert flagged(model, parts.draw(200, kind=1), by="b").mean() < 0.25
    assert flagged(model, parts.draw(20, kind=1, flaw=5), by="b").all()


@pytest.mark.parametrize("room", ["much", "little", "none"])
def test_a_confirmed_part_is_learned_and_the_size_is_bounded(room, monkeypatch):
    monkeypatch.setattr(patches, "SAMPLE", 10_000 if room == "much" else 300)
    monkeypatch.setattr(patches, "MOST_PATCHES", {"much": 20_000, "little": 310, "none": 300}[room])
    parts = Parts()
    model, odd = fitted(parts.draw(40)), parts.draw(1, flaw=5, frames=2)
    assert flagged(model, odd).all()
    with pytest.warns(CautiousWarning, match="has room for 0") if room == "none" else nullcontext():
        model.update(odd[:1], ["good"])
    assert flagged(model, odd).tolist() == [room == "none"] * 2
    assert flagged(model, parts.draw(5, flaw=10)).all()
    assert len(model.model_.patches.bank.patches) <= patches.MOST_PATCHES


def test_several_classes_come_and_go(tmp_path):
    parts, y = Parts(), np.repeat(["a", "b"], 60)

    def both():
        return np.concatenate([parts.draw(60), parts.draw(60, kind=1)])

    model = CautiousClassifier().fit(both(), y)
    assert covered(model, both(), y).mean() > 0.8
    assert not model.predict_set(parts.draw(20, kind=1, flaw=5)).any()
    model.add_class("0", parts.draw(40, kind=2)).save(tmp_path / "m")
    again, x = load(tmp_path / "m"), both()
    np.testing.assert_array_equal(again.predict_p(x), model.predict_p(x))
    assert covered(again, parts.draw(60, kind=2), ["0"] * 60).mean() > 0.75
    assert covered(again.remove_class("a").remove_class("0"), x[60:], y[60:]).mean() > 0.75
    assert flagged(again, x[:60]).all()
    assert flagged(again, parts.draw(20, kind=1, flaw=5)).all()


def test_an_earlier_stranger_of_a_new_class_sets_no_threshold():
    parts = Parts()
    held = np.concatenate([parts.draw(30), parts.draw(5, kind=1)]), ["good"] * 30 + ["other"] * 5
    with pytest.warns(CautiousWarning, match="strangers"):
        model = fitted(parts.draw(30)).calibrate(*held)
    with pytest.warns(CautiousWarning, match="'other' has no promise"):
        model.update(parts.draw(20, kind=1), ["other"] * 20)
    model.update(parts.draw(20, kind=1), ["other"] * 20, random_sample=True)
    assert np.isfinite(model.thresholds_).all()
    assert not model.predict_set(parts.draw(10, kind=1, flaw=5)).any()


def test_figures_discoveries_and_the_alarm():
    parts = Parts()
    model, good, bad = fitted(parts.draw(199), alpha=0.05), parts.draw(60), parts.draw(40, flaw=5)
    figures = evaluate(model, x := np.concatenate([good, bad]), ["good"] * 60 + ["cracked"] * 40)
    assert (figures["caught"], figures["auroc"]) == (1, 1)
    assert figures["false_alarms"] == flagged(model, good).mean()
    found = model.predict_outliers(x, 0.1)
    assert found[60:].all()
    assert found[:60].sum() <= 10
    assert (model.check_shift(good).detected, model.check_shift(bad).detected) == (False, True)
    assert [Monitor(model).update(rows) for rows in (good, bad)] == [False, True]


@pytest.mark.parametrize("with_patches", [True, False])
def test_with_one_class_alpha_alone_gives_the_false_alarms(with_patches):
    parts = Parts()
    train, x = (
        one if with_patches else np.asarray(one)[:, :WIDTH] for one in map(parts.draw, (99, 400))
    )
    model = fitted(train, novelty_level=0.3)
    for alpha in (0.01, 0.2):
        np.testing.assert_array_equal(flagged(model, x, alpha=alpha), model.novelty_p(x) <= alpha)


def test_an_odd_example_is_named():
    parts, paths = Parts(), [f"{number}.jpg" for number in range(30)]
    x = np.concatenate([parts.draw(29), parts.draw(1, flaw=3)])
    with pytest.warns(CautiousWarning, match=r"1 example is far odder than the others: 29\.jpg"):
        CautiousClassifier().fit(x, ["good"] * 30, paths=paths)


def test_what_cannot_judge_patches_says_so():
    x, y = Parts().draw(40), np.arange(40) % 2
    for model in (
        CautiousClassifier(conformity="density"),
        CautiousClassifier(min_class_size=3),
        ConformalClassifier(LogisticRegression()),
    ):
        with pytest.raises(CautiousError, match="patches do not go with"):
            model.fit(x, y)
    with pytest.raises(CautiousError, match="lack the 4 × 4 patches"):
        fitted(x).predict_set(np.asarray(x)[:, :WIDTH])
    assert fitted(x).predict_set(torch.from_numpy(np.asarray(x))).all()


def test_a_model_that_was_used_pickles(monkeypatch):
    monkeypatch.setattr(products, "_PACKED_PRODUCTS", 0)
    model, x = fitted(Parts().draw(20)), Parts().draw(5, flaw=2)
    scores = model.conformity_scores(x)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).conformity_scores(x), scores)
