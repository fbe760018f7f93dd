from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import note, say, say_json

_EXAMPLES = 3


def inspect(
    data: options.Data,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .jsonl file for all findings.")
    ] = None,
    report: Annotated[
        Path | None, Option(help="Also write an HTML page with the pictures.")
    ] = None,
    json: options.Json = False,
    alpha: Annotated[float, Option(help="The alpha for which a class counts as rare.")] = 0.1,
    groups: options.Groups = None,
    label: options.Label = None,
    label_level: options.LabelLevel = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    size: options.InputSize = None,
    resize: options.Resize = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Check data for wrong labels, copies, strays and files that cannot be read."""
    from cautious.cli import arguments
    from cautious.inspection import presenting
    from cautious.jobs import inspect as job

    reader = arguments.reader(locals())
    reader.tell = note
    result = job.inspect(
        data,
        reader,
        groups=groups,
        alpha=alpha,
        seed=seed,
        output=output,
        report=report,
        overwrite=overwrite,
    )
    if json:
        say_json(result.figures | {"findings": [one._asdict() for one in result.findings]})
        return
    for line in [presenting.overview(result), *presenting.notes(result)]:
        say(line)
    for kind in presenting.kinds(result):
        found = kind["findings"]
        say(f"{kind['title']}: " + (f"{len(found):,}. {kind['advice']}" if found else "none."))
        for one in found[:_EXAMPLES]:
            say(f"  {one.path}: {one.detail}" + (f" See {one.other}" if one.other else ""))
    if result.findings and not (output or report):
        say("To see all of them, add --report FILE.html or -o FILE.csv.")
