"""Per-class calibration and prediction: 25,000 + 25,000 rows of 1,000 probabilities."""

import crepes
import numpy as np
import torch
from torchcp.classification.predictor import ClassConditionalPredictor
from torchcp.classification.score import LAC

from benchmarks.timing import race, seconds
from cautious import ConformalClassifier
from cautious._base.text import markdown_table

ROWS, CLASSES, CREPES_ROWS = 25_000, 1000, 2500


def run():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(2 * ROWS) % CLASSES
    logits = 2 * torch.randn(2 * ROWS, CLASSES, generator=generator)
    logits[torch.arange(2 * ROWS), labels] += 8
    (held, new), y = logits.softmax(1).split(ROWS), labels[:ROWS]

    def ours():
        return ConformalClassifier("precomputed").calibrate(held, y)

    def torchcp_sets():
        predictor = ClassConditionalPredictor(LAC(score_type="identity"), device="cpu")
        predictor.calculate_threshold(held, y, 0.1)
        return predictor.predict_with_logits(new)

    def crepes_p():
        # One small classifier for each class: many times faster than crepes' own `bins`.
        scores, some = 1 - held[torch.arange(ROWS), y].numpy(), 1 - new[:CREPES_ROWS].numpy()
        fitted = (crepes.ConformalClassifier().fit(scores[y.numpy() == c]) for c in range(CLASSES))
        return np.hstack(
            [one.predict_p(some[:, [c]], smoothing=False) for c, one in enumerate(fitted)]
        )

    agreement = (ours().predict_set(new) == torchcp_sets().bool()).double().mean()
    times = race(
        {
            "sets": lambda: ours().predict_set(new),
            "torchcp": torchcp_sets,
            "p": lambda: ours().predict_p(new),
        },
        7,
    )
    by_crepes = seconds(crepes_p) * ROWS / CREPES_ROWS
    rows = [
        ["calibration and sets: cautious", f"{times['sets']:.3f}", "1.0"],
        ["TorchCP", f"{times['torchcp']:.3f}", f"{times['torchcp'] / times['sets']:.1f}"],
        ["calibration and p-values: cautious", f"{times['p']:.3f}", "1.0"],
        [
            f"crepes, scaled up from {CREPES_ROWS} test rows",
            f"{by_crepes:.1f}",
            f"{by_crepes / times['p']:.0f}",
        ],
    ]
    table = markdown_table(["", "seconds", "times ours"], rows)
    return f"{table}\n\nThe two kinds of sets agree on {agreement:.4%} of entries."
