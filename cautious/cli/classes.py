from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from cautious.cli import options
from cautious.cli.output import say, say_classes, say_doubts

app = Typer(help="List, add or remove a model's classes, without a refit.", no_args_is_help=True)

Name = Annotated[str, Argument(help="The class's label.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Where to save. [default: in place]")]


@app.command("list")
def list_classes(model: options.Model) -> None:
    """Print each class's rows and threshold."""
    from cautious import load

    say_classes(load(model, "cpu"))


@app.command()
def add(
    model: options.Model,
    name: Name,
    data: options.Data,
    output: Output = None,
    holdout: Annotated[
        Path | None, Option(help="More of the class, if the model was calibrated on a holdout.")
    ] = None,
    alpha: Annotated[float | None, Option(help="An alpha for this class alone.")] = None,
    groups: options.Groups = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Add a class from DATA: the rows with that label if there are any, else all of them."""
    from cautious import load, training
    from cautious.cli.loading import Reader
    from cautious.features.encoder import BackboneChoice

    fitted = load(model, device)
    reader = Reader.like(
        fitted.backbone_, BackboneChoice(backbone, weights, None, precision, device)
    )
    choose = partial(training.class_rows, label=name)
    rows, held = reader.read(data, choose), reader.read(holdout, choose) if holdout else None
    training.add_class(fitted, _typed(name, fitted.classes_), rows, held, groups, alpha)
    _save(fitted, output or model, overwrite, f"added {name} with {len(rows):,} rows")


@app.command()
def remove(
    model: options.Model,
    name: Name,
    output: Output = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Remove a class."""
    from cautious import load

    _save(load(model, device).remove_class(name), output or model, overwrite, f"removed {name}")


def _typed(name: str, classes: Any) -> Any:
    """A number, if the model's labels are numbers."""
    with suppress(ValueError):
        return int(name) if classes.dtype.kind in "iuf" else name
    return name


def _save(model: Any, path: Path, overwrite: bool, change: str) -> None:
    model.save(path, overwrite=overwrite)
    say_classes(model)
    say(f"{path}: {change}")
    say_doubts(model, None)
