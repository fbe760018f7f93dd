"""Traffic that a small model was not made for, and a person who labels what it is asked to."""

from collections import deque
from typing import NamedTuple

import numpy as np

from cautious import CautiousClassifier, Steering

RATE = 0.05


class Traffic:
    """A model of 20 rows from each of 68 classes, and the other rows of all 80, none sent twice."""

    def __init__(self, x, y, seed):
        self.rng = rng = np.random.default_rng(seed)
        known = rng.permutation(np.unique(y))[:68]
        first = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:20] for c in known])
        rest = rng.permutation(np.delete(np.arange(len(y)), first))
        self.train = x[first], y[first]
        self.model = CautiousClassifier(max_error_rate=RATE).fit(*self.train)
        self.x, self.known = x[rest], np.isin(y[rest], known)
        self.y = np.where(self.known, y[rest], None)

    def order(self, kind):
        """The places of a stream's rows."""
        usual, strangers = np.flatnonzero(self.known), np.flatnonzero(~self.known)
        if kind == "hard":  # Four inputs in five are of the 20 classes with the most errors.
            wrong = self.model.predict(self.x) != self.y
            worst = sorted(self.model.classes_, key=lambda c: -wrong[self.y == c].mean())[:20]
            hard = np.isin(self.y[usual], worst)
            return self.rng.permutation([*usual[hard], *usual[~hard][: hard.sum() // 4]])
        if kind == "back":  # The middle third has 30% strangers.
            before, during, after = np.split(usual, [2260, 3850])
            return np.r_[before, self.rng.permutation([*during, *strangers[:680]]), after]
        return {"usual": usual, "strangers": np.arange(len(self.y))}[kind]


class Run(NamedTuple):
    """Each is (n,) bool."""

    answered: np.ndarray
    wrong: np.ndarray  # The best guess, answered or not.
    audited: np.ndarray

    def part(self, index):
        return Run(*(column[index] for column in self))

    @property
    def error_rate(self):
        return self.wrong[self.answered].sum() / max(1, self.answered.sum())


def fixed(model, x, y, by=None):
    labels, answered = model.predict_with_reject(x, by=by)
    return Run(answered, labels != y, np.zeros(len(y), dtype=bool))


def steered(model, x, y, seed, delay=0, labelled=1.0, by=None):
    """Labels come `delay` inputs late, for unanswered inputs and for `labelled` of the audits."""
    steering, due, rows = Steering(model, random_state=seed), deque(), []
    skips = np.random.default_rng([seed, 1]).random(len(y)) >= labelled
    for at, row in enumerate(steering.decide(x, by)):
        rows.append((row.decision == "answer", row.best != y[at], row.audited))
        if (not skips[at]) if row.audited else row.decision != "answer":
            due.append((at + delay, row.id, y[at]))
        while due and due[0][0] <= at:
            steering.feedback(*due.popleft()[1:])
    return Run(*np.array(rows).T)


def most_answered(model, x, y):
    """The share that the best fixed cutoff answers at the rate, chosen with hindsight."""
    ordinary = model.novelty_p(x) > model.novelty_level
    top = np.sort(np.log(model.predict_proba(x)[ordinary].astype(float) + 1e-300))
    wrong = (model.predict(x) != y)[ordinary][np.argsort(top[:, -2] - top[:, -1])]
    counts = np.arange(1, len(wrong) + 1)
    return counts[wrong.cumsum() <= RATE * counts].max(initial=0) / len(y)
