"""What DynamoDB accepts as an item, and how it measures an item. Emulators check less."""

from collections.abc import Iterable
from typing import Any

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.numbers import canonical, number, stored_size
from dynaferry.model.values import MAX_DEPTH, TOO_DEEP, Item, Value, from_base64, in_attribute

MAX_ITEM_BYTES = 409_600
MAX_NAME_BYTES = 65_535


def check_values(item: Item) -> None:
    """Raise `BadRecordError` unless every name and value is one that DynamoDB stores."""
    for name, value in item.items():
        try:
            if not name or (len(name) > MAX_NAME_BYTES // 4 and utf8_length(name) > MAX_NAME_BYTES):
                raise BadRecordError(f"an attribute name must have 1 to {MAX_NAME_BYTES:,} bytes")
            _check(value, 1)
        except BadRecordError as error:
            raise in_attribute(name, error) from None


def _check(value: Any, depth: int) -> None:
    if type(value) is not dict or len(value) != 1:
        raise _malformed(value)
    ((tag, content),) = value.items()
    kind = type(content)
    if kind is str and tag in ("S", "N", "B"):
        if tag == "N":
            number(content)
        elif tag == "B":
            from_base64(content)
    elif (tag == "M" and kind is dict) or (tag == "L" and kind is list):
        if content and depth >= MAX_DEPTH:
            raise BadRecordError(TOO_DEEP)
        for inner in content.values() if kind is dict else content:
            _check(inner, depth + 1)
    elif (
        kind is list
        and tag in ("SS", "NS", "BS")
        and all(type(member) is str for member in content)
    ):
        members = set(
            content if tag == "SS" else map(canonical if tag == "NS" else from_base64, content)
        )
        if not content or len(members) != len(content):
            raise BadRecordError("a set must not be empty or hold a member twice")
    elif not (tag == "BOOL" and kind is bool) and not (tag == "NULL" and content is True):
        raise _malformed(value)


def _malformed(value: object) -> BadRecordError:
    return BadRecordError(f'{quoted(value)} is not a DynamoDB JSON value such as {{"S": "text"}}')


def check_size(item: Item) -> None:
    size = item_size(item)
    if size > MAX_ITEM_BYTES:
        raise BadRecordError(
            f"the item is {size:,} bytes, over DynamoDB's 400 KB ({MAX_ITEM_BYTES:,} bytes)"
        )


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def item_size(item: Item) -> int:
    return _size_of(item.values(), [*item])


def value_size(value: Value) -> int:
    return _size_of((value,), [])


def _size_of(values: Iterable[Value], texts: list[str]) -> int:
    """Add up the sizes of values and texts. It uses one loop, since recursion is much slower."""
    size, waiting = 0, [*values]
    for value in waiting:
        if "S" in value:
            texts.append(value["S"])
        elif "N" in value:
            size += stored_size(value["N"])
        elif "M" in value:
            size += 3 + len(value["M"])
            texts += value["M"]
            waiting += value["M"].values()
        elif "L" in value:
            size += 3 + len(value["L"])
            waiting += value["L"]
        elif "B" in value:
            size += _binary_size(value["B"])
        elif "SS" in value:
            texts += value["SS"]
        elif "NS" in value:
            size += sum(map(stored_size, value["NS"]))
        elif "BS" in value:
            size += sum(map(_binary_size, value["BS"]))
        else:
            size += 1
    return size + utf8_length("".join(texts))


def _binary_size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4
