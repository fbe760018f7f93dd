from pathlib import Path
from typing import Annotated

from typer import Option

from cautious._base.errors import CautiousError
from cautious.cli import options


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
    from cautious._base.distributed import joined
    from cautious.cli import records
    from cautious.cli.loading import Reader, budget_of, open_model, reporter
    from cautious.evaluation.metrics import unlabelled_figures
    from cautious.evaluation.survey import survey
    from cautious.features.encoder import BackboneChoice
    from cautious.streaming import outcomes

    if output is not None:
        records.check_output(output, overwrite)
    write_report = reporter(report, overwrite)
    with joined(device) as world:
        fitted = open_model(model, device, alpha, class_alpha, pooled, novelty_level)
        budget = budget_of(fitted, max_errors, max_error_rate, rule, only_label)
        choice = BackboneChoice(backbone, weights, None, precision, device)
        reader = Reader.like(fitted.backbone_, choice, split=split)
        found = reader.find(data)
        if report and world.size > 1:
            raise CautiousError(
                "--report needs one process; extract under torchrun, then predict alone."
            )
        whole = reader.features(found) if report else None
        results = outcomes(
            fitted, found if whole is None else whole, reader.features, budget, world
        )
        if world.leads:
            records.write(fitted, results, output)
        else:
            list(results)
    if whole is not None and len(whole):
        result = survey(fitted, whole.features)
        notes = (
            ["The decisions on this page follow the sets, not the error budget."] if budget else []
        )
        write_report(result, unlabelled_figures(result), whole, None, notes)
