"""The changes in an undo log, by key, and the write that puts each item back."""

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.dynamodb.guarded_sender import WRITTEN_SINCE
from dynaferry.formats.undo_log import Entry, LogFile, read_entries
from dynaferry.model.changes import Change, same_item
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item

_SCHEMA = """
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, key BLOB, before BLOB, after BLOB, acknowledged INTEGER
);
"""
_INDEXES = """
CREATE INDEX by_key ON changes (key, id);
CREATE TABLE keys AS SELECT key FROM changes GROUP BY key ORDER BY key;
"""
_PARTLY = (
    "conflict: something else wrote it between two of the job's writes, and it is back at that"
)
_encode = msgspec.json.encode
_decode = msgspec.json.decode


class History:
    """The `Reversals` of a log's changes, in a temporary database on disk."""

    def __init__(self, keys: KeySchema) -> None:
        self._keys = keys
        # This is how many keys the log has.
        self.count = 0
        self.finished = False
        self._database = scratch_database(_SCHEMA)

    def load(self, log: LogFile) -> None:
        try:
            with log.open() as file:
                for entry in read_entries(file, log.name):
                    self._add(entry)
            self._database.executescript(_INDEXES)
        except BadRecordError as error:
            raise DynaferryError(
                f"{log.name} is damaged: {error}. Use an unchanged copy."
            ) from None
        (self.count,) = self._database.execute("SELECT count(*) FROM keys").fetchone()

    @property
    def has_unacknowledged(self) -> bool:
        return bool(
            self._database.execute("SELECT 1 FROM changes WHERE NOT acknowledged").fetchone()
        )

    def keys(self, start: int, end: int) -> list[Key]:
        query = "SELECT key FROM keys WHERE rowid > ? AND rowid <= ? ORDER BY rowid"
        return [tuple(_decode(key)) for (key,) in self._database.execute(query, (start, end))]

    def reversal(self, key: Key, stored: Item | None) -> Change | None:
        item, conflict = stored, None
        query = "SELECT id, before, after, acknowledged FROM changes WHERE key = ? ORDER BY id DESC"
        for id, before, after, acknowledged in self._database.execute(query, (_encode(key),)):
            expected = [_decode(after)] if acknowledged else [_decode(after), _decode(before)]
            if not (_is_among(item, expected) or self._landed_late(key, id, expected, item)):
                conflict = _PARTLY
                break
            item = _decode(before)
        # Being back at the first image is no conflict. A resumed or repeated undo meets its own
        # work in this way.
        if conflict and same_item(item, self._first_image(key)):
            conflict = None
        if not (change := Change(stored, item, conflict=conflict)).changes_nothing():
            return change
        if conflict is None:
            return None
        raise BadRecordError(WRITTEN_SINCE)

    def close(self) -> None:
        self._database.close()

    def _landed_late(
        self, key: Key, id: int, expected: list[Item | None], item: Item | None
    ) -> bool:
        """Return whether earlier unacknowledged writes could turn an expected item into `item`."""
        query = "SELECT before, after FROM changes WHERE key = ? AND id < ? AND NOT acknowledged"
        rows = self._database.execute(query, (_encode(key), id))
        unacknowledged = [(_decode(before), _decode(after)) for before, after in rows]
        reached = list(expected)
        for start in reached:
            for before, after in unacknowledged:
                if same_item(start, before) and not _is_among(after, reached):
                    reached.append(after)
        return _is_among(item, reached)

    def _first_image(self, key: Key) -> Item | None:
        query = "SELECT before FROM changes WHERE key = ? ORDER BY id LIMIT 1"
        image: Item | None = _decode(self._database.execute(query, (_encode(key),)).fetchone()[0])
        return image

    def _add(self, entry: Entry) -> None:
        execute = self._database.execute
        self.finished = entry.fate == "finished"
        if entry.fate is None:
            key = _encode(self._keys.key(entry.before or entry.after or {}))
            row = entry.id, key, _encode(entry.before), _encode(entry.after)
            execute("INSERT INTO changes VALUES (?, ?, ?, ?, 0)", row)
        elif entry.fate == "refused":
            execute("DELETE FROM changes WHERE id = ?", (entry.id,))
        elif entry.fate == "made":
            execute("UPDATE changes SET acknowledged = 1 WHERE id = ?", (entry.id,))
        elif entry.fate == "corrected":
            corrected = _encode(entry.before), entry.id
            execute("UPDATE changes SET acknowledged = 1, before = ? WHERE id = ?", corrected)


def _is_among(item: Item | None, items: list[Item | None]) -> bool:
    return any(same_item(item, other) for other in items)
