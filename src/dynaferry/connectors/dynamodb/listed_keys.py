"""The keys that an `IN @FILE` names, numbered so that a job can read them in parts."""

import math
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.dynamodb.key_conditions import KeysInFile, can_be_key
from dynaferry.model.keys import Key, KeyAttribute, KeySchema
from dynaferry.model.values import Value, normalised

_MOST_PARTS = 64
_PREFIX = "keys "

_decode = msgspec.json.Decoder(Key).decode


class ListedKeys:
    """Holds each key once, on disk and in the order of the list. Making one blocks."""

    def __init__(self, listed: KeysInFile) -> None:
        self.schema = KeySchema(tuple(listed.attributes))
        self._database = scratch_database(
            "CREATE TABLE keys (number INTEGER PRIMARY KEY, key BLOB UNIQUE)"
        )
        rows = zip(map(msgspec.json.encode, _keys_in(listed)))
        insert = "INSERT OR IGNORE INTO keys (key) VALUES (?)"
        self.count = max(0, self._database.executemany(insert, rows).rowcount)

    def parts(self, fewest_keys: int) -> list[str]:
        size = max(fewest_keys, math.ceil(self.count / _MOST_PARTS))
        starts = range(0, max(1, self.count), size)
        return [f"{_PREFIX}{start}-{min(self.count, start + size)}" for start in starts]

    def between(self, start: int, stop: int) -> list[Key]:
        query = "SELECT key FROM keys WHERE number > ? AND number <= ? ORDER BY number"
        return [_decode(key) for (key,) in self._database.execute(query, (start, stop))]

    def close(self) -> None:
        self._database.close()


def numbers_in(part: str) -> range | None:
    """Return the numbers of a part's keys, or `None` if it is another kind of part."""
    if not part.startswith(_PREFIX):
        return None
    return range(*map(int, part.removeprefix(_PREFIX).split("-")))


def _keys_in(listed: KeysInFile) -> Iterator[Key]:
    """Yield the file's keys. A text that cannot be a value of the key matches no item."""
    for texts in listed.test.entries or ():
        with suppress(BadRecordError):
            yield tuple(
                _key_text({key.type: texts[given]} if isinstance(given, int) else given, key)
                for key, given in listed.attributes.items()
            )


def _key_text(value: Value, key: KeyAttribute) -> str:
    if not can_be_key(value, key):
        raise BadRecordError
    return str(normalised(value)[key.type])
