from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cautious._base.errors import check_share
from cautious.cli import options
from cautious.cli.output import say, say_table

app = Typer(help="Run an experiment of the papers.", no_args_is_help=True)


@app.command()
def uci(
    folder: Annotated[Path, Argument(help="The data sets, as ARFF files.")] = Path(
        "../shared/data/uci"
    ),
    output: Annotated[Path, Option("--output", "-o", help="A folder for the results.")] = Path(
        "out/uci"
    ),
    repeats: Annotated[int, Option(help="How often to repeat the cross-validation.")] = 10,
    trees: Annotated[int, Option(min=1, help="The number of trees in each forest.")] = 100,
) -> None:
    """Reproduce Tables 3 to 5 and Fig. 1 of the reject-option paper."""
    from cautious.studies import uci

    study = uci.run_study(folder, repeats, trees)
    output.mkdir(parents=True, exist_ok=True)
    tables = uci.tables(study)
    (output / "uci-tables.md").write_text(tables, encoding="utf-8")
    uci.figure(study).savefig(output / "uci-figure-1.png", dpi=110)
    for line in tables.splitlines():
        say(line)
    say(f"Saved uci-tables.md and uci-figure-1.png in {output}")


@app.command()
def faces(
    source: Annotated[
        Path, Option(help="Labelled images to train and calibrate on, such as CelebA.")
    ],
    shifted: Annotated[
        Path | None, Option(help="Images of the same classes from elsewhere, such as IMDB-Wiki.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="A folder for the results.")] = Path(
        "out/faces"
    ),
    epochs: options.Epochs = 10,
    size: options.Size = 64,
    label: options.Label = None,
    groups: options.Groups = None,
    alpha: Annotated[float, Option(help="The miss rate at which figures are printed.")] = 0.1,
    conformity: Annotated[
        str, Option(help="The score: density, as in the paper, contrast or fused.")
    ] = "density",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    config: options.Config = None,
) -> None:
    """Section 7 of the main paper: how a network and its sets fare on a shifted source."""
    from cautious import CautiousClassifier
    from cautious.features.training import Schedule
    from cautious.studies.shifted import run_study

    model = CautiousClassifier(
        check_share("alpha", alpha), conformity=conformity, device=device, random_state=seed
    )
    schedule = Schedule(epochs, size, groups, seed)
    summary = run_study(source, shifted, output, schedule, model, label, overwrite, say).summary()
    say_table(["", *summary["source"]], [[name, *row.values()] for name, row in summary.items()])
    say(f"Saved study-figures.json and study-figure-4.png in {output}")
