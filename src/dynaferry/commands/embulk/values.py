"""Embulk's column types, as its DynamoDB plugin maps them."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.commands.embulk.job_file import choice
from dynaferry.connectors.sql.database import UtcTime, to_value
from dynaferry.model.casts import cast_to, text_of
from dynaferry.model.numbers import number
from dynaferry.model.values import Value

DEFAULT_FORMAT = "%Y-%m-%d %H:%M:%S.%N %z"
TYPES = ("boolean", "long", "double", "string", "timestamp", "json")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SHORTHANDS = {
    "%F": "%Y-%m-%d",
    "%T": "%H:%M:%S",
    "%R": "%H:%M",
    "%D": "%m/%d/%y",
    "%e": "%d",
    "%k": "%H",
    "%h": "%b",
}
_DIRECTIVES = {
    "Y": r"[0-9]{4}",
    "j": r"[0-9]{1,3}",
    **dict.fromkeys("ymdHIMS", r" ?[0-9]{1,2}"),
    **dict.fromkeys("aAbBp", r"[A-Za-z]+"),
    **dict.fromkeys("NL", r"[0-9]{1,9}"),
    **dict.fromkeys("sQ", r"-?[0-9]{1,15}"),
    **dict.fromkeys("zZ", r"Z|[+-][0-9]{2}(?::?[0-9]{2})?|[A-Za-z_/]+"),
}
# These are hours east of UTC, as Ruby reads them, and therefore Embulk too.
_ABBREVIATIONS = {
    **{"UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2},
    **{"MET": 1, "MEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "MSD": 4},
    **{"WAT": 1, "SAST": 2, "EAT": 3, "IST": 5.5, "SGT": 8, "JST": 9, "KST": 9},
    **{"NZST": 12, "NZDT": 13, "HST": -10, "HDT": -9, "AKST": -9, "AKDT": -8},
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4},
    **{"AST": -4, "ADT": -3, "NST": -3.5, "NDT": -2.5},
    **{"BRT": -3, "BRST": -2, "ART": -3, "CLT": -4, "CLST": -3},
}


class Column(msgspec.Struct):
    """One entry of a parser's `columns:`."""

    name: str
    type: str
    format: str | None = None
    timezone: str | None = None


def zone(name: str) -> tzinfo:
    try:
        return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo or UTC
    except ValueError:
        pass
    try:
        return UTC if name in ("UTC", "GMT") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        if abbreviated := _abbreviated_zone(name):
            return abbreviated
        raise BadRecordError(
            f"{quoted(name)} is not a time zone such as UTC, +09:00 or Asia/Tokyo"
        ) from None


def _abbreviated_zone(name: str) -> tzinfo | None:
    hours = _ABBREVIATIONS.get(name.upper())
    return None if hours is None else timezone(timedelta(hours=hours), name.upper())


def column_zone(column: Column, default: str) -> tzinfo:
    try:
        return zone(column.timezone or default)
    except BadRecordError as error:
        raise DynaferryError(f"In the column {quoted(column.name)}: {error}. Correct it.") from None


def timestamp_text(moment: datetime, nanoseconds: int = 0) -> str:
    """Format a moment as `1970-01-01 00:00:01 UTC`, with 3, 6 or 9 digits of any fraction."""
    utc = moment.astimezone(UTC)
    fraction = re.sub(r"(?:000)+$", "", f"{nanoseconds or utc.microsecond * 1000:09}")
    return (
        f"{utc.replace(microsecond=0, tzinfo=None).isoformat(' ')}"
        f"{'.' if fraction else ''}{fraction} "
        "UTC"
    )


def timestamp_parser(format: str, default_zone: tzinfo) -> Callable[[str], str]:
    """Return a function that parses a timestamp in one of Ruby's `strptime` formats.

    Unlike Python's formats, those have nanoseconds and epoch times.
    """
    for short, long in _SHORTHANDS.items():
        format = format.replace(short, long)
    letters, pattern = [], ""
    for letter, literal in re.findall(
        r"%[-0-9:^_]*(.)|(.)", format.removeprefix("ruby:"), re.DOTALL
    ):
        if literal or letter == "%":
            pattern += r"\s*" if literal.isspace() else re.escape(literal or "%")
        elif letter in _DIRECTIVES and letter not in letters:
            letters.append(letter)
            pattern += f"({_DIRECTIVES[letter]})"
        else:
            raise DynaferryError(
                f"The timestamp format {quoted(format)} has %{letter}, which is not supported. "
                "Change it."
            )
    if not letters:
        raise DynaferryError(
            f"The timestamp format {quoted(format)} has no directive such as %Y. Write it as "
            "Ruby's strptime does."
        )
    compiled = re.compile(pattern)

    def parse(text: str) -> str:
        try:
            if not (match := compiled.fullmatch(text.strip())):
                raise ValueError
            parts = dict(zip(letters, match.groups(), strict=True))
            nanoseconds = int((parts.pop("N", "") or parts.pop("L", "")).ljust(9, "0"))
            named = parts.pop("z", None) or parts.pop("Z", None)
            if "s" in parts or "Q" in parts:
                return timestamp_text(
                    EPOCH
                    + timedelta(
                        seconds=int(parts.get("s", 0)), milliseconds=int(parts.get("Q", 0))
                    ),
                    nanoseconds,
                )
            parts = parts if parts.keys() & {"Y", "y"} else parts | {"Y": "1970"}
            moment = datetime.strptime(
                "|".join(map(str.strip, parts.values())), "|".join(f"%{letter}" for letter in parts)
            )
            # After a time, CET means a fixed offset, and not the region that keeps summer time.
            where = (_abbreviated_zone(named) or zone(named)) if named else default_zone
            return timestamp_text(moment.replace(tzinfo=where), nanoseconds)
        except (ValueError, OverflowError):
            raise BadRecordError(f"{quoted(text)} is not a time like {format}") from None

    return parse


def converter(
    column: Column, default_format: str, default_zone: str, or_iso: bool = False
) -> Callable[[Value], Value]:
    """Return a function that converts a value to the column's type.

    With `or_iso`, a timestamp that does not fit the column's format may be ISO 8601.
    """
    kind = choice(column.type, TYPES, "The column type")
    if kind == "timestamp":
        where = column_zone(column, default_zone)
        parse = timestamp_parser(column.format or default_format, where)
        if or_iso:
            parse = partial(_parsed_or_iso, parse, where)
        return lambda value: {"S": parse(text_of(value))}
    if kind == "boolean":
        boolean = cast_to("BOOL")
        return lambda value: boolean(
            {"S": {"on": "1", "off": "0"}.get(text := text_of(value).lower(), text)}
        )
    return (
        _long
        if kind == "long"
        else _double
        if kind == "double"
        else cast_to("S" if kind == "string" else "json")
    )


def _parsed_or_iso(parse: Callable[[str], str], default_zone: tzinfo, text: str) -> str:
    try:
        return parse(text)
    except BadRecordError as error:
        try:
            moment = datetime.fromisoformat(text)
            fraction = re.search(r"[.,]([0-9]{1,9})", text)
            nanoseconds = int(fraction[1].ljust(9, "0")) if fraction else 0
            return timestamp_text(moment.replace(tzinfo=moment.tzinfo or default_zone), nanoseconds)
        except (ValueError, OverflowError):
            raise error from None


def _double(value: Value) -> Value:
    return {"N": number(text_of(value).strip())}


def _long(value: Value) -> Value:
    converted = _double(value)
    if Decimal(converted["N"]) != Decimal(converted["N"]).to_integral_value():
        raise BadRecordError(f"{quoted(text_of(value))} is not a whole number")
    return converted


def sql_value(default_zone: tzinfo, cell: Any) -> Value:
    """Convert a SQL cell. A date becomes a timestamp, as Embulk has one type for both."""
    if isinstance(cell, UtcTime):
        return {"S": timestamp_text(cell.replace(tzinfo=UTC))}
    if isinstance(cell, date):
        moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
        return {"S": timestamp_text(moment.replace(tzinfo=moment.tzinfo or default_zone))}
    return to_value(cell)
