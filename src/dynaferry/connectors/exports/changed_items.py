"""The last change to each key, which is laid over a full export or a base."""

import threading
from collections.abc import Generator, Sequence
from itertools import compress
from typing import Any

import msgspec

from dynaferry.base.scratch import scratch_database
from dynaferry.formats.batcher import batched
from dynaferry.model.batches import Batch, ChangeEvent, RawItems, Unreadable
from dynaferry.model.codec.key_reader import valid_key_reader
from dynaferry.model.keys import Key, KeyAttribute, KeySchema

# Most keys are not changed, and a filter of this many bytes saves looking them up.
_FILTER_BYTES = 1 << 22
_encode = msgspec.json.Encoder().encode


class ChangedItems:
    """Keeps the changes in a temporary database on disk. Once `finish`ed, threads may read it."""

    def __init__(self) -> None:
        self._database = scratch_database("CREATE TABLE changed (key BLOB PRIMARY KEY, item BLOB)")
        self._filter = bytearray(_FILTER_BYTES)
        self._keys: KeySchema | None = None
        self._looking_up = threading.Lock()
        # This many changed items still exist.
        self.count = 0

    def add(self, events: Sequence[ChangeEvent]) -> None:
        """Add changes that are later than those added before. Each has its `keys`."""
        if not events:
            return
        encoded = [event.keys or b"" for event in events]
        if self._keys is None:
            # A stopped job resumes by its place among the keys, so their order must not change.
            named = sorted(msgspec.json.decode(encoded[0]).items())
            self._keys = KeySchema(tuple(KeyAttribute(name, *value) for name, value in named))
            self._keys_of = valid_key_reader(self._keys)
        keys = self._keys_of(encoded)
        for key in keys:
            self._filter[hash(key) % _FILTER_BYTES] = 1
        rows = zip(map(_encode, keys), (event.new for event in events), strict=True)
        self._database.executemany("INSERT OR REPLACE INTO changed VALUES (?, ?)", rows)

    def finish(self) -> None:
        # Committing now leaves the reads nothing to write.
        self._database.commit()
        (self.count,) = self._database.execute("SELECT count(item) FROM changed").fetchone()

    def without_changed(self, batch: Batch) -> Batch:
        """Return the batch without the items that have been changed or deleted since."""
        if self._keys is None:
            return batch
        records: Sequence[Any] = batch.records
        if isinstance(batch, RawItems):
            keys = self._keys_of(list(records))
        else:
            keys = list(map(self._keys.key, records))
        gone = self._changed_among(keys)
        if not gone:
            return batch
        is_kept, indexes = [True] * batch.count, batch.indexes
        for at in gone:
            is_kept[indexes[at]] = False
        in_order: Sequence[Any | Unreadable] = batch.in_order() if batch.unreadable else records
        return type(batch).of(
            list(compress(in_order, is_kept)),
            lines=list(compress(batch.lines, is_kept)),
            origin=batch.origin,
            position=batch.position,
            progress=batch.progress,
        )

    def latest_items(self, origin: str) -> Generator[Batch, None, None]:
        rows = self._database.execute(
            "SELECT item FROM changed WHERE item IS NOT NULL ORDER BY key"
        )
        runs = (((item,), (number,), len(item)) for number, (item,) in enumerate(rows, 1))
        for batch in batched(runs, RawItems.of, origin):
            batch.progress = batch.count
            yield batch

    def close(self) -> None:
        self._database.close()

    def _changed_among(self, keys: list[Key]) -> list[int]:
        """Return the positions of the keys that have a change."""
        filter = self._filter
        likely = {
            at: _encode(key) for at, key in enumerate(keys) if filter[hash(key) % _FILTER_BYTES]
        }
        # One row for all the keys saves giving up the interpreter's lock for each.
        query = (
            "SELECT CAST(group_concat(key, char(10)) AS BLOB) FROM changed "
            f"WHERE key IN ({','.join('?' * len(likely))})"
        )
        # From Python 3.12, threads that run one statement at once corrupt each other's result.
        with self._looking_up:
            ((lines,),) = self._database.execute(query, [*likely.values()]).fetchall()
        found = set((lines or b"").split(b"\n"))
        return [at for at, key in likely.items() if key in found]
