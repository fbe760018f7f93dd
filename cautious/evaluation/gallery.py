"""The report's gallery: a sample of the inputs, their sets, and the training images behind them."""

import io
import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from PIL import Image

from cautious._base.arrays import Subset, collect, to_numpy
from cautious.conformal.assessment import decision_codes
from cautious.conformal.levels import class_alphas
from cautious.evaluation.row_results import RowResults
from cautious.evaluation.slider import Notch
from cautious.features.decode import pixels
from cautious.features.feature_set import FeatureSet
from cautious.features.spec import Transform
from cautious.sources.archive import locate, locations_of
from cautious.sources.source import LABEL, Location

MAX_BYTES = 12_000_000
_CARDS, _LABELS, _SUPPORTS = 300, 8, 3
_CARD_SIDE, _SUPPORT_SIDE = 160, 56


def gallery(result: RowResults, data: FeatureSet, notches: Sequence[Notch]) -> dict[str, Any]:
    """Cards until `MAX_BYTES` are spent. `data` has the rows of `result`.

    A card's `decisions`, `covered` and `member` have one character for each notch.
    """
    model, rows = result.model, _sample(result)
    x = Subset(data.features, rows)
    batches = ((batch.p, batch.scored.scores) for batch in model.assess(x, result.alpha))
    p, scores = map(to_numpy, collect(batches, len(rows)))
    labels, strata = model.classes.tolist(), model.strata(result.alpha)
    alphas = (class_alphas(notch.alpha, model.classes) for notch in notches)
    levels = np.array([replace(strata, alphas=values).levels for values in alphas])
    likeliest = np.lexsort((-scores, -p))[:, :_LABELS]
    shown = np.zeros(p.shape, dtype=bool)
    np.put_along_axis(shown, likeliest, True, axis=1)
    shown &= p > levels.min(0)
    nearest = (
        [{}] * len(rows) if model.head.density is None else model.supports(x, shown, _SUPPORTS)
    )
    files = sorted(
        {row.path for found in nearest for near in found.values() for row in near if row.path}
    )
    places = dict(zip(files, locate(files), strict=True))
    source = data.source[rows]
    thumbnails: dict[int, list[str | None]] = {}
    cards, spent = [], 0
    for at, (row, path, location) in enumerate(
        zip(rows, source.paths(), locations_of(source), strict=True)
    ):
        members, truth = p[at] > levels, result.truth[row]
        sizes = members.sum(1)
        near = {
            number: nearest[at].get(labels[number], [])
            for number in likeliest[at]
            if shown[at, number]
        }
        card = {
            "row": int(row),
            "path": path,
            "image": _thumbnail(location, _CARD_SIDE),
            "truth": model.class_name(source.column(LABEL)[at]) if result.labelled else None,
            "novel": bool(result.novel[row]),
            "sizes": sizes.tolist(),
            "decisions": _digits(
                decision_codes(torch.from_numpy(sizes), torch.tensor(result.novel[row]))
            ),
            "covered": _digits(members[:, truth] & (truth >= 0)) if result.labelled else None,
            "labels": [
                {
                    "name": model.class_name(labels[number]),
                    "p": p[at, number],
                    "member": _digits(members[:, number]),
                    "supports": [one.row for one in found],
                }
                for number, found in near.items()
            ],
        }
        new = {
            one.row: [one.path, _thumbnail(places.get(one.path or ""), _SUPPORT_SIDE)]
            for found in near.values()
            for one in found
            if one.row not in thumbnails
        }
        # In a page, JSON's <, >, & and ' are escaped to six characters.
        text = json.dumps([card, new])
        if (spent := spent + len(text) + 5 * sum(map(text.count, "<>&'"))) > MAX_BYTES:
            break
        cards.append(card)
        thumbnails |= new
    return {"cards": sorted(cards, key=lambda card: card["row"]), "supports": thumbnails}


def _sample(result: RowResults) -> np.ndarray:
    """Rows of each decision, right and wrong, in turn, so that no filter comes up empty."""
    order = np.random.default_rng(0).permutation(len(result))
    kinds = (2 * result.decisions + result.covered)[order]
    queues = [order[kinds == kind][:_CARDS].tolist() for kind in np.unique(kinds)]
    return np.array(
        [row for turn in zip_longest(*queues) for row in turn if row is not None][:_CARDS]
    )


def thumbnail(location: Location | None, side: int) -> np.ndarray | None:
    """(side, side, 3) uint8 with the whole frame, or None if the image is not at hand."""
    white = (1.0, 1.0, 1.0)
    image = (
        None
        if location is None
        else pixels(location, Transform(side, side, "pad", 1, "bicubic", white, white))
    )
    return None if isinstance(image, str) else image


def _thumbnail(location: Location | None, side: int) -> str | None:
    if (image := thumbnail(location, side)) is None:
        return None
    Image.fromarray(image).save(content := io.BytesIO(), "WEBP", quality=65, method=2)
    return "data:image/webp;base64," + b64encode(content.getvalue()).decode()


def _digits(values: Any) -> str:
    return "".join(str(int(value)) for value in values.tolist())
