"""A desk over a folder. A model learns beside the person, until it can label the rest."""

from collections.abc import Callable, Iterator
from threading import Condition, Thread
from typing import Any

import numpy as np
import torch

from cautious._base.errors import cause
from cautious._base.labels import twins
from cautious.features.feature_set import FeatureSet
from cautious.model.model import Model
from cautious.serve.desk import Desk
from cautious.sources.archive import locations_of
from cautious.sources.source import Location
from cautious.use.journal import Entry, Item, Journal
from cautious.use.labelling import Folder, Known, Plan
from cautious.use.pilot import Ticket

_GROWTH = 0.03  # It learns again once the labels have grown by this share.
# Only a program outruns the model by so many labels, or by this share. It is slowed by so long.
_LEAD, _LEAD_SHARE, _BRAKE_SECONDS = 3, 0.06, 0.05


class Labelling(Desk):
    def __init__(
        self,
        journal: Journal,
        data: FeatureSet,
        folder: Folder,
        write: Callable[[Plan, Known], None],
    ) -> None:
        """`write` is called whenever the work is complete, also after a correction."""
        super().__init__(journal)
        self._data, self._folder, self._write = data, folder, write
        self._names, self._locations = data.source.names, locations_of(data.source)
        self._places = {name: row for row, name in enumerate(self._names)}
        self._ids: dict[int, int] = {}
        self._known: Known = {}
        for number, name, labelled, label in journal.read(
            "SELECT id, name, labelled, label FROM inputs"
        ):
            if (row := self._places.get(name)) is not None:
                self._ids[row] = number
                self._known |= {row: label} if labelled else {}
        self._plan, self._planned = folder.plan({}), Known()
        self._written: Known | None = None
        self._fault: str | None = None
        self._changed, self._pending, self._closing = Condition(), True, False
        self._thread = Thread(target=self._learn)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()

    @property
    def model(self) -> Model | None:
        return self._plan.model

    def queue(self, count: int) -> Iterator[int]:
        with self._changed:
            plan, known = self._plan, dict(self._known)
        for row in self._folder.queue(plan, known) if plan.left(known) else ():
            if row not in self._ids:
                features = np.asarray(self._data.features[np.array([row])])[0]
                entry = Entry(
                    self._names[row], {"answer": None}, features, Ticket(0, False, False), None
                )
                self._ids[row] = self.journal.record("label", self._data.backbone, [entry])[0] or 0
            yield self._ids[row]

    def next_for(self, reviewer: str) -> tuple[int | None, int | None]:
        with self._changed:
            if len(self._known) - len(self._planned) > max(_LEAD, _LEAD_SHARE * len(self._known)):
                self._changed.wait(_BRAKE_SECONDS)
        return (None, None) if self.progress()["done"] else super().next_for(reviewer)

    def progress(self) -> dict[str, Any]:
        with self._changed:
            counts = {"waiting": self._plan.left(self._known), "labelled": len(self._known)}
            done = self._written == self._known
        return counts | {"total": len(self._names), "done": done, "fault": self._fault}

    def picture(self, item: Item) -> Location | None:
        return self._locations[self._places[item.name]] if item.name in self._places else None

    def spelled(self, name: str) -> str:
        names = np.array(
            [*self.journal.label_names(), *map(str, getattr(self.model, "classes", ()))]
        )
        return twins(names.astype(str), np.array([name])).get(name, name)

    def set_label(
        self, number: int, label: str | None, labelled: bool, reviewer: str, replace: bool
    ) -> bool:
        with self._changed:
            if (item := self.journal.item(number)) is None or item.name not in self._places:
                return False
            self.journal.set_label(number, label, labelled, None, reviewer, replace)
            self._known.pop(row := self._places[item.name], None)
            self._known |= {row: label} if labelled else {}
            self._pending = True
            self._changed.notify_all()
        return True

    def _learn(self) -> None:
        torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # A core is the page's.
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                if self._closing:
                    return
                known, self._pending = dict(self._known), False
            try:
                self._advance(known)
                self._fault = None
            except Exception as error:  # The labels are safe, and the next one tries again.
                self._fault = cause(error)

    def _advance(self, known: Known) -> None:
        corrected = not self._planned.items() <= known.items()
        grown = len(known) > (1 + _GROWTH) * len(self._planned)
        if corrected or (grown and self._plan.left(known)):
            plan = self._folder.plan(known)
            with self._changed:
                if corrected or self._plan.left(self._known):  # Or the old one has just been met.
                    self._plan, self._planned = plan, known
                self._changed.notify_all()
        if not self._plan.left(known) and self._written != known:
            self._write(self._plan, known)
            self._written = known
