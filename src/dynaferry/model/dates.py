"""Converting dates and times to TTL seconds, and durations to text."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum

from dynaferry.base.errors import BadRecordError, quoted

ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?![0-9])")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_FIRST = re.compile(r"([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})\b(.*)")
_YEAR_LAST = re.compile(r"([0-9]{1,2})[/.-]([0-9]{1,2})[/.-]([0-9]{4})\b(.*)")
_FRACTION = re.compile(r"[.,]([0-9]+)")
_SHORT_HOUR = re.compile(r"^ (?=[0-9]:)")


class Order(StrEnum):
    """What comes first in a column's dates. A date that starts with its year suits any column."""

    DAY_FIRST = "day"
    MONTH_FIRST = "month"
    YEAR_FIRST = "year"


def moment_of(text: str) -> tuple[datetime, Decimal] | None:
    """Parse an ISO 8601 date, or return `None`.

    The fraction of a second comes beside it, with the digits that `datetime` drops.
    """
    try:
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        return None
    fraction = _FRACTION.search(text)
    return (
        (moment, Decimal(f"0.{fraction[1] if fraction else 0}")) if ISO_DATE.match(text) else None
    )


def order_of(text: str) -> Order | None:
    """Return the order of a date that ends in its year, if only one order is possible."""
    match = _YEAR_LAST.fullmatch(text)
    if not match or (int(match[1]) > 12) == (int(match[2]) > 12):
        return None
    return Order.DAY_FIRST if int(match[1]) > 12 else Order.MONTH_FIRST


def unit_of_time(number: str) -> str | None:
    """Name the unit that makes the number a time from 1985 to 2255, if that is not seconds.

    A number such as 9999999999999 has no unit. It is how some applications say "never".
    """
    value = float(number)
    for unit, in_a_second in (("milliseconds", 1e3), ("microseconds", 1e6), ("nanoseconds", 1e9)):
        if 5e8 * in_a_second <= value < 9e9 * in_a_second:
            return unit
    return None


def epoch_seconds(text: str, date_format: str | None = None, order: Order | None = None) -> str:
    """Convert a date to whole seconds since 1970. A time with no zone is in UTC."""
    # Eight digits are a date: as seconds they would be in the early 1970s.
    if date_format is None and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) and len(text) != 8:
        seconds = text.partition(".")[0].lstrip("0") or "0"
        if len(seconds) > 11:
            raise BadRecordError(
                f"{quoted(text)} is too large for epoch seconds; for milliseconds, give the type "
                "epoch-ms"
            )
        if seconds != "0" and len(seconds) < 9:
            raise BadRecordError(
                f"{quoted(text)} is too small for epoch seconds; it may be a spreadsheet's day "
                "number"
            )
        return seconds
    try:
        moment = (
            datetime.strptime(text, date_format)
            if date_format
            else datetime.fromisoformat(_iso(text, order))
        )
    except BadRecordError:
        raise
    except (ValueError, re.error):
        wanted = (
            f"a date like {date_format}" if date_format else "an ISO 8601 date; give --date-format"
        )
        raise BadRecordError(f"{quoted(text)} is not {wanted}") from None
    return str((moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1))


def _iso(text: str, order: Order | None) -> str:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, rest = match.groups()
    elif match := _YEAR_LAST.fullmatch(text):
        first, second, year, rest = match.groups()
        month, day = sorted((first, second), key=int)
        if int(day) <= 12 and int(day) != int(month):
            raise BadRecordError(
                f"in {quoted(text)} the day and the month could swap; "
                f"give --date-format, such as {_patterns(text)}"
            )
        if order and (own := order_of(text)) and own != order:
            raise BadRecordError(
                f"{quoted(text)} has the {own} first, unlike the column's first dates; write it "
                f"as they are written, or give --date-format, such as {_patterns(text)}"
            )
    else:
        return text
    clock = _SHORT_HOUR.sub(" 0", rest.removesuffix(" UTC"))
    return f"{year}-{month:0>2}-{day:0>2}{clock}"


def _patterns(text: str) -> str:
    """Suggest the day-first and month-first patterns for a date that ends in its year."""
    mark = text.lstrip("0123456789")[0]
    clock = {1: " %H:%M", 2: " %H:%M:%S"}.get(text.count(":"), "")
    return f"'%d{mark}%m{mark}%Y{clock}' or '%m{mark}%d{mark}%Y{clock}'"


def iso_duration(span: timedelta) -> str:
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    seconds = f"{rest.seconds}.{rest.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' if span < timedelta(0) else ''}PT{minutes // 60}H{minutes % 60}M{seconds}S"
