from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cautious.cli.output import say

app = Typer(help="Run an experiment of the papers.", no_args_is_help=True)


@app.command()
def uci(
    folder: Annotated[Path, Argument(help="The data sets, as ARFF files.")] = Path(
        "../shared/data/uci"
    ),
    output: Annotated[Path, Option("--output", "-o", help="A folder for the results.")] = Path(
        "out/uci"
    ),
    repeats: Annotated[int, Option(help="Of the 10-fold cross-validation.")] = 10,
    trees: Annotated[int, Option(min=1, help="In each forest.")] = 100,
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
