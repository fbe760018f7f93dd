from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from cautious._base.errors import CautiousError, listing
from cautious.cli import options
from cautious.cli.output import say, say_classes, say_doubts, say_evaluation

_SWITCH = {"auto": "auto", "true": True, "yes": True, "false": False, "no": False}


def calibrate(
    data: Annotated[
        Path,
        Argument(help="Labelled images, a table, a store or an .npz; or a model to recalibrate."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file.")],
    holdout: Annotated[Path | None, Option(help="Labelled data to set the thresholds on.")] = None,
    holdout_fraction: Annotated[
        float | None,
        Option(help="The share of the holdout or val split, else of DATA, to set them on."),
    ] = None,
    leave_one_out: Annotated[
        bool,
        Option("--leave-one-out", help="Set them on the training rows, even beside a val split."),
    ] = False,
    test_fraction: Annotated[
        float | None, Option(help="Set this share aside and evaluate on it.")
    ] = None,
    alpha: options.Alpha = None,
    class_alpha: options.ClassAlpha = None,
    pooled: options.Pooled = None,
    conformity: Annotated[str | None, Option(help="contrast (the default) or density.")] = None,
    probe: Annotated[
        bool, Option("--probe", help="A linear classifier, gated by the density.")
    ] = False,
    groups: options.Groups = None,
    near_copies: Annotated[
        float | None,
        Option(help="How close a near-copy is; 0 for exact copies only. [default: 0.15]"),
    ] = None,
    min_class_size: Annotated[
        int | None, Option(help="Leave out classes with fewer calibration rows.")
    ] = None,
    bandwidth: Annotated[str | None, Option(help="The kernel's h, or auto.")] = None,
    normalize: Annotated[
        str | None, Option(help="Scale rows to unit length: auto, true or false.")
    ] = None,
    neighbors: Annotated[
        int | None, Option(help="Sum only this many neighbours, found by FAISS; 0 sums all rows.")
    ] = None,
    novelty_level: options.NoveltyLevel = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    resize: options.Resize = None,
    precision: options.Precision = "auto",
    label: options.Label = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Fit a model and set its thresholds, or recalibrate a saved one on --holdout."""
    import numpy as np

    from cautious import training
    from cautious._base.errors import check_share
    from cautious.cli.loading import Reader, adjust, listed
    from cautious.estimators import model_file
    from cautious.evaluation.metrics import evaluate
    from cautious.features.encoder import BackboneChoice
    from cautious.features.feature_set import FeatureSet, inputs_of
    from cautious.sources.source import VAL

    model_file.check_output(output, overwrite)
    if alpha is not None:
        check_share("alpha", alpha)
    given = {
        "conformity": conformity,
        "near_copies": near_copies,
        "min_class_size": min_class_size,
        "bandwidth": _number_or_text(bandwidth),
        "normalize": normalize and _SWITCH.get(normalize.lower(), normalize),
        "n_neighbors": neighbors or None,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    recipe = training.Recipe(groups, test_fraction, holdout_fraction, leave_one_out, seed)
    if near_copies is not None:
        recipe = replace(recipe, near_copies=near_copies)
    choice = BackboneChoice(backbone, weights, resize, precision, device)
    levels, test = (alpha, class_alpha, pooled, novelty_level), None

    def read_holdout(reader: Reader) -> FeatureSet | None:
        if holdout is None:
            return None
        return reader.read(holdout, lambda source: training.split_for(source, VAL))

    if model_file.is_model(data):
        model = model_file.load(data, device)
        _check_recalibration(model, settings, holdout, probe or test_fraction is not None)
        adjust(model, model.classes_, *levels)
        held = read_holdout(Reader.like(model.backbone_, choice, label))
        assert held is not None
        training.recalibrate(model, held, recipe)
    else:
        model = _new_model(probe, settings | {"device": device, "random_state": seed})
        reader = Reader(choice, label)
        found = reader.find(data)
        source = inputs_of(found)
        chosen = training.fitting_rows(source)
        rows = listed(reader.features(found.select(chosen)))
        if isinstance(found, FeatureSet):
            reader = Reader.like(rows.backbone, choice, label)
        division = training.divide(rows, read_holdout(reader), recipe, training.has_test(source))
        adjust(model, np.unique(training.labels_of(division.train.source)), *levels)
        training.fit(model, division, recipe)
        test = division.test
    model.save(output, overwrite=overwrite)
    say_classes(model)
    say(f"{output}: {_summary(model)}")
    if test is None:
        say_doubts(model, None)
    else:
        say()
        say_evaluation(model, evaluate(model, test.features, test.labels, include_seen=True))


def _new_model(probe: bool, settings: dict[str, Any]) -> Any:
    from cautious import CautiousClassifier, ConformalClassifier, LinearProbe

    model = ConformalClassifier(LinearProbe(), gate=True) if probe else CautiousClassifier()
    if foreign := [name for name in settings if name not in model.get_params(deep=False)]:
        raise CautiousError(f"--probe takes no {listing(foreign)}; drop one or the other.")
    return model.set_params(**settings)


def _check_recalibration(
    model: Any, settings: dict[str, Any], holdout: Path | None, refits: bool
) -> None:
    if holdout is None:
        raise CautiousError("to recalibrate a saved model, give labelled data with --holdout.")
    if "min_class_size" in settings and hasattr(model, "min_class_size"):
        model.min_class_size = settings["min_class_size"]
    changed = [name for name, value in settings.items() if getattr(model, name, None) != value]
    if changed or refits:
        raise CautiousError(
            f"{listing(changed) or '--probe and --test-fraction'} cannot change in a saved model; "
            "calibrate from the training data instead."
        )


def _number_or_text(value: str | None) -> float | str | None:
    try:
        return value and float(value)
    except ValueError:
        return value and value.lower()


def _summary(model: Any) -> str:
    source = "leave-one-out" if model.panel_ and model.panel_.holdout is None else "a holdout"
    kind = "per-class" if model.per_class else "pooled"
    density = f", bandwidth {model.bandwidth_:.3g}" if model.density_ else ""
    score = f"{model.conformity_} score{density}"
    return f"{len(model.classes_):,} classes, {score}, {kind} thresholds from {source}"
