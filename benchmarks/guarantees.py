"""The promises that hold on average, over repeated splits of real features."""

import warnings

import numpy as np

from benchmarks.data import coverage, features, real_sets
from cautious import CautiousClassifier, CautiousWarning, ConformalClassifier, LinearProbe
from cautious._base.text import markdown_table

REPEATS, SIZES = 40, (9, 19, 59)


def mean(values, digits=3):
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):.{digits}f} ± {error:.{digits}f}"


def small_classes():
    """A few rows of some classes of `cifar80`, tested on their other rows."""
    x, y = (
        np.concatenate(pair)
        for pair in zip(*(features(f"dinov2/cifar80_{p}") for p in ("train", "test")), strict=True)
    )

    def covered(model, n_classes, size, seed, changed):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.unique(y))[: n_classes + changed]
        members = np.array([rng.permutation(np.flatnonzero(y == label)) for label in labels])
        train, test = members[:n_classes, :size].ravel(), members[changed:, size:].ravel()
        model.fit(x[train], y[train])
        if changed:
            model.add_class(labels[-1], x[members[-1, :size]]).remove_class(labels[0])
        return coverage(model, model.predict_set(x[test]), y[test])

    cases = {
        "`fused`, 10 classes": (CautiousClassifier(), 10, 0),
        "`fused`, 2 classes": (CautiousClassifier(), 2, 0),
        "`fused`, 10 classes, one added and one removed": (CautiousClassifier(), 10, 1),
        "`fused`, 2 classes, one added and one removed": (CautiousClassifier(), 2, 1),
        "`fused`, pooled": (CautiousClassifier(per_class=False), 10, 0),
        "`fused`, 16 neighbours": (CautiousClassifier(n_neighbors=16), 10, 0),
        "`contrast`": (CautiousClassifier(conformity="contrast"), 10, 0),
        "`density`": (CautiousClassifier(conformity="density"), 10, 0),
        "`LinearProbe`, `cv=5`": (ConformalClassifier(LinearProbe(), cv=5), 10, 0),
    }
    with warnings.catch_warnings(action="ignore", category=CautiousWarning):
        rows = [
            [name]
            + [
                mean([covered(model, count, size, seed, changed) for seed in range(2 * REPEATS)])
                for size in SIZES
            ]
            for name, (model, count, changed) in cases.items()
        ]
    return markdown_table(["coverage at α = 0.1", *(f"{n} rows a class" for n in SIZES)], rows)


def batches(train, holdout, test):
    """Models, each with rows that are exchangeable with its calibration rows."""
    pool = holdout or train
    x, y = (np.concatenate(pair) for pair in zip(pool, test, strict=True))
    fitted = holdout and CautiousClassifier().fit(*train)
    for seed in range(REPEATS):
        rng = np.random.default_rng(seed)
        ours = np.zeros(len(y), dtype=bool)
        for label in np.unique(y):
            ours[rng.permutation(np.flatnonzero(y == label))[: (pool[1] == label).sum()]] = True
        model = (
            fitted.calibrate(x[ours], y[ours])
            if holdout
            else CautiousClassifier(random_state=seed).fit(x[ours], y[ours])
        )
        yield rng, model, x[~ours], y[~ours]


def measures(rng, model, x, y, noise, paintings):
    labels, counted = model.predict_with_reject(x, 5)
    by_rate, surely = (
        model.predict_with_reject(x, max_error_rate=0.05, confidence=c)[1] for c in (None, 0.9)
    )
    by_confidence = model.predict_with_reject(x, 5, rule="confidence")
    some, wrong = x[rng.permutation(len(x))], labels != y
    flagged = model.predict_outliers(
        np.concatenate([some[:400], paintings[rng.permutation(300)[:100]]]), 0.1
    )
    mixed = model.predict_with_reject(np.concatenate([some[: len(noise)], noise]), 5)[1]
    return {
        "rows in a batch": len(y),
        "`max_errors=5`: answered": counted.sum(),
        "`max_errors=5`: errors": (counted & wrong).sum(),
        "the same by Eq. 6: answered": by_confidence[1].sum(),
        "the same by Eq. 6: errors": (by_confidence[1] & (by_confidence[0] != y)).sum(),
        "`max_error_rate=0.05`: answered": by_rate.sum(),
        "`max_error_rate=0.05`: errors": (by_rate & wrong).sum(),
        "the same with `confidence=0.9`: answered": surely.sum(),
        "the same with `confidence=0.9`: errors": (surely & wrong).sum(),
        "half noise, `max_errors=5`: % of the noise accepted": 100 * mixed[len(noise) :].mean(),
        "20% paintings, `fdr=0.1`: % of flags that are false": 100
        * flagged[:400].sum()
        / max(1, flagged.sum()),
        "20% paintings, `fdr=0.1`: % of paintings flagged": 100 * flagged[400:].mean(),
        "shift test, 20% paintings in 500: % fired": 100
        * model.check_shift(np.concatenate([some[:400], paintings[:100]])).detected,
        "shift test, clean batches of up to 500: % fired": 100
        * model.check_shift(some[:500]).detected,
    }


def run():
    outliers = [features(name)[0] for name in ("noise", "paintings")]
    results = {
        name: [measures(*batch, *outliers) for batch in batches(*sets)]
        for name, sets in real_sets().items()
    }
    rows = [
        [key, *(mean([repeat[key] for repeat in repeats], 1) for repeats in results.values())]
        for key in results["cifar80"][0]
    ]
    return f"{small_classes()}\n\n{markdown_table([f'{REPEATS} random splits', *results], rows)}"
