"""Checks of the keys and types that a source gives once it is shaped."""

import re
import shlex
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.names import listed, source_names
from dynaferry.engine.encoding.key_mapping import passes_keys_through, undetermined_keys
from dynaferry.model.batches import Batch, TextColumns
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import path_of_name
from dynaferry.model.values import Item

_CONSOLE_CELL = re.compile(r'(\[|\{\s*"[^"]*"\s*:)\s*\{\s*"(?:[SNB]S?|BOOL|NULL|M|L)"\s*:')


def shaped_sample(info: SourceInfo, shaper: Shaper, only_puts: bool = False) -> list[Item]:
    items: list[Item] = []
    for sample in [*info.evidence.samples[:1], *info.evidence.witnesses]:
        for cells in islice(sample.cells(), 200):
            # A transform may make hundreds of items of each record.
            if len(items) >= 200:
                break
            try:
                if not (only_puts and shaper.is_soft_deleted(cells, sample.columns is not None)):
                    items += shaper.items(cells, sample.columns is not None)
            except BadRecordError:
                continue
    return items


def with_key_spelling(
    info: SourceInfo, shape: Shape, key_names: tuple[str, ...], reporter: Reporter | None
) -> Shape:
    """Rename a column such as `ID` to the key `id`, if no other column could be meant."""
    if info.keys or shape.transform:
        return shape
    names = source_names(info)
    given = Shaper(shape, None).attributes_from(names)
    for key in key_names:
        alike = [
            name for name in names if name.casefold() == key.casefold() and name not in shape.rename
        ]
        if key not in given and len(alike) == 1:
            if reporter:
                reporter.note(f"Taking the column {quoted(alike[0])} for the key {quoted(key)}.")
            shape = replace(shape, rename={**shape.rename, alike[0]: path_of_name(key)})
    return shape


def suggest_types(info: SourceInfo, shape: Shape, reporter: Reporter) -> None:
    columns = {
        column: None
        for sample in info.evidence.samples[:1]
        if isinstance(sample, TextColumns)
        for row in sample.records
        for column, cell in zip(sample.columns, row, strict=True)
        if column not in shape.types and cell[:1] in "[{" and _CONSOLE_CELL.match(cell)
    }
    if columns:
        reporter.note(
            "Some cells look like DynamoDB JSON, as in the console's download. They stay text "
            "unless you add: " + type_flags(dict.fromkeys(columns, "dynamodb-json"))
        )


def type_flags(types: dict[str, str]) -> str:
    return " ".join(f"--type {shlex.quote(f'{column}:{kind}')}" for column, kind in types.items())


def check_keys_present(info: SourceInfo, shaper: Shaper, keys: KeySchema, target: str) -> None:
    if shaper.transform:
        items = shaped_sample(info, shaper)
        given = {"the transform's output": (list({n: None for item in items for n in item}),) * 2}
    else:
        by_origin: dict[str, list[str]] = {}
        for batch in info.evidence.batches:
            if taken := _taken_names(batch, shaper):
                by_origin[batch.origin] = list(
                    dict.fromkeys([*by_origin.get(batch.origin, ()), *taken])
                )
        if not (by_origin or shaper.where):
            by_origin = {info.name: source_names(info)}
        given = {
            origin: (names, shaper.attributes_from(names)) for origin, names in by_origin.items()
        }
    for key in keys.names:
        if not shaper.transform and not shaper.keeps(key):
            raise DynaferryError(
                f"--select or --drop leaves out {quoted(key)}, a key of {target}. Keep it."
            )
    for origin, (names, attributes) in given.items():
        for key in keys.names:
            if names and key not in attributes and not info.of_rejects:
                raise DynaferryError(
                    f"{origin} has no {quoted(key)}, a key of {target}. It has {listed(names)}. "
                    + _missing_key_advice(info, key)
                )
    if info.keys and not shaper.transform:
        _check_key_types(info.keys, shaper, keys, info.name, target)


def _taken_names(sample: Batch, shaper: Shaper) -> list[str]:
    """Return the names in the records that match `--where`. Other records need no key."""
    if shaper.where is None or sample.columns is not None:
        return sample.names()
    names: dict[str, Any] = {}
    for cells in sample.cells():
        with suppress(BadRecordError):
            if shaper.where.matches(shaper.typed(cells)):
                names |= cells
    return list(names)


def _missing_key_advice(info: SourceInfo, key: str) -> str:
    mapping = f"one with --rename COLUMN={key}, or build it with --set '{key}=TEXT#{{COLUMN}}'."
    if "columns" not in info.options:
        return f"Map {mapping}"
    return (
        "If those are a row of data, name the columns with --columns A,B,…; if they are a title, "
        f"give --skip-rows N. If they are the columns' names, map {mapping}"
    )


def _check_key_types(
    source: KeySchema, shaper: Shaper, keys: KeySchema, name: str, target: str
) -> None:
    for attribute, wanted in keys.types.items():
        columns = shaper.columns_behind(attribute)
        if (
            (attribute,) not in shaper.sets
            and len(columns) == 1
            and columns[0] not in shaper.shape.types
        ):
            has = source.types.get(columns[0], wanted)
            if has != wanted and shaper.keeps(attribute):
                raise DynaferryError(
                    f"{quoted(columns[0])} is {has} in {name}, and {target} declares {wanted}. "
                    f"Convert it with --type {columns[0]}:{wanted}, or use a table with matching "
                    "keys."
                )


def check_collisions(
    info: SourceInfo, shaper: Shaper, keys: KeySchema, target: str, allowed: bool
) -> bool:
    """Refuse keys that would collide, and return whether the shaped keys are sure to be unique."""
    if info.keys and not info.parts.ordered and passes_keys_through(shaper, info.keys, keys):
        return True
    if allowed:
        return False
    advice = (
        "so items would overwrite each other in no set order. Use a fuller key, or give "
        "--allow-collisions."
    )
    # A key that is rebuilt from a masked value may be as distinct as before, so only a repeated
    # key proves a collision.
    templates = [shaper.sets[name,] for name in keys.names if (name,) in shaper.sets]
    is_opaque = shaper.transform or any(shaper.masks(one.columns) for one in templates)
    if info.keys and not is_opaque and (lost := undetermined_keys(shaper, info.keys, keys)):
        raise DynaferryError(
            f"The key of {target}, {keys}, drops {quoted(lost[0])} from that of {info.name}, "
            f"{advice}"
        )
    if not info.parts.ordered:
        seen = set()
        # A witness may be one of the sample's own records.
        for item in shaped_sample(
            replace(info, evidence=replace(info.evidence, witnesses=[])), shaper, only_puts=True
        ):
            try:
                key = keys.key(item)
            except BadRecordError:
                continue
            if key in seen:
                raise DynaferryError(
                    f"Two items of {info.name} get the key {keys.show(key)} in {target}, {advice}"
                )
            seen.add(key)
    return False
