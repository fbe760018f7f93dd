"""The drift alarm on real features, and a simulated deployment that learns from its reviews."""

import warnings

import numpy as np

from benchmarks.data import DATA, features
from benchmarks.guarantees import mean
from benchmarks.timing import seconds
from cautious import CautiousClassifier, CautiousWarning, Monitor
from cautious._base.text import markdown_table

STREAMS, CHANGES, RUNS, ROUNDS = 200, 15, 10, 4


def some_of_each(rng, y, labels, count):
    """`count` positions of each label, and the others in a random order."""
    members = [rng.permutation(np.flatnonzero(y == label)) for label in labels]
    first, rest = (np.concatenate(part) for part in np.split(np.array(members), [count], axis=1))
    return first, rng.permutation(rest)


def delay(monitor, clean, changed):
    assert not monitor.update(clean)
    return next((at + 1 for at, row in enumerate(changed) if monitor.update(row)), np.inf)


def drift(folder):
    train, test = features(f"{folder}cifar80_train"), features(f"{folder}cifar80_test")
    x, y = map(np.concatenate, zip(train, test, strict=True))
    model, rngs = CautiousClassifier().fit(*train), list(map(np.random.default_rng, range(STREAMS)))
    large = [
        Monitor(model, seed=n).update(rng.permutation(test[0])) for n, rng in enumerate(rngs[:50])
    ]
    small = []
    for seed, rng in enumerate(rngs):
        first, rest = some_of_each(rng, y, rng.permutation(np.unique(y))[:20], 15)
        small.append(
            Monitor(CautiousClassifier().fit(x[first], y[first]), seed=seed).update(x[rest[:1500]])
        )
    paintings, (shelves, products) = features(f"{folder}paintings")[0], features(f"{folder}grocery")
    shifted, mixed, moved = features(f"{folder}grocery_shifted")[0], [], []
    for rng in rngs[:CHANGES]:
        rows, odd = rng.permutation(test[0]), rng.random((300, 1)) < 0.2
        changed = np.where(odd, rng.permutation(paintings), rows[1000:1300])
        mixed.append(delay(Monitor(model), rows[:1000], changed))
        clean, own = np.split(rng.permutation(len(shelves)), [1000])
        monitor = Monitor(CautiousClassifier().fit(shelves[own], products[own]))
        moved.append(delay(monitor, shelves[clean], rng.permutation(shifted)))
    batches = [rng.permutation(test[0])[:50].repeat(10, 0) for rng in rngs]
    fired = sum(model.check_shift(batch).detected for batch in batches)
    monitor, costs = Monitor(model), []
    for _ in range(10):
        pairs = x[rngs[0].integers(len(x), size=(2, 5000))].mean(0)
        costs.append(200 * seconds(lambda rows=pairs: monitor.update(rows)))
    return {
        "clean streams that alarm, 6,400 training rows": f"{sum(large)} of {len(large)}",
        "clean streams that alarm, small models": f"{sum(small)} of {len(small)}",
        "clean batches of 50 × 10 repeats that seem shifted": f"{fired} of {STREAMS}",
        "median delay, 20% paintings": f"{np.median(mixed):.0f}",
        "median delay, `grocery` to `grocery_shifted`": f"{np.median(moved):.0f}",
        "µs an input, after 5,000; after 45,000": f"{costs[1]:.0f}; {costs[-1]:.0f}",
    }


def deployed(rng, x, y, new, truth):
    first, rest = some_of_each(rng, y, np.unique(y), 15)
    model, labelled = CautiousClassifier(max_error_rate=0.05).fit(x[first], y[first]), 0
    for inputs in [*np.array_split(rest, ROUNDS), None]:
        labels, accepted = model.predict_with_reject(new)
        yield labelled, 100 * accepted.mean(), 100 * (labels != truth)[accepted].mean()
        if inputs is not None:
            audited = rng.random(len(inputs)) < 0.05
            seen = audited | ~model.predict_with_reject(x[inputs])[1]
            model.update(x[inputs[seen]], y[inputs[seen]], random_sample=audited[seen])
            labelled += seen.sum()


def at_an_error_rate():
    """Through DINOv2, on each set's own test images."""
    with np.load(DATA / "features" / "dinov2" / "flowers.npz") as file:
        trains = np.char.find(file["paths"], "/train/") >= 0
        flowers = [(file["features"][side], file["labels"][side]) for side in (trains, ~trains)]
    cifar = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    outliers, rows = [features(f"dinov2/{name}")[0] for name in ("paintings", "cifar80_unseen")], []
    for name, (train, (x, y)) in {"flowers": flowers, "cifar80": cifar}.items():
        model = CautiousClassifier().fit(*train)
        for rate in (0.02, 0.05):
            labels, accepted = model.predict_with_reject(x, max_error_rate=rate)
            others = (model.predict_with_reject(one, max_error_rate=rate)[1] for one in outliers)
            shares = accepted, (labels != y)[accepted], labels != y, *others
            rows.append([f"{name}, {rate:.0%}", *(f"{share.mean():.1%}" for share in shares)])
    header = ["answered", "wrong among those", "wrong if all were answered"]
    header += ["paintings answered", "`cifar80_unseen` answered"]
    return markdown_table(["at an error rate of", *header], rows)


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    columns = {"Inception-v3": drift(""), "DINOv2": drift("dinov2/")}
    alarms = [[name, *(one[name] for one in columns.values())] for name in columns["DINOv2"]]
    data = *features("dinov2/cifar80_train"), *features("dinov2/cifar80_test")
    runs = np.array([list(deployed(np.random.default_rng(seed), *data)) for seed in range(RUNS)])
    rounds = [
        [number, f"{labelled.mean():,.0f}", mean(answered, 1), mean(wrong, 1)]
        for number, (labelled, answered, wrong) in enumerate(runs.transpose(1, 2, 0))
    ]
    header = ["rounds", "labels from people", "answered, %", "wrong among the answers, %"]
    tables = (
        at_an_error_rate(),
        markdown_table(header, rounds),
        markdown_table(["", *columns], alarms),
    )
    return "\n\n".join(tables)
