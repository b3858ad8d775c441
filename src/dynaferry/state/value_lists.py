"""The entries of a job's `IN @FILE` tests, in a database that its workers can open too."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.model.casts import text_of
from dynaferry.model.conditions import Operand
from dynaferry.model.numbers import canonical
from dynaferry.model.results import Comparison, Summary
from dynaferry.model.values import Value

_MOST_NAMED = 1000
# An entry's `form` has its numbers in one spelling, so that 7.0 is found for the number 7.
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -16000;
CREATE TEMPORARY TABLE arriving (list INTEGER, form BLOB, texts BLOB);
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, list INTEGER, form BLOB, texts BLOB, UNIQUE (list, form, texts)
);
"""

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[str]).decode


class ValueLists:
    """Holds all the lists of one job. Their entries are numbered from 1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lists: dict[tuple[str, tuple[Operand, ...]], int] = {}
        self.count = 0
        # This stands for all the entries, wherever their files lie.
        self.digest = ""

    def __call__(self, file: str, operands: tuple[Operand, ...]) -> "_List":
        return _List(self, self._lists.setdefault((file, operands), len(self._lists)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "database"}

    @cached_property
    def database(self) -> sqlite3.Connection:
        if self.digest:
            # SQLite then takes no lock for each lookup, which would be most of its cost.
            uri = f"{self._path.as_uri()}?immutable=1"
            return sqlite3.connect(uri, uri=True, check_same_thread=False)
        database = sqlite3.connect(self._path, check_same_thread=False)
        database.executescript(_SCHEMA)
        return database

    def add(self, file: str, operands: tuple[Operand, ...], entries: Iterable[list[str]]) -> None:
        number = self(file, operands).number
        rows = ((number, _form_of(texts), _encode(texts)) for texts in entries)
        with self.database:
            self.database.executemany("INSERT INTO arriving VALUES (?, ?, ?)", rows)

    def finish(self) -> None:
        """Sort the entries, so that a file with the same values in another order is the same."""
        with self.database:
            self.database.execute(
                "INSERT OR IGNORE INTO entries SELECT NULL, * FROM arriving ORDER BY 2, 3, 4"
            )
        digest = hashlib.sha256()
        for row in self.database.execute("SELECT list, texts FROM entries ORDER BY number"):
            digest.update(b"%d%b" % row)
            self.count += 1
        self.digest = digest.hexdigest()
        self.close()

    def report(self, found: bytes, summary: Summary | Comparison) -> None:
        """Put in the summary the entries whose bits are not set."""
        missing = (n for n in range(1, self.count + 1) if not found[n // 8] >> n % 8 & 1)
        query = "SELECT texts FROM entries WHERE number = ?"
        summary.first_values_not_found = [
            _decode(self.database.execute(query, (number,)).fetchone()[0])
            for number in islice(missing, _MOST_NAMED)
        ]
        summary.values_not_found = self.count - int.from_bytes(found).bit_count()
        summary._values_found = found

    def close(self) -> None:
        if database := vars(self).pop("database", None):
            database.close()


@dataclass
class _List:
    lists: ValueLists
    number: int
    # A record that matches is looked up a second time, to note its entries.
    _last: tuple[Sequence[Value], list[int]] = ((), [])

    def find(self, values: Sequence[Value]) -> list[int]:
        last = self._last
        if last[0] != values:
            last = self._last = values, self._look_up(values)
        return last[1]

    def _look_up(self, values: Sequence[Value]) -> list[int]:
        texts = list(map(text_of, values))
        query = "SELECT number, texts FROM entries WHERE list = ? AND form = ?"
        rows = self.lists.database.execute(query, (self.number, _form_of(texts))).fetchall()
        return [
            number
            for number, listed in rows
            if all(
                "N" in value or ours == theirs
                for value, ours, theirs in zip(values, texts, _decode(listed), strict=True)
            )
        ]

    def __iter__(self) -> Iterator[list[str]]:
        query = "SELECT texts FROM entries WHERE +list = ? ORDER BY number"
        with closing(self.lists.database.execute(query, (self.number,))) as rows:
            yield from (_decode(texts) for (texts,) in rows)


def _form_of(texts: list[str]) -> bytes:
    return _encode(list(map(_in_one_spelling, texts)))


def _in_one_spelling(text: str) -> str:
    try:
        return canonical(text) if text[:1] in "+-.0123456789" else text
    except BadRecordError:
        return text
