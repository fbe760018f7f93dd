"""Keeping a journal to its size. No label and no input that waits is ever dropped."""

import sqlite3

from cautious.features.thumbnails import compact
from cautious.use.database import Database, one

# Shares of the size. The rest is for the write-ahead log, and for labels.
_INPUTS, _AUDITS = 0.8, 0.86
_RECENT = 0.08  # An answered input keeps its id for as long as the later ones fit into this share.
_SMALL_SIDE = 192
_ANSWERED = """DELETE FROM inputs WHERE id IN (
    SELECT id FROM inputs INDEXED BY kinds WHERE labelled = 0 AND waiting = 0
    AND id <= (SELECT max(id) FROM inputs) - ? AND id NOT IN (SELECT input FROM withdrawn)
    ORDER BY id LIMIT 4)"""


class Room:
    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._bytes = database, most_bytes
        with database.writing() as db:
            self._page = one(db, "PRAGMA page_size")
            db.execute(f"PRAGMA wal_autocheckpoint = {min(1000, most_bytes // self._page // 25)}")
            db.execute(f"PRAGMA journal_size_limit = {min(8 << 20, most_bytes // 20)}")

    def made(self, db: sqlite3.Connection, size: int, audited: bool) -> bool:
        """Whether so many more bytes fit, once a little has been freed. Audits have a reserve."""
        for _ in range(16):
            if self._used(db) + size <= _INPUTS * self._bytes or not self._free(db):
                break
        return self._used(db) + size <= (_AUDITS if audited else _INPUTS) * self._bytes

    def fit(self) -> None:
        """For a journal that was written under a larger size: it gives back what it can."""
        with self._database.writing() as db:
            if one(db, "PRAGMA page_count") * self._page <= 0.9 * self._bytes:
                return
            while self._used(db) > _INPUTS * self._bytes and self._free(db):
                db.commit()
            db.commit()
            if one(db, "PRAGMA freelist_count") * 20 > one(db, "PRAGMA page_count"):
                db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _free(self, db: sqlite3.Connection) -> bool:
        """Old answered inputs go. Then labelled ones keep only a small image, for an undo."""
        row = one(db, "SELECT length(features) + length(prediction) FROM inputs ORDER BY id DESC")
        if row is not None and db.execute(_ANSWERED, [_RECENT * self._bytes // row]).rowcount:
            return True
        if (number := one(db, "SELECT id FROM inputs WHERE shrinkable ORDER BY turn")) is None:
            return False
        small = compact(one(db, "SELECT content FROM images WHERE input = ?", number), _SMALL_SIDE)
        db.execute("UPDATE images SET content = ? WHERE input = ?", (small, number))
        db.execute("UPDATE inputs SET shrinkable = 0 WHERE id = ?", [number])
        return True

    def _used(self, db: sqlite3.Connection) -> int:
        return (one(db, "PRAGMA page_count") - one(db, "PRAGMA freelist_count")) * self._page
