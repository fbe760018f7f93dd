import numpy as np
import pytest

from cautious import CautiousClassifier, ConformalClassifier, Monitor
from cautious.conformal.martingale import Martingale
from tests.support import Blobs, discrete


def delay(monitor, rows):
    """How many rows it takes to raise the alarm."""
    return next(
        (at + 5 for at in range(0, len(rows), 5) if monitor.update(rows[at : at + 5])), np.inf
    )


@pytest.mark.parametrize("units", [9, 2000])
def test_villes_bound_holds_whatever_the_calibration_rows_were(units):
    """At a threshold that is low enough to be reached."""
    reached = []
    for seed in range(150):
        rng, bets, peak = np.random.default_rng([seed, 9]), Martingale(1, units, seed), 0
        ranks = np.searchsorted(np.sort(rng.random(units)), rng.random(200))
        for p in (ranks + rng.random(200)) / (units + 1):
            bets.step(np.array([p]))
            peak = max(peak, bets.value)
        reached.append(peak >= 2)
    assert np.mean(reached) <= 0.5
    assert any(reached)


@pytest.mark.parametrize("repeats", [1, 20])
def test_clean_streams_are_quiet_even_with_repeated_frames(repeats):
    alarms = 0
    for seed in range(20):
        blobs = Blobs(seed)
        monitor = Monitor(CautiousClassifier().fit(*blobs.draw(30)), seed=seed)
        x, y = blobs.draw(50)
        alarms += monitor.update(blobs.frames(blobs.rng.permutation(x), y, repeats, 0.03)[0])
        assert monitor.count == pytest.approx(200, abs=2)
    assert alarms == 0


def test_ties_in_a_discrete_table_are_no_repeats_and_no_drift():
    rng = np.random.default_rng(0)
    monitor = Monitor(CautiousClassifier().fit(*discrete(rng, 500)))
    assert not monitor.update(discrete(rng, 2000)[0])
    assert monitor.count == 2000


def test_inputs_that_are_familiar_but_harder_raise_it():
    blobs = Blobs(classes=2, columns=4, spread=0.7)
    x, y = blobs.draw(300)

    def logits(rows):
        return -np.square(rows[:, None] - blobs.centres).sum(2)

    between = blobs.centres.mean(0) + 0.3 * blobs.rng.normal(size=(200, 4))
    for model, form in [
        (CautiousClassifier().fit(x, y), np.asarray),
        (ConformalClassifier().fit(logits(x), y), logits),
    ]:
        monitor = Monitor(model)
        assert not monitor.update(form(blobs.rng.permutation(blobs.draw(200)[0])))
        assert delay(monitor, form(between)) <= 40
        assert monitor.update(form(x)[0])
        monitor.reset()
        assert (monitor.alarm, monitor.count, monitor.evidence) == (False, 0, 1)


@pytest.mark.parametrize("folder", ["", "dinov2/"])
def test_paintings_among_photos_raise_it_soon(features, folder):
    model = CautiousClassifier().fit(*features(f"{folder}cifar80_train"))
    test, paintings = (features(folder + name)[0] for name in ("cifar80_test", "paintings"))
    delays = []
    for rng in map(np.random.default_rng, range(5)):
        monitor, rows = Monitor(model), rng.permutation(test)
        assert not monitor.update(rows[:1000])
        odd = rng.random((300, 1)) < 0.2
        delays.append(delay(monitor, np.where(odd, rng.permutation(paintings), rows[1000:1300])))
    assert np.median(delays) <= 100
    if not folder:  # To DINOv2, all noise is one input that is no stranger than some photos.
        assert delay(Monitor(model), features("noise")[0]) <= 20


@pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")
def test_other_shoots_raise_it_soon(features):
    (x, y), shifted = features("dinov2/grocery"), features("dinov2/grocery_shifted")[0]
    delays = []
    for rng in map(np.random.default_rng, range(5)):
        clean, train = np.split(rng.permutation(len(y)), [1000])
        monitor = Monitor(CautiousClassifier().fit(x[train], y[train]))
        assert not monitor.update(x[clean])
        delays.append(delay(monitor, rng.permutation(shifted)))
    assert np.median(delays) <= 100


@pytest.mark.parametrize("width", [0.25, 0.0])
@pytest.mark.filterwarnings("ignore::cautious.CautiousWarning")
def test_a_narrow_or_blank_class_raises_no_alarm(width):
    for seed in range(8):
        blobs = Blobs(seed)

        def draw(count, blobs=blobs):
            x, y = blobs.draw(count)
            x[y == 0] = blobs.centres[0] + width * (x[y == 0] - blobs.centres[0])
            return x, y

        monitor = Monitor(CautiousClassifier().fit(*draw(100)), seed=seed)
        assert not monitor.update(blobs.rng.permutation(draw(400)[0]))


@pytest.mark.parametrize("jitter", [0, 0.03])
def test_the_shift_test_counts_repeats_once(jitter):
    blobs = Blobs()
    model = CautiousClassifier().fit(*blobs.draw(200))
    batches = (blobs.frames(*blobs.draw(10), 10, jitter)[0] for _ in range(60))
    assert sum(model.check_shift(x).detected for x in batches) <= 2
    assert model.check_shift(blobs.outliers(40).repeat(10, 0)).detected
