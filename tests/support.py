"""Data to test on, and references that share no code with the package."""

from functools import partial

import numpy as np
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

COLOURS = {"blue": (40, 60, 200), "green": (40, 180, 60), "red": (200, 40, 40)}


class Blobs:
    """Overlapping Gaussian classes away from the origin, as a network's features are."""

    def __init__(self, seed=0, classes=4, columns=64, spread=1.0):
        self.rng, self.spread = np.random.default_rng(seed), spread
        self.centres = 1 + self.rng.normal(size=(classes, columns)) * 3 / columns**0.5

    def draw(self, counts):
        y = np.repeat(np.arange(len(self.centres)), counts)
        noise = self.rng.normal(size=(len(y), self.centres.shape[1]))
        return self.centres[y] + self.spread * noise, y

    def outliers(self, count):
        return self.rng.normal(size=(count, self.centres.shape[1])) * 3 - 8

    def frames(self, x, y, count, jitter=0.05):
        x = np.repeat(x, count, axis=0)
        return x + jitter * self.rng.normal(size=x.shape), np.repeat(y, count)


def discrete(rng, count):
    """Three yes/no columns."""
    y = rng.integers(2, size=count)
    return (rng.random((count, 3)) < 0.25 + 0.5 * y[:, None]).astype(float), y


def unit(x):
    x = np.asarray(x, dtype=np.float64)
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def log_density(queries, x, y, h, without_self=False):
    exponents = -cdist(queries, x, "sqeuclidean") / (2 * h**2)
    if without_self:
        np.fill_diagonal(exponents, -np.inf)
    columns = [
        logsumexp(exponents[:, y == c], axis=1) - np.log((y == c).sum()) for c in np.unique(y)
    ]
    return np.stack(columns, axis=1)


def covered(model, x, y, alpha=None):
    return model.predict_set(x, alpha)[np.arange(len(y)), np.searchsorted(model.classes_, y)]


def outcome(model, x, y):
    """Coverage; the mean set size, since a set with every label would cover too; and how far the
    coverage of such a model scatters on so many inputs.
    """
    sets, truth = np.asarray(model.predict_set(x)), np.searchsorted(model.classes_, y)
    shares, units = np.bincount(truth) / len(y), model.snapshot().strata().units.clip(9)
    # With one threshold for all, every class errs the same way.
    rows = 1 / (shares**2 / units[: len(shares)]).sum() if model.per_class else units[0]
    return sets[np.arange(len(y)), truth].mean(), sets.sum(1).mean(), scatter(0.9, rows, len(y))


def check_outcomes(outcomes, largest, coverage=None):
    """Over repeats at α = 0.1, or for one with a `coverage` that allows for its sampling error."""
    coverages, sizes, *variances = np.transpose(outcomes)
    if coverage is None:
        assert at_least(coverages, 0.9, variances[0].mean()), coverages.mean()
    else:
        assert coverages.mean() >= coverage
    assert sizes.mean() <= largest, sizes.mean()


def empty_rate(model, x, alpha=None):
    return (~model.predict_set(x, alpha).any(1)).mean()


def scatter(share, rows, inputs):
    """The variance of a promised `share` among so many `inputs`, if so many `rows` set the bar."""
    return share * (1 - share) * (1 / (rows + 2) + 1 / inputs)


def within_error(values, promise, variance, sign):
    """Whether the mean over repeats is on the right side of `promise`, less 3 standard errors.

    The `variance` of one repeat follows from the promise, and never from the `values`, whose
    spread grows when the code is wrong.
    """
    error = (variance / len(values)) ** 0.5
    return bool(np.all(sign * (np.mean(values, axis=0) - promise) >= -3 * error))


at_least, at_most = partial(within_error, sign=1), partial(within_error, sign=-1)


def picture(colour, seed, size=(48, 40)):
    cells = np.random.default_rng(seed).normal(colour, 35, (4, 4, 3)).clip(0, 255)
    return Image.fromarray(cells.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)


def write_photos(folder, count, seed=0, colours=COLOURS):
    for number, (name, colour) in enumerate(colours.items()):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            picture(colour, [seed, number, index]).save(folder / name / f"{index:03}.png")
    return folder


def training_counts(model):
    """Of each class, with the strays that its density is without."""
    corpus = model.model_.corpus
    return corpus.counts(corpus.trains).tolist()
