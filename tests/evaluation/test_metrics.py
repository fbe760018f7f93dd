import json

import numpy as np
import pytest
from scipy.stats import binomtest

from cautious import Budget, CautiousClassifier, CautiousError, evaluate
from tests.support import Blobs, covered

BLOBS = Blobs(classes=8)
TRAIN, HELD, (X, Y) = BLOBS.draw(40), BLOBS.draw(30), BLOBS.draw(150)


@pytest.fixture(scope="module")
def model():
    return CautiousClassifier().fit(*TRAIN, holdout=HELD)


def test_figures_follow_from_the_sets(model):
    figures = json.loads(json.dumps(evaluate(model, X, Y, budget=Budget(20))))
    hits, order = covered(model, X, Y), np.argsort(-model.predict_proba(X))
    assert figures["coverage"] == hits.mean()
    assert figures["coverage_interval"] == pytest.approx(
        binomtest(hits.sum(), len(Y)).proportion_ci()
    )
    assert figures["classes"]["3"]["coverage"] == hits[Y == 3].mean()
    assert [figures["top1"], figures["top5"]] == [
        (order[:, :k] == Y[:, None]).any(1).mean() for k in (1, 5)
    ]
    labels, accepted = model.predict_with_reject(X, 20)
    assert (figures["budget"]["answered"], figures["budget"]["errors"]) == (
        accepted.sum(),
        (labels != Y)[accepted].sum(),
    )
    curve = figures["curve"]
    assert curve["alpha"][0] == 0.04
    for place in range(0, len(curve["alpha"]), 7):
        alpha = curve["alpha"][place]
        sizes, hits = model.predict_set(X, alpha).sum(1), covered(model, X, Y, alpha)
        expected = {
            "coverage": hits,
            "mean_size": sizes,
            "null_rate": sizes == 0,
            "right": hits & (sizes == 1),
            "wrong": ~hits & (sizes == 1),
            "several": sizes > 1,
        }
        assert {name: curve[name][place] for name in expected} == pytest.approx(
            {name: rows.mean() for name, rows in expected.items()}
        )


def test_seen_rows_are_not_counted(model):
    again = BLOBS.frames(*TRAIN, 1, jitter=0.02)  # As from the same images on other hardware.
    x, y = (np.concatenate(parts) for parts in zip((X, Y), again, HELD, strict=True))
    figures = evaluate(model, x, y)
    assert (figures["n"], figures["n_seen"]) == (len(Y), 560)
    assert figures["coverage"] == covered(model, X, Y).mean()
    assert evaluate(model, x, y, include_seen=True)["n"] == len(y)
    with pytest.raises(CautiousError, match="every one of these rows"):
        evaluate(model, *TRAIN)


def test_new_rows_of_a_dense_class_are_not_taken_for_seen_ones():
    rng = np.random.default_rng(0)
    x = 3 + rng.normal(size=(4000, 4)) @ rng.normal(size=(4, 64))
    y = np.zeros(2000, dtype=int)
    assert CautiousClassifier().fit(x[:2000], y).seen(x[2000:], y).mean() < 0.01


def test_other_classes_are_reported_apart(model):
    figures = evaluate(
        model, np.concatenate([X, BLOBS.outliers(10)]), np.concatenate([Y, [99] * 10])
    )
    assert figures["n"] == len(Y)
    assert figures["other_classes"] == {"99": {"n": 10, "unknown_rate": 1.0}}


def test_answers_to_other_classes_are_errors(cli, tmp_path):
    (x, y), known = TRAIN, Y != 7
    model = CautiousClassifier().fit(x[y != 7], y[y != 7])
    figures = evaluate(model, X, Y, budget=Budget(max_error_rate=0.1))
    labels, accepted = model.predict_with_reject(X, max_error_rate=0.1)
    assert figures["budget"]["errors"] == (labels != Y)[accepted].sum()
    assert figures["answers"] == figures["budget"]["answered"] == accepted.sum()
    assert accepted[~known].any()
    figures = evaluate(model, X, Y)
    answers = np.array([row.answer for row in model.decide(X)])
    given = np.not_equal(answers, None)
    assert (figures["answers"], figures["wrong_answers"]) == (
        given.sum(),
        (answers != Y)[given].sum(),
    )
    assert figures["answer_accuracy"] == (answers == Y)[given].mean()
    assert figures["answer_rate"] == given.mean()
    alone = evaluate(model, X[known], Y[known])
    assert all(figures[key] == alone[key] for key in ("n", "coverage", "mean_size", "curve"))
    model.save(tmp_path / "model")
    np.savez(tmp_path / "rows", features=X, labels=Y)
    headline = cli(
        "evaluate", tmp_path / "model", tmp_path / "rows.npz", "--report", tmp_path / "r.html"
    ).out
    assert "1,200 inputs, 150 of them of classes that the model lacks" in headline
    assert f"with {figures['wrong_answers']} wrong" in headline
