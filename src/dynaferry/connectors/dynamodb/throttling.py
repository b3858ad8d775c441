"""Tracking the keys that a table throttles, to report why and to give up after `--retry-for`."""

import time
from collections.abc import Iterable

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.model.keys import Key

_FEW_REFUSALS = 5


class ThrottledKeys:
    """The keys whose writes have been throttled and have not gone through since."""

    def __init__(self, table: Table, reporter: Reporter) -> None:
        self._table = table
        self._reporter = reporter
        # Each key has the time of its first refusal, and its count of refusals.
        self.keys: dict[Key, tuple[float, int]] = {}
        self._had_room_at = 0.0
        self._reported: set[str] = set()

    def add(self, keys: Iterable[Key], reasons: list[str]) -> int:
        """Count a refusal for each key, and return the highest of their counts.

        It raises if the table has had no room for one of them for longer than `--retry-for`.
        """
        table = self._table
        for reason in set(reasons) - self._reported:
            self._reported.add(reason)
            self._reporter.note(f"{table} is throttling: {reason}. Slowing down.")
        now, most = time.monotonic(), 0
        if not self.keys:
            self._had_room_at = now
        for key in keys:
            since, times = self.keys.get(key, (now, 0))
            # An item that was tried only a few times has spent its wait behind other writes.
            waited = now - (since if times >= _FEW_REFUSALS else self._had_room_at)
            if waited > table.client.retry_timeout:
                raise DynaferryError(
                    f"{table} has had no room for the item {table.keys.show(key)} for "
                    f"{waited:.0f} seconds: {reasons[0]}. Raise its capacity, or --retry-for.",
                    code="throttled",
                )
            self.keys[key], most = (since, times + 1), max(most, times + 1)
        return most

    def remove(self, keys: Iterable[Key]) -> None:
        """Note that the table had room for the writes to these keys."""
        self._had_room_at = time.monotonic()
        for key in keys:
            self.keys.pop(key, None)
