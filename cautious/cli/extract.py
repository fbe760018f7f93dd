from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious._base.errors import CautiousError
from cautious.cli import options
from cautious.cli.output import say


def extract(
    images: Annotated[Path, Argument(help="A folder of images, or a CSV table of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The feature store, a folder.")],
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    precision: options.Precision = "auto",
    label: options.Label = None,
    split: options.Split = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Turn images into a feature store. Run it again to resume, or to take in changed images."""
    from cautious._base.distributed import joined
    from cautious.cli.loading import Reader, listed
    from cautious.features import store
    from cautious.features.encoder import BackboneChoice
    from cautious.sources.source import Source

    store.check_output(output)
    reader = Reader(BackboneChoice(backbone, weights, resize, precision, device), label, split)
    with joined(device) as world:
        source = reader.find(images)
        if not isinstance(source, Source):
            raise CautiousError(
                f"{images} holds features already; give it to calibrate or predict."
            )
        store.write_store(output, source, reader.backbone, overwrite, world)
    if world.leads:
        data = listed(store.open_store(output))
        unreadable = f", {len(data.problems):,} unreadable" if data.problems else ""
        say(
            f"{output}: {len(data):,} images × {data.features.shape[1]:,} features "
            f"from {reader.backbone.spec.name}{unreadable}"
        )
