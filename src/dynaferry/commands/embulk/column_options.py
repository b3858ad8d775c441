"""The `column_options` of a SQL input, which say how each column is read and converted."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.commands.embulk.jdbc_options import Driver
from dynaferry.commands.embulk.job_file import choice, section
from dynaferry.commands.embulk.typecasts import timestamp_formatter
from dynaferry.commands.embulk.values import sql_value, zone
from dynaferry.connectors.sql.database import ArrayText, JsonText, Unfit, UtcTime, to_value
from dynaferry.connectors.sql.source import Convert
from dynaferry.model.casts import cast_to, text_of
from dynaferry.model.values import Value

_TYPES = ("boolean", "long", "double", "string", "json", "timestamp")
# Each `value_type`, and the `type` that goes with it.
_VALUE_TYPES = {
    **{kind: kind for kind in _TYPES},
    **dict.fromkeys(("float", "decimal"), "double"),
    "date": "timestamp",
    **dict.fromkeys(("time", "coalesce"), None),
    "array": "string",
}


class _Option(msgspec.Struct):
    type: str | None = None
    value_type: str = "coalesce"
    timestamp_format: str | None = None
    timezone: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Column:
    # `None` leaves a value in the type that it has.
    type: str | None = None
    value_type: str = "coalesce"
    format: str | None = None
    zone: tzinfo = UTC


class ColumnOptions:
    """Converts the cells of a job's SQL columns into DynamoDB values."""

    def __init__(
        self,
        by_name: Mapping[str, Any],
        by_type: Mapping[str, Any],
        default_timezone: str,
        driver: Driver,
    ) -> None:
        self._driver = driver
        self._default_zone = _zone(default_timezone)
        self._stored_zone = _zone(driver.zone) if driver.zone else self._default_zone
        self._by_name = {name: self._column(name, given) for name, given in by_name.items()}
        self._by_type = {
            choice(name, ("DATE", "TIMESTAMP"), "In `default_column_options`, the type"): (
                self._column(name, given)
            )
            for name, given in by_type.items()
        }

    def converter_for(self, name: str) -> Convert:
        alike = (one for other, one in self._by_name.items() if other.lower() == name.lower())
        own = self._by_name.get(name) or next(alike, None)

        def convert(cell: Any) -> Value | None:
            if isinstance(cell, bool) and not self._driver.tiny_is_boolean:
                cell = int(cell)
            zero_date = isinstance(cell, Unfit) and cell.text.startswith("0000-00-00")
            if zero_date and self._driver.zero_dates_are_null:
                return None
            column = own
            if column is None and isinstance(cell, date):
                column = self._by_type.get("TIMESTAMP" if isinstance(cell, datetime) else "DATE")
            return self._value(column, cell) if column else sql_value(self._stored_zone, cell)

        return convert

    def _column(self, name: str, given: Any) -> _Column:
        option = section(_Option, given or {}, f"column_options: {name}")
        value_type = choice(option.value_type, _VALUE_TYPES, f"For {quoted(name)}, the value_type")
        kind = option.type and choice(option.type, _TYPES, f"For {quoted(name)}, the type")
        if option.timestamp_format and kind == "string":
            _formatted(datetime.now(UTC), option.timestamp_format)
        return _Column(
            type=kind or _VALUE_TYPES[value_type],
            value_type=value_type,
            format=option.timestamp_format,
            zone=_zone(option.timezone) if option.timezone else self._default_zone,
        )

    def _value(self, column: _Column, cell: Any) -> Value:
        if isinstance(cell, Unfit) and column.value_type != "string":
            return to_value(cell)
        cell = _read_as(column.value_type, cell)
        if column.type is None or (column.type == "timestamp" and isinstance(cell, date | time)):
            return sql_value(self._stored_zone, cell)
        if column.type == "string" and isinstance(cell, date | time):
            return {"S": self._time_text(column, cell)}
        return _converted(column.type, cell)

    def _time_text(self, column: _Column, cell: date | time) -> str:
        if isinstance(cell, datetime):
            moment, format = cell, "%F %T"
        elif isinstance(cell, date):
            moment, format = datetime.combine(cell, time()), "%F"
        else:
            moment, format = datetime.combine(date(1970, 1, 1), cell), "%T"
        own_zone = UTC if isinstance(cell, UtcTime) else moment.tzinfo or self._stored_zone
        try:
            moment = moment.replace(tzinfo=own_zone).astimezone(column.zone)
        except OverflowError:
            raise BadRecordError(f"{quoted(str(cell))} is out of range in {column.zone}") from None
        return _formatted(moment, column.format or format)


def _zone(name: str) -> tzinfo:
    try:
        return zone(name)
    except BadRecordError as error:
        raise DynaferryError(f"In `in`: {error}. Correct it.") from None


def _read_as(value_type: str, cell: Any) -> Any:
    if value_type == "string" and isinstance(cell, date | time | Unfit):
        return str(cell)
    if value_type in ("date", "timestamp") and isinstance(cell, str):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if value_type == "date" and isinstance(cell, datetime):
        return cell.date()
    if value_type == "time" and isinstance(cell, datetime):
        return cell.time()
    if value_type == "timestamp" and type(cell) is date:
        return datetime.combine(cell, time())
    if value_type in ("long", "boolean"):
        value = _converted(value_type, cell)
        return value["BOOL"] if "BOOL" in value else int(Decimal(value["N"]))
    return cell


def _converted(kind: str, cell: Any) -> Value:
    if kind == "json" and isinstance(cell, ArrayText):
        return to_value(cell.elements)
    if isinstance(cell, bool) and kind in ("long", "double"):
        cell = int(cell)
    if kind == "timestamp" or isinstance(cell, date | time):
        raise BadRecordError(f"{quoted(str(cell))} cannot take the type {kind}")
    if isinstance(cell, bytes):
        try:
            cell = cell.decode()
        except UnicodeError:
            raise BadRecordError(f"it is not UTF-8 text, so it cannot be a {kind}") from None
    value = to_value(str(cell) if isinstance(cell, JsonText) else cell)
    if kind == "boolean" and "N" in value:
        return {"BOOL": Decimal(value["N"]) > 0}
    value = cast_to({"boolean": "BOOL", "string": "S", "json": "json"}.get(kind, "N"))(value)
    if kind == "long" and Decimal(value["N"]) != Decimal(value["N"]).to_integral_value():
        raise BadRecordError(f"{quoted(text_of(value))} is not a whole number")
    return value


_formatter = cache(timestamp_formatter)


def _formatted(moment: datetime, format: str) -> str:
    return _formatter(format, moment.tzinfo or UTC)(moment, moment.microsecond * 1000)
