from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cautious.cli import options
from cautious.cli.output import say, say_classes, say_doubts, say_evaluation, say_model, say_sites


def calibrate(
    data: Annotated[
        Path,
        Argument(help="Labelled images, a table, a store or an .npz; or a model to recalibrate."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file.")],
    holdout: Annotated[Path | None, Option(help="Labelled data to set the thresholds on.")] = None,
    holdout_fraction: Annotated[
        float | None,
        Option(
            help="Set the thresholds on this share of the holdout or val split, or else of DATA."
        ),
    ] = None,
    leave_one_out: Annotated[
        bool,
        Option(
            "--leave-one-out",
            help="Set the thresholds on the training data, even if there is a val split.",
        ),
    ] = False,
    test_fraction: Annotated[
        float | None, Option(help="Set this share aside and evaluate on it.")
    ] = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    max_error_rate: options.MaxErrorRate = None,
    confidence: options.Confidence = None,
    no_error_rate: options.NoErrorRate = False,
    conformity: Annotated[
        str | None, Option(help="How labels are scored: fused (the default), contrast or density.")
    ] = None,
    probe: Annotated[
        bool,
        Option("--probe", help="Score with a linear classifier, and a check for unusual inputs."),
    ] = False,
    groups: options.Groups = None,
    by: options.By = None,
    near_copies: Annotated[
        str | None,
        Option(
            help="How to find copies: auto (the default), 0 for equal ones only, or a number "
            "such as 0.4 to take looser ones too."
        ),
    ] = None,
    shoots: Annotated[
        bool | None,
        Option(
            "--shoots/--no-shoots",
            help="Whether photos come in series of similar ones. [default: tested]",
        ),
    ] = None,
    min_class_size: Annotated[
        int | None, Option(help="Leave out classes with fewer rows to set the thresholds on.")
    ] = None,
    bandwidth: Annotated[
        str | None, Option(help="How far each training row's influence reaches, or auto.")
    ] = None,
    normalize: Annotated[
        str | None, Option(help="Scale rows to unit length: auto, true or false.")
    ] = None,
    neighbors: Annotated[
        int | None,
        Option(
            help="To save time, compare each input with only this many nearest rows; 0 means all."
        ),
    ] = None,
    novelty_level: options.NoveltyLevel = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    size: options.InputSize = None,
    resize: options.Resize = None,
    patches: options.Patches = None,
    image_folder: options.ImageFolder = None,
    masks: options.Masks = None,
    precision: options.Precision = "auto",
    label: options.Label = None,
    label_level: options.LabelLevel = None,
    seed: Annotated[
        int | None, Option(help="The seed for splits and samples. [default: the model's, or 0]")
    ] = None,
    device: options.Device = "auto",
    verbose: options.Verbose = False,
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Fit a model and set its thresholds, or recalibrate a saved one on --holdout."""
    from cautious.cli import arguments
    from cautious.features.patches import HOW_TO_GET
    from cautious.jobs import calibrate as job
    from cautious.jobs.division import Recipe
    from cautious.jobs.policy import PolicyChanges

    given = {
        "conformity": conformity,
        "near_copies": arguments.number_or_word(near_copies),
        "shoots": shoots,
        "min_class_size": min_class_size,
        "bandwidth": arguments.number_or_word(bandwidth),
        "normalize": arguments.switch_or_word(normalize),
        "random_state": None if seed is None else seed % 2**32,
    }
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if neighbors or (neighbors == 0 and not probe):
        settings["n_neighbors"] = neighbors or None
    changes = PolicyChanges(
        alpha,
        arguments.class_alphas(class_alpha),
        pooled,
        novelty_level,
        max_error_rate,
        confidence,
        no_error_rate,
    )
    recipe = Recipe(groups, test_fraction, holdout_fraction, leave_one_out, by)
    reader = arguments.reader(locals())
    request = job.Request(settings, recipe, changes, probe)
    result = job.calibrate(data, output, holdout, request, reader, overwrite)
    model, figures = result.model, result.figures
    say_classes(model, verbose)
    say_model(model, output, verbose)
    say_sites(model, result.left_out)
    if figures is None:
        say_doubts(model, None)
    else:
        say()
        say_evaluation(model, figures)
    say()
    say(str(result.outlook))
    if len(model.classes) == 1 and not model.patches and patches is None:
        say(f"It judges each input as a whole. To see a small defect in a photo, {HOW_TO_GET}.")
