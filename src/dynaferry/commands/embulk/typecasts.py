"""Casting between Embulk's types, as embulk-filter-typecast does."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.commands.embulk.values import EPOCH, Column, column_zone, converter, timestamp_text
from dynaferry.model.numbers import number
from dynaferry.model.values import Value

_TIMESTAMP = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8})(?:\.([0-9]{3,9}))? UTC")
_DIRECTIVE = re.compile(r"%([-:]?)([0-9]?)(.)")
# These shorthands are spelled out in directives that every platform's `strftime` has.
_SPELLED_OUT = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "h": "%b"}
_BILLION = 10**9


def type_of(value: Value) -> str | None:
    """Infer Embulk's type from a value. A timestamp is recognised by the form of its text."""
    ((tag, content),) = value.items()
    if tag == "S":
        return "timestamp" if _TIMESTAMP.fullmatch(content) else "string"
    return {"N": "double", "BOOL": "boolean", "L": "json", "M": "json"}.get(tag)


def caster(
    column: Column, before: str | None, default_format: str, default_zone: str
) -> Callable[[Value], Value]:
    """Return a function that casts to the column's type. `before` is its present type, if known."""
    convert, kind = converter(column, default_format, default_zone), column.type
    if kind == "string":
        zone = column_zone(column, default_zone)
        spelled = timestamp_formatter(column.format or default_format, zone)

    def cast(value: Value) -> Value:
        if before in (None, "timestamp") and (match := _TIMESTAMP.fullmatch(value.get("S", ""))):
            try:
                moment = datetime.fromisoformat(match[1]).replace(tzinfo=UTC)
            except ValueError:
                return convert(value)
            nanoseconds = int((match[2] or "").ljust(9, "0"))
            if kind == "string":
                return {"S": spelled(moment, nanoseconds)}
            if kind in ("long", "double"):
                fraction = Decimal(nanoseconds if kind == "double" else 0) / _BILLION
                return {"N": number(str(int(moment.timestamp()) + fraction))}
            if kind == "timestamp":
                return value
        if "N" in value and kind == "long":
            return {"N": number(str(int(Decimal(value["N"]))))}
        if "N" in value and kind == "timestamp":
            return {"S": _from_epoch(value["N"])}
        if "BOOL" in value and kind in ("long", "double"):
            return {"N": str(int(value["BOOL"]))}
        return value if before == kind == "json" else convert(value)

    return cast


def _from_epoch(text: str) -> str:
    seconds, nanoseconds = divmod(int(Decimal(text) * _BILLION), _BILLION)
    try:
        return timestamp_text(EPOCH + timedelta(seconds=seconds), nanoseconds)
    except OverflowError:
        raise BadRecordError(f"{quoted(text)} is not a time in seconds since 1970") from None


def timestamp_formatter(format: str, zone: tzinfo) -> Callable[[datetime, int], str]:
    """Return a function that formats a moment and its nanoseconds as Ruby's `strftime` does."""

    def spelled(moment: datetime, nanoseconds: int) -> str:
        def field(directive: re.Match[str]) -> str:
            flag, width, letter = directive.groups()
            if letter in "NL":
                return f"{nanoseconds:09}"[: int(width or (9 if letter == "N" else 3))]
            if letter == "s":
                return str(int(local.timestamp()))
            if letter == "z" and flag == ":":
                return f"{local:%z}"[:3] + ":" + f"{local:%z}"[3:]
            if letter == "Z":
                return (local.tzname() or "").removeprefix("UTC") or "UTC"
            if letter == "Y" and not flag:
                return f"{local.year:04}"
            if width or letter not in ("aAbBdHIjmMpSuUwWyYz%" + "".join(_SPELLED_OUT)):
                raise DynaferryError(
                    f"The timestamp format {quoted(format)} has {directive[0]}, which is not "
                    "supported. Change it."
                )
            text = local.strftime(_SPELLED_OUT.get(letter, f"%{letter}"))
            return re.sub(r"^0+(?=[0-9])", "", text) if flag == "-" else text

        try:
            local = moment.astimezone(zone)
        except OverflowError:
            raise BadRecordError(f"{moment} is beyond the years 1 to 9999 in {zone}") from None
        return _DIRECTIVE.sub(field, format.removeprefix("ruby:"))

    # A directive that is not supported is refused now, and not at the first record.
    spelled(EPOCH, 0)
    return spelled
