"""What the commands print. Results go to standard output, and notes to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cautious._base.errors import listing
from cautious._base.text import counted, printable
from cautious.evaluation.sentences import budget_lines, fdr_lines, promise_line, site_table

if TYPE_CHECKING:
    from cautious.model.model import Model

_MOST_CLASSES = 30


def say(line: str = "") -> None:
    _write(sys.stdout, line)


def note(line: str) -> None:
    _write(sys.stderr, line)


def say_json(figures: dict[str, Any]) -> None:
    print(json.dumps(figures, allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is aligned left and the others right."""
    lines = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        say("  ".join([first.ljust(widths[0]), *cells]))


def say_classes(model: "Model", verbose: bool = False) -> None:
    """Each class's rows and promise. Of many classes, only the rare ones, unless `verbose`."""
    import numpy as np

    ranks, corpus, strata = model.calibration.ranks(True), model.corpus, model.strata()
    columns: dict[str, Any] = {
        "class": [model.class_name(label) for label in model.classes.tolist()],
        "rows": ["-"] * len(ranks.rows)
        if corpus is None
        else np.bincount(corpus.training(model.classes).classes(model.classes)),
        "calibration rows": ranks.rows,
    }
    if (ranks.units < ranks.rows).any():
        columns["independent"] = ranks.units
    columns["promise"] = strata.promises
    if verbose:
        columns["threshold"] = [f"{threshold:.4g}" for threshold in model.thresholds().tolist()]
    shown = strata.rare | (verbose or len(model.classes) <= _MOST_CLASSES)
    if shown.any():
        say_table(list(columns), compress(zip(*columns.values(), strict=True), shown))
    if not shown.all():
        promise = "their own promise" if model.policy.per_class else "one pooled promise"
        say(f"{(~shown).sum():,} classes have {promise}; cautious classes list shows them.")
    for sentence in strata.sentences():
        say(sentence)
    if len(minor := model.classes[model.calibration.minor]):
        say(f"No answer is {listing(minor)}: a class needs three distinct rows to be one.")
    teaching = 0 if model.strangers is None else len(model.strangers.density.rows)
    if (tried := int(model.calibration.trials.strangers.sum())) or teaching:
        say(
            f"Of its strangers, which are of no class, {tried:,} count against an error budget and "
            f"{teaching:,} teach it to turn away their like."
        )
    if verbose and corpus is not None:
        for stray in corpus[corpus.stray].described(model.notes.paths):
            say(f"{stray} fits no class.")


def say_sites(model: "Model", left_out: dict[str, dict[str, Any]] | None = None) -> None:
    """Each site's rows and promise, and what each got when it was `left_out`."""
    if not len(sites := model.calibration.sites):
        return
    promised, budget = model.promised_sites(None, model.selector()), model.policy.budget
    columns: dict[str, Any] = {
        "site": sites,
        "calibration rows": map(len, model.calibration.trials_by_site),
        "promise": ["own" if own else "none" for own in promised[:-1]],
    }
    if budget is not None:
        columns["answered"] = [
            f"{c.answered:.0%}" if c else "-" for c in model.cutoffs(budget)[:-1]
        ]
    say()
    say_table(list(columns), zip(*columns.values(), strict=True))
    say("A new site, or one with too few rows, gets the most careful thresholds and no promise.")
    if left_out:
        say("To see what a new site can expect, each was left out of a model in turn, and got:")
        header, rows = site_table(left_out)
        say_table(header[:2] + header[3:], [row[:2] + row[3:] for row in rows])


def say_model(model: "Model", path: Path, verbose: bool = False) -> None:
    """What it is, and what it made of its data."""
    source = "leave-one-out" if model.leaves_one_out else "a holdout"
    kind = "per-class" if model.policy.per_class else "pooled"
    score = f"{model.settings.conformity} score"
    if verbose and model.head.density:
        score += f", bandwidth {model.density.bandwidth:.3g}"
    if grid := model.schema.grid:
        patches = f"{grid} × {grid} patches"
        score = patches if len(model.classes) == 1 else f"{score} with {patches}"
    classes = counted(len(model.classes), "class", "classes")
    say(f"{path}: {classes}, {score}, {kind} thresholds from {source}")
    for sentence in filter(None, (model.schema.kind, model.notes.kin)):
        say(str(sentence))
    say_forecast(model)


def say_forecast(model: "Model", write: Callable[[str], None] = say) -> None:
    from cautious.evaluation.outlook import forecast

    if (expected := forecast(model)) is not None:
        write(str(expected))


def say_prediction(model: "Model", line: dict[str, Any]) -> None:
    labels = line["labels"] if line["answer"] is None else [line["answer"]]
    detail = f"{{{listing(map(model.class_name, labels))}}}"
    detail = line["reason"] if line["decision"] == "unreadable" else detail
    if line.get("spot") and line["decision"] != "answer":
        detail += _at(line["spot"])
    say(f"{line['decision']:<10}  {line['path']}  {detail}")


def say_evaluation(model: "Model", figures: dict[str, Any]) -> None:
    if "false_alarms" in figures:
        return _say_alarms(model, figures)
    low, high = figures["coverage_interval"]
    total, others = figures["n"] + figures["n_other"], figures["n_other"]
    lacking = f", {others:,} of them of classes that the model lacks" if others else ""
    say(f"{counted(total, 'input')}{lacking}, {_level(figures)}")
    say(
        f"coverage    {figures['coverage']:.3f}  (promised {figures['promised']:.3f}; "
        f"95% interval {low:.3f} to {high:.3f}){' in its own classes' if others else ''}"
    )
    wrong, answers = figures["wrong_answers"], figures["answers"]
    if "budget" not in figures:
        say(f"answers     {answers:,}, with {wrong:,} wrong ({wrong / max(1, answers):.1%})")
    _say_sets(figures)
    say(f"accuracy    top-1 {figures['top1']:.1%}, top-5 {figures['top5']:.1%}")
    _say_promises(figures)
    _say_class_figures(model, figures["classes"])
    curve = figures["curve"]
    points = zip(
        curve["alpha"], curve["coverage"], curve["mean_size"], curve["null_rate"], strict=True
    )
    say()
    say_table(
        ["alpha", "coverage", "set size", "empty"],
        [
            (a, f"{c:.3f}", f"{s:.2f}", f"{e:.1%}")
            for a, c, s, e in points
            if a in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
        ],
    )
    if lacked := figures["other_classes"]:
        say()
        rows = [(label, row["n"], f"{row['unknown_rate']:.1%}") for label, row in lacked.items()]
        say_table(["not in the model", "n", "called unknown"], rows)
    say_doubts(model, figures["shift"])


def say_outliers(model: "Model", figures: dict[str, Any]) -> None:
    say(f"{counted(figures['n'], 'input')}, {_level(figures)}")
    _say_sets(figures)
    for line in fdr_lines(figures):
        say(line)
    if "fdr" in figures or "spots" in figures:
        for path, spot in zip_longest(figures["flagged"], figures.get("spots", ())):
            say(f"  {path}{_at(spot) if spot else ''}")
    say_doubts(model, figures["shift"])


def say_doubts(
    model: "Model", shift: dict[str, Any] | None, write: Callable[[str], None] = say
) -> None:
    """The reasons not to rely on the guarantee, if there are any."""
    from cautious.conformal.shift import Shift

    if model.notes.caveat:
        write(model.notes.caveat)
    if shift and shift["detected"]:
        write(Shift(**shift).described(len(model.classes) == 1))


def _say_alarms(model: "Model", figures: dict[str, Any]) -> None:
    """The evaluation of a model of one class."""
    say(f"{counted(figures['n'], 'good input')} and {figures['n_other']:,} others")
    say(f"false alarms  {figures['false_alarms']:.1%}  (promised {1 - figures['promised']:.1%})")
    if figures["caught"] is not None:
        say(f"caught        {figures['caught']:.1%}")
        say(f"AUROC         {figures['auroc']:.3f}")
    _say_promises(figures)
    if len(kinds := figures["other_classes"]) > 1:
        say()
        rows = [(label, row["n"], f"{row['unknown_rate']:.1%}") for label, row in kinds.items()]
        say_table(["kind", "n", "caught"], rows)
    # Defects are a shift, and the one that it is there to find.
    say_doubts(model, None if figures["n_other"] else figures["shift"])


def _say_promises(figures: dict[str, Any]) -> None:
    for line in [*budget_lines(figures), *map(promise_line, figures["promises"])]:
        say(line)
    if figures["verdict"] == "broken":
        say("Calibrate on a random sample of labelled inputs like these, with --holdout.")
    if figures["n_seen"]:
        fate = "That flatters it" if figures["seen_included"] else "Those are not counted"
        say(f"The model has learned from {counted(figures['n_seen'], 'input')} of these. {fate}.")
    if "sites" in figures:
        say()
        say_table(*site_table(figures["sites"]))


def _at(spot: Sequence[int]) -> str:
    return f"  oddest at x {spot[0]}, y {spot[1]}"


def _say_sets(figures: dict[str, Any]) -> None:
    empty = round(figures["null_rate"] * figures["n"])
    say(f"set size    {figures['mean_size']:.2f} on average")
    say(f"empty sets  {figures['null_rate']:.1%}  ({empty:,} of {figures['n']:,})")
    say(
        "decisions   "
        + ", ".join(
            f"{figures[f'{name}_rate']:.1%} {name}" for name in ("answer", "ambiguous", "unknown")
        )
    )


def _say_class_figures(model: "Model", classes: dict[str, dict[str, Any]]) -> None:
    shown = list(classes.items())
    say()
    if len(shown) > _MOST_CLASSES:
        shown = sorted(shown, key=lambda entry: entry[1]["coverage"])[:10]
        say(f"The 10 worst covered of {len(classes):,} classes (--json has them all):")
    budgeted = "errors" in shown[0][1]
    header = [
        "class",
        "n",
        "coverage",
        "95% interval",
        "set size",
        "empty",
        *["answered", "wrong"] * budgeted,
    ]
    rows = [
        [
            model.class_name(label),
            row["n"],
            f"{row['coverage']:.3f}",
            "{:.2f} to {:.2f}".format(*row["coverage_interval"]),
            f"{row['mean_size']:.2f}",
            f"{row['null_rate']:.1%}",
            *([f"{row['answered_rate']:.1%}", row["errors"]] if budgeted else []),
        ]
        for label, row in shown
    ]
    say_table(header, rows)


def _level(figures: dict[str, Any]) -> str:
    alpha = figures["alpha"]
    level = "alpha by class" if isinstance(alpha, dict) else f"alpha {alpha:g}"
    return f"{level}, pooled" if figures["pooled"] else level


def _write(stream: Any, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(printable(line).encode(encoding, "backslashreplace").decode(encoding) + "\n")
