"""Turning an item of the new table back into an item of the old table."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.model import transforms
from dynaferry.model.changes import same_value
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.shaper import checked, without_empty
from dynaferry.model.templates import AttributePath, parse_path
from dynaferry.model.values import Item, Value

ADVICE = (
    "Give --reverse-transform FILE.py:FUNC, which makes the old item of a new one, and returns "
    "None for the target's own."
)


class _Reversal(Protocol):
    # The shape would put these attributes in an item, but the application may leave them out.
    implied: frozenset[str]
    takes_every_key: bool

    def may_own(self, key: Key) -> bool:
        """Return false if the key alone shows that its item is the target's own."""

    def old_items(self, key: Key, item: Item, current: Item) -> list[Item]:
        """List what the `current` old item might become. The target's own items give nothing."""


class Inverse:
    """Reverses the shape, and gives only old items that shape to the new item again."""

    def __init__(
        self, encoder: Encoder, old: KeySchema, transform: transforms.Function | None
    ) -> None:
        self._encoder, self._old = encoder, old
        self._reversal: _Reversal = _Given(transform) if transform else _Derived(encoder, old)

    @property
    def takes_every_key(self) -> bool:
        """Whether there is no way to tell the target's own items from the job's."""
        return self._reversal.takes_every_key

    def may_own(self, key: Key) -> bool:
        return self._reversal.may_own(key)

    def owns(self, key: Key, item: Item) -> bool:
        """Return whether the new table's item has a place in the old table."""
        try:
            return self.may_own(key) and bool(self._reversal.old_items(key, item, {}))
        except BadRecordError:
            return True

    def old_keys(self, key: Key, item: Item) -> list[Key]:
        """List the keys of the old table at which `back` may put the item."""
        with suppress(BadRecordError):
            return list(map(self._old.key, self._reversal.old_items(key, item, {})))
        return []

    def back(self, key: Key, item: Item, holders: Mapping[Key, Item]) -> Item:
        """Return the old table's item for this item of the new table, or raise `BadRecordError`.

        `holders` are the old items that shape to this key now.
        """
        current = next(iter(holders.values()), {})
        olds = self._reversal.old_items(key, item, current) if self.may_own(key) else []
        if not olds:
            raise BadRecordError("the reverse transform returns nothing for an item of the job's")
        fitting, errors = {}, []
        for old in olds:
            try:
                fitting[checked(old, self._old)] = self._confirmed(old, item)
            except BadRecordError as error:
                errors.append(error)
        if not fitting:
            raise errors[0]
        keys = [key for key in fitting if key in holders] or list(fitting)
        if len(keys) > 1:
            raise BadRecordError("its key can be read as the key of more than one old item")
        return fitting[keys[0]]

    def without_implied(self, shaped: Item, item: Item) -> Item:
        """Return `shaped` without the implied attributes that the new table's `item` lacks."""
        return {n: v for n, v in shaped.items() if n in item or n not in self._reversal.implied}

    def check_sample(self, info: SourceInfo) -> None:
        for old in (
            without_empty(cells) for batch in info.evidence.samples for cells in batch.cells()
        ):
            try:
                self._check_round_trip(old)
            except BadRecordError as error:
                raise DynaferryError(
                    f"--reversible could not bring back {self._old.show(self._old.key(old))}: "
                    f"{error}. {ADVICE}"
                ) from None

    def _check_round_trip(self, old: Item) -> None:
        try:
            items = self._encoder.shaper.items(old)
            keys = [checked(item, self._encoder.plan.keys) for item in items]
        except BadRecordError:
            return
        if len(items) > 1:
            raise DynaferryError(
                f"The transform makes several items of {self._old.show(self._old.key(old))}, "
                "which no job can carry back. Leave --reversible out."
            )
        for key, item in zip(keys, items, strict=True):
            back = self._old.key(self.back(key, item, {self._old.key(old): old}))
            if back != self._old.key(old):
                raise BadRecordError(f"it would come back as {self._old.show(back)}")

    def _confirmed(self, old: Item, item: Item) -> Item:
        try:
            writes = self._encoder.writes_of_item(old)
        except BadRecordError as error:
            raise BadRecordError(
                f"the old item for it could not be shaped again, as {error}"
            ) from None
        if not writes:
            raise BadRecordError("the shape would skip the old item for it")
        shaped = self.without_implied(msgspec.json.decode(writes[0].item), item)
        for name in shaped | item:
            if not same_value(shaped.get(name), item.get(name)):
                raise BadRecordError(f"the old item for it would shape to another {quoted(name)}")
        return old


class _Given:
    """Applies the user's reverse transform."""

    implied: frozenset[str] = frozenset()
    takes_every_key = False

    def __init__(self, transform: transforms.Function) -> None:
        self._transform = transform

    def may_own(self, key: Key) -> bool:
        return True

    def old_items(self, key: Key, item: Item, current: Item) -> list[Item]:
        items = transforms.apply(self._transform, item)
        if len(items) > 1:
            raise BadRecordError("the reverse transform makes several items of it")
        return items


class _Derived:
    """Undoes renames, and the templates of keys and index keys."""

    def __init__(self, encoder: Encoder, old: KeySchema) -> None:
        shaper, new = encoder.shaper, encoder.plan.keys
        assert new is not None
        shape = shaper.shape
        # A key of the old table that is dropped is still there, in the new key.
        moved = {shaper.renames.get(name, (name,)) for name in old.names}
        lossy = {
            "--transform": shape.transform,
            "--where": shape.where,
            "--type": shape.types,
            "--select": shape.select,
            "--drop": [path for path in shape.drop if parse_path(path) not in moved],
            "--set on anything but a key": shaper.sets.keys() - set(zip(new.types)),
        }
        for what, given in lossy.items():
            if given:
                raise DynaferryError(f"--reversible cannot undo {what} by itself. {ADVICE}")
        self._sets, self._renames = list(shaper.sets), shaper.renames
        self._mapping = KeyMapping.of(shape, old, new)
        columns = {column for name in new.names for column in shaper.columns_behind(name)}
        self.implied = frozenset(shaper.attributes_from(columns))
        self.takes_every_key = not any(any(one.literals) for one in self._mapping.templates)
        # These keep their old values, because the new item may lack them, or may hold them in a key
        # that does not show their type.
        self._kept = columns | {path[0] for path in self._sets if path[0] not in self._renames}

    def may_own(self, key: Key) -> bool:
        return self._mapping.could_make(key)

    def old_items(self, key: Key, item: Item, current: Item) -> list[Item]:
        rest = dict(item)
        for path in self._sets:
            _take(rest, path)
        moved = {}
        for column, path in self._renames.items():
            # An old item that has the new name already is left with it.
            had_it = path[0] not in self._renames and _take(dict(current), path)
            value = _take(dict(rest) if had_it else rest, path)
            if value and (column in current or not had_it):
                moved[column] = value
        kept = {name: current[name] for name in self._kept & current.keys()}
        declared = self._mapping.source.types
        return [
            kept | {name: reading[name] for name in reading.keys() & declared} | rest | moved
            for reading in self._mapping.readings(key)
        ]


def _take(item: Item, path: AttributePath) -> Value | None:
    """Remove the value at this path, and any map that held nothing else."""
    if len(path) == 1:
        return item.pop(path[0], None)
    inner = dict(item.get(path[0], {}).get("M", {}))
    value = _take(inner, path[1:])
    if inner:
        item[path[0]] = {"M": inner}
    elif value:
        del item[path[0]]
    return value
