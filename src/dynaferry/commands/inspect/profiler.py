"""The sink that counts what it is given, and stores nothing."""

import time
from collections.abc import Iterator
from itertools import compress

import msgspec

from dynaferry.commands.inspect import warnings
from dynaferry.commands.inspect.attributes import Attributes, columns_of
from dynaferry.commands.inspect.entities import Entities
from dynaferry.commands.inspect.entity_options import entity_options
from dynaferry.commands.inspect.expiry import Expiry, TimeToLive
from dynaferry.commands.inspect.findings import DataWarning, Inspection, LargeItem
from dynaferry.commands.inspect.hot_keys import HotKeys
from dynaferry.commands.inspect.indexes import indexes_of
from dynaferry.commands.inspect.sizes import Sizes
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.source import SourceInfo
from dynaferry.model.limits import item_size
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value
from dynaferry.model.writes import Outcome, WriteBatch

_HOTTEST = 5
# No valid key has more characters, even in base64.
_KEY_CHARACTERS = 2732

_decode_lines = msgspec.json.Decoder().decode_lines


class Profiler(ImmediateSink):
    """Counts a source's items in every way that `inspect` shows. `key` may be empty."""

    def __init__(self, info: SourceInfo, key: tuple[str, ...], time_to_live: TimeToLive) -> None:
        self._info, self._key = info, key
        self._own_key = info.keys.names if info.keys else ()
        # Each item of a table without a sort key has a partition key to itself.
        self._unique = not info.parts.ordered and len(key) == 1 and key == self._own_key
        self._has_indexes = info.origin.definition is not None and not info.coverage.projected
        self._indexes = indexes_of(info.origin.definition.table) if info.origin.definition else []
        declared = info.keys.types if info.keys else ()
        self._attributes = Attributes(filter(None, (*key, *declared, time_to_live.attribute)))
        self._expiry = Expiry(time_to_live, time.time())
        self._entities, self._hot_keys, self._sizes = Entities(), HotKeys(), Sizes()
        self._items = self._without_key = 0

    async def store(self, writes: WriteBatch) -> Outcome:
        items: list[Item] = _decode_lines(b"\n".join(writes.items))
        sizes, columns, batch = list(map(item_size, items)), columns_of(items), writes.batch

        def describe(at: int) -> LargeItem:
            line = batch.lines[writes.owners[at]] if batch.lines else None
            names = self._own_key or self._key
            key = {name: items[at][name] for name in names if name in items[at]}
            file = None if line is None else batch.origin
            return LargeItem(bytes=sizes[at], key=key, file=file, line=line)

        self._items += len(items)
        self._sizes.add(sizes, describe)
        self._attributes.add(columns)
        self._expiry.add(columns, tabular=batch.columns is not None)
        for index in self._indexes:
            index.add(items)
        if self._key:
            self._add_keys(items, sizes)
        return Outcome()

    def report(self, found: Inspection) -> None:
        """Fill in the counts. `found` already says what was read."""
        found.items, found.bytes = self._items, self._sizes.total
        found.entities, found.items_of_other_patterns = self._entities.finish()
        found.entity_options = entity_options(found.entities, self._key)
        found.items_without_key = self._without_key
        found.attributes = self._attributes.found()
        found.values_of_other_attributes = self._attributes.other_values
        found.sizes, found.largest = self._sizes.histogram(), self._sizes.largest
        found.hottest_keys, found.other_keys_at_most = self._hot_keys.hottest(_HOTTEST)
        if self._unique:
            found.other_keys_at_most = min(1, found.items)
        if self._has_indexes:
            found.indexes = [index.coverage() for index in self._indexes]
        found.traps = list(self._warnings(found))

    def _add_keys(self, items: list[Item], sizes: list[int]) -> None:
        keyed = items
        for name in self._key:
            valid = [name in item and bool(_key_text(item[name])) for item in keyed]
            keyed, sizes = list(compress(keyed, valid)), list(compress(sizes, valid))
        self._without_key += len(items) - len(keyed)
        self._entities.add([[item[n].get("S", "") for item in keyed] for n in self._key], sizes)
        if not self._unique:
            name = self._key[0]
            self._hot_keys.add((_key_text(item[name])[:_KEY_CHARACTERS] for item in keyed), sizes)

    def _warnings(self, found: Inspection) -> Iterator[DataWarning]:
        yield from self._expiry.warnings()
        yield from warnings.missing_keys(found)
        yield from warnings.large_items(found)
        if self._key[:1] == self._own_key[:1]:
            yield from warnings.large_collections(self._hot_keys, self._indexes)
        # A filter, or the start of a file that is sorted by key, may well have few keys.
        if not (found.filters or found.partial or (found.sample and not self._info.table)):
            yield from warnings.hot_key(found)
        if self._has_indexes:
            yield from warnings.index_warnings(found, self._indexes)
        yield from warnings.mixed_types(found.attributes)
        yield from warnings.names_alike(found.attributes)
        yield from warnings.long_numbers(self._attributes.long_numbers)


def _key_text(value: Value) -> str:
    """Return the value's text, or an empty string if the value cannot be a key."""
    return canonical(value["N"]) if "N" in value else value.get("S") or value.get("B") or ""
