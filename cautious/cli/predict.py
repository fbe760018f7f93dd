from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import note, say_doubts, say_forecast, say_prediction


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[Path | None, Option("--output", "-o", help="A .csv or .jsonl file.")] = None,
    report: options.Report = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    novelty_level: options.NoveltyLevel = None,
    max_errors: options.MaxErrors = None,
    max_error_rate: options.MaxErrorRate = None,
    confidence: options.Confidence = None,
    no_error_rate: options.NoErrorRate = False,
    rule: options.Rule = None,
    only_label: options.OnlyLabel = None,
    by: options.By = None,
    split: options.Split = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Give each input a set of labels, and a decision: answer, ambiguous, unknown or unreadable."""
    from cautious.cli import arguments
    from cautious.jobs import predict as job
    from cautious.jobs.policy import PolicyChanges

    changes = PolicyChanges(
        alpha,
        arguments.class_alphas(class_alpha),
        pooled,
        novelty_level,
        max_error_rate,
        confidence,
        no_error_rate,
        max_errors,
        rule,
        only_label,
    )
    reader = arguments.reader(locals())
    summary = job.predict(
        model, data, output or say_prediction, reader, changes, report, overwrite, by
    )
    if summary is not None:
        counts = ", ".join(f"{count:,} {name}" for name, count in sorted(summary.decisions.items()))
        note(f"{output}: {counts}" if output else counts)
        if max_errors is None and not summary.decisions["answer"]:
            say_forecast(summary.model, note)
        say_doubts(summary.model, asdict(summary.shift) if summary.shift else None, note)
