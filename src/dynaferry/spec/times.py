"""Times in options. They are ISO 8601, in UTC unless they have a zone."""

import re
from datetime import UTC, date, datetime, time as clock_time, timedelta

from dynaferry.base.errors import DynaferryError, quoted

_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])")
_CLOCK_TIME = re.compile(r"([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?(?:Z|[+-][0-9:]{2,5})?)")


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
    """Return the seconds since the epoch of a time, a time of today, or an age such as `10m`."""
    if clock := _CLOCK_TIME.fullmatch(text):
        text = _today_at(clock[1].zfill(2) + clock[2], flag, now)
    if age := _AGE.fullmatch(text):
        return now - float(age[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86_400}[age[2]]
    try:
        return (last_moment_of if last else parse_time)(text, flag).timestamp()
    except DynaferryError as error:
        raise DynaferryError(f"{error} An age such as 10m works too.", code="usage") from None


def is_relative(text: str) -> bool:
    """Return whether the text is an age or a time of today, which a later run reads differently."""
    return bool(_AGE.fullmatch(text) or _CLOCK_TIME.fullmatch(text))


def _today_at(text: str, flag: str, now: float) -> str:
    """Add today's date to a clock time. It is never taken for yesterday's."""
    try:
        clock = clock_time.fromisoformat(text)
    except ValueError:
        raise DynaferryError(
            f"{flag} {quoted(text)} is not a time of day. Write it like 14:02 or 14:02:30Z.",
            code="usage",
        ) from None
    if clock.tzinfo is None:
        local = datetime.combine(datetime.fromtimestamp(now).date(), clock).astimezone()
        if local.utcoffset():
            raise DynaferryError(
                f"{flag} {text} does not say its zone, and this machine's zone is not UTC. Write "
                f"{text}Z for UTC, or {text}{local.isoformat()[-6:]} for this machine's time.",
                code="usage",
            )
    zone = clock.tzinfo or UTC
    today = datetime.combine(datetime.fromtimestamp(now, zone).date(), clock, zone)
    if today.timestamp() > now:
        raise DynaferryError(
            f"{flag} {text} is later today: it is now {shown_time(now)}. For yesterday, write "
            f"{(today - timedelta(days=1)).isoformat().replace('+00:00', 'Z')}.",
            code="usage",
        )
    return today.isoformat()


def time_text(time: str | datetime | None) -> str | None:
    """Return a library call's time as an option's text. In Python, no zone means local time."""
    return time.astimezone(UTC).isoformat() if isinstance(time, datetime) else time


def shown_time(seconds: float) -> str:
    """Write seconds since the epoch as ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
