"""An error rate that holds one input at a time."""

import numpy as np
import pytest
from scipy.stats import binom

from cautious import (
    Budget,
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    load,
)
from cautious.conformal.cutoffs import ErrorCurve
from tests.estimators.test_wrapper import logits
from tests.support import Blobs, at_most


def curve(margins, wrong, weights=1.0):
    margins = np.array(margins, dtype=float)
    return ErrorCurve.of(margins, np.array(wrong, dtype=bool), weights + 0 * margins, margins > 0)


def test_the_lowest_cutoff_by_hand():
    one = curve([9, 8, 7, 6, 5, 4, 3, 2, 1, 0], [0, 0, 0, 1, 0, 0, 0, 0, 1, 0])
    assert one.cutoffs[one.place(0.25, None)] == pytest.approx(2)
    assert one.cutoffs[one.place(0.34, None)] == pytest.approx(1)
    assert one.place(0.2, None) is None
    assert 3 <= one.rows_wanted(0.24, None) + 2 <= 4
    assert curve([2, 1], [1, 1]).rows_wanted(0.2, None) is None


def test_ties_pass_together_and_copies_count_once():
    assert curve([5] * 6, [0, 0, 0, 0, 1, 1]).place(0.3, None) is None
    assert curve(range(1, 13), [0] * 12).place(0.1, None) == 11
    assert curve(range(1, 13), [0] * 12, 1 / 3).place(0.1, None) is None


def test_with_confidence_a_cutoff_passes_the_binomial_test():
    rng = np.random.default_rng(0)
    margins = rng.random(3000)
    one = curve(margins, rng.random(3000) > margins**0.1)
    place = one.place(0.05, 0.9)
    assert binom.cdf(one.wrong[place], one.answered[place], 0.05) <= 0.1
    assert 0.6 * one.place(0.05, None) < place < one.place(0.05, None)


@pytest.mark.promise
@pytest.mark.parametrize("only_label", [None, 0])
def test_the_long_run_share_wrong(only_label):
    rng, counts = np.random.default_rng(0), []
    for _ in range(150):
        model, (x, y) = ConformalClassifier().calibrate(*logits(rng, 1200)), logits(rng, 1200)
        labels, accepted = model.predict_with_reject(x, max_error_rate=0.05, only_label=only_label)
        counts.append([(labels != y)[accepted].sum(), accepted.sum()])
    wrong, answered = np.transpose(counts)
    assert at_most(wrong - 0.05 * answered, 0, 2 * 0.05 * answered.mean())
    assert wrong.sum() > 0.03 * answered.sum()


@pytest.mark.promise
def test_with_confidence_few_models_exceed_the_rate():
    rng, rates = np.random.default_rng(0), []
    x, y = logits(rng, 30_000)
    for _ in range(100):
        model = ConformalClassifier().calibrate(*logits(rng, 1200))
        labels, accepted = model.predict_with_reject(x, max_error_rate=0.1, confidence=0.9)
        rates.append((labels != y)[accepted].mean())
    assert at_most(np.array(rates) > 0.1, 0.1, 0.1 * 0.9)
    assert np.mean(rates) > 0.05


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_a_row_gets_the_same_result_alone_and_from_a_saved_rate(confidence, tmp_path, device):
    blobs = Blobs()
    model = CautiousClassifier(max_error_rate=0.05, rate_confidence=confidence, device=device)
    model.fit(*blobs.draw(300)).save(tmp_path / "model")
    x = np.concatenate([blobs.draw(20)[0], blobs.outliers(5)])
    budget = Budget(max_error_rate=0.05, confidence=confidence)
    whole = list(
        model.set_params(max_error_rate=None, rate_confidence=None).decide(x, budget=budget)
    )
    loaded = load(tmp_path / "model", device)
    assert [next(loaded.decide(row[None])) for row in x] == whole
    accepted = [row.decision == "answer" for row in whole]
    assert loaded.predict_with_reject(x)[1].tolist() == accepted
    assert 20 < sum(accepted) < 80


def test_options_that_do_not_go_with_a_budget():
    with pytest.raises(CautiousError, match="confidence goes with"):
        Budget(3, confidence=0.9)
    with pytest.raises(CautiousError, match="between 0 and 1"):
        Budget(max_error_rate=0.1, confidence=95)
    with pytest.warns(CautiousWarning, match="rule applies to max_errors"):
        Budget(max_error_rate=0.1, rule="confidence")
