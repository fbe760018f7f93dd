"""Classes that are too small for α."""

import numpy as np
import pytest

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
    evaluate,
    load,
)
from tests.support import Blobs, at_least, covered, empty_rate, scatter

QUIET = pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")


def test_thresholds_worked_by_hand():
    """The classes have 19, 12, 7 and no calibration rows."""
    y = np.repeat([0, 1, 2], [19, 12, 7])
    own = np.concatenate(
        [np.linspace(0.5, 0.86, 19), np.linspace(0.3, 0.74, 12), [0.2] + [0.9] * 6]
    )
    p = np.where(np.arange(4) == y[:, None], own[:, None], (1 - own[:, None]) / 3)
    with pytest.warns(CautiousWarning, match=r"2 classes \(1, 2\).*as a group.*Class 3 has no"):
        model = ConformalClassifier(alpha=0.05, classes=range(4)).calibrate(p, y)
    assert model.promises_.tolist() == ["own", "shared", "shared", "none"]
    assert model.thresholds_ == pytest.approx([0.5, 0.2, 0.2, 0.2])
    model.set_params(alpha=0.1)  # Only class 2 is rare now, and 7 rows are too few for a group.
    with pytest.warns(CautiousWarning, match=r"2 classes \(2, 3\) have no promise"):
        assert model.thresholds_ == pytest.approx([0.52, 0.3, 0.34, 0.34])
    assert model.promises_.tolist() == ["own", "own", "none", "none"]
    assert set(model.set_params(per_class=False).promises_) == {"pooled"}


@pytest.mark.promise
@QUIET
@pytest.mark.parametrize(
    "model",
    [CautiousClassifier(), CautiousClassifier(conformity="contrast"), "holdout", "wrapped"],
    ids=str,
)
def test_rare_classes_are_covered_as_a_group(model):
    results, counts = [], np.array([40, 40, 8, 6, 4, 3])
    for seed in range(40):
        blobs = Blobs(seed, classes=6, columns=[5, 64][seed % 2])
        if isinstance(model, str):
            kind = (
                ConformalClassifier(LinearProbe()) if model == "wrapped" else CautiousClassifier()
            )
            fitted = kind.fit(*blobs.draw(counts), holdout=blobs.draw(counts))
        else:
            fitted = model.fit(*blobs.draw(counts))
        new, truth = blobs.draw(10 * counts)
        hits = covered(fitted, new, truth)
        results.append([hits[truth < 2].mean(), hits[truth >= 2].mean()])
        assert fitted.predict_set(new).sum(1).mean() < 5
    assert at_least(results, 0.9, np.array([scatter(0.9, 80, 800), scatter(0.9, 21, 210)]))


@QUIET
@pytest.mark.parametrize("counts", [[40, 5, 40, 40], [40, 1, 1, 40], [30, 8, 1, 6], [4, 4, 4, 4]])
def test_everything_works_beside_rare_classes(counts, tmp_path):
    blobs = Blobs()
    CautiousClassifier().fit(*blobs.draw(counts)).save(tmp_path / "model")
    model, (new, truth) = load(tmp_path / "model"), blobs.draw(50)
    model.add_class(7, blobs.draw(1)[0][:2] + 3)
    sets = model.predict_set(new)
    np.testing.assert_array_equal(sets, model.predict_p(new) > 0.1)
    assert empty_rate(model, blobs.outliers(50)) == 1
    assert set(model.promises_[:4][np.array(counts) == 1]) <= {"none"}
    figures = evaluate(model, new, truth)
    at = figures["curve"]["alpha"].index(0.1)
    assert figures["curve"]["mean_size"][at] == pytest.approx(sets.sum(1).mean())
    assert figures["classes"]["1"]["promise"] == model.promises_[1]


def test_a_loaded_model_says_so_once(tmp_path):
    blobs = Blobs()
    with pytest.warns(CautiousWarning, match="Class 1 has no promise"):
        CautiousClassifier().fit(*blobs.draw([40, 5, 40, 40])).save(tmp_path / "model")
    model = load(tmp_path / "model")
    with pytest.warns(CautiousWarning, match="Class 1 has no promise"):
        model.predict_set(blobs.outliers(1))
    assert not model.predict_set(blobs.outliers(1)).any()


def test_too_few_rows_in_all_are_an_error():
    with pytest.raises(CautiousError, match=r"the pool has 8 .*needs 9.*alpha to 0\.112"):
        CautiousClassifier().fit(*Blobs().draw(2))


def test_min_class_size_says_which_rows_it_counted():
    blobs = Blobs()
    x, y = blobs.draw([40, 5, 40, 40])
    with pytest.warns(CautiousWarning, match="fewer than 9 rows: 1"):
        dropped = CautiousClassifier(min_class_size=9).fit(x, y)
    assert (dropped.left_out_classes_, dropped.classes_.tolist()) == ([1], [0, 2, 3])
    assert empty_rate(dropped.calibrate(*blobs.draw(20)), blobs.outliers(50)) == 1
    with pytest.raises(CautiousError, match=r"9 rows in the holdout or val split.*largest has 5"):
        CautiousClassifier(min_class_size=9).fit(x, y, holdout=blobs.draw(5))


@pytest.mark.promise
@QUIET
def test_a_long_tail_of_photos(features):
    (x, y), (new, truth) = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    results = []
    for rng in map(np.random.default_rng, range(24)):
        sizes = zip(rng.permutation(np.unique(y)), np.geomspace(80, 2, 80).round(), strict=True)
        kept = np.concatenate([np.flatnonzero(y == label)[: int(n)] for label, n in sizes])
        model = CautiousClassifier().fit(x[kept], y[kept])
        hits, rare = (
            covered(model, new, truth),
            np.isin(truth, model.classes_[model.promises_ != "own"]),
        )
        results.append(
            [hits[rare].mean(), hits[~rare].mean(), model.predict_set(new).sum(1).mean()]
        )
    *coverages, size = np.mean(results, axis=0)
    assert min(coverages) >= 0.88
    assert size <= 3.6
