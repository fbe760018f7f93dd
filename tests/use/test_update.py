import numpy as np
import pytest

from cautious import CautiousClassifier, CautiousError, CautiousWarning, ConformalClassifier, load
from cautious.model.changes import update
from cautious.model.corpus import Given
from tests.support import Blobs, check_outcomes, discrete, outcome, training_counts


def sizes(model):
    return training_counts(model), model.model_.calibration.ranks(True).rows.tolist()


@pytest.mark.promise
@pytest.mark.parametrize("conformity", ["fused", "contrast"])
@pytest.mark.parametrize("holdout", [False, True])
def test_only_a_random_sample_calibrates_and_nothing_counts_twice(
    conformity, holdout, device, tmp_path
):
    blobs = Blobs(classes=2)
    model = CautiousClassifier(conformity=conformity, device=device)
    model.fit(*blobs.draw(20), holdout=blobs.draw(20) if holdout else None)
    reviewed, audited = blobs.draw(30), blobs.draw(7)
    for _ in range(2):
        model.update(*reviewed).update(*audited, random_sample=True).save(tmp_path / "model")
        model = load(tmp_path / "model", device)
        assert sizes(model) == ([50 if holdout else 57] * 2, [27] * 2)
    check_outcomes([outcome(model, *blobs.draw(500))], 1.3, 0.8)


@pytest.mark.promise
def test_learning_from_hard_cases_keeps_the_promises():
    sets, rates, gains = [], [], []
    for seed in range(25):
        blobs = Blobs(seed, columns=40)
        model = CautiousClassifier(max_error_rate=0.1).fit(*blobs.draw(15))
        new, truth = blobs.draw(300)
        before = model.predict_with_reject(new)[1].mean()
        for _ in range(2):
            x, y = blobs.draw(100)
            audited = blobs.rng.random(len(y)) < 0.1
            seen = audited | ~model.predict_with_reject(x)[1]
            model.update(x[seen], y[seen], random_sample=audited[seen])
        labels, accepted = model.predict_with_reject(new)
        sets.append(outcome(model, new, truth))
        rates.append((labels != truth)[accepted].mean())
        gains.append(accepted.mean() - before)
    check_outcomes(sets, 1.4)
    assert np.mean(rates) <= 0.1
    assert np.mean(gains) > 0.05


def test_a_new_class_has_no_promise_until_it_is_sampled():
    blobs = Blobs(classes=3)
    (x, y), names = blobs.draw(30), np.array(["a", "c", "bb"])
    model = CautiousClassifier({"a": 0.1, "c": 0.2}).fit(x[y < 2], names[y[y < 2]])
    with pytest.warns(CautiousWarning, match="'bb' has no promise"):
        model.update(x, names[y], paths=[f"{row}.jpg" for row in range(90)])
    assert (model.classes_.tolist(), model.alpha["bb"]) == (["a", "bb", "c"], 0.2)
    more, truth = blobs.draw(10)
    assert set(model.update(more, names[truth], random_sample=True).promises_) == {"own"}
    assert model.explain(x[[70]])[0]["bb"][0].path == "70.jpg"


def test_a_withdrawn_label_leaves_the_model():
    blobs = Blobs(classes=2)
    model, (x, _) = CautiousClassifier().fit(*blobs.draw(20)).model_, blobs.draw(1)
    model, _ = update(model, Given(x, [0, 0], paths=["a", "b"]))
    for changed in (True, False):
        model, tally = update(
            model, Given(x, [0, 1], paths=["a", "b"]), withdrawn=Given(x[1:], [0], paths=["b"])
        )
        assert (model.density.counts.tolist(), tally.changed) == ([21, 21], changed)
    assert update(model, Given([]), withdrawn=Given(x[1:], [1], paths=["b"]))[
        0
    ].density.counts.tolist() == [21, 20]


def test_equal_rows_of_a_discrete_table_are_new_once():
    rng = np.random.default_rng(0)
    model, more = CautiousClassifier().fit(*discrete(rng, 200)), discrete(rng, 100)
    for _ in range(2):
        assert sum(sizes(model.update(*more, random_sample=True))[1]) == 300


def test_the_command_takes_labelled_data(cli, model_path, photos, tmp_path):
    output = cli("update", model_path, photos, "-o", tmp_path / "m", "--random-sample").out
    assert "learned from 60 new inputs" in output
    assert "The share answered was" in output.splitlines()[-1]
    assert sizes(load(tmp_path / "m")) == ([60] * 3, [60] * 3)
    before = (tmp_path / "m").stat().st_mtime_ns
    assert "nothing new" in cli("update", tmp_path / "m", photos / "holdout").out
    assert (tmp_path / "m").stat().st_mtime_ns == before


def test_refusals():
    x, y = Blobs(columns=4).draw(20)
    with pytest.raises(CautiousError, match="labels are numbers"):
        CautiousClassifier().fit(x, y).update(x[:1], ["cat"])
    with pytest.raises(CautiousError, match="one for each row"):
        CautiousClassifier().fit(x, y).update(x, y, random_sample=[True])
    with pytest.raises(CautiousError, match="wrapped classifier"):
        update(ConformalClassifier().fit(np.eye(4)[y], y).model_, Given(x, y))
