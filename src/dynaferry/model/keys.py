"""A table's keys: which attributes they are, and when two items have the same one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.limits import MAX_ITEM_BYTES, value_size
from dynaferry.model.values import Item, Value, normalised

# The partition key's value, then the sort key's. Each is normalised, so `1` and `1.0` are one key.
Key = tuple[str, ...]

# No key value of this many characters can exceed a size limit, however it is encoded.
SURELY_SHORT = 256

# The size limit for each role in a key, or in a vector index's search schema.
_MAX_BYTES = {"HASH": 2048, "RANGE": 1024}


class KeyAttribute(NamedTuple):
    """A key attribute's name, its type (S, N or B) and its size limit."""

    name: str
    type: str
    max_bytes: int = 2048

    @classmethod
    def of(cls, name: str, type: str, role: str) -> "KeyAttribute":
        return cls(name, type, _MAX_BYTES.get(role, MAX_ITEM_BYTES))


@dataclass(frozen=True)
class KeySchema:
    """The key attributes of a table and of its indexes, and its TTL attribute."""

    primary: tuple[KeyAttribute, ...]
    indexed: tuple[KeyAttribute, ...] = ()
    # The TTL attribute, if TTL is on and its setting may be read.
    time_to_live: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> Self:
        """Read the keys from a `DescribeTable` answer or a `CreateTable` request."""
        types = {d["AttributeName"]: d["AttributeType"] for d in table["AttributeDefinitions"]}

        def attribute(name: str, role: str) -> KeyAttribute:
            return KeyAttribute.of(name, types[name], role)

        def attributes(holder: Mapping[str, Any]) -> list[KeyAttribute]:
            keys = sorted(holder["KeySchema"], key=lambda key: key["KeyType"])
            return [attribute(key["AttributeName"], key["KeyType"]) for key in keys]

        indexes = [
            *table.get("GlobalSecondaryIndexes", ()),
            *table.get("LocalSecondaryIndexes", ()),
        ]
        primary = attributes(table)
        indexed = [key for index in indexes for key in attributes(index)]
        indexed += [
            attribute(element["AttributeName"], element["SearchSchemaElementType"])
            for index in table.get("VectorIndexes", ())
            for element in index.get("SearchSchema", ())
            if element["AttributeName"] in types
        ]
        return cls(tuple(primary), tuple(dict.fromkeys(indexed)))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(attribute.name for attribute in self.primary)

    @property
    def types(self) -> dict[str, str]:
        """The declared type of every key and index-key attribute."""
        return {attribute.name: attribute.type for attribute in self.primary + self.indexed}

    def key(self, item: Item) -> Key:
        """Return the item's key, or raise `BadRecordError` if it is missing or invalid."""
        parts = []
        for attribute in self.primary:
            if attribute.name not in item:
                raise BadRecordError(f"the key {quoted(attribute.name)} is missing or empty")
            value = _checked(attribute, item[attribute.name], "key")
            parts.append(value["S"] if attribute.type == "S" else normalised(value)[attribute.type])
        return tuple(parts)

    def check_index_keys(self, item: Item) -> None:
        for attribute in self.indexed:
            if attribute.name in item:
                _checked(attribute, item[attribute.name], "index key")

    def key_item(self, key: Key) -> Item:
        return {a.name: {a.type: part} for a, part in zip(self.primary, key, strict=True)}

    def show(self, key: Key) -> str:
        return ", ".join(
            f"{a.name}={quoted(part)}" for a, part in zip(self.primary, key, strict=True)
        )

    def __str__(self) -> str:
        return " + ".join(f"{attribute.name} ({attribute.type})" for attribute in self.primary)


def _checked(attribute: KeyAttribute, value: Value, role: str) -> Value:
    name, declared, max_bytes = attribute
    content = value.get(declared)
    if content is None:
        (actual,) = value
        advice = f"; convert it with --type COLUMN:{declared}" if actual in ("S", "N", "B") else ""
        raise BadRecordError(
            f"the {role} {quoted(name)} is {actual}, and the table wants {declared}{advice}"
        )
    if not content:
        raise BadRecordError(f"the {role} {quoted(name)} is empty")
    if len(content) > SURELY_SHORT and value_size(value) > max_bytes:
        raise BadRecordError(f"the {role} {quoted(name)} is longer than {max_bytes:,} bytes")
    return value
