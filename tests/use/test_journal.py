import shutil
import sqlite3
from contextlib import closing
from random import Random

import numpy as np
import pytest

from cautious import CautiousError, load
from cautious.use import journal as journals
from cautious.use.journal import Entry, Journal
from cautious.use.pilot import Pilot, Ticket
from tests.conftest import ROOT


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
        assert journal.waiting().features[0] == 3
        assert journal.record("m", spec, [entry(0, True)] * 9)[-1] is None
        assert journal.counts()["full"]


@pytest.mark.parametrize("version", range(1, journals.VERSION + 1))
def test_a_saved_journal_opens_whole_and_goes_on(version, model_path, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "saved" / f"v{version}" / "journal", tmp_path / "j")
    with closing(Journal(folder)) as journal:
        holding, withdrawn, _ = journal.labels(None)
        rows = list(zip(holding.labels, holding.sampled, holding.sites, strict=True))
        assert rows == [("cat", True, ""), ("été", False, ""), (None, True, "north")][: version + 1]
        assert (withdrawn.labels.tolist(), holding.features.shape[1]) == (["dog"], 64)
        assert (journal.waiting().name, journal.audit()[:2]) == ("3.png", (version, version - 1))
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
