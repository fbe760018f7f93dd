"""The journal: decisions, the images that wait for a person, labels, and what steering has learned.

docs/formats.md describes it.
"""

import json
import sqlite3
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cautious._base.errors import CautiousError
from cautious.features.spec import BackboneSpec
from cautious.use.database import Database, one
from cautious.use.pilot import Ticket
from cautious.use.room import Room

DEFAULT_BYTES = 2 << 30
_WAITS, _COVERED = 1, 2  # Values of `waiting`. The second waits only if its copy loses its label.
_COPIES = "digest = ? AND (waiting OR labelled)"


class Entry(NamedTuple):
    name: str | None
    prediction: dict[str, Any]
    features: np.ndarray  # (n_features,) float16
    ticket: Ticket
    image: bytes | None  # With one, the input waits for a person.
    site: str | None = None
    digest: str | None = None  # Of its file.


class Item(NamedTuple):
    id: int
    name: str | None
    labelled: bool
    label: str | None
    reviewer: str
    turn: int | None  # Higher for a later label.
    features: np.ndarray
    image: bytes | None


class Labels(NamedTuple):
    """Labelled inputs, oldest first. Each is (n,), but for the (n, n_features) features."""

    features: np.ndarray
    labels: np.ndarray  # Texts, or None where no class fits.
    sampled: np.ndarray  # bool: audited at the chance that all inputs have
    paths: list[str]  # For `Journal.number_at`.
    sites: np.ndarray
    superseded: np.ndarray  # bool: a copy has a later label


class Conflict(CautiousError):
    """Another reviewer has labelled the input, or a copy of it."""

    def __init__(self, reviewer: str, label: str | None) -> None:
        given = "as of no class" if label is None else f"as “{label}”"
        super().__init__(f"{reviewer or 'Someone else'} has labelled this {given}.")
        self.reviewer, self.label = reviewer, label


class Journal(Database):
    """Threads can share it, and other processes can read it meanwhile."""

    def __init__(self, folder: Path, most_bytes: int = DEFAULT_BYTES) -> None:
        super().__init__(folder)
        self.room = Room(self, most_bytes)
        ((self.name,),) = self.read("SELECT name FROM journal")
        self._full = bool(self.state("journal").get("full"))

    def record(
        self, model: str, backbone: BackboneSpec | None, entries: list[Entry]
    ) -> list[int | None]:
        """The new inputs' ids; None for those that a full journal had no room for."""
        with self.writing() as db:
            spec = json.dumps(backbone and asdict(backbone))
            db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model, spec))
            ids = [self._insert(db, model, entry) for entry in entries]
            if self._full != (full := None in ids):
                _keep(db, "journal", {"full": full})
            self._full = full
        return ids

    def _insert(self, db: sqlite3.Connection, model: str, entry: Entry) -> int | None:
        name, prediction, features, ticket, image, site, digest = entry
        if one(db, f"SELECT 1 FROM inputs WHERE {_COPIES}", digest):  # A person sees it once.
            image, ticket = None, Ticket(ticket.chance, False, False)
        made, row = json.dumps(prediction), features.astype("<f2").tobytes()
        if not self.room.made(db, len(made) + len(row) + len(image or b""), ticket.audited):
            return None
        answer = None if prediction["answer"] is None else str(prediction["answer"])
        decided = time.time(), name, model, ticket.audited, image is not None, answer, made, row
        drawn = ticket.chance, ticket.sampled, ticket.mark and json.dumps(ticket.plain())
        number = db.execute(
            "INSERT INTO inputs (time, name, model, audited, waiting, answer, prediction, features,"
            " site, digest, chance, sampled, ticket) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)",
            (*decided, site, digest, *drawn),
        ).lastrowid
        if image is not None:
            db.execute("INSERT INTO images VALUES (?, ?)", (number, image))
        return number

    def set_label(
        self,
        number: int,
        label: str | None,
        labelled: bool = True,
        steer: Callable[[Ticket], dict[str, Any]] | None = None,
        reviewer: str = "",
        replace: bool = False,
    ) -> bool:
        """A `label` of None says that no class fits. If not `labelled`, the input waits again.
        `steer` takes the input's ticket, and gives the "steering" state to write with the label.

        Returns whether there is such an input, once the change is on the disk.
        """
        with self.writing(durable=True) as db:
            query = "SELECT labelled, label, audited, ticket, digest FROM inputs WHERE id = ?"
            if (found := db.execute(query, (number,)).fetchone()) is None:
                return False
            was_labelled, earlier, audited, ticket, digest = found
            for theirs in db.execute(
                f"SELECT reviewer, label FROM inputs WHERE labelled AND (id = ? OR {_COPIES}) "
                "ORDER BY turn DESC LIMIT 1",
                (number, digest if labelled else None),
            ).fetchall():
                if theirs[0] != reviewer and not replace:
                    if labelled and theirs[1] == label:
                        return True
                    raise Conflict(*theirs)
            forget = "DELETE FROM withdrawn WHERE input = ? AND label IS ?"
            if was_labelled:
                db.execute(forget, (number, earlier))
                db.execute("INSERT INTO withdrawn VALUES (?, ?)", (number, earlier))
            if labelled:
                db.execute(forget, (number, label))
            if labelled and audited:
                _keep(db, "journal", {"checked": one(db, "SELECT max(id) FROM inputs")})
            if ticket and steer and (was_labelled, earlier) != (labelled, label):
                _keep(db, "steering", steer(used := Ticket.of(json.loads(ticket))))
                ticket = json.dumps(used.plain())
            pictured = bool(one(db, "SELECT 1 FROM images WHERE input = ?", number))
            turn = 1 + (one(db, "SELECT max(turn) FROM inputs WHERE turn NOT NULL") or 0)
            change = label, labelled, ticket, reviewer, turn if labelled else None
            db.execute(
                "UPDATE inputs SET (label, labelled, ticket, reviewer, turn, waiting, shrinkable) "
                "= (?,?,?,?,?,?,?) WHERE id = ?",
                (*change, pictured and not labelled, pictured and labelled, number),
            )
            covered = one(db, f"SELECT 1 FROM inputs WHERE labelled AND {_COPIES}", digest)
            query = f"UPDATE inputs SET waiting = ? WHERE waiting AND {_COPIES}"
            db.execute(query, (_COVERED if covered else _WAITS, digest))
        return True

    def note_skip(self, number: int) -> bool:
        """Whether there is such an input."""
        with self.writing() as db:
            return (
                db.execute("UPDATE inputs SET skips = skips + 1 WHERE id = ?", [number]).rowcount
                > 0
            )

    def state(self, kind: str) -> dict[str, Any]:
        rows = self.read("SELECT key, value FROM state WHERE kind = ?", kind)
        return {key: json.loads(value) for key, value in rows}

    def keep(self, kind: str, values: dict[str, Any]) -> None:
        """Adds to the `state`."""
        with self.writing() as db:
            _keep(db, kind, values)

    def waiting(self, count: int) -> list[int]:
        """The ids of those that have waited longest."""
        query = "SELECT id FROM inputs WHERE labelled = 0 AND waiting = ? ORDER BY id LIMIT ?"
        return [number for (number,) in self.read(query, _WAITS, count)]

    def item(self, number: int) -> Item | None:
        return next(iter(self._items("id = ?", number)), None)

    def history(self, before: int, text: str, count: int) -> list[Item]:
        """Labels from `before` that turn, the latest first, with `text` in them or in the name."""
        about = "coalesce(name, '') || ' ' || coalesce(label, '') || ' ' || reviewer"
        condition = f"turn < ? AND instr(lower({about}), lower(?)) ORDER BY turn DESC LIMIT ?"
        return self._items(condition, before, text, count)

    def examples(self, label: str, count: int) -> list[Item]:
        return self._items("labelled AND label = ? ORDER BY turn DESC LIMIT ?", label, count)

    def number_at(self, path: str) -> int | None:
        """The input behind one of `Labels.paths`; None for any other path."""
        number = path.removeprefix(f"journal:{self.name}/")
        return int(number) if number != path and number.isdecimal() else None

    def label_names(self) -> list[str]:
        """In the order of their first use."""
        query = "SELECT label FROM inputs WHERE labelled AND label NOT NULL GROUP BY label"
        return [label for (label,) in self.read(f"{query} ORDER BY min(turn)")]

    def counts(self) -> dict[str, Any]:
        count = "(SELECT count(*) FROM inputs WHERE labelled = {})"
        waiting, labelled = count.format(f"0 AND waiting = {_WAITS}"), count.format(1)
        (row,) = self.read(f"SELECT {waiting}, {labelled}")
        return {"waiting": row[0], "labelled": row[1], "full": self._full}

    def recent(self, count: int) -> Labels:
        """The latest inputs, labelled or not."""
        return self._labels(self._rows("label FROM inputs ORDER BY id DESC LIMIT ?", count)[::-1])

    def labels(self, backbone: BackboneSpec | None) -> tuple[Labels, Labels, int]:
        """Of the inputs that went through `backbone`: the labels that hold, and those that were
        withdrawn. Also how many labelled inputs went through another.
        """
        specs = {name: json.loads(spec) for name, spec in self.read("SELECT * FROM models")}
        usable = {
            name
            for name, spec in specs.items()
            if backbone is None or backbone.same_as(BackboneSpec.from_json(spec) or backbone)
        }
        holding = self._rows("label FROM inputs WHERE labelled = 1 ORDER BY id")
        withdrawn = self._rows(
            "withdrawn.label FROM withdrawn JOIN inputs ON id = input ORDER BY id"
        )
        kept = [[row for row in rows if row[1] in usable] for rows in (holding, withdrawn)]
        return self._labels(kept[0]), self._labels(kept[1]), len(holding) - len(kept[0])

    def _rows(self, rest: str, *values: Any) -> list[Any]:
        columns = "id, model, coalesce(sampled, audited), features, site, digest, coalesce(turn, 0)"
        return self.read(f"SELECT {columns}, {rest}", *values)

    def _labels(self, rows: list[Any]) -> Labels:
        if len({len(row[3]) for row in rows}) > 1:
            raise CautiousError(f"{self.folder} has features of several widths; name the backbone.")
        ids, _, sampled, features, sites, digests, turns, labels = (
            [row[at] for row in rows] for at in range(8)
        )
        photos = [digest or row for digest, row in zip(digests, features, strict=True)]
        latest = {photos[at]: at for at in np.argsort(turns, kind="stable").tolist()}
        drawn = {photo for photo, chosen in zip(photos, sampled, strict=True) if chosen}
        return Labels(
            np.array([_row(row) for row in features]),
            np.array(labels, dtype=object),
            np.array([photo in drawn for photo in photos], dtype=bool),
            [f"journal:{self.name}/{number}" for number in ids],
            np.array([site or "" for site in sites], dtype=str),
            np.array([latest[photo] != at for at, photo in enumerate(photos)], dtype=bool),
        )

    def _items(self, condition: str, *values: Any) -> list[Item]:
        rows = self.read(
            "SELECT id, name, labelled, label, reviewer, turn, features, content FROM inputs "
            f"LEFT JOIN images ON input = id WHERE {condition}",
            *values,
        )
        return [Item._make([*row, _row(features), image]) for *row, features, image in rows]


def _keep(db: sqlite3.Connection, kind: str, values: dict[str, Any]) -> None:
    rows = [(kind, key, json.dumps(value)) for key, value in values.items()]
    db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", rows)


def _row(blob: bytes) -> np.ndarray:
    return np.frombuffer(blob, "<f2").copy()
