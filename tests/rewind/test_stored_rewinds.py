"""What a rewind stores, as its first version stored it."""

import json
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import msgspec

from dynaferry.commands.rewind.collecting import Findings
from dynaferry.commands.rewind.pairs import Pairs
from dynaferry.commands.rewind.ranges import Range
from dynaferry.commands.undo.undone_rewinds import undone_periods
from dynaferry.model.changes import Change
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.state.shared_files import write_shared
from support.db import item

HERE = Path(__file__).parent


def test_the_times_of_an_undone_rewind():
    write_shared("rewinds/532a533aa406.json", json.loads((HERE / "rewinds_1.json").read_text()))

    assert undone_periods(SimpleNamespace(id="table")) == [(999, 1011), (1999, 2006)]


def test_the_state_of_a_stopped_rewind():
    database = sqlite3.connect(":memory:")
    database.executescript((HERE / "stopped_rewind_1.sql").read_text())
    documents = dict(database.execute("SELECT * FROM documents"))
    pairs = Pairs(KeySchema((KeyAttribute("id", "S"),)), database)

    assert msgspec.json.decode(documents["rewind range"], type=Range) == Range(1000, 2000)
    assert msgspec.json.decode(documents["rewind findings"], type=Findings).expired == 3
    (key,) = pairs.keys(0, pairs.count)
    assert pairs.reversal(key, item("a", n=2)) == Change(item("a", n=2), item("a", n=1))
    pairs.close()
