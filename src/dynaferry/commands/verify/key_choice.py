"""Choosing the key by which the source's and the target's items are matched."""

from collections import Counter
from dataclasses import replace

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Check, Shape
from dynaferry.commands.verify.file_target import lacks_types
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.keys_and_types import shaped_sample, with_key_spelling
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.spec.values import given_keys

_MOST_BYTES = (2048, 1024)


def check_given_key(check: Check, keys: KeySchema, target: str) -> None:
    """Refuse a `--key` other than the target's own."""
    given = given_keys(check)
    typed = [(name, kind or keys.types.get(name)) for name, kind in given]
    if given and typed != [(key.name, key.type) for key in keys.primary]:
        raise DynaferryError(
            f"{target} has the key {keys}, not the one given, and items are matched by the "
            "target's key. Leave out --key and --sort-key."
        )


def key_names(source: SourceInfo, shape: Shape, check: Check) -> list[str]:
    """Return the given key names, or else the source's after shaping, or else an empty list."""
    if given := given_keys(check):
        return [name for name, _ in given]
    shaper = Shaper(shape, None)
    paths = [shaper.renames.get(name, (name,)) for name in source.keys.names] if source.keys else []
    if all(len(path) == 1 and shaper.keeps(path[0]) for path in paths):
        return [path[0] for path in paths]
    return []


def choose_keys(source: SourceInfo, target: SourceInfo, shape: Shape, check: Check) -> KeySchema:
    """Choose the key for a target that is not a table."""
    if target.keys:
        check_given_key(check, target.keys, target.name)
        return _as_for_a_load(source, target, target.keys, shape)
    names = key_names(source, shape, check)
    if not names:
        shaped = " once it is shaped" if source.keys else ""
        raise DynaferryError(
            f"Neither {source.name}{shaped} nor {target.name} says what its key is, so their items "
            "cannot be matched. Give --key NAME[:TYPE], and --sort-key if there is one."
        )
    given = dict(given_keys(check))
    shape = with_key_spelling(source, shape, tuple(names), None)
    return KeySchema(
        tuple(
            KeyAttribute(name, _type_of(name, given.get(name), source, target, shape), most)
            for name, most in zip(names, _MOST_BYTES, strict=False)
        )
    )


def _as_for_a_load(
    source: SourceInfo, target: SourceInfo, keys: KeySchema, shape: Shape
) -> KeySchema:
    """Return the keys with which a load would shape this source.

    A table gives the types of its index keys and its TTL to columns, and to what `--set` makes.
    """
    if shape.set or any(sample.columns is not None for sample in source.evidence.samples):
        ttl = target.origin.definition.time_to_live if target.origin.definition else None
        return replace(keys, time_to_live=ttl)
    return KeySchema(keys.primary)


def _type_of(
    name: str, given: str | None, source: SourceInfo, target: SourceInfo, shape: Shape
) -> str:
    """Choose a key's type. The target's comes first, as `--type` converts only the source."""
    theirs = None if lacks_types(target) else _commonest_type(name, target, Shape())
    if given and theirs and given != theirs:
        raise DynaferryError(
            f"The key {quoted(name)} is {theirs} in {target.name}, and not {given}. Give it as "
            f"{name}:{theirs}, and if the source has another type, convert that with --type."
        )
    declared = source.keys.types.get(name) if source.keys else None
    return given or theirs or _commonest_type(name, source, shape) or declared or "S"


def _commonest_type(name: str, info: SourceInfo, shape: Shape) -> str | None:
    items = shaped_sample(info, Shaper(shape, None))
    tags = Counter(tag for item in items for tag in item.get(name, ()) if tag in ("S", "N", "B"))
    return max(tags, key=tags.__getitem__, default=None)
