from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import note, say_doubts


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv or .jsonl file.")] = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    novelty_level: options.NoveltyLevel = None,
    max_errors: options.MaxErrors = None,
    max_error_rate: options.MaxErrorRate = None,
    rule: options.Rule = "direct",
    only_label: options.OnlyLabel = None,
    split: options.Split = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Give each input a set of labels, and a decision: answer, ambiguous, unknown or unreadable."""
    from collections import Counter
    from dataclasses import asdict

    import numpy as np

    from cautious.cli import records
    from cautious.cli.loading import Reader, budget_of, open_model
    from cautious.features.backbone import BackboneChoice

    if output is not None:
        records.check_output(output, overwrite)
    fitted = open_model(model, device, alpha, class_alpha, pooled, novelty_level)
    budget = budget_of(fitted, max_errors, max_error_rate, rule, only_label)
    reader = Reader.like(
        fitted.backbone_, BackboneChoice(backbone, weights, None, precision, device), split=split
    )
    rows = reader.features(reader.find(data))
    predictions = fitted.decide(rows.features, budget=budget) if len(rows) else iter(())
    decisions: Counter[str] = Counter()
    novelty = []
    with records.writer(fitted, output) as write:
        for record in records.records(fitted, rows.inputs.paths(), rows.problems, predictions):
            write(record)
            decisions[record["decision"]] += 1
            if record["novelty_p"] is not None:
                novelty.append(record["novelty_p"])
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(decisions.items()))
    note(f"{output or data}: {counts}")
    say_doubts(
        fitted, asdict(fitted.calibration_.shift(np.array(novelty))) if novelty else None, note
    )
