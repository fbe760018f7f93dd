"""The search for kin, against plain matrices."""

import numpy as np
import pytest
import torch

from cautious import CautiousClassifier
from cautious.kin import search, splits
from cautious.kin.kin import Kin, KinSettings
from cautious.kin.links import leave_out
from tests.support import Blobs, check_outcomes, log_density, outcome, unit

CPU = torch.device("cpu")


def kin_of(x, y, groups=None, **settings):
    return Kin.find(x, y, 0 * y if groups is None else groups, KinSettings(**settings))


@pytest.mark.parametrize(("columns", "jitter"), [(5, 0), (32, 0.1), (200, 0.3)])
@pytest.mark.parametrize("block", [1 << 20, 700])
def test_finds_exactly_the_copies_in_any_order_and_class(columns, jitter, block, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK_VALUES", block)
    blobs = Blobs(columns=columns)
    x, y = blobs.frames(*blobs.draw([30, 300, 20, 90]), 2, jitter)
    photo = np.arange(len(y)) // 2
    y[::30] = (y[::30] + 1) % 4
    order = blobs.rng.permutation(len(y))
    kin, photo = kin_of(x[order], y[order]), photo[order]
    found = leave_out(kin, kin).mask(CPU).numpy()
    np.testing.assert_array_equal(found, photo[:, None] == photo)
    np.testing.assert_array_equal(kin.copies(), found.sum(1) - 1)
    cluster = splits.clusters(kin)
    np.testing.assert_array_equal(cluster[:, None] == cluster, found)


@pytest.mark.promise
@pytest.mark.parametrize("columns", [4, 64])
def test_a_long_burst_is_a_group_and_not_a_list_of_pairs(columns):
    blobs = Blobs(classes=2, columns=columns)
    x, y = blobs.draw(1500)
    x[:900] = x[0] + (columns > 4) * 0.05 * blobs.rng.normal(size=(900, columns))
    kin = kin_of(x, y)
    without = leave_out(kin, kin)
    assert without.mask(CPU)[:900, :900].all()
    assert without.pairs.nnz < 5 * len(y)
    check_outcomes([outcome(CautiousClassifier().fit(x, y), *blobs.draw(1000))], 1.4, 0.86)


@pytest.mark.parametrize("columns", [6, 100])
def test_leave_out_scores_equal_a_density_without_the_kin(columns, device):
    blobs = Blobs(classes=3, columns=columns)
    x, y = blobs.frames(*blobs.draw(30), 2, 0.1 * (columns > 6))
    photo, groups = np.arange(len(y)) // 2, np.where(np.arange(len(y)) % 9 == 0, "site", "")
    y[[0, 70]] = 2
    order = np.argsort(y, kind="stable")
    x, y, photo, groups = x[order], y[order], photo[order], groups[order]
    model = CautiousClassifier(conformity="contrast", device=device).fit(x, y, groups).model_
    points = unit(x) if columns > 6 else x
    for place, row in enumerate(model.held.places):
        kept = (photo != photo[row]) & ((groups != "site") | (groups[row] != "site"))
        sums = log_density(points[[row]], points[kept], y[kept], model.density.bandwidth)[0]
        sums += np.log(np.bincount(y[kept]) / np.bincount(y))
        assert model.calibration.rows.own[place].item() == pytest.approx(sums[y[row]], abs=0.15)
        total = np.logaddexp.reduce(sums)
        assert model.calibration.rows.familiarity[place].item() == pytest.approx(total, abs=0.15)


def test_close_rows_are_natural_in_a_narrow_or_coarse_table():
    blobs = Blobs(classes=2, columns=8)
    one_hot = np.eye(6)[blobs.rng.integers(6, size=(400, 12))].reshape(400, -1)
    for x, y in [blobs.frames(*blobs.draw(50), 4), (one_hot, np.arange(400) % 2)]:
        assert not kin_of(x, y).copies().any()


def test_an_oversampled_discrete_table_has_copies():
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(600, 16)), np.arange(600) % 2
    assert kin_of(x, y).by_chance
    assert not kin_of(np.tile(x, (3, 1)), np.tile(y, 3)).by_chance


def test_equal_texts_stay_on_one_side():
    texts = [f"text {number // 3}" for number in range(120)]
    aside = splits.set_aside(kin_of(texts, np.arange(120) // 60), 0.3)
    assert 0.25 < aside.mean() < 0.35
    assert not set(np.array(texts)[aside]) & set(np.array(texts)[~aside])


def test_near_copies_widens_the_search_or_ends_it():
    blobs = Blobs(classes=2, columns=100)
    x, y = blobs.draw(200)
    x[1] = x[0] + 1.3 * blobs.rng.normal(size=100)
    x[3], x[5] = x[2] + 0.1 * blobs.rng.normal(size=100), x[4]
    found = {
        reach: np.flatnonzero(kin_of(x, y, near_copies=reach).copies()[:6]).tolist()
        for reach in (0, 0.15, "auto", 0.55)
    }
    assert found == {0: [4, 5], 0.15: [2, 3, 4, 5], "auto": [2, 3, 4, 5], 0.55: [0, 1, 2, 3, 4, 5]}


def test_a_split_gives_each_class_its_share_though_some_rows_have_kin_in_another():
    blobs = Blobs(classes=2)
    x, y = blobs.draw(80)
    x[80:86], x[90:94] = x[:6], x[94:98]
    for seed in range(20):
        aside = splits.set_aside(kin_of(x, y, seed=seed), 0.25)
        assert all(20 <= count <= 26 for count in np.bincount(y[aside]))
