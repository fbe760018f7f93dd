import warnings

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cautious import (
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    evaluate,
    load,
)
from tests.support import Blobs, at_least, at_most, scatter

SPREADS = {"easy": 0.6, "fair": 0.8, "hard": 1.1}
MODELS = {
    "density": lambda: CautiousClassifier(max_error_rate=0.05),
    "wrapper": lambda: ConformalClassifier(
        LogisticRegression(max_iter=500), gate=True, holdout_fraction=0.5, max_error_rate=0.05
    ),
}


def at_sites(blobs, count, spreads=SPREADS):
    parts = []
    for name, blobs.spread in spreads.items():
        parts.append([*blobs.draw(count), np.full(4 * count, name)])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    blobs = Blobs()
    x, y, by = at_sites(blobs, 80)
    return MODELS[request.param]().fit(x, y, by=by), blobs


@pytest.mark.promise
@pytest.mark.parametrize("kind", MODELS)
def test_every_site_and_every_class_has_the_promises(kind):
    runs = []
    for seed in range(8):
        (x, y, by), (new, truth, at) = at_sites(blobs := Blobs(seed), 100), at_sites(blobs, 200)
        runs.append(evaluate(MODELS[kind]().fit(x, y, by=by), new, truth, by=at))
    for part, name, test, promise, rows in [
        ("sites", "coverage", at_least, 0.9, 200),
        ("classes", "coverage", at_least, 0.9, 150),
        ("sites", "error_rate", at_most, 0.05, 100),
    ]:
        values = [[one[name] for one in run[part].values()] for run in runs]
        assert test(values, promise, scatter(promise, rows, 400)), (part, name)
    assert np.mean([run["mean_size"] for run in runs]) < 1.6
    assert np.mean([run["answer_rate"] for run in runs]) > 0.6


def test_without_sites_the_hard_one_is_missed_and_evaluate_says_so():
    (x, y, _), (new, truth, at) = at_sites(blobs := Blobs(), 100), at_sites(blobs, 200)
    hard = evaluate(model := CautiousClassifier().fit(x, y), new, truth, by=at)["sites"]["hard"]
    assert (hard["coverage"] < 0.8, hard["promise"]) == (True, False)
    with pytest.warns(CautiousWarning, match="has no sites"):
        model.predict_set(new, by=at)


def test_sets_follow_p_values_in_any_batch_and_after_saving(fitted, tmp_path):
    model, blobs = fitted
    x, _, by = at_sites(blobs, 30)
    model.save(tmp_path / "model")
    sets, loaded = model.predict_set(x, by=by), load(tmp_path / "model")
    np.testing.assert_array_equal(sets, model.predict_p(x, by=by) > 0.1)
    np.testing.assert_array_equal(
        sets[by == "hard"], loaded.predict_set(x[by == "hard"], by="hard")
    )
    assert list(model.decide(x, by=by)) == list(loaded.decide(x, by=list(by)))
    assert not model.predict_set(blobs.outliers(50), by="hard").any()


@pytest.mark.parametrize("site", ["new", None, ""])
def test_another_site_gets_the_most_careful_thresholds_and_is_told(fitted, site):
    model, x = fitted[0], at_sites(fitted[1], 30)[0]
    sets = np.any([model.predict_set(x, by=name) for name in SPREADS], 0)
    answered = np.all([model.predict_with_reject(x, by=name)[1] for name in SPREADS], 0)
    with pytest.warns(CautiousWarning, match="there is no promise for"):
        found = model.predict_set(x, by=site), list(model.decide(x, by=site))
    np.testing.assert_array_equal(found[0], sets)
    assert [row.decision == "answer" for row in found[1]] == answered.tolist()
    assert {row.site_promise for row in found[1]} == {False}


def test_a_tiny_site_has_no_promise_and_costs_no_other_site_its_answers():
    x, y, by = at_sites(blobs := Blobs(), 60)
    by[::150] = "tiny"
    model = MODELS["density"]().fit(x, y, by=by)
    assert model.sites_ == {"easy": True, "fair": True, "hard": True, "tiny": False}
    with pytest.warns(CautiousWarning, match="no promise for 'tiny'"):
        assert model.predict_with_reject(x, by="tiny")[1].mean() > 0.3
    more = at_sites(blobs, 20, {"tiny": 0.7})
    assert model.update(*more[:2], random_sample=True, by=more[2]).sites_["tiny"]
    assert all(model.remove_class(0).sites_.values())


def test_an_unfamiliar_site_is_not_called_novel_for_being_itself():
    (x, y, by), (new, _, at) = at_sites(blobs := Blobs(), 200), at_sites(blobs, 200)
    model = CautiousClassifier().fit(x, y, by=by)
    assert (model.novelty_p(new[at == "hard"]) <= 0.05).mean() > 0.12
    reasons = [row.reason or "" for row in model.decide(new[at == "hard"], by="hard")]
    assert np.mean(["unlike the data" in reason for reason in reasons]) < 0.08
    assert {row.decision for row in model.decide(blobs.outliers(50), by="hard")} == {"unknown"}


def test_sites_are_read_as_users_have_them():
    x, y = Blobs().draw(60)
    model = CautiousClassifier().fit(x, y, by=np.arange(240) % 2 * 1.0)
    assert model.sites_ == {"0": True, "1": True}
    np.testing.assert_array_equal(model.predict_p(x, by=1), model.predict_p(x, by=" 1"))
    with pytest.raises(CautiousError, match="one for each row"):
        model.predict_set(x, by=[0, 1])


@pytest.mark.promise
def test_the_sites_of_pacs_are_no_shoots_and_each_keeps_its_promises(data):
    with np.load(data / "features" / "dinov2" / "pacs.npz") as file:
        x, y, by = file["features"], file["labels"], file["site"]
    runs = []
    for seed in range(8):
        train, test = np.split(np.random.default_rng([seed, 1]).permutation(len(y)), 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CautiousWarning)
            model = MODELS["density"]().fit(x[train], y[train], by=by[train])
        assert not model.model_.kin.shoots
        runs.append(evaluate(model, x[test], y[test], by=by[test]))
    each = [[[one["coverage"], one["error_rate"]] for one in r["sites"].values()] for r in runs]
    assert at_least(np.array(each)[..., 0], 0.9, scatter(0.9, 200, 200))
    assert at_most(np.array(each)[..., 1], 0.05, scatter(0.05, 150, 150))
    assert np.mean([run["mean_size"] for run in runs]) <= 1.05
    assert np.mean([run["answer_rate"] for run in runs]) >= 0.85
