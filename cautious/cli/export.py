from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import say, say_doubts


def export(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    by: Annotated[
        str | None, Option("--by", "--site", help="The site to export a model with sites for.")
    ] = None,
    alpha: options.Alpha = None,
    max_error_rate: options.MaxErrorRate = None,
    confidence: options.Confidence = None,
    no_error_rate: options.NoErrorRate = False,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Write one ONNX file that decides on an image, and needs only ONNX Runtime."""
    from cautious.export import file
    from cautious.features.encoder import BackboneChoice
    from cautious.jobs.policy import PolicyChanges, load_model

    file.check_output(output, overwrite)
    changes = PolicyChanges(
        alpha, max_error_rate=max_error_rate, confidence=confidence, no_error_rate=no_error_rate
    )
    fitted = load_model(model, "cpu", changes).checked()
    choice = fitted.schema.following(BackboneChoice(backbone, weights, resize, precision, "cpu"))
    file.write(fitted, output, choice, by)
    takes = "an upright RGB image" if choice.like or backbone else "rows of features"
    say(f"{output}: {output.stat().st_size / 1e6:,.1f} MB, which takes {takes}")
    say_doubts(fitted, None)
