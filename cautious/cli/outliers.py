from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import say_json, say_outliers


def outliers(
    model: options.Model,
    data: Annotated[Path | None, Argument(help="Images, a table, a store or an .npz.")] = None,
    noise: Annotated[int, Option(help="Also try this many images of pixel noise.")] = 0,
    fdr: Annotated[
        float | None,
        Option(help="List the outliers. On average at most this share of the list is wrong."),
    ] = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    novelty_level: options.NoveltyLevel = None,
    json: options.Json = False,
    report: options.Report = None,
    split: options.Split = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Count how many inputs get the empty set, or flag the outliers among them."""
    from cautious.cli import arguments
    from cautious.jobs import evaluate as job
    from cautious.jobs.policy import PolicyChanges

    fitted, figures = job.outliers(
        model,
        data,
        arguments.reader(locals()),
        PolicyChanges(alpha, arguments.class_alphas(class_alpha), pooled, novelty_level),
        noise=noise,
        seed=seed,
        fdr=fdr,
        report=report,
        overwrite=overwrite,
    )
    if json:
        say_json(figures)
    else:
        say_outliers(fitted, figures)
