"""Everything that is worth a look in data, as rows of a table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cautious._base.arrays import Subset
from cautious.conformal.ranks import rows_needed
from cautious.features.feature_set import FeatureSet
from cautious.features.patches import without_patches
from cautious.inspection.copies import find_copies
from cautious.inspection.labels import Judgement, judge
from cautious.kin.search import Pairs
from cautious.kin.strays import find_strays
from cautious.model.corpus import Corpus, Given
from cautious.model.explain import Paths, supports
from cautious.sources.source import LABEL, TRAIN, Source

_ODD = -3  # In spreads of familiarity.
_LENIENCY = 0.5  # In spreads. A list to look through can afford more rows than a fit keeps out.
# name: a title, what to do, and how much it matters.
KINDS = {
    "unreadable": ("Unreadable files", "They are passed over. Mend or delete them.", "ambiguous"),
    "unlabelled": ("Inputs without a label", "Move each into its class.", "bad"),
    "copy_across_splits": (
        "Copies across splits",
        "They make a test look better than it is. Keep each photo in one split.",
        "bad",
    ),
    "alike_across_splits": (
        "Look-alikes across splits",
        "Each may be a crop, another shot of the same thing, or chance. Compare the two.",
        "ambiguous",
    ),
    "copy_across_labels": ("Copies under two labels", "One of the labels is wrong.", "bad"),
    "wrong_label": ("Likely wrong labels", "Check them, from the first on.", "bad"),
    "no_class": ("Inputs that fit no class", "Remove those that do not belong.", "ambiguous"),
    "copy": ("Other copies", "A fit counts them once, so they do no harm.", "unknown"),
}

# What to do with a finding's own input, which is the suspect of a pair.
ACTIONS = {
    "copy_across_splits": "Remove this one",
    "alike_across_splits": "Remove this one if they show the same thing",
    "copy_across_labels": "Relabel or remove this one",
    "wrong_label": "Check this label",
    "no_class": "Remove it if it does not belong",
    "copy": "This one can go",
}
_SAME_IMAGE = 0.9  # The cosine from which two rows are one picture, saved or scaled again.

_Input = tuple[str, Any, str]  # Its path, label and split.


class Finding(NamedTuple):
    kind: str
    path: str
    label: Any
    split: str
    detail: str
    other: str | None = None  # Its copy, or the nearest input with the likelier label.
    other_label: Any = None
    other_split: str | None = None
    score: float | None = None  # Higher is more suspect.


@dataclass(frozen=True, eq=False)
class Inspection:
    data: FeatureSet
    findings: list[Finding]  # By kind, and the most suspect first.
    figures: dict[str, Any]
    shoots: bool


def inspect(
    data: FeatureSet, groups: str | None, alpha: float, device: str, seed: int
) -> Inspection:
    unread, loose = data.inputs[~data.readable], data.source[~data.source.labelled()]
    if bare := len(loose) == len(data):  # Then all are judged as one class, for their copies.
        loose = loose[:0]
    findings = [
        Finding("unreadable", *row, reason)
        for row, (_, reason) in zip(_described(unread), data.unreadable, strict=True)
    ] + [Finding("unlabelled", *row, "It is in no class.") for row in _described(loose)]
    rows = data.rows(data.source.labelled()) if len(loose) else data
    given = (
        without_patches(rows.features),
        rows.source.column(LABEL),
        rows.source.groups(groups) if groups else None,
    )
    judged = judge(Corpus.of(Given(*given)), device, seed)
    findings += _judged(judged, rows, seed)
    figures: dict[str, Any] = {"n": len(data.inputs), **_census(rows.source, alpha)} | (
        {"classes": {}} if bare else {}
    )
    figures["counts"] = {kind: sum(one.kind == kind for one in findings) for kind in KINDS}
    return Inspection(data, findings, figures, judged.kin.shoots)


def _described(source: Source) -> list[_Input]:
    columns = source.paths(), source.column(LABEL), source.splits()
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _census(source: Source, alpha: float) -> dict[str, Any]:
    labels, classes = np.unique(source.column(LABEL), return_inverse=True)
    names, splits = np.unique(source.splits(), return_inverse=True)
    table = np.zeros((len(labels), len(names)), dtype=np.int64)
    np.add.at(table, (classes, splits), 1)
    # Thresholds come from a val split if there is one, and else from the training rows.
    setting = next((table[:, names == name] for name in ("val", TRAIN) if name in names), table)
    rare, named = setting.sum(1) < rows_needed(alpha), names != ""
    return {
        "splits": dict(zip(names[named].tolist(), table.sum(0)[named].tolist(), strict=True)),
        "classes": {
            str(label): {
                "n": int(row.sum()),
                "splits": dict(zip(names[named].tolist(), row[named].tolist(), strict=True)),
                "rare": bool(small),
            }
            for label, row, small in zip(labels.tolist(), table, rare, strict=True)
        },
        "rows_needed": rows_needed(alpha),
    }


def _judged(judged: Judgement, data: FeatureSet, seed: int) -> list[Finding]:
    density, ids = judged.density, judged.density.ids.numpy()
    everyone = _described(data.source)
    names, splits = np.unique(data.source.splits()[ids], return_inverse=True)
    first = names.tolist().index(TRAIN) if TRAIN in names else np.bincount(splits).argmax()
    copies, findings = find_copies(density, judged.kin, (splits - first) % len(names), seed), []

    def note(
        kind: str, row: int | np.integer, detail: str, other: int | None, score: float | None = None
    ) -> None:
        """`row` is among the density's, and `other` among the data's."""
        path, label, split = everyone[ids[row]]
        theirs, their_label, their_split = (None, None, None) if other is None else everyone[other]
        findings.append(
            Finding(kind, path, label, split, detail, theirs, their_label, their_split, score)
        )

    def copied(kind: str, pairs: Pairs, detail: str) -> None:
        for row, other, cosine in zip(
            *pairs.where(np.argsort(-pairs.cosines, kind="stable")), strict=True
        ):
            note(kind, row, detail, ids[other], float(cosine))

    leaks, clashes = copies.other_split, copies.other_label
    same = leaks.cosines >= _SAME_IMAGE
    copied("copy_across_splits", leaks.where(same), "Another split has the same image.")
    copied("alike_across_splits", leaks.where(~same), "Another split has an image very like it.")
    swap = judged.suspicion[clashes.rows] > judged.suspicion[clashes.queries]
    ones, others = np.where(swap, clashes[1::-1], clashes[:2])
    detail = "It has two labels, and this one fits it less well."
    copied("copy_across_labels", Pairs(ones, others, clashes.cosines), detail)
    lone = density.minor[density.classes]  # Such a label is often a slip of the hand.
    odd = (judged.familiarity < _ODD) | find_strays(
        density.space, density.rows, judged.kin, _LENIENCY
    )
    suspicion = np.where(lone, judged.suspicion.max(), judged.suspicion)
    doubted = np.flatnonzero((judged.doubted & ~odd) | lone)
    doubted = doubted[np.argsort(-suspicion[doubted], kind="stable")]
    if len(doubted):
        wanted = judged.likelier[doubted, None] == np.arange(len(judged.labels))
        x = Subset(without_patches(data.features), ids[doubted])
        for row, found in zip(
            doubted, supports(density, x, wanted, judged.labels, Paths.of(None), 1), strict=True
        ):
            ((label, (near,)),) = found.items()
            detail = f"It looks more like {label}."
            detail = "Hardly any other input has this label. " * bool(lone[row]) + detail
            note("wrong_label", row, detail, near.row, float(suspicion[row]))
    for row in sorted(np.flatnonzero(odd), key=judged.familiarity.__getitem__):
        note(
            "no_class",
            row,
            "It is unlike the others.",
            None,
            float(min(-judged.familiarity[row], 1e9)),
        )
    copied("copy", copies.plain, "It seems to be a copy.")
    return findings
