"""Holding the reads or the writes of a job to a rate."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

from dynaferry.aws.tables import Units
from dynaferry.runtime.ratelimit.adaptive_rate import AdaptiveRate

# These are the seconds of unused allowance that are kept, and those that one request may take.
_SLACK_SECONDS = 0.1
_REQUEST_SECONDS = 0.2
# Without this cap, requests that were sized for a higher rate could stall the job for minutes.
_LONGEST_DEBT_SECONDS = 1.0
_ITEMS = "items"


@dataclass(frozen=True)
class Allowance:
    """The rates that a limiter holds requests to."""

    limits: Units = field(default_factory=dict)
    paused: bool = False
    # This many seconds' worth of the limits may be spent in a single burst.
    credit: float = 0
    # The rate ramps up from this many items a second.
    ramp_from: float | None = None

    def share(self, among: int) -> "Allowance":
        limits = {name: units / among for name, units in self.limits.items()}
        return Allowance(
            limits, self.paused, self.credit, self.ramp_from and self.ramp_from / among
        )


@dataclass(slots=True)
class Reservation:
    """The units that were set aside for a request in flight."""

    items: int
    units: Units


class RateLimiter:
    """Limits a request rate: `acquire`, `reserve` an estimate, then `record` the real cost."""

    def __init__(self) -> None:
        self.allowance = Allowance()
        self._adaptive = AdaptiveRate()
        self._balance: Units = {}
        self._topped_up = time.monotonic()
        # The cost of an item is estimated from these sums, in which older requests weigh less.
        self._units_seen: Units = {}
        self._items_seen = 0.0
        self._in_flight = 0
        self._gate = asyncio.Lock()

    def allow(self, allowance: Allowance) -> None:
        for name, units in allowance.limits.items():
            self._balance.setdefault(name, units * allowance.credit)
            if units != self.allowance.limits.get(name) and not allowance.credit:
                self._balance[name] = min(self._balance[name], 0)
        self._adaptive.rate = self._adaptive.rate or allowance.ramp_from
        self.allowance = allowance

    @property
    def needs_costs(self) -> bool:
        """Whether requests should ask for their consumed capacity."""
        return bool(self.allowance.limits)

    async def acquire(self) -> None:
        if self.allowance.limits or self.allowance.paused or self._adaptive.rate:
            async with self._gate:
                while (wait := self._wait()) > 0:
                    await asyncio.sleep(min(max(wait, 0.002), 0.05))

    def batch_size(self, most: int) -> int:
        """Return how many items the next request should carry."""
        if self.allowance.limits and not self._items_seen:
            return 1
        for name, limit in self._limits().items():
            if cost := self._cost(name):
                spendable = max(limit * _REQUEST_SECONDS, self._balance.get(name, 0))
                # A read is billed in blocks of 4 KB, so a page too small to fill a few would waste
                # them.
                most = min(most, max(1, int(max(spendable, 2 * (name != _ITEMS)) / cost)))
        return most

    def reserve(self, items: int) -> Reservation:
        units: Units = {}
        for name in self._limits():
            units[name] = items * self._cost(name)
            self._balance[name] = self._balance.get(name, 0) - units[name]
        self._in_flight += 1
        return Reservation(items, units)

    def record(
        self, reservation: Reservation, done: int, refused: int, consumed: Units | None
    ) -> None:
        self._in_flight -= 1
        self._adaptive.observe(done, refused)
        if _ITEMS in reservation.units:
            self._balance[_ITEMS] += reservation.items - done - refused
        if consumed is None:
            return
        for name in self.allowance.limits:
            self._balance[name] += reservation.units.get(name, 0) - consumed.get(name, 0)
        if done:
            self._items_seen = self._items_seen * 0.9 + done
            for name in self._units_seen.keys() | consumed.keys():
                self._units_seen[name] = self._units_seen.get(name, 0) * 0.9 + consumed.get(name, 0)

    def record_refusal(self, reservation: Reservation) -> None:
        """Slow down at once for a throttled request, whose `record` comes after its retries."""
        self._adaptive.observe(0, reservation.items)

    def _limits(self) -> Units:
        rate = self._adaptive.rate
        return self.allowance.limits | {_ITEMS: rate} if rate else self.allowance.limits

    def _cost(self, name: str) -> float:
        if name == _ITEMS or not self._items_seen:
            return 1
        return self._units_seen.get(name, 0) / self._items_seen

    def _wait(self) -> float:
        now = time.monotonic()
        elapsed, self._topped_up = now - self._topped_up, now
        wait = 0.0
        for name, limit in self._limits().items():
            balance = self._balance.get(name, 0)
            if name == _ITEMS:
                balance = max(balance, -limit * _LONGEST_DEBT_SECONDS)
            self._balance[name] = balance = max(
                balance, min(balance + limit * elapsed, limit * _SLACK_SECONDS)
            )
            wait = max(wait, -balance / limit)
        # Until one reply has shown what an item costs, a second request could be hundreds of units.
        learning = self.allowance.limits and not self._items_seen and self._in_flight
        return max(wait, 0.005) if self.allowance.paused or learning else wait


def consumed_units(reported: Any, estimate: float) -> Units:
    """Return the units by resource in a reply's `ConsumedCapacity`, or else the estimate."""
    if not reported:
        return {"total": estimate, "table": estimate}
    units: Units = {"total": 0.0}
    for entry in reported if isinstance(reported, list) else [reported]:
        units["total"] += entry.get("CapacityUnits", 0)
        for name, index in (entry.get("GlobalSecondaryIndexes") or {}).items():
            units[f"index:{name}"] = units.get(f"index:{name}", 0) + index.get("CapacityUnits", 0)
    # Local indexes draw on the table's capacity.
    return units | {"table": 2 * units["total"] - sum(units.values())}
