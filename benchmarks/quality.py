"""Coverage, set size and empty rates on real features."""

import numpy as np

from benchmarks.data import coverage, features, real_sets
from cautious import CautiousClassifier, ConformalClassifier, LinearProbe
from cautious._base.text import markdown_table

MODELS = {
    "default (`contrast`)": lambda seed: CautiousClassifier(),
    "`density`": lambda seed: CautiousClassifier(conformity="density"),
    "`contrast`, 256 neighbours": lambda seed: CautiousClassifier(n_neighbors=256),
    "the paper's recipe": lambda seed: CautiousClassifier(
        conformity="density", normalize=False, bandwidth=1, near_copies=0
    ),
    "probe, LAC": lambda seed: ConformalClassifier(LinearProbe(), random_state=seed),
    "probe, LAC, gated": lambda seed: ConformalClassifier(
        LinearProbe(), gate=True, random_state=seed
    ),
}


def run():
    outliers, rows = [features(name)[0] for name in ("noise", "paintings")], []
    for data, (train, holdout, (x, y)) in real_sets().items():
        for name, make in MODELS.items():
            results = []
            for seed in range(8 if name.startswith("probe") and holdout is None else 1):
                model = make(seed).fit(*train, holdout=holdout)
                sets = model.predict_set(x)
                empty = [(~model.predict_set(rows).any(1)).mean() for rows in outliers]
                unknown = np.mean(
                    [row.decision == "unknown" for row in model.decide(outliers[1], 0.05)]
                )
                results.append([coverage(model, sets, y), sets.sum(1).mean(), *empty, unknown])
            covered, size, *rates = np.mean(results, axis=0)
            rows.append(
                [
                    f"{data}, {name}",
                    f"{covered:.3f}",
                    f"{size:.2f}",
                    *(f"{rate:.1%}" for rate in rates),
                ]
            )
    header = [
        "α = 0.1",
        "coverage",
        "set size",
        "empty on noise",
        "empty on paintings",
        "paintings `unknown` at α = 0.05",
    ]
    return markdown_table(header, rows)
