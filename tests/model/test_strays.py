"""No answer rests on one photo: a few rows that fit no class, or a class of a photo or two."""

import warnings
from copy import copy
from functools import cache

import numpy as np
import pytest

from cautious import (
    Budget,
    CautiousClassifier,
    CautiousError,
    CautiousWarning,
    ConformalClassifier,
    LinearProbe,
    evaluate,
    load,
)
from tests.support import Blobs, check_outcomes, empty_rate, outcome

BACKBONES = ["", "dinov2/"]
HEADS = ["fused", "contrast", "density"]
NO_PROMISE = pytest.mark.filterwarnings("ignore:.*promise of its own")


def share(model, x, decision):
    return np.mean([row.decision == decision for row in model.decide(x)])


@cache
def halves(features, backbone):
    """300 flowers to train on, and the other 300."""
    x, y = features(f"{backbone}flowers")
    return [(x[at], y[at]) for at in np.split(np.random.default_rng(0).permutation(600), 2)]


@cache
def fitted(features, backbone, conformity="fused", rate=0.05):
    """Tests change a `copy` of it."""
    model = CautiousClassifier(conformity=conformity, max_error_rate=rate)
    return model.fit(*halves(features, backbone)[0])


def with_daisies(data, strays):
    return np.concatenate([data[0], strays]), np.append(data[1], ["daisy"] * len(strays))


def by_fit(model, train, test, strays, names):
    return model.fit(*with_daisies(train, strays), paths=[""] * 300 + names)


def by_fit_beside_a_holdout(model, train, test, strays, names):
    return model.fit(*with_daisies(train, strays), paths=[""] * 300 + names, holdout=test)


def by_update(model, train, test, strays, names):
    return model.update(strays, ["daisy"] * len(strays), paths=names)


def by_a_random_sample(model, train, test, strays, names):
    return model.update(strays, ["daisy"] * len(strays), random_sample=True, paths=names)


def by_add_class(model, train, test, strays, names):
    rows = np.concatenate([strays, train[0][train[1] == "daisy"]])
    paths = names + [""] * (len(rows) - len(names))
    return model.remove_class("daisy").add_class("daisy", rows, paths=paths)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("conformity", HEADS)
@pytest.mark.parametrize(
    "way", [by_fit, by_fit_beside_a_holdout, by_update, by_a_random_sample, by_add_class]
)
@pytest.mark.parametrize("count", [1, 2, 3])
def test_noise_that_is_labelled_daisy_is_named_and_noise_stays_unknown(
    features, backbone, conformity, way, count, tmp_path
):
    (train, test), noise = halves(features, backbone), features(f"{backbone}noise")[0]
    clean, names = fitted(features, backbone, conformity), [f"n{n}.png" for n in range(count)]
    with pytest.warns(CautiousWarning, match="no class") as caught:
        way(copy(clean), train, test, noise[:count], names).save(tmp_path / "model")
    said, model = " ".join(str(one.message) for one in caught), load(tmp_path / "model")
    assert [name for name in names if f"{name} (labelled 'daisy')" not in said] == []
    assert share(model, noise[count:], "unknown") == 1
    assert empty_rate(model, noise[count:]) == 1
    assert model.seen(noise[:count], ["daisy"] * count).all()
    assert share(model, test[0], "answer") >= share(clean, test[0], "answer") - 0.1


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("way", ["split", "cv", "fitted", "truncated"])
def test_a_gate_or_a_truncated_density_keeps_noise_out_too(features, backbone, count, way):
    (train, test), noise = halves(features, backbone), features(f"{backbone}noise")[0]
    model = ConformalClassifier(LinearProbe(), gate=True, cv=3 if way == "cv" else None)
    if way == "truncated":
        pytest.importorskip("faiss")
        model = CautiousClassifier(n_neighbors=64)
    learn = (
        model.set_params(estimator=LinearProbe().fit(*test)).calibrate
        if way == "fitted"
        else model.fit
    )
    with pytest.warns(CautiousWarning, match=r"row 300 \(labelled 'daisy'\)"):
        learn(*with_daisies(train, noise[:count]))
    assert share(model, noise[count:], "unknown") == 1


@pytest.mark.parametrize("backbone", BACKBONES)
def test_strays_in_a_small_holdout_make_no_noise_familiar(features, backbone):
    (x, y), noise = halves(features, backbone)[1], features(f"{backbone}noise")[0]
    few = np.concatenate([np.flatnonzero(y == label)[:10] for label in np.unique(y)])
    model = copy(fitted(features, backbone, rate=None))
    with pytest.warns(CautiousWarning, match="row 52 of the holdout.*have .*daisy.* in their set"):
        model.calibrate(*with_daisies((x[few], y[few]), noise[:3]))
    assert share(model, noise[3:], "unknown") > 0.9


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_stray_among_many_classes_and_wrong_labels(features, backbone):
    (x, y), noise = features(f"{backbone}cifar80_train"), features(f"{backbone}noise")[0]
    y = np.where(np.arange(len(y)) % 20, y, np.roll(y, 1000))
    model = CautiousClassifier(conformity="contrast")
    model.fit(np.concatenate([x, noise[:2]]), np.append(y, y[:2]))
    assert share(model, noise[2:], "unknown") > 0.95


@pytest.mark.promise
def test_rows_that_are_kept_out_still_calibrate_their_class():
    """A twentieth of all inputs lie far out, each in a direction of its own."""

    def draw(blobs, count):
        x, y = blobs.draw(count)
        far = blobs.rng.random((len(y), 1)) < 0.05
        return x + far * 30 * blobs.rng.normal(size=x.shape), y

    results, strays = [], []
    for blobs in (Blobs(seed, classes=2, columns=10) for seed in range(30)):
        model = CautiousClassifier().fit(*draw(blobs, 150))
        results.append(outcome(model, *draw(blobs, 1000)))
        strays.append(300 - model.model_.density.counts.sum())
    check_outcomes(results, 1.05)
    assert np.mean(strays) > 8


@pytest.mark.parametrize("columns", [3, 20, 128])
def test_ordinary_rows_a_wide_class_and_a_small_kind_are_no_strays(columns):
    for blobs in (Blobs(seed, columns=columns, spread=0.2) for seed in range(10)):
        x, y = blobs.draw([60, 60, 60, 30])
        x[y == 3] = blobs.centres[3] + 5 * (x[y == 3] - blobs.centres[3])
        x[:8] += 3 * blobs.rng.normal(size=columns)
        assert len(CautiousClassifier(near_copies=0).fit(x, y).model_.density.rows) == len(x)


def test_a_stray_is_named_once_and_joins_when_enough_like_it_have_come():
    blobs = Blobs(columns=8)
    model, kind = CautiousClassifier().fit(*blobs.draw(60)), blobs.draw([60, 0, 0, 0])[0] + 30
    with pytest.warns(CautiousWarning, match=r"1 row fits no class.*row 0 \(labelled 0\)"):
        model.update(kind[:1], [0])
    with warnings.catch_warnings(action="error"):
        model.update(*blobs.draw(2)).remove_class(3)
    assert share(model, kind[30:], "unknown") == 1
    assert share(model.update(kind[1:30], [0] * 29), kind[30:], "answer") > 0.7


@NO_PROMISE
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("conformity", HEADS)
@pytest.mark.parametrize("rate", [None, 0.1])
@pytest.mark.parametrize("way", ["update", "add_class", "fit"])
def test_classes_of_a_photo_or_two_change_next_to_nothing(
    features, backbone, conformity, rate, way
):
    train, (x, y) = halves(features, backbone)
    paintings, clean = (
        features(f"{backbone}paintings")[0],
        fitted(features, backbone, conformity, rate),
    )
    tulips, model = x[y == "tulips"], copy(clean)
    rows = np.concatenate([tulips[:3], paintings[:1]])
    labels = np.array(["iris", "lily", "lily", "poppy"])
    if way == "update":
        model.update(rows, labels)
    elif way == "fit":
        model.fit(np.concatenate([train[0], rows]), np.append(train[1], labels))
    for label in np.unique(labels) if way == "add_class" else ():
        model.add_class(label, rows[labels == label])
    assert set(model.classes_) == {*y, *labels}
    # Rows that calibrate count in the error rate and the novelty, as inputs of their classes would.
    allowed = 0.02 if way == "update" else 0.06
    assert share(model, x, "answer") >= share(clean, x, "answer") - allowed
    assert share(model, paintings, "answer") <= share(clean, paintings, "answer") + allowed
    sets = model.predict_set(paintings)[:, model.classes_ != "poppy"]  # That one is a painting.
    assert (~sets.any(1)).mean() >= empty_rate(clean, paintings) - 0.1
    asked = np.concatenate([rows, x, paintings])
    for budget in (None, Budget(50), Budget(50, rule="confidence"), Budget(max_error_rate=0.3)):
        assert not {row.answer for row in model.decide(asked, budget=budget)} & set(labels)


@NO_PROMISE
def test_a_small_class_is_in_sets_and_is_an_answer_from_three_distinct_rows_on(tmp_path):
    blobs = Blobs(classes=2, columns=8)
    (x, y), own = blobs.draw(80), blobs.centres.mean(0) + 0.3 * blobs.rng.normal(size=(4, 8))
    model = CautiousClassifier(conformity="contrast").fit(x, y)
    model.update(own[[0, 0, 0, 1]], [2] * 4).save(tmp_path / "model")
    rows = list((model := load(tmp_path / "model")).decide(own[:2]))
    assert [(2 in row.labels, row.answer == 2) for row in rows] == [(True, False)] * 2
    figures = evaluate(model, own[:2], [2, 2], include_seen=True)
    assert figures["wrong_answers"] == figures["answers"]
    assert next(model.update(own[2:], [2, 2]).decide(own[:1])).answer == 2


@NO_PROMISE
@pytest.mark.parametrize("gate", [False, True])
def test_a_wrapped_classifier_never_answers_a_class_of_one_photo(gate):
    from sklearn.neighbors import KNeighborsClassifier

    blobs = Blobs(classes=3, columns=8, spread=0.3)
    x, y = blobs.draw([80, 80, 1])
    model = ConformalClassifier(KNeighborsClassifier(1), gate=gate).fit(x, y)
    assert model.predict(x[-1:]) == 2
    assert not model.predict_with_reject(x[-1:], 1)[1].any()
    assert next(model.decide(x[-1:])).answer is None


@NO_PROMISE
def test_a_model_of_small_classes_alone_still_answers():
    blobs = Blobs(classes=12, columns=8, spread=0.05)
    model = CautiousClassifier().fit(*blobs.draw([2] * 11 + [30])).remove_class(11)
    assert share(model, blobs.draw([20] * 11 + [0])[0], "answer") > 0.6


@pytest.mark.parametrize("label", ["Tulips", "tulips ", "tu lips", "TULIPS\N{NO-BREAK SPACE}"])
def test_a_label_that_differs_only_in_case_or_spaces_is_queried(label):
    x, y = Blobs(classes=2, columns=4).draw(20)
    names = np.array(["roses", "tulips"])[y]
    model = CautiousClassifier().fit(x, names)
    with pytest.raises(CautiousError, match=r"only case or spaces tell .* from 'tulips'"):
        model.update(x[:1] + 1, [label])
    assert len(model.classes_) == 2
    with pytest.warns(CautiousWarning, match="only case or spaces"):
        CautiousClassifier().fit(x, np.where(y == 0, label, names))
    with pytest.warns(CautiousWarning, match="only case or spaces"):
        model.add_class(label, x[:20] + 5)
    assert len(model.update(x[:1] + 6, [label]).classes_) == 3
