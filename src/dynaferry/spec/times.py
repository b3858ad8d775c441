"""Times in options. They are ISO 8601, in UTC unless they have a zone."""

import re
from datetime import UTC, date, datetime, timedelta

from dynaferry.base.errors import DynaferryError, quoted


def parse_time(text: str, flag: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise DynaferryError(
            f"{flag} {quoted(text)} is not a time. Write it like 2026-12-31T23:00:00Z."
        ) from None


def last_moment_of(text: str, flag: str) -> datetime:
    """Return the last moment of a date's whole day, or of the second of a time with no fraction."""
    time = parse_time(text, flag)
    try:
        date.fromisoformat(text)
    except ValueError:
        return time if "." in text or "," in text else time.replace(microsecond=999_999)
    return time + timedelta(days=1, microseconds=-1)


def time_or_age(text: str, flag: str, now: float, *, last: bool = False) -> float:
    """Return the seconds since the epoch of a time, or of an age such as `10m`."""
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", text):
        return now - float(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[age[2]]
    try:
        return (last_moment_of if last else parse_time)(text, flag).timestamp()
    except DynaferryError as error:
        raise DynaferryError(f"{error} An age such as 10m works too.", code="usage") from None


def shown_time(seconds: float) -> str:
    """Write seconds since the epoch as ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
