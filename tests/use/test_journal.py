import io
import shutil
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from random import Random

import numpy as np
import pytest
from PIL import Image

from cautious import CautiousError, load
from cautious.use import audits, database
from cautious.use.journal import Entry, Journal
from cautious.use.pilot import Pilot, Ticket
from tests.conftest import ROOT
from tests.running import FORKS


def entry(number, waits):
    image = np.random.default_rng(number).bytes(20_000) if waits else None
    return Entry(
        None, {"answer": None}, np.full(2048, number, np.float16), Ticket(0, False, False), image
    )


def test_a_full_journal_keeps_its_size_its_labels_and_its_oldest_cases(model_path, tmp_path):
    spec = load(model_path).backbone_
    with closing(Journal(tmp_path / "j", 2 << 20)) as journal:
        for number in range(900):
            (at,) = journal.record("m", spec, [entry(number, number % 3 == 0)])
            if number % 30 == 0 and number < 300 and at is not None:
                journal.set_label(at, str(number))
            assert sum(file.stat().st_size for file in (tmp_path / "j").iterdir()) <= 2 << 20
        holding = journal.labels(spec)[0]
        assert holding.labels.astype(int).tolist() == holding.features[:, 0].tolist()
        assert holding.labels.tolist()[:7] == list(map(str, range(0, 210, 30)))
        assert journal.item(*journal.waiting(1)).features[0] == 3
        assert journal.record("m", spec, [entry(0, True)] * 9)[-1] is None
        assert journal.counts()["full"]


@pytest.mark.parametrize("version", range(1, database.VERSION + 1))
def test_a_saved_journal_opens_whole_and_goes_on(version, model_path, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved" / f"v{version}" / "journal", tmp_path / "j")
    with closing(Journal(folder)) as journal:
        holding, withdrawn, _ = journal.labels(None)
        rows = list(zip(holding.labels, holding.sampled, holding.sites, strict=True))
        assert rows == [("cat", True, ""), ("été", False, ""), (None, True, "north")][: version + 1]
        assert (withdrawn.labels.tolist(), holding.features.shape[1]) == (["dog"], 64)
        assert (journal.item(*journal.waiting(1)).name, audits.totals(journal)[:2]) == (
            "3.png",
            (version, version - 1),
        )
        assert len(Pilot(0.05, Random(), True, journal.state("steering"))._bearings) == version - 1
        (number,) = journal.record("new", load(model_path).backbone_, [entry(0, True)])
        assert journal.set_label(number, "cat")


def test_what_is_no_usable_journal_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CautiousError, match="is no journal"):
        Journal(tmp_path)
    Journal(tmp_path / "j").close()
    with closing(sqlite3.connect(file := tmp_path / "j" / "journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(CautiousError, match="upgrade cautious"):
        Journal(tmp_path / "j")
    file.write_bytes(b"damaged" * 1000)
    with pytest.raises(CautiousError, match="cannot be used"):
        Journal(tmp_path / "j")


def photo(number, audited=False):
    pixels = np.random.default_rng(number).integers(256, size=(90, 90, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return entry(number, False)._replace(
        image=content.getvalue(), ticket=Ticket(1, audited, audited)
    )


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def test_a_full_journal_honours_every_id_and_an_undo_keeps_the_photo(tmp_path):
    with closing(Journal(tmp_path, 2 << 20)) as journal:
        ids = [journal.record("m", None, [photo(number)])[0] for number in range(80)]
        assert ids[-1] is None
        ids += [journal.record("m", None, [photo(n, True), entry(n, False)])[0] for n in range(3)]
        assert None not in ids[-3:]
        for number in (given := list(filter(None, ids))):
            assert journal.set_label(number, "cat")
        assert all(journal.record("m", None, [photo(n)])[0] for n in range(20))
        journal.set_label(given[0], None, False)
        assert Image.open(io.BytesIO(journal.item(*journal.waiting(1)).image)).size == (90, 90)
        assert journal.waiting(1) == given[:1]


def test_a_lower_size_shrinks_the_folder(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        journal.record("m", None, [entry(number, False) for number in range(2000)])
    with closing(Journal(tmp_path, 2 << 20)) as journal:
        journal.room.fit()
        assert journal.record("m", None, [entry(0, False)]) == [2001]
        assert size_of(tmp_path) <= 2 << 20


def name_of(folder):
    with closing(Journal(folder)) as journal:
        return journal.name


def test_processes_can_create_one_journal_together(tmp_path):
    with ProcessPoolExecutor(3, FORKS) as pool:
        for attempt in range(12):
            assert len(set(pool.map(name_of, [tmp_path / str(attempt)] * 3))) == 1


def test_reading_holds_up_no_write(tmp_path):
    with closing(Journal(tmp_path)) as journal, journal.writing():
        assert (audits.totals(journal)[0], audits.latest(journal, "m")) == (0, [])
        assert journal.counts()["waiting"] == 0
