"""The journal's SQLite file: its tables, their versions, and its transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

from cautious._base.errors import CautiousError, cause
from cautious._base.files import changing
from cautious.sources.folder import is_clutter

VERSION = 2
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
_TO_VERSION_2 = """
ALTER TABLE inputs ADD site TEXT;
ALTER TABLE inputs ADD chance REAL;
ALTER TABLE inputs ADD sampled INTEGER;
ALTER TABLE inputs ADD ticket TEXT;
ALTER TABLE inputs ADD digest TEXT;
ALTER TABLE inputs ADD reviewer TEXT NOT NULL DEFAULT '';
ALTER TABLE inputs ADD turn INTEGER;
ALTER TABLE inputs ADD skips INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inputs ADD shrinkable INTEGER NOT NULL DEFAULT 0;
UPDATE inputs SET turn = id, shrinkable = id IN (SELECT input FROM images) WHERE labelled;
CREATE TABLE state (kind TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (kind, key));
CREATE INDEX audits ON inputs (labelled, id, skips) WHERE audited;
CREATE INDEX copies ON inputs (digest) WHERE waiting OR labelled;
CREATE INDEX turns ON inputs (turn) WHERE turn NOT NULL;
CREATE INDEX names ON inputs (label, turn) WHERE labelled;
CREATE INDEX whole ON inputs (turn) WHERE shrinkable;
PRAGMA user_version = 2;
"""


class JournalError(CautiousError):
    """Its file is damaged, or its disk is full."""


def is_journal(folder: Path) -> bool:
    return (folder / _FILE).is_file()


class Database:
    """Writes take turns. A read waits for no write, and holds up none."""

    def __init__(self, folder: Path) -> None:
        """An empty or missing `folder` becomes a journal."""
        self.folder, self._lock = folder, Lock()
        names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
        if not is_journal(folder) and (folder.is_file() or not all(map(is_clutter, names))):
            raise CautiousError(f"{folder} exists and is no journal; choose another --journal.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with changing(folder / _FILE), self._faults():
            self._db = self._connect("rwc")
            self._open()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._faults(), closing(self._connect("rw")) as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def writing(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. It survives a kill, and if `durable` also a power cut."""
        with self._lock, self._faults():
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._db:
                yield self._db

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{(self.folder / _FILE).absolute().as_uri()}?mode={mode}"
        db = sqlite3.connect(address, timeout=30, check_same_thread=False, uri=True)
        db.execute("PRAGMA trusted_schema = OFF")
        return db

    def _open(self) -> None:
        db = self._db
        if not one(db, "SELECT count(*) FROM sqlite_master"):
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(
                f"BEGIN; {_SCHEMA} INSERT INTO journal VALUES ('{uuid4().hex}'); COMMIT;"
            )
        if one(db, "PRAGMA application_id") != _APPLICATION:
            raise CautiousError(f"{self.folder} is no journal from cautious; check the path.")
        if (version := one(db, "PRAGMA user_version")) > VERSION:
            raise CautiousError(
                f"{self.folder} has format version {version}, and this release reads up to "
                f"{VERSION}; upgrade cautious."
            )
        if version == 1:
            db.executescript(f"BEGIN IMMEDIATE; {_TO_VERSION_2} COMMIT;")
        db.execute("PRAGMA foreign_keys = ON")

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise JournalError(
                f"the journal {self.folder} cannot be used ({cause(error)}); check its disk, or "
                "restore it."
            ) from error


def one(db: sqlite3.Connection, query: str, *values: Any) -> Any:
    """The first value of the first row; None if there is none."""
    return next(iter(db.execute(query, values).fetchone() or ()), None)
