from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import say_evaluation, say_json


def evaluate(
    model: options.Model,
    data: options.Data,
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
    include_seen: Annotated[
        bool,
        Option("--include-seen", help="Count rows that the model was fitted or calibrated on."),
    ] = False,
    json: options.Json = False,
    report: options.Report = None,
    label: options.Label = None,
    label_level: options.LabelLevel = None,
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
    """Judge every promise on labelled data: its test split, else val, else all of it."""
    from cautious.cli import arguments
    from cautious.jobs import evaluate as job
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
    fitted, figures = job.evaluate(
        model, data, reader, changes, include_seen, report, overwrite, by
    )
    if json:
        say_json(figures)
    else:
        say_evaluation(fitted, figures)
