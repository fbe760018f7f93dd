"""Where people label: each gets a photo of their own, and nobody's label is lost."""

import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from unicodedata import normalize

import numpy as np

from cautious._base.errors import CautiousError
from cautious._base.labels import class_numbers, labels_like
from cautious.model.model import Model
from cautious.sources.source import Location
from cautious.use.journal import Item, Journal

MAX_LABEL_LENGTH = 200
_HOLD_SECONDS = 120  # An open page keeps asking, and so keeps its photo.
_SKIP_TURNS = 10  # A skipped photo comes back after so many others, and twice as many each time.
_REVIEWERS = 1000


@dataclass
class _Seat:
    held: int | None = None
    until: float = 0
    turn: int = 0
    skipped: dict[int, tuple[int, int]] = field(default_factory=dict)  # Its due turn and its wait.


class Desk(ABC):
    def __init__(self, journal: Journal) -> None:
        self.journal, self._lock = journal, Lock()
        self._seats: OrderedDict[str, _Seat] = OrderedDict()

    @property
    @abstractmethod
    def model(self) -> Model | None:
        """The one that suggests labels."""

    @abstractmethod
    def queue(self, count: int) -> Iterable[int]:
        """The ids of at least so many inputs that wait, if there are, from the first on."""

    @abstractmethod
    def progress(self) -> dict[str, Any]:
        """How many are `waiting`, and whatever else the page should say."""

    def picture(self, item: Item) -> Location | None:
        return item.image

    def next_for(self, reviewer: str) -> tuple[int | None, int | None]:
        """The input that this reviewer is to label, and the one that is likely to follow."""
        with self._lock:
            seat, now = self._seat(reviewer), time.monotonic()
            taken = {
                one.held for one in self._seats.values() if one.until > now and one is not seat
            }
            free: list[int | None] = [] if seat.held in taken | {None} else [seat.held]
            later: list[int] = []
            for number in self.queue(len(taken) + len(seat.skipped) + 2):
                if number not in taken and number not in free:
                    due = seat.skipped.get(number, (0, 0))[0] <= seat.turn
                    (free if due else later).append(number)
                if len(free) == 2:
                    break
            later.sort(key=seat.skipped.__getitem__)
            seat.held, following = [*free, *later, None, None][:2]
            seat.until = now + _HOLD_SECONDS
            return seat.held, following

    def hold(self, reviewer: str) -> None:
        """Keeps the reviewer's photo theirs."""
        with self._lock:
            self._seat(reviewer).until = time.monotonic() + _HOLD_SECONDS

    def skip(self, number: int, reviewer: str) -> bool:
        """Whether there is such an input."""
        if not self.journal.note_skip(number):
            return False
        with self._lock:
            seat = self._seat(reviewer)
            wait, seat.turn = 2 * seat.skipped.get(number, (0, _SKIP_TURNS // 2))[1], seat.turn + 1
            seat.skipped[number], seat.held = (seat.turn + wait, wait), None
        return True

    def label(
        self, number: int, label: str | int | None, reviewer: str = "", replace: bool = False
    ) -> dict[str, Any] | None:
        """None if there is no such input. A `label` of None says that no class fits."""
        classes = np.array([], dtype=str) if self.model is None else self.model.classes
        if label is not None:
            if class_numbers(classes, [name := str(label)])[0] < 0:
                name = self.spelled(" ".join(normalize("NFC", name).split()))
                if not 0 < len(name) <= MAX_LABEL_LENGTH or not name.isprintable():
                    raise CautiousError(
                        f"a label has 1 to {MAX_LABEL_LENGTH} printable characters; send null if "
                        "no class fits."
                    )
            label = labels_like(classes, np.array([name])).tolist()[0]
        if not self.set_label(
            number, None if label is None else str(label), True, reviewer, replace
        ):
            return None
        with self._lock:
            self._seat(reviewer).turn += 1
            for seat in self._seats.values():
                seat.skipped.pop(number, None)
                seat.held = None if seat.held == number else seat.held
        new = label is not None and class_numbers(classes, [label])[0] < 0
        return {"id": number, "label": label, "new_class": bool(new)}

    def withdraw(self, number: int, reviewer: str = "") -> bool:
        """Whether there is such an input. It is the reviewer's again, unless it never waited."""
        if not self.set_label(number, None, False, reviewer, False):
            return False
        item = self.journal.item(number)
        with self._lock:
            self._seat(reviewer).held = number if item and self.picture(item) else None
        self.hold(reviewer)
        return True

    def spelled(self, name: str) -> str:
        """For a label that is no class of the model."""
        return name

    @abstractmethod
    def set_label(
        self, number: int, label: str | None, labelled: bool, reviewer: str, replace: bool
    ) -> bool:
        """As `Journal.set_label`."""

    def _seat(self, reviewer: str) -> _Seat:
        self._seats[reviewer] = seat = self._seats.pop(reviewer, None) or _Seat()
        if len(self._seats) > _REVIEWERS:
            self._seats.popitem(last=False)
        return seat
