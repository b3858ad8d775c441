"""`--type`: giving a value another type."""

import json
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.model.dates import Order, epoch_seconds, unit_of_time
from dynaferry.model.limits import check_values
from dynaferry.model.numbers import PLAIN, number
from dynaferry.model.values import TAGS, Value, from_base64, from_plain, normalised, plain_json

TYPES = ("S", "N", "B", "BOOL", "SS", "NS", "BS", "json", "dynamodb-json", "epoch", "epoch-ms")
# What a job's plan makes of `epoch`, once it knows the order of a column's dates.
EPOCH_IN_ORDER = {order: f"epoch, {order} first" for order in Order}
Cast = Callable[[Value], Value]

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
# A grouped number is accepted only if it can be read one way: it has both marks, or two commas.
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+\.[0-9]+|(?:,[0-9]{3}){2,})")
_NULL_WORDS = frozenset({"null", "none", "nil", "na", "n/a", "#n/a", "nan", "nat", "\\n", "-"})
# The end of the year 9999.
_LAST_SECOND = 253_402_300_799
# pandas writes a set or a list to CSV as Python prints it.
_MEMBER = r"""'([^'\\]*)'|"([^"\\]*)"|Decimal\('([^']*)'\)|(-?[0-9]+(?:\.[0-9]+)?)"""
_PRINTED_MEMBER = re.compile(_MEMBER)
_OTHER_COLLECTION = re.compile(r"""\s*(?:\{|(?:frozen)?set\(|\(\s*['"].*\)\s*$)""")
_PRINTED_SET = re.compile(rf"\s*[{{[]\s*(?:{_MEMBER})(?:\s*,\s*(?:{_MEMBER}))*\s*[}}\]]\s*")
SWAP_MARKS = str.maketrans(".,", ",.")


def cast_to(kind: str, decimal_comma: bool = False, date_format: str | None = None) -> Cast:
    for order, name in EPOCH_IN_ORDER.items():
        if kind == name:
            return partial(_epoch, date_format=date_format, order=order)
    known = next((name for name in TYPES if name.lower() == kind.lower()), None)
    match known:
        case "S":
            return _string
        case "N":
            return partial(_number, decimal_comma=decimal_comma)
        case "B":
            return _binary
        case "BOOL":
            return _boolean
        case "SS" | "NS" | "BS":
            return partial(_set, tag=known)
        case "json":
            return lambda value: from_plain(_parse_json(value["S"])) if "S" in value else value
        case "dynamodb-json":
            return _dynamodb_json
        case "epoch":
            return partial(_epoch, date_format=date_format)
        case "epoch-ms":
            return _from_milliseconds
    raise DynaferryError(f"{quoted(kind)} is not a type. Use one of {', '.join(TYPES)}.")


def text_of(value: Value) -> str:
    """Write a scalar as its text, and any other value as JSON."""
    ((tag, content),) = value.items()
    return str(content) if tag in ("S", "N", "B") else plain_json(value)


def null_advice(text: str) -> str:
    """Return advice to add to a message if the text is a common word for no value, or else ""."""
    if text.strip().lower() not in _NULL_WORDS:
        return ""
    return f"; if it marks an empty cell of a CSV file or a sheet, give --null {shlex.quote(text)}"


def in_type_of(stored: Value | None, text: Value, decimal_comma: bool) -> Value:
    """Give the text that `--set` made the type of the value that it replaces."""
    tag = next(iter(stored or text))
    if tag in ("S", "NULL"):
        return text
    with suppress(BadRecordError):
        value = cast_to("json" if tag in ("M", "L") else tag, decimal_comma)(text)
        if tag in value:
            return value
    raise BadRecordError(
        f"--set keeps its type, {tag}, and {quoted(text['S'])} is not of that; to change the type, "
        "give --type"
    )


def as_seconds(time: Value) -> Value:
    """Convert an ISO 8601 date, or seconds or milliseconds since 1970, to whole seconds."""
    is_number = PLAIN.fullmatch(text_of(time))
    return _epoch(_from_milliseconds(time) if is_number else time, None)


def _epoch(value: Value, date_format: str | None, order: Order | None = None) -> Value:
    text = text_of(value)
    if advice := null_advice(text):
        raise BadRecordError(f"{quoted(text)} is not a date{advice}")
    return {"N": epoch_seconds(text.strip(), date_format, order)}


def _from_milliseconds(value: Value) -> Value:
    """Convert milliseconds to whole seconds. Seconds stay as they are, so a column may mix both."""
    number = _number(value)
    match unit_of_time(number["N"]):
        case None if not _LAST_SECOND < Decimal(number["N"]) < (_LAST_SECOND + 1) * 1000:
            return number
        case None | "milliseconds":
            return {"N": str(int(Decimal(number["N"])) // 1000)}
        case unit:
            raise BadRecordError(f"{quoted(number['N'])} is in {unit}; divide it in a --transform")


def _string(value: Value) -> Value:
    return {"S": text_of(value)}


def _number(value: Value, decimal_comma: bool = False) -> Value:
    if "N" in value:
        return value
    written = text_of(value).strip()
    text = written.translate(SWAP_MARKS) if decimal_comma else written
    if "," in text:
        if _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        elif re.fullmatch(r"[+-]?[0-9.,]+", text):
            advice = (
                "with --decimal-comma its point could be either mark: write it without one"
                if decimal_comma
                else "if the comma is the decimal mark give --decimal-comma, otherwise remove it"
            )
            raise BadRecordError(f"{quoted(written)} is not a plain number; {advice}")
        else:
            text = written
    try:
        return {"N": number(text)}
    except BadRecordError as error:
        raise BadRecordError(f"{error}{null_advice(text_of(value))}") from None


def _binary(value: Value) -> Value:
    if "S" not in value and "B" not in value:
        raise BadRecordError(f"{quoted(text_of(value))} is not base64 text")
    text = text_of(value).strip()
    from_base64(text)
    return {"B": text}


def _boolean(value: Value) -> Value:
    text = text_of(value).strip().lower()
    if text not in _BOOLEANS:
        written = text_of(value)
        raise BadRecordError(f"{quoted(written)} is neither true nor false{null_advice(written)}")
    return {"BOOL": _BOOLEANS[text]}


def _set(value: Value, tag: str) -> Value:
    """Make a set from a list, a JSON array, a set as Python prints it, or text with commas."""
    ((actual, content),) = value.items()
    if actual in ("SS", "NS", "BS"):
        members = [{actual[0]: member} for member in content]
    elif actual == "L":
        members = content
    elif actual == "S" and _PRINTED_SET.fullmatch(content):
        members = [{"S": "".join(parts)} for parts in _PRINTED_MEMBER.findall(content)]
    elif actual == "S" and _OTHER_COLLECTION.match(content):
        raise BadRecordError(
            f"{quoted(content)} is not a set that can be read; write its members as a JSON array"
        )
    elif actual == "S" and content.lstrip().startswith("["):
        members = from_plain(_parse_json(content))["L"]
    else:
        members = [{"S": member.strip()} for member in text_of(value).split(",")]
    if not members:
        raise BadRecordError("DynamoDB has no empty set")
    cast = cast_to(tag[0])
    return {tag: list(dict.fromkeys(normalised(cast(member))[tag[0]] for member in members))}


def _dynamodb_json(value: Value) -> Value:
    """Parse DynamoDB JSON in a cell. The console leaves the outer tag off lists and maps."""
    if "S" not in value:
        return value
    document = _parse_json(value["S"])
    readings: list[Any] = []
    if isinstance(document, dict) and len(document) == 1 and document.keys() <= TAGS:
        readings.append(document)
    readings.append({"M" if isinstance(document, dict) else "L": document})
    for reading in readings:
        try:
            check_values({"value": reading})
        except BadRecordError:
            continue
        return dict(reading)
    raise BadRecordError(f"{quoted(value['S'])} is not DynamoDB JSON{null_advice(value['S'])}")


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal)
    except (ValueError, RecursionError, InvalidOperation):
        raise BadRecordError(f"{quoted(text)} is not JSON{null_advice(text)}") from None
