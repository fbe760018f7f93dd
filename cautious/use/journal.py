"""The journal: decisions, the images that wait for a person, labels, and what steering has learned.

docs/formats.md describes it.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from cautious._base.errors import CautiousError, cause
from cautious.features.spec import BackboneSpec
from cautious.sources.folder import is_clutter
from cautious.use.pilot import Ticket

VERSION = 2
DEFAULT_BYTES = 2 << 30
_FILE, _APPLICATION = "journal.sqlite", 0x63617574
_SCHEMA = f"""
CREATE TABLE journal (name TEXT NOT NULL);
CREATE TABLE models (id TEXT PRIMARY KEY, backbone TEXT NOT NULL);
CREATE TABLE inputs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, name TEXT, model TEXT NOT NULL,
    audited INTEGER NOT NULL, waiting INTEGER NOT NULL, labelled INTEGER NOT NULL DEFAULT 0,
    answer TEXT, label TEXT, prediction TEXT NOT NULL, features BLOB NOT NULL
);
CREATE TABLE images (input INTEGER PRIMARY KEY REFERENCES inputs ON DELETE CASCADE, content BLOB);
CREATE TABLE withdrawn (input INTEGER REFERENCES inputs, label TEXT, PRIMARY KEY (input, label));
CREATE INDEX kinds ON inputs (labelled, waiting, id);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
"""
_TO_VERSION_2 = (
    "ALTER TABLE inputs ADD site TEXT",
    "ALTER TABLE inputs ADD chance REAL",
    "ALTER TABLE inputs ADD sampled INTEGER",
    "ALTER TABLE inputs ADD ticket TEXT",
    "CREATE TABLE state (kind TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, key))",
    "CREATE INDEX audits ON inputs (labelled, id) WHERE audited",
    "PRAGMA user_version = 2",
)
_CHANCE = "coalesce(chance, 0.05)"  # Version 1 kept none, and this was the default.
_LATEST_AUDITS = 5000
# What goes when the journal is full, in this order. No label ever does. Reviewers work from the
# oldest input on, so of those that wait, the newest go.
_UNLABELLED = """DELETE FROM inputs WHERE id IN (
    SELECT id FROM inputs INDEXED BY kinds WHERE labelled = 0 AND waiting = {}
    AND id NOT IN (SELECT input FROM withdrawn) ORDER BY id {} LIMIT 4)"""
_REVIEWED_IMAGES = """DELETE FROM images WHERE input IN (
    SELECT id FROM images CROSS JOIN inputs ON id = input WHERE labelled ORDER BY input LIMIT 4)"""
_DROPS = _UNLABELLED.format(0, "ASC"), _REVIEWED_IMAGES, _UNLABELLED.format(1, "DESC")


class Entry(NamedTuple):
    name: str | None
    prediction: dict[str, Any]
    features: np.ndarray  # (n_features,) float16
    ticket: Ticket
    image: bytes | None  # With one, the input waits for a person.
    site: str | None = None


class Audit(NamedTuple):
    id: int
    site: str | None
    chance: float
    answer: str | None
    label: str | None
    labels: list[str]  # Its set.


class Item(NamedTuple):
    id: int
    name: str | None
    features: np.ndarray
    image: bytes | None


class Labels(NamedTuple):
    """Labelled inputs, oldest first. Each is (n,), but for the (n, n_features) features."""

    features: np.ndarray
    labels: np.ndarray  # Texts, or None where no class fits.
    sampled: np.ndarray  # bool: audited at the chance that all inputs have
    paths: list[str]  # For `Journal.image_at`.
    sites: np.ndarray


def is_journal(folder: Path) -> bool:
    return (folder / _FILE).is_file()


class Journal:
    """Threads can share it, and other processes can read it meanwhile."""

    def __init__(self, folder: Path, most_bytes: int = DEFAULT_BYTES) -> None:
        """An empty or missing `folder` becomes a journal."""
        self.folder, self._lock, self._full = folder, Lock(), False
        if (
            not is_journal(folder)
            and folder.exists()
            and not (folder.is_dir() and all(is_clutter(entry.name) for entry in folder.iterdir()))
        ):
            raise CautiousError(f"{folder} exists and is no journal; choose another --journal.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._faults():
            self._db = sqlite3.connect(folder / _FILE, 30, check_same_thread=False)
            self._open()
            self.name = str(self._one("SELECT name FROM journal"))
            self._full = bool(self.state("journal").get("full"))
            # The rest of the size is for the write-ahead log, and for a batch before room is made.
            self._most_pages = int(0.8 * most_bytes) // self._one("PRAGMA page_size")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {min(1000, self._most_pages // 20)}")
            self._db.execute(f"PRAGMA journal_size_limit = {min(8 << 20, most_bytes // 20)}")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def record(self, model: str, backbone: BackboneSpec, entries: list[Entry]) -> list[int | None]:
        """The new inputs' ids; None for those that a full journal had no room for."""
        ids = []
        with self._writing(durable=False) as db:
            spec = json.dumps(asdict(backbone))
            db.execute("INSERT OR IGNORE INTO models VALUES (?, ?)", (model, spec))
            for name, prediction, features, ticket, image, site in entries:
                answer = None if prediction["answer"] is None else str(prediction["answer"])
                row = time.time(), name, model, ticket.audited, image is not None, answer
                drawn = (
                    site,
                    ticket.chance,
                    ticket.sampled,
                    ticket.mark and json.dumps(ticket.plain()),
                )
                number = db.execute(
                    "INSERT INTO inputs (time, name, model, audited, waiting, answer, prediction, "
                    "features, site, chance, sampled, ticket) VALUES (?,?,?,?,?,?,?,?,?,?,?,?)",
                    (*row, json.dumps(prediction), features.astype("<f2").tobytes(), *drawn),
                ).lastrowid
                if image is not None:
                    db.execute("INSERT INTO images VALUES (?, ?)", (number, image))
                ids.append(int(number or 0))
            for drop in _DROPS:
                while self._pages() > self._most_pages and db.execute(drop).rowcount:
                    pass
            kept = {at for (at,) in db.execute("SELECT id FROM inputs WHERE id >= ?", ids[:1])}
            if self._full != (full := len(kept) < len(ids)):
                _keep(db, "journal", {"full": full})
            self._full = full
        return [number if number in kept else None for number in ids]

    def set_label(
        self,
        number: int,
        label: str | None,
        labelled: bool = True,
        steer: Callable[[Ticket], dict[str, Any]] | None = None,
    ) -> bool:
        """A `label` of None says that no class fits. If not `labelled`, the input waits again.
        `steer` takes the input's ticket, and gives the "steering" state to write with the label.

        Returns whether there is such an input, once the change is on the disk.
        """
        with self._writing(durable=True) as db:
            query = "SELECT labelled, label, audited, ticket FROM inputs WHERE id = ?"
            if (found := db.execute(query, (number,)).fetchone()) is None:
                return False
            was_labelled, earlier, audited, ticket = found
            if was_labelled:
                db.execute(
                    "DELETE FROM withdrawn WHERE input = ? AND label IS ?", (number, earlier)
                )
                db.execute("INSERT INTO withdrawn VALUES (?, ?)", (number, earlier))
            if labelled:
                db.execute("DELETE FROM withdrawn WHERE input = ? AND label IS ?", (number, label))
            if labelled and audited:
                _keep(db, "journal", {"checked": self._one("SELECT max(id) FROM inputs")})
            if ticket and steer and (was_labelled, earlier) != (labelled, label):
                _keep(db, "steering", steer(used := Ticket.of(json.loads(ticket))))
                ticket = json.dumps(used.plain())
            db.execute(
                "UPDATE inputs SET label = ?1, labelled = ?2, ticket = ?4, waiting = NOT ?2 AND "
                "EXISTS (SELECT 1 FROM images WHERE input = ?3) WHERE id = ?3",
                (label, labelled, number, ticket),
            )
        return True

    def state(self, kind: str) -> dict[str, Any]:
        rows = self._all("SELECT key, value FROM state WHERE kind = ?", kind)
        return {key: json.loads(value) for key, value in rows}

    def keep(self, kind: str, values: dict[str, Any]) -> None:
        """Adds to the `state`."""
        with self._writing(durable=False) as db:
            _keep(db, kind, values)

    def waiting(self, number: int | None = None) -> Item | None:
        """The input that has waited longest, or the one with this id if it waits."""
        rows = self._all(
            "SELECT id, name, features, content FROM inputs LEFT JOIN images ON input = id "
            "WHERE labelled = 0 AND waiting = 1 AND id BETWEEN ? AND ? ORDER BY id LIMIT 1",
            *((0, 2**63 - 1) if number is None else (number, number)),
        )
        return next((Item(at, name, _row(blob), image) for at, name, blob, image in rows), None)

    def image_at(self, path: str) -> bytes | None:
        """The image behind one of `Labels.paths`, if it is still here."""
        number = path.removeprefix(f"journal:{self.name}/")
        if number == path:
            return None
        rows = self._all("SELECT content FROM images WHERE input = ?", number)
        return rows[0][0] if rows else None

    def label_names(self) -> list[str]:
        rows = self._all("SELECT DISTINCT label FROM inputs WHERE labelled = 1 AND label NOT NULL")
        return [label for (label,) in rows]

    def counts(self) -> dict[str, Any]:
        with self._lock, self._faults():
            labelled = self._one("SELECT count(*) FROM inputs WHERE labelled = 1")
            waiting = self._one("SELECT count(*) FROM inputs WHERE labelled = 0 AND waiting = 1")
        return {"waiting": waiting, "labelled": labelled, "full": self._full}

    def audit(self, model: str | None = None) -> tuple[int, int, float, float]:
        """How many audited answers have a label, and how many are wrong; by one model or by any.
        Also the share that is wrong given their chances, and how many equal audits they are worth.

        An input that came several times counts once.
        """
        ((answers, wrong, weight, errors, squares),) = self._all(
            "SELECT count(*), total(wrong), total(w), total(w * wrong), total(w * w) FROM ("
            f"SELECT max(label IS NOT answer) AS wrong, 1 / {_CHANCE} AS w FROM inputs "
            "WHERE labelled = 1 AND audited AND answer NOT NULL AND model = coalesce(?, model) "
            "GROUP BY features)",
            model,
        )
        return answers, int(wrong), errors / (weight or 1), weight**2 / (squares or 1)

    def latest_audits(self, model: str) -> list[Audit]:
        """Those with a label, the latest first. An input that came several times counts once."""
        rows = self._all(
            f"SELECT max(id), site, {_CHANCE}, answer, label, prediction FROM (SELECT * "
            "FROM inputs WHERE labelled = 1 AND audited AND model = ? ORDER BY id DESC LIMIT ?) "
            "GROUP BY features, site ORDER BY 1 DESC",
            model,
            _LATEST_AUDITS,
        )
        return [
            Audit._make([*row, list(map(str, json.loads(made)["labels"]))]) for *row, made in rows
        ]

    def unchecked(self) -> int:
        """How many audits have been drawn since one last got a label."""
        since = self.state("journal").get("checked", 0)
        return self._all(
            "SELECT count(*) FROM inputs WHERE labelled = 0 AND audited AND id > ?", since
        )[0][0]

    def labels(self, backbone: BackboneSpec | None) -> tuple[Labels, Labels, int]:
        """Of the inputs that went through `backbone`: the labels that hold, and those that were
        withdrawn. Also how many labelled inputs went through another.
        """
        specs = {name: json.loads(spec) for name, spec in self._all("SELECT * FROM models")}
        usable = {
            name
            for name, spec in specs.items()
            if backbone is None or backbone.same_as(BackboneSpec.from_json(spec) or backbone)
        }
        holding, withdrawn = (
            self._all(
                f"SELECT id, model, coalesce(sampled, audited), features, site, {rest} ORDER BY id"
            )
            for rest in (
                "label FROM inputs WHERE labelled = 1",
                "withdrawn.label FROM withdrawn JOIN inputs ON id = input",
            )
        )
        kept = [[row for row in rows if row[1] in usable] for rows in (holding, withdrawn)]
        return self._labels(kept[0]), self._labels(kept[1]), len(holding) - len(kept[0])

    def _labels(self, rows: list[Any]) -> Labels:
        if len({len(row[3]) for row in rows}) > 1:
            raise CautiousError(f"{self.folder} has features of several widths; name the backbone.")
        return Labels(
            np.array([_row(row[3]) for row in rows]),
            np.array([row[5] for row in rows], dtype=object),
            np.array([row[2] for row in rows], dtype=bool),
            [f"journal:{self.name}/{row[0]}" for row in rows],
            np.array([row[4] or "" for row in rows], dtype=str),
        )

    def _open(self) -> None:
        db = self._db
        db.execute("PRAGMA trusted_schema = OFF")
        if not self._one("SELECT count(*) FROM sqlite_master"):
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(
                f"BEGIN; {_SCHEMA} INSERT INTO journal VALUES ('{uuid4().hex}'); COMMIT;"
            )
        if self._one("PRAGMA application_id") != _APPLICATION:
            raise CautiousError(f"{self.folder} is no journal from cautious; check the path.")
        if (version := self._one("PRAGMA user_version")) > VERSION:
            raise CautiousError(
                f"{self.folder} has format version {version}, and this release reads up to "
                f"{VERSION}; upgrade cautious."
            )
        if version == 1:
            with db:
                db.execute("BEGIN IMMEDIATE")  # Another process may have been faster.
                for statement in _TO_VERSION_2 * (self._one("PRAGMA user_version") == 1):
                    db.execute(statement)
        db.execute("PRAGMA foreign_keys = ON")

    def _pages(self) -> int:
        return self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def _all(self, query: str, *values: Any) -> list[Any]:
        with self._lock, self._faults():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self, durable: bool) -> Iterator[sqlite3.Connection]:
        """One transaction. It survives a kill, and if `durable` also a power cut."""
        with self._lock, self._faults():
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                yield self._db

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise JournalError(
                f"the journal {self.folder} cannot be used ({cause(error)}); check its disk, or "
                "restore it."
            ) from error


class JournalError(CautiousError):
    """Its file is damaged, or its disk is full."""


def _keep(db: sqlite3.Connection, kind: str, values: dict[str, Any]) -> None:
    rows = [(kind, key, json.dumps(value)) for key, value in values.items()]
    db.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", rows)


def _row(blob: bytes) -> np.ndarray:
    return np.frombuffer(blob, "<f2").copy()
