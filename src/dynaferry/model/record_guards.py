"""The checks that reject a record when shaping it would silently do the wrong thing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.options import Shape
from dynaferry.model.changes import same_value
from dynaferry.model.keys import KeySchema
from dynaferry.model.masks import Masker, ShownValue
from dynaferry.model.spellings import SpellingGuard
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import TAGS, Item, Value

_CONTAINERS = {"M": "a map", "L": "a list", "SS": "a set", "NS": "a set", "BS": "a set"}


@dataclass(frozen=True, kw_only=True)
class Guards:
    """What the checks on each record need to know of the job, besides its shape."""

    # The job deletes the item of each record that `--where` takes.
    deletes: bool = False
    # `--set` keeps the type of an attribute that exists, as in an edit in place.
    keeps_types: bool = False
    # The source's keys and index keys, which must not show a masked value either.
    source_keys: tuple[str, ...] = ()
    # The keys that showed a masked value in the first records, with the text around the value.
    revealing_keys: tuple[ShownValue, ...] = ()
    # The paths in `--select`, `--drop` and `--mask` that no item of a live table has had so far.
    unseen: tuple[str, ...] = ()
    # A transform must give at most one item, in which these attributes are unchanged.
    kept_key: tuple[str, ...] = ()


class RecordGuards:
    """Raises `BadRecordError` for a record that would leak a value or get an unusable key."""

    def __init__(
        self, shape: Shape, keys: KeySchema | None, guards: Guards, key_sources: Iterable[str]
    ) -> None:
        """`key_sources` are the columns that `--type` or `--set` turns into a key's text."""
        self._key_sources = sorted(key_sources)
        self._revealing_keys, self._kept_key = guards.revealing_keys, guards.kept_key
        # The keys and index keys, of the source and of the target, that may show a masked value.
        self.watched_keys: set[str] = set()
        if shape.mask:
            self.watched_keys = {*guards.source_keys, *(keys.types if keys else ())}
        options = {"--mask": shape.mask, "--drop": shape.drop, "--select": shape.select}
        self._spellings = {
            flag: SpellingGuard(flag, paths, shape.drop, guards.unseen)
            for flag, paths in options.items()
            if paths
        }
        self._has_nested_paths = any(
            any(parse_selector(path).values()) for paths in options.values() for path in paths
        )

    def inspected_in(self, record: Mapping[str, Value | None]) -> list[str]:
        """Return the attributes that the checks look into, as their names resemble a path's."""
        spellings = self._spellings.values() if self._has_nested_paths else ()
        return [name for spelling in spellings for name in spelling.suspects(record)]

    def check_key_sources(self, record: Mapping[str, Value | None]) -> None:
        """Reject a map, list or set as part of a key: no application would look for its text."""
        for column in self._key_sources:
            value = record.get(column)
            if value and (what := _CONTAINERS.get(next(iter(value)))):
                raise BadRecordError(
                    f"{quoted(column)} is {what}, which cannot be a key{_key_advice(column, value)}"
                )

    def check_kept_key(self, given: Item, made: list[Item]) -> None:
        """Reject an item that the transform has given another key, or has made several of."""
        for name in self._kept_key if made else ():
            if len(made) > 1 or not same_value(made[0].get(name), given.get(name)):
                raise BadRecordError(
                    f"the transform must return one item with the same {quoted(name)}, or none"
                )

    def check_spellings(self, flags: Iterable[str], item: Item, columns: Collection[str]) -> None:
        """Reject an item that has what one of these options names, but spelled in another way."""
        for flag in flags:
            if flag in self._spellings:
                self._spellings[flag].check(item, columns)

    def check_masked_keys(
        self, masker: Masker, record: Mapping[str, Value | None], unmasked: Item, item: Item
    ) -> None:
        """Reject an item whose keys still show a masked value.

        `record` is as it was read, and `unmasked` is the same after `--type`.
        """
        for shown in masker.shown_in_keys(unmasked, item, self.watched_keys):
            raise BadRecordError(shown.reason())
        # The other items of a partition have its key, but often not the masked attribute.
        for seen in self._revealing_keys:
            key = item.get(seen.key)
            if key and key == record.get(seen.key) and key.get("S", "").startswith(seen.before):
                raise BadRecordError(seen.reason("starts like those that show"))


def _key_advice(column: str, value: Value) -> str:
    members = value.get("M")
    if not members:
        return ""
    if all(name.upper() in TAGS for name in members):
        return (
            "; it holds DynamoDB's type tags, which are read as types only if every attribute "
            "has them, in capitals in JSON, so write the source again in that way"
        )
    return f"; take a value inside it, as in --set 'KEY={{{column}.{next(iter(members))}}}'"
