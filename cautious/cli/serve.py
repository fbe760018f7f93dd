from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from cautious._base.errors import CautiousError
from cautious.cli import options
from cautious.cli.output import note

_EXTRA = (
    "fastapi",
    "fastapi_offline",
    "httptools",
    "prometheus_client",
    "python_multipart",
    "uvicorn",
)


def check_extra() -> None:
    if not all(map(find_spec, _EXTRA)):
        raise CautiousError(
            'serving needs the serve extra: in the checkout, pip install ".[serve]".'
        )


def serve(
    model: options.Model,
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    token: options.Token = None,
    journal: Annotated[
        Path | None,
        Option(help="The folder for decisions, images and labels. [default: beside the model]"),
    ] = None,
    journal_size: Annotated[int, Option(min=64, help="The most that it may hold, in MB.")] = 2048,
    audit: Annotated[
        float, Option(min=0, max=1, help="The share of all inputs that a person checks at random.")
    ] = 0.05,
    steering: Annotated[
        bool, Option(help="With an error rate, raise the cutoff while audits show too many errors.")
    ] = True,
    alpha: options.Alpha = None,
    max_error_rate: options.MaxErrorRate = None,
    confidence: options.Confidence = None,
    no_error_rate: options.NoErrorRate = False,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    config: options.Config = None,
) -> None:
    """Answer images over HTTP, with a page on which a person labels the others."""
    check_extra()
    from cautious.features.encoder import BackboneChoice
    from cautious.jobs.policy import PolicyChanges
    from cautious.serve.deployment import Deployer
    from cautious.serve.server import Address, run

    changes = PolicyChanges(
        alpha, max_error_rate=max_error_rate, confidence=confidence, no_error_rate=no_error_rate
    )
    deployer = Deployer(
        model, BackboneChoice(backbone, weights, resize, precision, device), changes, note
    )
    folder = journal or model.with_suffix(".journal")
    run(deployer, folder, journal_size << 20, audit, Address(host, port, token or None), steering)
