from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from cautious._base.errors import CautiousError
from cautious.cli import options
from cautious.cli.output import note

_EXTRA = ("fastapi", "fastapi_offline", "prometheus_client", "python_multipart", "uvicorn")


def serve(
    model: options.Model,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(
            envvar="CAUTIOUS_TOKEN", help="A secret that every request must bring as its Bearer."
        ),
    ] = None,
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
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    config: options.Config = None,
) -> None:
    """Answer images over HTTP, with a page on which a person labels the others."""
    if not all(map(find_spec, _EXTRA)):
        raise CautiousError(
            'serving needs the serve extra: in the checkout, pip install ".[serve]".'
        )
    from cautious.features.encoder import BackboneChoice
    from cautious.jobs.policy import PolicyChanges
    from cautious.serve.deployment import Deployer
    from cautious.serve.server import run

    changes = PolicyChanges(
        alpha, max_error_rate=max_error_rate, confidence=confidence, no_error_rate=no_error_rate
    )
    deployer = Deployer(
        model, BackboneChoice(backbone, weights, None, precision, device), changes, note
    )
    folder = journal or model.with_suffix(".journal")
    run(deployer, folder, journal_size << 20, audit, host, port, token or None, steering)
