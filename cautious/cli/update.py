from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious._base.text import counted
from cautious.cli import options
from cautious.cli.output import say, say_classes, say_doubts, say_forecast, say_sites


def update(
    model: options.Model,
    data: Annotated[Path, Argument(help="A server's journal, or labelled data.")],
    output: options.InPlace = None,
    random_sample: Annotated[
        bool,
        Option(
            "--random-sample",
            help="The data was drawn at random from the inputs, so it may also set the thresholds.",
        ),
    ] = False,
    strangers: Annotated[
        bool,
        Option("--strangers", help="All of the data is of no class, and is to be turned away."),
    ] = False,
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
    """Teach a model more examples, of its classes or of new ones. Those that it has are skipped."""
    from cautious.cli import arguments
    from cautious.jobs import update as job
    from cautious.jobs.division import Recipe

    reader = arguments.reader(locals())
    recipe = Recipe(groups, by=by)
    result = job.update(model, data, output, reader, random_sample, recipe, strangers, overwrite)
    tally, before, after = result.tally, result.before, result.after
    if not tally.changed:
        say(
            f"There is nothing new. The model has {counted(tally.known, 'input')} of these already."
        )
        say(f"It answers {before.answered:.0%} of inputs.")
        return
    say_classes(result.model)
    say_sites(result.model)
    parts = [f"{output or model}: learned from {counted(tally.trained, 'new input')}"]
    parts.append(f"{tally.calibrated:,} from a random sample also set the thresholds")
    parts += [f"{tally.strangers:,} are of no class"] * bool(tally.strangers)
    parts += [f"{tally.known:,} were known already"] * bool(tally.known)
    parts += [f"{tally.withdrawn:,} lost a label that was withdrawn"] * bool(tally.withdrawn)
    say("; ".join(parts) + ".")
    say_forecast(result.model)
    say_doubts(result.model, None)
    if after.alarms:
        say(str(after))
        return
    say(
        f"The share answered was {before.answered:.0%}, and is now {after.answered:.0%}. "
        f"The top-1 accuracy was {before.accuracy:.0%}, and is now {after.accuracy:.0%}."
    )
