"""What the review page shows. Nothing in it tells an audited input from any other."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np

from cautious._base.labels import class_numbers
from cautious.features.thumbnails import address
from cautious.model.model import Model
from cautious.serve.desk import Desk
from cautious.sources.archive import locate
from cautious.use.journal import Item

_LIKELIEST, _KEYS, _PHOTOS, _PAGE = 5, 9, 3, 24
_IMAGE_SIDE, _PHOTO_SIDE = 1024, 160


class Review:
    """While a person looks at one photo, the pictures for the next are made."""

    def __init__(self, desk: Desk) -> None:
        self._desk, self._ahead = desk, ThreadPoolExecutor(1)
        self._preparing: Future[Any] = self._ahead.submit(int)
        self._large, self._small = lru_cache(32)(self._picture), lru_cache(2048)(self._picture)

    def next_item(self, reviewer: str) -> dict[str, Any] | None:
        number, following = self._desk.next_for(reviewer)
        found = None if number is None else self.item(number)
        if found and found["image"] and following is not None and self._preparing.done():
            self._preparing = self._ahead.submit(self.item, following)
        return found

    def item(self, number: int) -> dict[str, Any] | None:
        """With its likeliest labels, and then the classes that reviewers have added."""
        if (item := self._desk.journal.item(number)) is None:
            return None
        model, image = self._desk.model, self._large(item.id, _IMAGE_SIDE)
        # Another backbone may have made its features.
        fits = model is not None and len(item.features) == model.schema.given_width
        candidates = (
            self._likeliest(model, item.features[None], bool(image)) if model and fits else []
        )
        for label in self._added(model)[len(candidates) - _KEYS :]:
            examples = self._desk.journal.examples(label, _PHOTOS)
            candidates.append(self._candidate(None, label, [one.id for one in examples]))
        shown = {"id": item.id, "name": item.name, "image": image, "candidates": candidates}
        if model and model.patches and fits and image:
            heat = model.gather(item.features[None], lambda batch: batch.scored.heat)[0]
            shown["heat"] = address(self._desk.picture(item), _IMAGE_SIDE, "JPEG", heat)
        return shown | _verdict(item)

    def history(self, before: int, text: str) -> list[dict[str, Any]]:
        return [
            {"id": one.id, "name": one.name, "image": self._small(one.id, _PHOTO_SIDE)}
            | _verdict(one)
            for one in self._desk.journal.history(before, text, _PAGE)
        ]

    def labels(self) -> list[dict[str, str]]:
        """The model's classes, and then those that reviewers have added since."""
        model = self._desk.model
        classes = [] if model is None else model.classes.tolist()
        return [_named(model, label) for label in [*classes, *self._added(model)]]

    def _added(self, model: Model | None) -> list[str]:
        names = self._desk.journal.label_names()
        numbers = class_numbers(np.array([]) if model is None else model.classes, names)
        return [name for name, number in zip(names, numbers, strict=True) if number < 0]

    def _likeliest(self, model: Model, x: np.ndarray, pictured: bool) -> list[dict[str, Any]]:
        evidence = model.gather(x, lambda batch: batch.scored.evidence)[0]
        best = np.argsort(-evidence, kind="stable")[:_LIKELIEST]
        wanted = np.isin(np.arange(len(evidence)), best)[None]
        pictured = pictured and model.head.density is not None
        near = model.supports(x, wanted, _PHOTOS)[0] if pictured else {}
        return [
            self._candidate(model, label, [one.path for one in near.get(label, ()) if one.path])
            for label in model.classes[best].tolist()
        ]

    def _candidate(self, model: Model | None, label: Any, photos: list[Any]) -> dict[str, Any]:
        made = (self._small(photo, _PHOTO_SIDE) for photo in photos)
        return _named(model, label) | {"photos": list(filter(None, made))}

    def _picture(self, photo: int | str, side: int) -> str | None:
        """For an input's id, or a training row's path."""
        journal, kind = self._desk.journal, "JPEG" if side == _IMAGE_SIDE else "WEBP"
        if (number := photo if isinstance(photo, int) else journal.number_at(photo)) is None:
            return address(locate([str(photo)])[0], side, kind)
        item = journal.item(number)
        return item and address(self._desk.picture(item), side, kind)


def _verdict(item: Item) -> dict[str, Any]:
    given = {"label": item.label, "reviewer": item.reviewer, "turn": item.turn}
    return given if item.labelled else {}


def _named(model: Model | None, label: Any) -> dict[str, Any]:
    return {"label": str(label), "name": str(label) if model is None else model.class_name(label)}
