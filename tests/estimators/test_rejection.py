import numpy as np
import pytest

from cautious import Budget, CautiousClassifier, CautiousError, ConformalClassifier
from tests.estimators.test_wrapper import logits
from tests.support import Blobs, at_least, at_most, scatter


def outcomes(**budget):
    """Over repeats: how many rows were answered, and how many of those wrongly."""
    rng, results = np.random.default_rng(0), []
    for _ in range(200):
        model, (x, y) = ConformalClassifier().calibrate(*logits(rng, 120)), logits(rng, 300)
        labels, accepted = model.predict_with_reject(x, **budget)
        assert budget.get("only_label") is None or (labels[accepted] == budget["only_label"]).all()
        results.append([accepted.sum(), (labels != y)[accepted].sum()])
    return np.transpose(results)


@pytest.mark.promise
@pytest.mark.parametrize("k", [0.5, 5])
@pytest.mark.parametrize("only_label", [None, 0])
def test_the_direct_rule_spends_its_budget_and_no_more(k, only_label):
    errors = outcomes(max_errors=k, only_label=only_label)[1]
    assert at_most(errors, k, k * (1 + 300 / 120))
    assert at_least(errors, 0.9 * k, k * (1 + 300 / 120))


@pytest.mark.promise
def test_eq_6_holds_and_answers_fewer():
    answered, errors = outcomes(max_errors=5, rule="confidence")
    assert at_most(errors, 5, 5 * (1 + 300 / 120))
    assert 0 < 2 * answered.mean() < outcomes(max_errors=5)[0].mean()


@pytest.mark.promise
def test_the_error_rate_holds():
    answered, errors = outcomes(max_error_rate=0.1)
    assert at_most(errors / np.maximum(answered, 1), 0.1, scatter(0.1, 40, 100))
    assert answered.mean() > 100


@pytest.mark.parametrize(
    "budget", [{"max_errors": 8}, {"max_errors": 8, "rule": "confidence"}, {"max_error_rate": 0.2}]
)
def test_novel_rows_are_never_accepted(budget):
    blobs = Blobs()
    model = CautiousClassifier().fit(*blobs.draw(100))
    x = np.concatenate([blobs.draw(50)[0], blobs.outliers(200)])
    labels, accepted = model.predict_with_reject(x, **budget)
    assert accepted[:200].any()
    assert not accepted[200:].any()
    rows = list(model.decide(x, budget=Budget(**budget)))
    assert [row.answer for row in rows] == np.where(accepted, labels, None).tolist()
    assert [row.decision == "answer" for row in rows] == accepted.tolist()
    expected = model.expected_errors(x, rule=budget.get("rule", "direct")).tolist()
    assert [row.expected_errors for row in rows] == (
        expected if "max_errors" in budget else [None] * len(x)
    )


@pytest.mark.promise
def test_the_false_discovery_rate_holds():
    false, found = [], []
    for seed in range(60):
        blobs = Blobs(seed)
        model = CautiousClassifier().fit(*blobs.draw(30), holdout=blobs.draw(60))
        flagged = model.predict_outliers(
            np.concatenate([blobs.draw(40)[0], blobs.outliers(40)]), 0.2
        )
        false.append(flagged[:160].sum() / max(1, flagged.sum()))
        found.append(flagged[160:].mean())
    assert at_most(false, 0.2, scatter(0.2, 60, 40))
    assert np.mean(found) == 1


@pytest.mark.parametrize(
    "budget",
    [
        {},
        {"max_errors": -1},
        {"max_errors": 1, "max_error_rate": 0.1},
        {"max_error_rate": 5},
        {"max_errors": 1, "rule": "best"},
        {"max_errors": 1, "only_label": 9},
    ],
)
def test_bad_budgets(budget):
    x, y = logits(np.random.default_rng(0), 120)
    with pytest.raises(CautiousError):
        ConformalClassifier().calibrate(x, y).predict_with_reject(x, **budget)
