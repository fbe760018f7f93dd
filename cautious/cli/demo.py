from pathlib import Path
from typing import Annotated

from typer import Option

from cautious.cli import options
from cautious.cli.output import note, say, say_table


def demo(
    output: Annotated[Path, Option("--output", "-o", help="A folder for the results.")] = Path(
        "out/demo"
    ),
    backbone: options.Backbone = None,
    device: options.Device = "auto",
) -> None:
    """Learn handwritten digits through the real backbone, then meet noise and photographs."""
    from cautious.cli import arguments
    from cautious.jobs import demo as job

    reader = arguments.reader(locals())
    model, report = output / "digits.safetensors", output / "report.html"
    say(
        f"Learning {job.TRAIN} handwritten digits through {reader.encoder.spec.name}, to cover 90%."
    )
    figures = job.demo(output, model, report, reader)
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
    say(f"The model is {model}")
    note(f"The report is {report}")
