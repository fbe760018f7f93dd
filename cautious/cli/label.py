from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import note
from cautious.cli.serve import check_extra


def label(
    data: Annotated[Path, Argument(help="Images without labels, or a store or an .npz of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The .csv table to write.")],
    model: Annotated[Path | None, Option(help="A model to start from.")] = None,
    max_error_rate: Annotated[
        float | None,
        Option(help="The share of its labels that may be wrong. [default: the model's, or 0.05]"),
    ] = None,
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    token: options.Token = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    size: options.InputSize = None,
    resize: options.Resize = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Label a folder on a page, until a model can label the rest within an error rate."""
    check_extra()
    from cautious.cli import arguments
    from cautious.serve.server import Address, run_labelling

    reader = arguments.reader(locals())
    address = Address(host, port, token or None)
    run_labelling(data, output, model, max_error_rate, reader, address, overwrite, note)
