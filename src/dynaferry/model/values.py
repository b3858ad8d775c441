"""Items in DynamoDB JSON, where numbers and base64 stay text, and as plain Python values."""

import base64
import sys
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any
from uuid import UUID

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model import times
from dynaferry.model.numbers import canonical, number, whole_number

Value = dict[str, Any]
Item = dict[str, Value]

TAGS = frozenset({"S", "N", "B", "BOOL", "NULL", "M", "L", "SS", "NS", "BS"})
MAX_DEPTH = 32
TOO_DEEP = f"is nested deeper than DynamoDB's {MAX_DEPTH} levels"
# `dict` is named first because the test for `Mapping` is slow.
_NESTED = (dict, list, tuple, Mapping)


def to_base64(data: bytes | bytearray | memoryview) -> str:
    return base64.b64encode(data).decode("ascii")


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise BadRecordError(f"{quoted(text)} is not base64") from None


def canonical_base64(text: str) -> str:
    """Normalise base64, whose last character has spare bits that allow several spellings."""
    return to_base64(from_base64(text))


def in_attribute(name: object, error: BadRecordError) -> BadRecordError:
    """Return the error with the name of its attribute in front."""
    return BadRecordError(f"{quoted(name)}: {error}")


def item_from_plain(plain: Mapping[str, Any]) -> Item:
    if not isinstance(plain, Mapping):
        raise BadRecordError(f"a record must be an object (a dict), not {type(plain).__name__}")
    item = {}
    for name, value in plain.items():
        try:
            item[_name(name)] = from_plain(value)
        except BadRecordError as error:
            if not stands_for_missing(value):
                raise in_attribute(name, error) from None
    return item


def stands_for_missing(value: object) -> bool:
    """Return whether the value is NaN, `NaT` or `NA`, with which pandas marks an empty cell."""
    if isinstance(value, float | date) or _is_numpy(value, "generic"):
        return value != value
    return type(value).__name__ == "NAType"


def from_plain(value: Any, depth: int = 1) -> Value:
    """Convert a Python value to its natural DynamoDB type. A list never becomes a set."""
    kind = type(value)
    if kind is str:
        return {"S": value}
    if (kind is dict or kind is list) and depth < MAX_DEPTH:
        return _nested(value, depth + 1)
    if isinstance(value, str):
        return {"S": str.__str__(value)}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, int):
        return {"N": whole_number(value)}
    if isinstance(value, Decimal):
        return {"N": number(Decimal.__str__(value))}
    if isinstance(value, float):
        return {"N": number(float.__repr__(value))}
    if value is None:
        return {"NULL": True}
    if _is_numpy(value, "ndarray"):
        return from_plain(from_array(value), depth)
    if isinstance(value, _NESTED):
        if depth >= MAX_DEPTH and value:
            raise BadRecordError(TOO_DEEP)
        return _nested(value, depth + 1)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"B": to_base64(value)}
    if isinstance(value, date | time):
        if stands_for_missing(value):
            raise BadRecordError("NaT is not a time")
        return {"S": value.isoformat()}
    if isinstance(value, UUID):
        return {"S": str(value)}
    if isinstance(value, set | frozenset):
        return _set(value)
    if isinstance(value, timedelta):
        # pandas' subclass has nanoseconds.
        micros = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        return {"S": times.duration(micros * 1000 + getattr(value, "nanoseconds", 0))}
    if _is_numpy(value, "generic") and value.dtype.kind in "biufMm":
        return from_plain(_from_scalar(value))
    array: Any = getattr(sys.modules.get("pandas.api.extensions"), "ExtensionArray", ())
    if issubclass(kind, array):
        return from_plain(list(value), depth)
    raise BadRecordError(f"DynamoDB has no type for a Python {kind.__name__}")


def _nested(members: Any, depth: int) -> Value:
    """Convert a list or a map. Text is most of any item, so it is converted without a call."""
    if isinstance(members, (list, tuple)):
        return {
            "L": [{"S": one} if type(one) is str else from_plain(one, depth) for one in members]
        }
    values = {}
    for name, one in members.items():
        value = {"S": one} if type(one) is str else from_plain(one, depth)
        values[name if type(name) is str else _name(name)] = value
    return {"M": values}


def _is_numpy(value: object, kind: str) -> bool:
    """Test for a numpy type without importing numpy, which is loaded if such a value exists."""
    return isinstance(value, getattr(sys.modules.get("numpy"), kind, ()))


def from_array(array: Any) -> Any:
    """Convert a numpy array to a list, or to its one value if it has no dimensions."""
    # `tolist` would widen a 32-bit 0.1, and make whole numbers of nanosecond times.
    if array.dtype.kind not in "fMmV" or array.dtype == float:
        return array.tolist()
    if array.ndim:
        return list(array)
    # A masked value would give itself for ever.
    return None if _is_numpy(array[()], "ndarray") else array[()]


def _from_scalar(scalar: Any) -> Any:
    kind = scalar.dtype.kind
    if kind == "f":
        return Decimal(str(scalar))
    if kind not in "Mm":
        return scalar.item()
    if stands_for_missing(scalar):
        raise BadRecordError("NaT is not a time")
    if isinstance(scalar.item(), date | timedelta):
        return scalar.item()
    if not scalar.dtype.name.endswith("[ns]"):
        raise BadRecordError(f"{quoted(str(scalar))} is outside the calendar or the clock")
    return (times.timestamp if kind == "M" else times.duration)(scalar.item())


def _name(name: object) -> str:
    if not isinstance(name, str):
        raise BadRecordError(f"the name {name!r} is not text")
    return str.__str__(name)


def _set(members: set[Any] | frozenset[Any]) -> Value:
    values = [from_plain(member) for member in members]
    tags = {tag for value in values for tag in value}
    if len(tags) != 1 or not tags <= {"S", "N", "B"}:
        raise BadRecordError("a set needs one or more members, all text, all numbers or all bytes")
    (tag,) = tags
    # To Python, 0.1 and Decimal("0.1") differ.
    if tag == "N" and len({canonical(value["N"]) for value in values}) < len(values):
        raise BadRecordError("a set must not be empty or hold a member twice")
    return {tag + "S": sorted(value[tag] for value in values)}


def item_to_plain(item: Item) -> dict[str, Any]:
    return {name: to_plain(value) for name, value in item.items()}


def to_plain(value: Value) -> Any:
    """Convert a value to `str`, `Decimal`, `bytes`, `bool`, `None`, `dict`, `list` or `set`."""
    ((tag, content),) = value.items()
    match tag:
        case "N":
            return Decimal(content)
        case "B":
            return from_base64(content)
        case "NULL":
            return None
        case "M":
            return item_to_plain(content)
        case "L":
            return [to_plain(inner) for inner in content]
        case "SS" | "NS" | "BS":
            return {to_plain({tag[0]: member}) for member in content}
    return content


def looks_typed(document: object) -> bool:
    """Return whether a JSON object has the shape of an item in DynamoDB JSON."""
    return (
        isinstance(document, dict)
        and bool(document)
        and all(isinstance(v, dict) and len(v) == 1 and v.keys() <= TAGS for v in document.values())
    )


def normalised(value: Value) -> Value:
    """Respell a value, so that `==` compares numbers by value and sets without order."""
    if "N" in value:
        return {"N": canonical(value["N"])}
    if "M" in value:
        return {"M": normalised_item(value["M"])}
    if "L" in value:
        return {"L": [normalised(inner) for inner in value["L"]]}
    if "SS" in value:
        return {"SS": sorted(value["SS"])}
    if "NS" in value:
        return {"NS": sorted(map(canonical, value["NS"]))}
    if "B" in value:
        return {"B": canonical_base64(value["B"])}
    if "BS" in value:
        return {"BS": sorted(map(canonical_base64, value["BS"]))}
    return value


def normalised_item(item: Item) -> Item:
    return {name: value if "S" in value else normalised(value) for name, value in item.items()}


def plain_json(value: Value) -> str:
    """Write a value as plain JSON with exact numbers. Sets become lists, and binary base64 text."""
    ((tag, content),) = value.items()
    match tag:
        case "S" | "B":
            return encode_basestring(content)
        case "N":
            return number(content)
        case "BOOL":
            return "true" if content else "false"
        case "M":
            pairs = [
                f"{encode_basestring(name)}:{plain_json(inner)}" for name, inner in content.items()
            ]
            return "{" + ",".join(pairs) + "}"
        case "L":
            return "[" + ",".join(map(plain_json, content)) + "]"
        case "SS" | "NS" | "BS":
            return plain_json({"L": [{tag[0]: member} for member in content]})
    return "null"
