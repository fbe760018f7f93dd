from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import budget_lines, say_evaluation, say_json


def evaluate(
    model: options.Model,
    data: options.Data,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    novelty_level: options.NoveltyLevel = None,
    max_errors: options.MaxErrors = None,
    max_error_rate: options.MaxErrorRate = None,
    rule: options.Rule = "direct",
    only_label: options.OnlyLabel = None,
    include_seen: Annotated[
        bool,
        Option("--include-seen", help="Count rows that the model was fitted or calibrated on."),
    ] = False,
    json: options.Json = False,
    report: options.Report = None,
    label: options.Label = None,
    split: options.Split = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Measure coverage and set sizes on labelled data: its test split, else val, else all of it."""
    from cautious.cli.loading import Reader, budget_of, open_model, reporter
    from cautious.evaluation.metrics import evaluation
    from cautious.features.encoder import BackboneChoice
    from cautious.sources.source import TEST, VAL
    from cautious.training import labels_of, split_for

    write_report = reporter(report, overwrite)
    fitted = open_model(model, device, alpha, class_alpha, pooled, novelty_level)
    budget = budget_of(fitted, max_errors, max_error_rate, rule, only_label)
    reader = Reader.like(
        fitted.backbone_, BackboneChoice(backbone, weights, None, precision, device), label, split
    )
    rows = reader.read(data, lambda source: split_for(source, TEST, VAL))
    result = evaluation(fitted, rows.features, labels_of(rows.source), None, budget, include_seen)
    figures = result.figures | {"n_unreadable": len(rows.problems)}
    if json:
        say_json(figures)
    else:
        say_evaluation(fitted, figures)
    write_report(result.survey, figures, rows, result.rows, budget_lines(figures))
