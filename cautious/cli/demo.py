from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import say, say_table

_TRAIN, _TEST, _NOISE = 600, 300, 40


def demo(
    output: Annotated[Path, Option("--output", "-o", help="A folder for the results.")] = Path(
        "out/demo"
    ),
    backbone: options.Backbone = None,
    device: options.Device = "auto",
) -> None:
    """Learn handwritten digits through the real backbone, then meet noise and photographs."""
    from cautious import CautiousClassifier
    from cautious.cli.loading import Reader, reporter
    from cautious.evaluation.metrics import evaluation, unlabelled_figures
    from cautious.evaluation.survey import survey
    from cautious.features.encoder import BackboneChoice
    from cautious.sources import generated

    reader, digits = Reader(BackboneChoice(backbone, device=device)), generated.digits()
    write_report = reporter(output / "report.html", overwrite=False)
    say(f"Learning {_TRAIN} handwritten digits through {reader.backbone.spec.name}, to cover 90%.")
    train = reader.read(generated.save(digits[:_TRAIN], output / "train"))
    test = reader.read(generated.save(digits[_TRAIN : _TRAIN + _TEST], output / "test"))
    model = CautiousClassifier(device=device).fit(
        train.features, train.labels, paths=train.source.files()
    )
    model.save(output / "digits.safetensors")
    result = evaluation(model, test.features, test.labels, None, None, False)
    figures = {"new digits": result.figures}
    for name, source in {
        "noise": generated.noise(_NOISE),
        "photographs": generated.photographs(),
    }.items():
        figures[name] = unlabelled_figures(survey(model, reader.features(source).features))
    say()
    say_table(
        ["input", "n", "true label in set", "set size", "empty set"],
        [
            [
                name,
                row["n"],
                f"{row['coverage']:.1%}" if "coverage" in row else "-",
                f"{row['mean_size']:.2f}",
                f"{row['null_rate']:.1%}",
            ]
            for name, row in figures.items()
        ],
    )
    say()
    say(f"The model is {output / 'digits.safetensors'}")
    write_report(result.survey, result.figures, test, result.rows)
