"""Which limits apply to a job: the user's, or the safe default."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from dynaferry.aws.tables import Table, Units
from dynaferry.base.errors import DynaferryError
from dynaferry.runtime.ratelimit.limiter import Allowance, RateLimiter
from dynaferry.spec.values import Limit, parse_limit
from dynaferry.state.records import Controls

_DEFAULT_PERCENT = 50
# A table banks up to 300 seconds of unused capacity. A small job may spend half of that.
_BURST_SECONDS = 150
_RAMP_FROM = 2000.0
Kind = Literal["Read", "Write"]

_FLAGS = {"Read": "--max-rcu", "Write": "--max-wcu"}


@dataclass(kw_only=True)
class TableLimit:
    """The limit on a job's reads from one table, or on its writes to it."""

    kind: Kind
    table: Table
    limiter: RateLimiter
    limit: Limit
    # The job created the table or raised its capacity, so no application depends on that capacity.
    ours: bool = False
    estimated_units: float | None = None
    index: str | None = None

    def allowance(self) -> tuple[Allowance, str]:
        """Return the allowance, and a sentence that tells the user about it if one is needed."""
        flag, what = (
            _FLAGS[self.kind],
            f"{self.kind}s {'from' if self.kind == 'Read' else 'to'} {self.table}",
        )
        capacity = self.capacity()
        ramp = Allowance(ramp_from=None if self.table.client.loopback else _RAMP_FROM)
        if self.limit is not None:
            amount, percent = parse_limit(self.limit, flag)
            if amount == math.inf:
                return ramp, f"{what}: no limit, and slowing down if throttled."
            if percent and not capacity:
                raise DynaferryError(
                    f"{self.table} is on demand, so {flag} cannot be a percentage. Give units."
                )
            limits = _percent_of(capacity, amount) if percent else {"total": amount}
            return Allowance(
                limits
            ), f"{what}: at most {_in_words(limits)}, as {flag} {self.limit} asks."
        if self.table.client.loopback:
            return ramp, ""
        if not capacity or self.ours:
            return (
                ramp,
                f"{what}: ramping up until throttled, then just below that. {flag} sets a limit.",
            )
        limits = _percent_of(capacity, _DEFAULT_PERCENT)
        if (
            self.estimated_units is not None
            and self.estimated_units <= min(capacity.values()) * _BURST_SECONDS
        ):
            credit = _BURST_SECONDS * 100 / _DEFAULT_PERCENT
            return Allowance(
                limits, credit=credit
            ), f"{what}: small enough for burst capacity. {flag} sets a limit."
        return (
            Allowance(limits),
            f"{what}: at most {_in_words(limits)}, half of what is provisioned. {flag} 100% lifts "
            "that.",
        )

    def capacity(self) -> Units:
        capacity = self.table.provisioned(self.kind)
        if self.kind == "Read" and capacity:
            return {"total": capacity.get(f"index:{self.index}", capacity["table"])}
        return capacity


def _percent_of(capacity: Units, percent: float) -> Units:
    return {name: units * percent / 100 for name, units in capacity.items() if units}


def _in_words(limits: Units) -> str:
    main = limits.get("total") or limits["table"]
    indexes = "".join(
        f", {units:,g} on {name.replace(':', ' ')}" for name, units in limits.items() if ":" in name
    )
    return f"{main:,g} units a second{indexes}"


class JobLimits:
    """All the table limits of one job. `dynaferry jobs` can change them while it runs."""

    def __init__(self) -> None:
        self._table_limits: list[TableLimit] = []
        self._controls: Controls = {}

    @property
    def paused(self) -> bool:
        return bool(self._controls.get("paused"))

    def add_all(self, table_limits: list[TableLimit]) -> list[str]:
        """Apply the limits, and return the sentences that tell the user about them."""
        return list(filter(None, map(self.add, table_limits)))

    def add(self, table_limit: TableLimit) -> str:
        allowance, sentence = table_limit.allowance()
        table_limit.limiter.allow(allowance)
        self._table_limits.append(table_limit)
        return sentence

    def apply_controls(self, controls: Controls) -> list[str]:
        """Apply the control commands that are new, and return the sentences to tell the user."""
        if controls == self._controls:
            return []
        sentences = []
        if bool(controls.get("paused")) != self.paused:
            sentences.append(
                "Paused by `dynaferry jobs`." if controls.get("paused") else "Continuing."
            )
        for table_limit in self._table_limits:
            allowance, limit = table_limit.limiter.allowance, controls.get(table_limit.kind)
            if limit is not None and limit != self._controls.get(table_limit.kind):
                try:
                    allowance, sentence = replace(table_limit, limit=limit).allowance()
                except DynaferryError as error:
                    sentence = f"The limit stays as it was. {error}"
                sentences.append(sentence)
            table_limit.limiter.allow(replace(allowance, paused=bool(controls.get("paused"))))
        self._controls = controls
        return sentences
