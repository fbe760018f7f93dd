"""The command line. Commands import torch only once they run, so that help is instant."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from cautious import __version__
from cautious._base.errors import CautiousError, CautiousWarning, cause
from cautious.cli import (
    calibrate,
    classes,
    compare,
    demo,
    evaluate,
    export,
    extract,
    inspect,
    label,
    outliers,
    predict,
    serve,
    study,
    train_backbone,
    update,
)
from cautious.cli.output import note, say

_JOBS = {
    "Classify with an error rate": (
        "calibrate",
        "predict",
        "evaluate",
        "update",
        "classes",
        "demo",
    ),
    "Label a folder": ("label",),
    "Find defects, after calibrate on good images alone": ("outliers",),
    "Ship a model": ("serve", "export"),
    "Prepare data": ("inspect", "compare", "extract"),
    "Repeat the papers": ("train-backbone", "study"),
}


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    [
                        (name.ljust(14), self.commands[name].get_short_help_str(200))
                        for name in names
                    ]
                )

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:  # One line, like any other bad input.
            raise CautiousError(f"{error.format_message().rstrip('.')}. See --help.") from None


app = typer.Typer(
    cls=_Commands,
    help='Classifiers that can say "I don\'t know". To wrap a classifier of your own, use '
    "cautious.ConformalClassifier from Python.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"cautious {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


for _command in (
    calibrate.calibrate,
    predict.predict,
    evaluate.evaluate,
    update.update,
    label.label,
    outliers.outliers,
    serve.serve,
    export.export,
    demo.demo,
    inspect.inspect,
    compare.compare,
    extract.extract,
    train_backbone.train_backbone,
):
    app.command()(_command)
app.add_typer(classes.app, name="classes")
app.add_typer(study.app, name="study")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends in one line on standard error and exit status 1."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", CautiousWarning)
        warnings.filterwarnings("ignore", module="PIL")
        warnings.showwarning = _once_each()
        try:
            app(arguments, prog_name="cautious")
        except CautiousError as error:
            note(f"error: {error}")
            sys.exit(1)
        except (MemoryError, RuntimeError) as error:
            if "memory" not in f"{type(error).__name__} {error}".lower():
                raise
            note(f"error: out of memory ({cause(error)}); use less data, or another --device.")
            sys.exit(1)
        except OSError as error:
            place = (
                f": {os.fsdecode(error.filename)}"
                if isinstance(error.filename, str | bytes)
                else ""
            )
            note(f"error: {error.strerror or cause(error)}{place}. Mend that and run again.")
            sys.exit(1)


def run(*command: str) -> None:
    """A process that is one command: `cautious` itself, or a script that names it."""
    # torch and timm import a million objects, which the collector would walk again and again.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(_close_stderr)
    try:
        main([*command, *sys.argv[1:]])
    finally:
        gc.freeze()


def _close_stderr() -> None:
    """As the process ends, Triton's bindings would report the frozen objects as leaks."""
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _once_each() -> Any:
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            note(f"warning: {message}")

    return show
