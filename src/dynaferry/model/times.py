"""Writing counts of days and nanoseconds as ISO 8601. Python's own types have no nanoseconds.

A count that is out of range raises `OverflowError` or `ValueError`.
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from dynaferry.model.dates import iso_duration

_SECOND = 10**9
NANOS_IN = {"s": _SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1)
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# The nanoseconds in pandas' short periods, by their names since version 2.2 and before.
_SHORT_PERIODS = {
    **dict.fromkeys(("h", "H"), 3600 * _SECOND),
    **dict.fromkeys(("min", "T"), 60 * _SECOND),
    **dict.fromkeys(("s", "S"), _SECOND),
    **dict.fromkeys(("ms", "L"), 10**6),
    **dict.fromkeys(("us", "U"), 10**3),
    **dict.fromkeys(("ns", "N"), 1),
}


def day(days: int) -> str:
    return (_EPOCH.date() + timedelta(days)).isoformat()


def timestamp(nanos: int, zone: tzinfo | None = None) -> str:
    seconds, rest = divmod(nanos, _SECOND)
    moment = _EPOCH + timedelta(seconds=seconds)
    if zone:
        moment = moment.replace(tzinfo=UTC).astimezone(zone)
    text = moment.isoformat()
    return text[:19] + _fraction(rest) + text[19:]


def time_of_day(nanos: int) -> str:
    seconds, rest = divmod(nanos, _SECOND)
    if nanos == 86_400 * _SECOND:
        return "24:00:00"
    return time(seconds // 3600, seconds // 60 % 60, seconds % 60).isoformat() + _fraction(rest)


def duration(nanos: int) -> str:
    seconds, rest = divmod(abs(nanos), _SECOND)
    whole = iso_duration(timedelta(seconds=seconds)).removesuffix("S")
    return f"{'-' if nanos < 0 else ''}{whole}{_fraction(rest).rstrip('0')}S"


def interval(months: int, days: int, nanos: int) -> str:
    """Write a calendar interval as an ISO 8601 duration, in which each part has its own sign."""
    years = int(months / 12)
    counts = {"Y": years, "M": months - 12 * years, "D": days}
    calendar = "".join(f"{count}{unit}" for unit, count in counts.items() if count)
    clock = duration(abs(nanos)).removeprefix("P") if nanos or not calendar else ""
    if nanos < 0:
        clock = re.sub(r"(?<=[THM])(?=[0-9.]*[1-9])", "-", clock)
    return f"P{calendar}{clock}"


def period_speller(frequency: str) -> Callable[[int], str]:
    """Make a function that writes a pandas period as text, from its count of units since 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    if unit in _SHORT_PERIODS:
        return lambda count: timestamp(count * _SHORT_PERIODS[unit])
    match unit:
        case "Y" | "A":
            return lambda count: _month(count * 12)[:4]
        case "Q":
            return lambda count: f"{_month(count * 3)[:4]}Q{count % 4 + 1}"
        case "M":
            return _month
        case "W":
            last = _WEEKDAYS.index(anchor or "SUN") - 4
            return lambda count: f"{day(count * 7 + last - 6)}/{day(count * 7 + last)}"
        case "B":
            return lambda count: day((count + 3) // 5 * 7 + (count + 3) % 5 - 3)
        case "D":
            return day
    raise ValueError(f"it has pandas periods of the unknown frequency {frequency}")


def _month(months: int) -> str:
    return date(1970 + months // 12, months % 12 + 1, 1).isoformat()[:7]


def _fraction(nanos: int) -> str:
    return f".{nanos:09}".removesuffix("000") if nanos else ""
