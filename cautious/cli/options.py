"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cautious.cli.config import apply_config

Model = Annotated[Path, Argument(help="A model file from calibrate.")]
Data = Annotated[Path, Argument(help="Images, a CSV table of them, a feature store or an .npz.")]
Config = Annotated[
    Path | None,
    Option(help="A YAML file of these options; flags win.", callback=apply_config, is_eager=True),
]
Backbone = Annotated[
    str | None,
    Option(
        help="dinov2, dinov2-base, a timm model, or a file from train-backbone. "
        "[default: the model's, or inception_v3.tv_in1k]"
    ),
]
Weights = Annotated[Path | None, Option(help="A local weights file for the backbone.")]
InputSize = Annotated[
    int | None, Option(help="The side of the backbone's input, in pixels. [default: its own]")
]
Resize = Annotated[
    str | None,
    Option(
        help="squash or pad keeps all of an image, and crop cuts it to a square. "
        "[default: the model's or the store's, or squash]"
    ),
]
Patches = Annotated[
    bool | None,
    Option(
        "--patches/--no-patches",
        help="Also judge every patch, to see a small defect and where it is. It needs a vision "
        "transformer, such as dinov2. With one, calibrate does so for a single class by default.",
    ),
]
Precision = Annotated[
    str,
    Option(
        help="The numbers that the backbone works in: auto, float32, bfloat16, or int8, which is "
        "fastest on most CPUs. A store or a model remembers int8."
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Label = Annotated[
    str | None,
    Option(
        help="The table's column, or CelebA's attribute, that is the label. Where a cell has "
        "several, COLUMN=LABEL asks for one. [default: the model's, or label]"
    ),
]
LabelLevel = Annotated[
    str | None,
    Option(
        help="Which folder is the class: top, second for site/class/image, or leaf for the last. "
        "[default: the model's, or top]"
    ),
]
ImageFolder = Annotated[
    Path | None, Option(help="Where a table's images are. [default: in or below its own folder]")
]
Masks = Annotated[
    str | None,
    Option(
        metavar="PATTERN",
        help="Files that are no photos, such as '*_mask.jpg' or 'labels/*'; or none. "
        "[default: those named for a photo that have only a few values]",
    ),
]
Split = Annotated[str | None, Option(help="Use only this split: train, val or test.")]
Groups = Annotated[
    str | None,
    Option(
        help="What images have in common, such as a person or a video: a table's column, or the "
        "word subfolders for class/group/image. A group counts as one image."
    ),
]
By = Annotated[
    str | None,
    Option(
        help="The column that names each input's site, such as a camera or a shop, or the word "
        "subfolders. Each site has the promises for itself. [default: the model's]"
    ),
]
Alpha = Annotated[
    float | None,
    Option(
        help="The share of true labels that sets may miss; for one class, the rate of false "
        "alarms. [default: the model's, or 0.1, or for one class 0.05]"
    ),
]
ClassAlpha = Annotated[
    list[str] | None, Option(metavar="LABEL=ALPHA", help="An alpha for one class; repeatable.")
]
Pooled = Annotated[
    bool | None, Option("--pooled/--per-class", help="One threshold for all classes, or one each.")
]
NoveltyLevel = Annotated[
    float | None,
    Option(help="Inputs as unusual as this share of ordinary ones are unknown. [default: 0.05]"),
]
MaxErrors = Annotated[
    float | None,
    Option(help="Answer as many inputs as possible, with this many wrong answers on average."),
]
MaxErrorRate = Annotated[
    float | None,
    Option(help="The share of answers that may be wrong. [default: the model's, or none]"),
]
Confidence = Annotated[
    float | None,
    Option(help="How sure to be that this very model keeps the error rate, such as 0.95."),
]
NoErrorRate = Annotated[
    bool, Option("--no-error-rate", help="Decide by the sets, though the model has an error rate.")
]
Rule = Annotated[
    str | None,
    Option(help="How --max-errors picks its answers: direct (the default) or confidence."),
]
OnlyLabel = Annotated[
    str | None, Option(help="Under an error budget, give no answer but this label.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace an output that holds something else.")
]
Seed = Annotated[int, Option(help="The seed for everything that is chosen at random.")]
Report = Annotated[Path | None, Option(help="Also write an HTML page that shows every input.")]
Epochs = Annotated[int, Option(help="Passes over the training images.")]
Size = Annotated[int, Option(help="The side of the network's input, in pixels.")]
Verbose = Annotated[bool, Option("--verbose", help="Also list every class with its threshold.")]
InPlace = Annotated[
    Path | None, Option("--output", "-o", help="Where to save. [default: in place]")
]
Port = Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")]
Host = Annotated[str, Option(help="Any address but loopback needs a token.")]
Token = Annotated[
    str | None,
    Option(envvar="CAUTIOUS_TOKEN", help="A secret that every request must bring as its Bearer."),
]
