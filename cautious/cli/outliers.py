from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious._base.errors import CautiousError, check_share
from cautious.cli import options
from cautious.cli.output import fdr_lines, say_json, say_outliers

MAX_NOISE = 1_000_000


def outliers(
    model: options.Model,
    data: Annotated[Path | None, Argument(help="Images, a table, a store or an .npz.")] = None,
    noise: Annotated[int, Option(help="Also try this many images of pixel noise.")] = 0,
    fdr: Annotated[float | None, Option(help="List outliers at this false discovery rate.")] = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    novelty_level: options.NoveltyLevel = None,
    json: options.Json = False,
    report: options.Report = None,
    split: options.Split = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Count how many inputs get the empty set, or flag the outliers among them."""
    if not 0 <= noise <= MAX_NOISE or (data is None and not noise):
        raise CautiousError(
            f"give DATA, or --noise with a number from 1 to {MAX_NOISE:,}, or both."
        )
    if fdr is not None:
        check_share("fdr", fdr)
    from cautious.cli.loading import Reader, open_model, reporter
    from cautious.evaluation.metrics import outlier_figures
    from cautious.evaluation.survey import survey
    from cautious.features.encoder import BackboneChoice
    from cautious.features.feature_set import joined
    from cautious.sources import generated

    write_report = reporter(report, overwrite)
    fitted = open_model(model, device, alpha, class_alpha, pooled, novelty_level)
    reader = Reader.like(
        fitted.backbone_, BackboneChoice(backbone, weights, None, precision, device), split=split
    )
    parts = [] if data is None else [reader.read(data)]
    if noise:
        parts.append(reader.features(generated.noise(noise, seed)))
    rows = joined(parts)
    result = survey(fitted, rows.features)
    figures, flagged = outlier_figures(result, fdr)
    figures |= {
        "n_unreadable": len(parts[0].problems),
        "flagged": rows.source[flagged].paths().tolist(),
    }
    if json:
        say_json(figures)
    else:
        say_outliers(fitted, figures)
    write_report(result, figures, rows, None, fdr_lines(figures))
