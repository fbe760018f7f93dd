import pickle

import numpy as np
import pytest

from benchmarks.streams import Traffic, fixed, most_answered, steered
from cautious import CautiousClassifier, CautiousError, Steering
from tests.support import Blobs

pytestmark = pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")


@pytest.fixture(scope="module")
def runs(features):
    parts = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    return [Traffic(*map(np.concatenate, zip(*parts, strict=True)), 100 + n) for n in range(4)]


@pytest.fixture(scope="module")
def blobs():
    blobs = Blobs(spread=1.2)
    return blobs, CautiousClassifier(max_error_rate=0.05).fit(*blobs.draw(200))


def stream(blobs, count, noise=0.0):
    """With so many labels that no guess can match."""
    x, y = blobs.draw(count // 4)
    order = blobs.rng.permutation(count)
    return x[order], np.where(blobs.rng.random(count) < noise, None, y[order])


@pytest.mark.parametrize("options", [{}, {"delay": 500}, {"labelled": 0.5}], ids=str)
def test_it_holds_the_rate_among_strangers_where_a_fixed_cutoff_does_not(runs, options):
    figures = []
    for seed, traffic in enumerate(runs):
        model, x, y, late = traffic.model, traffic.x, traffic.y, slice(3720, None)
        old, new = fixed(model, x, y), steered(model, x, y, seed, **options)
        share = new.answered[late].mean() / most_answered(model, x[late], y[late])
        figures.append([old.error_rate, new.part(late).error_rate, share, new.audited.mean()])
    unsteered, wrong, share, audited = np.mean(figures, 0)
    assert unsteered > 0.1
    # About 170 labelled answers set a run's cutoff, so 3 standard errors of 4 runs are 2.5 points.
    assert wrong <= 0.075
    assert share >= 0.75
    assert audited <= 0.1


def test_without_a_shift_it_costs_few_answers(runs):
    costs = []
    for seed, traffic in enumerate(runs):
        x, y = traffic.x[traffic.known], traffic.y[traffic.known]
        old, new = fixed(traffic.model, x, y), steered(traffic.model, x, y, seed)
        assert not (new.answered & ~old.answered).any()
        costs.append(old.answered.mean() - new.answered.mean())
    assert np.mean(costs) <= 0.04


def test_errors_that_no_margin_shows_stop_the_answers_and_those_come_back(blobs):
    blobs, model = blobs
    parts = stream(blobs, 4000, noise=1), stream(blobs, 8000)
    x, y = map(np.concatenate, zip(*parts, strict=True))
    run, usual = steered(model, x, y, 0), fixed(model, *parts[1]).answered.mean()
    assert (run.audited & run.answered)[:4000].sum() <= 15 + 5 * 10  # The bound, with 5 pardons.
    assert run.answered[2000:4000].mean() < 0.02
    assert run.answered[-2000:].mean() > 0.85 * usual


def test_without_labels_it_holds_its_cutoff_and_the_audit_share(blobs):
    blobs, model = blobs
    steering, (x, y) = Steering(model, audit=0.2), stream(blobs, 1000, noise=0.15)
    first = steering.cutoff()
    for row, label in zip(steering.decide(x), y, strict=True):
        steering.feedback(row.id, label)
    assert (raised := steering.cutoff()) is None or raised > first
    audited = [row.audited for row in steering.decide(stream(blobs, 6000)[0])]
    assert steering.cutoff() == raised
    assert np.mean(audited[500:]) == pytest.approx(0.2, abs=0.02)


def test_a_corrected_label_and_a_complaint_about_an_unaudited_answer_change_nothing(blobs):
    blobs, model = blobs
    steering, x = Steering(model, audit=0.5), stream(blobs, 400)[0]
    rows, first = list(steering.decide(x)), steering.cutoff()
    answers = [row for row in rows if row.decision == "answer"]
    for row in answers:
        if not row.audited:
            steering.feedback(row.id, None)
    assert steering.cutoff() == first
    audited = [row for row in answers if row.audited][:20]
    for row in audited:
        steering.feedback(row.id, None)
    assert steering.cutoff() is None
    for row in audited:
        steering.feedback(row.id, row.answer)
    assert steering.cutoff() == first


def test_what_it_learned_carries_over_a_pickle_and_a_new_model(blobs):
    blobs, model = blobs
    steering, (x, y) = Steering(model, audit=0.3), stream(blobs, 600, noise=0.5)
    for row, label in zip(steering.decide(x), y, strict=True):
        steering.feedback(row.id, label)
    copy = pickle.loads(pickle.dumps(steering))
    assert list(copy.decide(x)) == list(steering.decide(x))
    copy.use(other := CautiousClassifier(max_error_rate=0.05).fit(*blobs.draw(200)))
    answered = np.mean([row.decision == "answer" for row in copy.decide(x)])
    assert answered < fixed(other, x, y).answered.mean() / 2


def test_each_site_is_steered_alone(blobs):
    blobs, (x, y) = blobs[0], blobs[0].draw(300)
    model = CautiousClassifier(max_error_rate=0.05).fit(x, y, by=np.arange(1200) % 2)
    (x, y), by = stream(blobs, 6000), np.arange(6000) % 2
    run = steered(model, x, np.where(by, None, y), 0, by=by).part(slice(3000, None))
    assert run.answered[1::2].mean() < 0.05
    assert run.answered[::2].mean() > 0.8 * fixed(model, x, y, 0).answered.mean()


def test_misuse_is_refused(blobs):
    with pytest.raises(CautiousError, match="max_error_rate"):
        Steering(CautiousClassifier().fit(*blobs[0].draw(30)))
    with pytest.raises(CautiousError, match="from 0 to 1"):
        Steering(blobs[1], audit=5)
    x, y = blobs[0].draw(30)
    steering = Steering(CautiousClassifier(max_error_rate=0.1).fit(x, np.array(list("abcd"))[y]))
    (row,) = steering.decide(x[0])
    for arguments, message in [((9, "a"), "no input"), ((1, "A"), "correct"), ((1, " "), "blank")]:
        with pytest.raises(CautiousError, match=message):
            steering.feedback(*arguments)
    assert row.id == 1
