from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import say


def train_backbone(
    images: Annotated[Path, Argument(help="Labelled images, in any layout.")],
    output: Annotated[Path, Option("--output", "-o", help="The backbone's file.")],
    epochs: options.Epochs = 10,
    size: options.Size = 64,
    label: options.Label = None,
    groups: options.Groups = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Train a small network (5 convolutions, 2 dense layers). Run it again to resume."""
    from cautious.features import training as trainer
    from cautious.sources.detect import read_labelled

    source, schedule = read_labelled(images, label), trainer.Schedule(epochs, size, groups, seed)
    trained = trainer.train_backbone(source, output, schedule, device, overwrite, say)
    say(
        f"{output}: trained on {len(trained.seen):,} of {len(source):,} images; use it with "
        "--backbone"
    )
