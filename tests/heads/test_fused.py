"""The fused head, against a plain float64 refit."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss

from cautious import CautiousClassifier, load
from cautious.density import bandwidth, covariance
from cautious.heads import shortlists
from tests.support import Blobs, at_least, covered, empty_rate, log_density, outcome, scatter, unit


def refit(model, x, y, kept, queries):
    """The evidence under the model's settings, had it been fitted on `x[kept]` alone."""
    head, classes = model.head, np.arange(len(model.classes))
    shared, sampled = head.gaussians.covariance, np.zeros(len(y), dtype=bool)
    sampled[model.density.ids[shared.sample]] = True
    scatter = np.zeros((x.shape[1],) * 2)
    for rows in (x[kept & sampled & (y == c)] for c in classes):
        scatter += len(rows) * np.cov(rows.T, bias=True) if len(rows) > 1 else 0
    precision = np.linalg.inv(scatter / shared.freedom + shared.ridge * np.eye(len(scatter)))
    offsets = queries[:, None] - [x[kept & (y == c)].mean(0) for c in classes]
    distances = np.einsum("qci,ij,qcj->qc", offsets, precision, offsets, optimize=True)
    distances -= head.blend.spread / np.bincount(y[kept])
    density = log_density(queries, x[kept], y[kept], model.density.bandwidth)
    return head.blend.kde * density - head.blend.distance * distances


def check_rows(rows, place, evidence, tolerance):
    expected = [evidence[rows.classes[place]], evidence.max(), np.logaddexp.reduce(evidence)]
    found = [rows.own[place].item(), rows.top[place].item(), rows.totals[place, 0].item()]
    assert found == pytest.approx(expected, abs=tolerance, rel=tolerance / 15)


@pytest.mark.parametrize(
    ("columns", "tolerance"), [(6, 1e-4), (40, 1e-4), (100, 0.15), (400, 0.15)]
)
@pytest.mark.parametrize("sample", [None, 70])
def test_leave_out_scores_equal_a_refit(columns, tolerance, sample, device, monkeypatch):
    """With copies, a copy under another label, small groups, and a large one across classes."""
    if sample:
        monkeypatch.setattr(bandwidth, "_SAMPLE_ROWS", sample if columns == 6 else 200)
    blobs = Blobs(classes=3, columns=columns)
    x, y = blobs.frames(*blobs.draw(50), 2, 0.05 * (columns > 6))
    photo, number = np.arange(len(y)) // 2, np.arange(len(y))
    groups = np.where(number % 5 == 0, 1, np.where(number % 7 == 0, 2 + number % 9, 0))
    y[[1, 170]] = 2
    names = np.where(groups == 0, "", groups.astype(str))
    model = CautiousClassifier(device=device).fit(x, y, names).model_
    points = unit(x) if model.density.space.normalize else x
    for place, row in list(enumerate(model.density.ids[model.held.places].tolist()))[::3]:
        kept = (photo != photo[row]) & ((groups == 0) | (groups != groups[row]))
        evidence = refit(model, points, y, kept, points[[row]])[0]
        check_rows(model.calibration.rows, place, evidence, tolerance)


def test_a_holdout_is_scored_without_its_kin_and_new_rows_with_all(device):
    blobs = Blobs(classes=3, columns=5)
    (x, y), (held, held_y), new = blobs.draw(40), blobs.draw(20), blobs.draw(5)[0]
    groups, held_groups = np.arange(120) % 3, np.arange(60) % 6
    model = CautiousClassifier(0.3, device=device).fit(
        x, y, groups, holdout=(held, held_y, held_groups)
    )
    for place in range(60):
        evidence = refit(model.model_, x, y, groups != held_groups[place], held[[place]])[0]
        check_rows(model.model_.calibration.rows, place, evidence, 1e-4)
    expected = softmax(refit(model.model_, x, y, y >= 0, new), axis=1)
    np.testing.assert_allclose(model.predict_proba(new), expected, atol=1e-5)


@pytest.mark.parametrize("columns", [5, 100])
def test_class_changes_give_the_scores_of_a_whole_pass(columns, device):
    blobs = Blobs(classes=5, columns=columns)
    x, y = blobs.frames(*blobs.draw(20), 2, 0.05 * (columns > 5))
    model = CautiousClassifier(device=device).fit(x[y % 2 == 0], y[y % 2 == 0])
    for change in (
        lambda: model.add_class(1, np.concatenate([x[y == 1], x[:1]])),
        lambda: model.add_class(3, x[y == 3]),
        lambda: model.remove_class(1),
        lambda: model.remove_class(2),
    ):
        fitted = change().model_
        whole = fitted.head.held_scores(fitted.held)
        for name in ("classes", "own", "best", "top", "second", "totals"):
            found, expected = (getattr(rows, name) for rows in (fitted.calibration.rows, whole))
            torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.promise
def test_a_class_that_is_removed_and_added_again_is_still_left_out():
    results = []
    for seed in range(15):
        blobs = Blobs(seed, classes=3, columns=200)
        (x, y), (new, truth) = blobs.draw(30), blobs.draw(200)
        model = CautiousClassifier().fit(x, y).remove_class(1).add_class(1, x[y == 1])
        results.append(covered(model, new, truth).reshape(3, -1).mean(1))
    assert at_least(results, 0.9, scatter(0.9, 30, 200))


@pytest.mark.promise
@pytest.mark.parametrize("rows", [9, 19, 59])
@pytest.mark.parametrize("classes", [2, 10])
def test_small_classes_of_photos_are_covered(features, rows, classes):
    (x, y), (new, truth) = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    results = []
    for rng in map(np.random.default_rng, range(240 // (classes + rows // 5))):
        labels = rng.permutation(np.unique(y))[: classes + 1]
        first, *rest = (rng.permutation(np.flatnonzero(y == label))[:rows] for label in labels)
        model = CautiousClassifier(near_copies=0).fit(*(v[np.concatenate(rest)] for v in (x, y)))
        asked = np.isin(truth, labels[1:])
        before = outcome(model, new[asked], truth[asked])
        model.add_class(labels[0], x[first]).remove_class(labels[1])
        asked = np.isin(truth, model.classes_)
        results.append([before, outcome(model, new[asked], truth[asked])])
    coverages, sizes, variances = np.transpose(results, (2, 0, 1))
    assert at_least(coverages, 0.9, variances.mean())
    assert sizes.mean() < 1.3


@pytest.mark.promise
@pytest.mark.parametrize("frames", [1, 3])
def test_a_gate_from_few_rows_costs_no_coverage(frames):
    results = []
    for seed in range(150):
        blobs = Blobs(seed, classes=2, columns=256)
        model = CautiousClassifier().fit(*blobs.frames(*blobs.draw(9), frames))
        results.append(outcome(model, *blobs.draw(100)))
    assert np.mean(results, axis=0)[0] > 0.885
    assert np.mean(results, axis=0)[1] < 1.6


def test_probabilities_are_close_to_the_true_ones():
    blobs = Blobs(columns=20)
    (x, y), (new, truth) = blobs.draw(300), blobs.draw(500)
    model = CautiousClassifier().fit(x, y)
    p = model.predict_proba(np.concatenate([new, np.full((1, 20), 1e14)]))
    np.testing.assert_allclose(p.sum(1), 1)
    best = softmax(-np.square(new[:, None] - blobs.centres).sum(2) / 2, axis=1)
    assert log_loss(truth, p[:-1]) < log_loss(truth, best) + 0.02
    np.testing.assert_array_equal(p[:-1].argmax(1), model.predict(new))


@pytest.mark.promise
def test_rings_are_told_apart_and_their_hole_is_empty():
    rng = np.random.default_rng(0)

    def rings(count):
        y, angles = rng.integers(2, size=count), rng.uniform(0, 2 * np.pi, count)
        radii = 4 + 2 * y + 0.2 * rng.normal(size=count)
        return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1), y

    model = CautiousClassifier().fit(*rings(1000))
    coverage, size, _ = outcome(model, *rings(2000))
    assert coverage > 0.86
    assert size < 1
    assert empty_rate(model, 0.5 * rng.normal(size=(100, 2))) == 1


def test_a_column_in_small_units_still_counts():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1200)
    x = rng.normal(size=(1200, 4)) * [50, 50, 50, 1] + np.outer(y, [0, 0, 0, 5])
    assert CautiousClassifier().fit(x[:600], y[:600]).score(x[600:], y[600:]) > 0.97


def test_an_odd_class_does_not_let_outliers_in(features):
    """Six of one class's 80 photos are of things that the model never saw."""
    (x, y), paintings = features("dinov2/cifar80_train"), features("dinov2/paintings")[0]
    x[np.flatnonzero(y == y[0])[:6]] = features("dinov2/grocery")[0][::400][:6]
    assert empty_rate(CautiousClassifier().fit(x, y), paintings) > 0.9


@pytest.mark.promise
def test_very_wide_rows_are_folded(monkeypatch, tmp_path):
    monkeypatch.setattr(covariance, "MAX_WIDTH", 64)
    blobs = Blobs(columns=150)
    model = CautiousClassifier().fit(*blobs.draw(100))
    assert model.model_.head.gaussians.means.values.shape == (4, 64)
    model.save(tmp_path / "model")
    coverage, size, _ = outcome(load(tmp_path / "model"), *blobs.draw(500))
    assert coverage > 0.86
    assert size < 2.5


@pytest.mark.parametrize("grouped", [False, True])
def test_shortlists_keep_the_scores_among_many_classes(monkeypatch, grouped):
    monkeypatch.setattr(shortlists, "_CLASS_PRODUCTS", 0)
    blobs = Blobs(classes=300, columns=64, spread=0.6)
    x, y = blobs.frames(*blobs.draw(10), 2, 0.03)
    model = CautiousClassifier().fit(x, y, np.arange(len(y)) // 2 % 20 if grouped else None).model_
    assert model.head.plan.length <= 32
    monkeypatch.setattr(shortlists, "_CLASS_PRODUCTS", 10**12)
    rough, exact = model.calibration.rows, model.head.held_scores(model.held)
    torch.testing.assert_close(rough.own, exact.own, atol=1e-3, rtol=1e-4)
    assert (rough.best == exact.best).double().mean() > 0.999
    assert not rough.scores.equal(exact.scores)
    for values, others in [(rough.scores, exact.scores), (rough.familiarity, exact.familiarity)]:
        for level in (0.05, 0.1, 0.3):
            assert (others < values.quantile(level)).double().mean() == pytest.approx(
                level, abs=0.005
            )


def test_there_is_no_shortlist_where_the_gaussians_say_nothing():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(200), 20)
    x = rng.normal(size=(200, 4))[y] * rng.choice([-1, 1], (4000, 1))
    model = CautiousClassifier().fit(x + 0.05 * rng.normal(size=x.shape), y)
    assert model.model_.head.plan is None


def test_a_holdout_has_shortlists_only_among_very_many_classes(monkeypatch):
    blobs = Blobs(classes=300, columns=64, spread=0.6)
    model = CautiousClassifier().fit(*blobs.draw(10))
    blobs.spread = 0.7
    monkeypatch.setattr(shortlists, "_CLASS_PRODUCTS", 0)
    exact = model.calibrate(*(holdout := blobs.draw(10))).model_.calibration.rows.scores
    scores = np.take_along_axis(model.conformity_scores(holdout[0]), holdout[1][:, None], 1)
    np.testing.assert_allclose(exact, scores[:, 0], atol=1e-4)
    monkeypatch.setattr(shortlists, "_EXACT_CLASSES", 299)
    rough = model.calibrate(*holdout).model_.calibration.rows.scores
    assert (rough - exact).abs().max() > 1e-4
    for level in (0.05, 0.1, 0.3):
        assert (exact < rough.quantile(level)).double().mean() == pytest.approx(level, abs=0.005)
