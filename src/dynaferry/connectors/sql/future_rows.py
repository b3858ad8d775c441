"""Finding the rows that are dated in the future, which must not become a load's position."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.sql.database import Unfit, UtcTime
from dynaferry.connectors.sql.order_key import MOST_TIES, OrderKey, Rows

_CLOCKS_DIFFER = timedelta(minutes=1)
# A time with no zone may be local time, and no zone is further ahead of UTC than this.
_ZONES_DIFFER = timedelta(hours=14)
_DATE = re.compile(r"([0-9]{4,5})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})(?![0-9])")
# PostgreSQL prints the dates that are too late for Python in these forms.
_AFTER_9999 = re.compile(r"infinity|[0-9]{5,}-")
# The seconds since 1970 have had ten digits since September 2001.
_EARLIEST_EPOCH = 10**9
_NUMBER = (int, float, Decimal)


def is_future_time(value: Any) -> bool:
    """Return whether the value is a date or a time, or the text of one, that has yet to come."""
    if isinstance(value, Unfit):
        return bool(_AFTER_9999.match(value.text))
    if isinstance(value, str) and (day := _DATE.match(value)):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return tuple(map(int, day.groups())) > _latest_day()
    if not isinstance(value, date):
        return False
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    latest = datetime.now(UTC) + _CLOCKS_DIFFER
    if value.tzinfo is None and not isinstance(value, UtcTime):
        latest += _ZONES_DIFFER
    return bool(value.replace(tzinfo=value.tzinfo or UTC) > latest)


def _latest_day() -> tuple[int, ...]:
    return (datetime.now(UTC) + _ZONES_DIFFER).timetuple()[:3]


def _is_a_stray(before: Any, value: Any) -> bool:
    """Return whether the value is of another kind than the earlier ones, and so sorts after them.

    SQLite lets a column of numbers hold text, and a text column of dates may hold 'N/A'.
    """
    if not isinstance(value, str | bytes):
        return False
    if isinstance(before, str) and _DATE.match(before):
        return not (isinstance(value, str) and _DATE.match(value))
    return isinstance(before, _NUMBER)


def _leaps_past_today(before: Any, value: Any) -> bool:
    """Return whether a number goes from a past day, written like 20261231, to a far future one."""
    if not (isinstance(before, int) and isinstance(value, int)):
        return False
    year = _latest_day()[0]
    return 1970 <= before // 10_000 <= year < value // 10_000 - 1 and all(
        map(_is_day, (before, value))
    )


def _is_day(number: int) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(str(number), "%Y%m%d"))
    return False


def _leaps_past_now(before: Any, value: Any) -> bool:
    """Return whether a number goes from a past time, counted from 1970, to a future one."""
    if not (isinstance(before, _NUMBER) and isinstance(value, _NUMBER)):
        return False
    # Consecutive ids pass the present count of seconds too, but in small steps.
    if before < _EARLIEST_EPOCH or float(value) - float(before) < _CLOCKS_DIFFER.total_seconds():
        return False
    latest = time.time() + _CLOCKS_DIFFER.total_seconds()
    return any(
        _EARLIEST_EPOCH * unit <= before <= latest * unit < value for unit in (1, 1e3, 1e6, 1e9)
    )


class FutureRows:
    """Sets aside the rows at the end of an ordered read whose first column is in the future."""

    def __init__(self, key: OrderKey, name: str, before: Any) -> None:
        """Watch the column `name`.

        `before` is its value where the read starts, if that is known.
        """
        self._key, self._name, self._before = key, name, before
        self.rows: list[Sequence[Any]] = []

    def others(self, fetched: Iterator[Rows]) -> Iterator[Rows]:
        """Yield the rows that are not in the future. Afterwards, `rows` holds the others."""
        for rows in fetched:
            count = 0 if self.rows else self._count_past(rows)
            yield rows[:count]
            self.rows += rows[count:]
            if len(self.rows) > MOST_TIES:
                if not isinstance(self._key.cells(self.rows[0])[0], _NUMBER):
                    raise self.error(f"Over {MOST_TIES:,} rows")
                # So many numbers are ids that have jumped, and not wrong times.
                yield self.rows
                self.rows = []
                yield from fetched

    def error(self, which: str) -> DynaferryError:
        return DynaferryError(
            f"{which} have a time in the future, or a value unlike the others, in {self._name!r}. "
            "So --incremental cannot tell where the next run should start. Correct those rows or "
            "this machine's clock, or name a column that says when a row was written."
        )

    def _count_past(self, rows: Rows) -> int:
        leaps = (_leaps_past_now, _leaps_past_today, _is_a_stray)
        for count, row in enumerate(rows):
            value = self._key.cells(row)[0]
            if is_future_time(value) or any(leap(self._before, value) for leap in leaps):
                return count
            self._before = value
        return len(rows)
