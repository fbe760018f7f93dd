from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import say


def extract(
    images: Annotated[Path, Argument(help="A folder of images, or a CSV table of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The feature store, a folder.")],
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    size: options.InputSize = None,
    resize: options.Resize = None,
    patches: options.Patches = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    label: options.Label = None,
    label_level: options.LabelLevel = None,
    split: options.Split = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Turn images into a feature store. Run it again to resume, or to take in changed images."""
    from cautious.cli import arguments
    from cautious.jobs import extract as job

    reader = arguments.reader(locals())
    if (data := job.extract(images, output, reader, overwrite)) is not None:
        unreadable = f", {len(data.problems):,} unreadable" if data.problems else ""
        say(
            f"{output}: {len(data):,} images × {data.features.shape[1]:,} features "
            f"from {reader.encoder.spec.name}{unreadable}"
        )
