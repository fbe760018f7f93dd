from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options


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
    from cautious.cli import records
    from cautious.cli.loading import Reader, budget_of, open_model
    from cautious.distributed import joined
    from cautious.features.backbone import BackboneChoice
    from cautious.streaming import outcomes

    if output is not None:
        records.check_output(output, overwrite)
    with joined(device) as world:
        fitted = open_model(model, device, alpha, class_alpha, pooled, novelty_level)
        budget = budget_of(fitted, max_errors, max_error_rate, rule, only_label)
        choice = BackboneChoice(backbone, weights, None, precision, device)
        reader = Reader.like(fitted.backbone_, choice, split=split)
        results = outcomes(fitted, reader.find(data), reader.features, budget, world)
        if world.leads:
            records.write(fitted, results, output)
        else:
            list(results)
