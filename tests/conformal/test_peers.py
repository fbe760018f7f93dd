"""Agreement with two independent implementations."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cautious import ConformalClassifier
from tests.support import Blobs


@pytest.fixture(scope="module")
def case():
    blobs = Blobs(columns=5, spread=1.5)
    return (
        LogisticRegression().fit(*blobs.draw(100)),
        blobs.draw([40, 77, 25, 60]),
        blobs.draw(200)[0],
    )


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("conformity", ["lac", "margin"])
def test_p_values_equal_crepes(case, per_class, conformity):
    crepes = pytest.importorskip("crepes")
    estimator, (x, y), new = case
    theirs = crepes.WrapClassifier(estimator)
    score = {"lac": crepes.extras.hinge, "margin": crepes.extras.margin}[conformity]
    theirs.calibrate(x, y, class_cond=per_class, nc=score)
    ours = ConformalClassifier(estimator, conformity=conformity, per_class=per_class).calibrate(
        x, y
    )
    np.testing.assert_allclose(
        ours.predict_p(new), theirs.predict_p(new, smoothing=False), rtol=1e-12
    )


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.3])
def test_pooled_lac_sets_agree_with_mapie(case, alpha):
    mapie = pytest.importorskip("mapie.classification")
    estimator, (x, y), new = case
    theirs = mapie.SplitConformalClassifier(estimator, confidence_level=1 - alpha).conformalize(
        x, y
    )
    ours = ConformalClassifier(estimator, alpha, per_class=False).calibrate(x, y)
    sets, p = theirs.predict_set(new)[1][:, :, 0], ours.predict_p(new)
    # MAPIE's quantile is at most one calibration row more cautious than the conformal rank.
    differ = sets != ours.predict_set(new)
    assert (sets[differ] & (p[differ] > alpha - 1 / (len(y) + 1))).all()
    assert differ.mean() < 0.01
