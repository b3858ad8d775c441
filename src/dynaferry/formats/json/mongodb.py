"""MongoDB's Extended JSON, canonical or relaxed, as `mongoexport` writes it."""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.numbers import number
from dynaferry.model.values import from_base64, in_attribute

_WRAPPER = re.compile(
    rb'[:\[,]\s*\{\s*"(\$(?:oid|date|number(?:Int|Long|Double|Decimal)|binary|uuid))"\s*:'
)
_NUMBERS = {"$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"}
_TEXTS = {"$oid", "$uuid", "$symbol", "$date"}
_UUID_SUBTYPES = ("4", "04")
_EPOCH = datetime(1970, 1, 1)


def wrapper_in(text: bytes) -> str | None:
    """Return the first name in the text that only Extended JSON has."""
    found = b'"$' in text and _WRAPPER.search(text)
    return found[1].decode() if found else None


def plain_document(document: Any) -> Any:
    if not isinstance(document, dict):
        return document
    plain = {}
    for name, value in document.items():
        try:
            plain[name] = _plain(value)
        except BadRecordError as error:
            raise in_attribute(name, error) from None
    return plain


def _plain(value: Any) -> Any:
    """Convert one value. A type that DynamoDB lacks, such as a regular expression, stays a map."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$binary", "$type"}:
        value = {"$binary": {"base64": value["$binary"], "subType": value["$type"]}}
    if len(value) != 1:
        return plain_document(value)
    ((name, content),) = value.items()
    match name, content:
        case _, str() if name in _TEXTS:
            return content
        case _, str() | int() | Decimal() if name in _NUMBERS:
            return Decimal(number(str(content)))
        case "$date", {"$numberLong": milliseconds} | (int() as milliseconds):
            return _date(milliseconds)
        case "$binary", {"base64": str(text), "subType": subtype}:
            data = from_base64(text)
            return UUID(bytes=data) if subtype in _UUID_SUBTYPES and len(data) == 16 else data
        case "$undefined", True:
            return None
    if name in (*_TEXTS, *_NUMBERS, "$binary"):
        raise BadRecordError(f"{quoted(content)} is not a value of {name}")
    return plain_document(value)


def _date(milliseconds: Any) -> str:
    """Write a date as the relaxed form does, so that both forms give the same text."""
    try:
        moment = _EPOCH + timedelta(milliseconds=int(milliseconds))
    except (ValueError, TypeError, OverflowError):
        raise BadRecordError(
            f"the $date {quoted(milliseconds)} is not within the years 1 to 9999"
        ) from None
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds") + "Z"
