"""How attributes map to Parquet columns, so that a file is easy to query and still exact."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dynaferry.items.numbers import MAX_DIGITS, canonical
from dynaferry.items.values import Item, Value, from_base64, from_plain, plain_json, to_base64

VERSION = 1
METADATA_KEY = b"dynaferry"
OVERFLOW = "dynaferry_overflow"

_MAX_COLUMNS = 1000
_MAX_TRACKED = 20_000
_INT64 = range(-(2**63), 2**63)
_NUMERIC = ("N", "NS", "LN")


@dataclass(frozen=True)
class Column:
    """`kind` is a DynamoDB tag, `LS` or `LN` for a list of text or numbers, or `JSON` for other nesting."""

    name: str
    attribute: str
    kind: str
    # Digits after the point in a decimal column; `None` for 64-bit integers.
    scale: int | None = None

    def cell(self, value: Value) -> Any:
        """The value as this column holds it, or `None` if it belongs in the overflow column."""
        if self.kind in ("S", "BOOL", "SS"):
            return value.get(self.kind)
        if self.kind == "JSON":
            return plain_json(value) if ("M" in value or "L" in value) and _survives_json(value) else None
        if kind_of(value) != self.kind and not (self.kind in ("LS", "LN") and value.get("L") == []):
            return None
        members = _members(value)
        if self.kind in _NUMERIC:
            members = [self._number(member) for member in members]
        elif self.kind in ("B", "BS"):
            members = [from_base64(member) for member in members]
        if any(member is None for member in members):
            return None
        return members[0] if self.kind in ("N", "B") else members

    def value(self, cell: Any) -> Value:
        if self.kind == "JSON":
            return from_plain(json.loads(cell, parse_float=Decimal))
        if self.kind in ("LS", "LN"):
            return {"L": [{self.kind[1]: _text(member)} for member in cell]}
        return {self.kind: [_text(member) for member in cell] if isinstance(cell, list) else _text(cell)}

    def _number(self, text: str) -> int | Decimal | None:
        text = canonical(text)
        whole, _, fraction = text.lstrip("-").partition(".")
        if self.scale is None:
            return int(text) if not fraction and int(text) in _INT64 else None
        return Decimal(text) if len(fraction) <= self.scale <= MAX_DIGITS - len(whole) else None


def _text(cell: Any) -> Any:
    if isinstance(cell, str | bool):
        return cell
    return to_base64(cell) if isinstance(cell, bytes) else canonical(str(cell))


def kind_of(value: Value) -> str:
    ((tag, content),) = value.items()
    if tag == "L" and content:
        for inner in "SN":
            if all(inner in member for member in content):
                return "L" + inner
    return "JSON" if tag in ("M", "L") else tag


def _members(value: Value) -> list[Any]:
    ((tag, content),) = value.items()
    if tag == "L":
        return [inner for member in content for inner in member.values()]
    return content if isinstance(content, list) else [content]


def _survives_json(value: Value) -> bool:
    ((tag, content),) = value.items()
    if tag in ("M", "L"):
        return all(map(_survives_json, content.values() if tag == "M" else content))
    return tag in ("S", "N", "BOOL", "NULL")


def _digits(text: str) -> tuple[int, int]:
    """Digits before and after the point. A 19-digit number that fits 64 bits counts as 18."""
    whole, _, fraction = canonical(text).partition(".")
    count = len(whole.lstrip("-"))
    return (18 if count == 19 and not fraction and int(whole) in _INT64 else count), len(fraction)


def choose_columns(items: Iterable[Item], leading: tuple[str, ...]) -> list[Column]:
    """For each attribute, the type that holds the most of its values."""
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    digits: dict[tuple[str, str], Counter[tuple[int, int]]] = defaultdict(Counter)
    for item in items:
        for name, value in item.items():
            if "NULL" in value or (name not in kinds and len(kinds) >= _MAX_TRACKED):
                continue
            kind = "S" if "S" in value else kind_of(value)
            kinds[name]["empty" if value.get("L") == [] else kind] += 1
            if kind in _NUMERIC:
                digits[name, kind].update(map(_digits, _members(value)))
    common = set(sorted(kinds, key=lambda name: -kinds[name].total())[:_MAX_COLUMNS])
    taken = {OVERFLOW}
    columns = []
    for name in sorted((n for n in kinds if n in common), key=lambda name: (*leading, name).index(name)):
        del kinds[name]["empty"]
        kind = max(kinds[name], key=kinds[name].__getitem__, default="JSON")
        if kind in ("LS", "LN") and kinds[name].keys() & {"JSON", "LS", "LN"} != {kind}:
            kind = "JSON"
        # Athena and DuckDB do not tell names apart by case.
        unique, number = name, 1
        while unique.lower() in taken:
            number += 1
            unique = f"{name}_{number}"
        taken.add(unique.lower())
        columns.append(Column(unique, name, kind, _best_scale(digits[name, kind])))
    return columns


def _best_scale(digits: Counter[tuple[int, int]]) -> int | None:
    def held(most_whole: int, most_scale: int) -> int:
        return sum(n for (whole, scale), n in digits.items() if whole <= most_whole and scale <= most_scale)

    scale = max(range(MAX_DIGITS), key=lambda scale: held(MAX_DIGITS - scale, scale))
    return None if held(18, 0) >= held(MAX_DIGITS - scale, scale) else scale
