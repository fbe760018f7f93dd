from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from cautious.cli import options
from cautious.cli.output import say, say_classes, say_doubts, say_forecast, say_sites

if TYPE_CHECKING:
    from cautious.model.model import Model

app = Typer(help="List, add or remove a model's classes, without a refit.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The class's label.")]


@app.command("list")
def list_classes(model: options.Model) -> None:
    """Print each class's rows, promise and threshold."""
    from cautious.jobs.policy import load_model

    say_classes(fitted := load_model(model, "cpu"), verbose=True)
    say_sites(fitted)


@app.command()
def add(
    model: options.Model,
    name: Name,
    data: options.Data,
    output: options.InPlace = None,
    holdout: Annotated[
        Path | None, Option(help="More of the class, if the model was calibrated on a holdout.")
    ] = None,
    alpha: Annotated[float | None, Option(help="An alpha for this class alone.")] = None,
    groups: options.Groups = None,
    by: options.By = None,
    label: options.Label = None,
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
    """Add a class from DATA: the rows with that label if there are any, else all of them.

    They are grouped as the model's rows were, and a test split is never used.
    """
    from cautious.cli import arguments
    from cautious.jobs import classes as job

    changed, rows = job.add_class(
        model,
        name,
        data,
        arguments.reader(locals()),
        output=output,
        holdout=holdout,
        alpha=alpha,
        groups=groups,
        by=by,
        overwrite=overwrite,
    )
    _say_change(changed, f"{output or model}: added {name} with {rows:,} rows")


@app.command()
def remove(
    model: options.Model,
    name: Name,
    output: options.InPlace = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Remove a class."""
    from cautious.jobs import classes as job

    changed = job.remove_class(model, name, output, device, overwrite)
    _say_change(changed, f"{output or model}: removed {name}")


def _say_change(model: "Model", change: str) -> None:
    say_classes(model)
    say(change)
    say_forecast(model)
    say_doubts(model, None)
