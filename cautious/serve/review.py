"""What the review page shows. Nothing in it tells an audited input from any other."""

from typing import Any

import numpy as np

from cautious._base.labels import class_numbers
from cautious.evaluation.thumbnails import address
from cautious.model.model import Model
from cautious.sources.archive import locate
from cautious.use.journal import Journal

_CANDIDATES, _PHOTOS = 5, 3
_IMAGE_SIDE, _PHOTO_SIDE = 1024, 160


def next_item(model: Model, journal: Journal, number: int | None = None) -> dict[str, Any] | None:
    """The input that has waited longest, or the one with this id, and its likeliest labels."""
    if (item := journal.waiting(number)) is None:
        return None
    fits = len(item.features) == model.schema.width  # Another backbone may have made them.
    return {
        "id": item.id,
        "name": item.name,
        "image": address(item.image, _IMAGE_SIDE, "JPEG"),
        "candidates": _candidates(model, journal, item.features[None]) if fits else [],
    }


def all_labels(model: Model, journal: Journal) -> list[dict[str, str]]:
    """The model's classes, and then those that reviewers have added since."""
    added = [name for name in journal.label_names() if class_numbers(model.classes, [name])[0] < 0]
    return [_named(model, label) for label in [*model.classes.tolist(), *added]]


def _candidates(model: Model, journal: Journal, x: np.ndarray) -> list[dict[str, Any]]:
    evidence = model.gather(x, lambda batch: batch.scored.evidence)[0]
    best = np.argsort(-evidence, kind="stable")[:_CANDIDATES]
    wanted = np.isin(np.arange(len(evidence)), best)[None]
    near = {} if model.head.density is None else model.supports(x, wanted, _PHOTOS)[0]

    def photos(label: Any) -> list[str]:
        paths = [one.path for one in near.get(label, ()) if one.path]
        places = (
            journal.image_at(path) or place
            for path, place in zip(paths, locate(paths), strict=True)
        )
        return list(filter(None, (address(place, _PHOTO_SIDE) for place in places)))

    return [
        _named(model, label) | {"photos": photos(label)} for label in model.classes[best].tolist()
    ]


def _named(model: Model, label: Any) -> dict[str, Any]:
    return {"label": str(label), "name": model.class_name(label)}
