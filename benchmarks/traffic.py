"""The error rate on shifted streams, with strangers, and at each site."""

import warnings

import numpy as np

from benchmarks.data import DATA, features
from benchmarks.guarantees import mean
from benchmarks.streams import RATE, Traffic, fixed, most_answered, steered
from benchmarks.timing import seconds
from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe
from cautious._base.text import markdown_table

RUNS = 20
STREAMS = {
    "like the training data": ("usual", {}),
    "18% strangers": ("strangers", {}),
    "the same, labels 500 inputs late": ("strangers", {"delay": 500}),
    "the same, half of the audits labelled": ("strangers", {"labelled": 0.5}),
    "mostly hard classes": ("hard", {}),
    "30% strangers in the middle third": ("back", {}),
}


def percent_table(header, rows):
    """rows: {name: its shares in each run}."""
    lines = [[name, *(mean(100 * v, 1) for v in np.transpose(runs))] for name, runs in rows.items()]
    return markdown_table(header, lines)


def steering(runs):
    def figures(traffic, seed, kind, options):
        x, y = (
            column[order] for order in [traffic.order(kind)] for column in (traffic.x, traffic.y)
        )
        late = slice(len(y) // 2, None)
        old, new = fixed(traffic.model, x, y), steered(traffic.model, x, y, seed, **options)
        errors = old.error_rate, new.error_rate, new.part(late).error_rate
        best = most_answered(traffic.model, x[late], y[late])
        shares = old.answered[late], new.answered[late]
        return *errors, *map(np.mean, shares), best, new.audited.mean()

    rows = {
        name: [figures(traffic, seed, *stream) for seed, traffic in enumerate(runs)]
        for name, stream in STREAMS.items()
    }
    wrong = "wrong, fixed cutoff", "wrong, steered", "in the second half"
    answered = "answered then, fixed cutoff", "steered", "best fixed cutoff"
    return percent_table(["%", *wrong, *answered, "audited"], rows)


def cost(traffic):
    """Beside `decide`, on a stream that repeats, which makes it no cheaper."""
    figures = []
    for length in (5_000, 100_000):
        x, y = (column[np.arange(length) % len(column)] for column in (traffic.x, traffic.y))
        plain = seconds(lambda x=x: list(traffic.model.decide(x)))
        extra = seconds(lambda x=x, y=y: steered(traffic.model, x, y, 0)) - plain
        figures.append(f"{1000 * extra / length:.3f} ms an input over {length:,}")
    return f"Steering, with its labels, adds {' and '.join(figures)}."


def strangers(runs):
    rows = {}
    for traffic in runs:
        x, y, taught = traffic.x, traffic.y, np.flatnonzero(~traffic.known)[:220]
        sample, rest = np.split(np.delete(np.arange(len(y)), np.arange(taught[-1] + 1)), [2000])

        def fitted(traffic=traffic):
            return CautiousClassifier(max_error_rate=RATE).fit(*traffic.train)

        models = {
            "the training folder's cutoff": traffic.model,
            "`calibrate` on 2,000 random inputs": fitted().calibrate(x[sample], y[sample]),
            "the same, after `update` with 220 strangers": fitted()
            .update(x[taught], y[taught])
            .calibrate(x[sample], y[sample]),
            "`update` with those 2,000 as a random sample": fitted().update(
                x[sample], y[sample], random_sample=True
            ),
        }
        for name, model in models.items():
            run = fixed(model, x[rest], y[rest])
            rows.setdefault(name, []).append((run.error_rate, run.answered.mean()))
    return percent_table(["18% strangers, %", "wrong", "answered"], rows)


def audits():
    (x, y), (new, truth) = features("dinov2/grocery"), features("dinov2/grocery_shifted")
    rows = {}
    for seed in range(RUNS):
        order = np.random.default_rng(seed).permutation(len(truth))
        for count in (0, 25, 100, 400):
            model, (some, rest) = CautiousClassifier(max_error_rate=RATE), np.split(order, [count])
            model.fit(x, y)
            if count:
                model.update(new[some], truth[some], random_sample=True)
            run = fixed(model, new[rest], truth[rest])
            forecast = model.snapshot().cutoffs(model.snapshot().policy.budget)[-1].answered
            rows.setdefault(str(count), []).append((run.error_rate, run.answered.mean(), forecast))
    return percent_table(["audits of `grocery_shifted`, %", "wrong", "answered", "forecast"], rows)


def sites():
    with np.load(DATA / "features" / "dinov2" / "pacs.npz") as file:
        x, y, site = file["features"], file["labels"], file["site"]
    models = {
        "without sites": (CautiousClassifier(shoots=False), False),
        "by site": (CautiousClassifier(), True),
        "by site, a gated `LinearProbe`": (
            ConformalClassifier(LinearProbe(), gate=True, cv=5),
            True,
        ),
    }
    rows = []
    for name, (model, named) in models.items():
        runs = []
        for seed in range(RUNS):
            train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
            model.set_params(max_error_rate=RATE)
            model.fit(x[train], y[train], by=site[train] if named else None)
            by = site[test] if named else None
            sets, run = model.predict_set(x[test], by=by), fixed(model, x[test], y[test], by)
            hits = sets[np.arange(len(test)), np.searchsorted(model.classes_, y[test])]
            each = [site[test] == one for one in np.unique(site)]
            own = [hits[at].mean() for at in each], [run.part(at).error_rate for at in each]
            runs.append([*own[0], *own[1], sets.sum(1).mean(), run.answered.mean()])
        covered, wrong, (size, answered) = np.split(np.mean(runs, 0), [4, 8])
        rows.append(
            [name, f"{covered.min():.3f}", f"{size:.2f}", f"{wrong.max():.1%}", f"{answered:.1%}"]
        )
    header = ["worst site's coverage", "set size", "worst site's error", "answered"]
    return markdown_table(["`pacs`", *header], rows)


def run():
    warnings.simplefilter("ignore", CautiousWarning)
    parts = features("dinov2/cifar80_train"), features("dinov2/cifar80_test")
    x, y = map(np.concatenate, zip(*parts, strict=True))
    runs = [Traffic(x, y, seed) for seed in range(RUNS)]
    return "\n\n".join([steering(runs), cost(runs[0]), strangers(runs), audits(), sites()])
