import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import note, say, say_json, say_table


def compare(
    data: Annotated[Path, Argument(help="Labelled images, in a folder or a table.")],
    backbones: Annotated[
        str | None,
        Option(
            help="Names with commas between them. "
            "[default: dinov2,inception_v3.tv_in1k,convnext_tiny.fb_in22k]"
        ),
    ] = None,
    sample: Annotated[int, Option(min=20, help="About how many images to try them on.")] = 600,
    alpha: options.Alpha = None,
    groups: options.Groups = None,
    label: options.Label = None,
    label_level: options.LabelLevel = None,
    size: options.InputSize = None,
    resize: options.Resize = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    json: options.Json = False,
    config: options.Config = None,
) -> None:
    """Try a few backbones on a sample of the images, and say which one to use."""
    from cautious.cli import arguments
    from cautious.jobs import compare as job
    from cautious.jobs.division import caveat
    from cautious.model.settings import Policy

    names = [name for part in (backbones or "").split(",") if (name := part.strip())]
    reader = arguments.reader(locals())
    reader.tell = note if json else say
    policy = Policy() if alpha is None else Policy(alpha)
    result = job.compare(data, names or job.BACKBONES, reader, policy, sample, groups, seed)
    given = {"alpha": alpha, "groups": groups, "label": label, "size": size, "resize": resize}
    given |= {"image-folder": str(image_folder or ""), "masks": masks}
    given["precision"] = None if precision == "auto" else precision
    flags = {"backbone": result.trials[0].backbone, "label-level": label_level} | given
    words = [word for name, value in flags.items() if value for word in (f"--{name}", str(value))]
    place = f"./{data}" if str(data).startswith("-") else str(data)
    command = shlex.join(["cautious", "calibrate", place, "-o", "model.safetensors", *words])
    if json:
        *trials, int8 = (
            t
            and {
                "backbone": t.backbone,
                **asdict(t.outlook),
                "images_per_second": t.images_per_second,
            }
            for t in [*result.trials, result.int8]
        )
        say_json({"n": len(result.sample), "backbones": trials, "int8": int8, "command": command})
        return
    classes, all_classes = (len(set(part.labels())) for part in (result.sample, result.whole))
    say(
        f"{len(result.sample):,} of {len(result.whole):,} images, in {classes:,} of "
        f"{all_classes:,} classes, at alpha {policy.alpha:g}"
    )
    say_table(
        ["backbone", "top-1 accuracy", "set size", "answered", "images a second"],
        [
            [
                trial.backbone + " in int8" * (trial is result.int8),
                f"{trial.outlook.accuracy:.1%}",
                f"{trial.outlook.mean_size:.2f}",
                f"{trial.outlook.answered:.1%}",
                f"{trial.images_per_second:.0f}",
            ]
            for trial in filter(None, [*result.trials, result.int8])
        ],
    )
    if doubt := caveat(result.sample):
        say(doubt)
    say()
    if result.int8:
        say("For the speed of the last row, add --precision int8 to the command below.")
    say("To use the first on all of the images, run:")
    say(f"  {command}")
