"""Counting one batch of items, which any process can do."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import compress

import msgspec

from dynaferry.commands.inspect.attributes import Tally, columns_of, tally_of
from dynaferry.commands.inspect.entities import Alike, keys_alike
from dynaferry.commands.inspect.expiry import Expiry
from dynaferry.commands.inspect.indexes import count_covered
from dynaferry.model.keys import KeySchema
from dynaferry.model.limits import item_size
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value

# No valid key has more characters, even in base64.
_KEY_CHARACTERS = 2732

_decode_lines = msgspec.json.Decoder().decode_lines


@dataclass(kw_only=True)
class BatchCounts:
    """What one batch adds to an inspection."""

    sizes: list[int]
    attributes: dict[str, Tally]
    expiry: dict[str, Counter[str]]
    indexes: list[tuple[int, int]]
    # The rest describe only the items that have a valid key.
    keyed_sizes: list[int] = field(default_factory=list)
    partition_keys: list[str] = field(default_factory=list)
    alike: Alike = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BatchCounter:
    """Knows what an inspection counts. `key` may be empty."""

    key: tuple[str, ...]
    lists_keys: bool
    indexes: list[KeySchema]
    expiry: Expiry

    def count(self, batch: tuple[list[bytes], bool]) -> BatchCounts:
        """Count some encoded items, which come with whether they were rows."""
        encoded, tabular = batch
        items: list[Item] = _decode_lines(b"\n".join(encoded))
        sizes, columns = list(map(item_size, items)), columns_of(items)
        counts = BatchCounts(
            sizes=sizes,
            attributes={name: tally_of(values) for name, values in columns.items()},
            expiry=self.expiry.kinds_in(columns, tabular),
            indexes=[count_covered(items, keys) for keys in self.indexes],
        )
        if not self.key:
            return counts
        for name in self.key:
            valid = [name in item and bool(_key_text(item[name])) for item in items]
            items, sizes = list(compress(items, valid)), list(compress(sizes, valid))
        counts.keyed_sizes = sizes
        counts.alike = keys_alike([[one[n].get("S", "") for one in items] for n in self.key], sizes)
        if self.lists_keys:
            name = self.key[0]
            counts.partition_keys = [_key_text(item[name])[:_KEY_CHARACTERS] for item in items]
        return counts


def _key_text(value: Value) -> str:
    """Return the value's text, or an empty string if the value cannot be a key."""
    return canonical(value["N"]) if "N" in value else value.get("S") or value.get("B") or ""
