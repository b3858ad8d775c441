"""Raising a provisioned table's capacity for a job, and putting it back.

The old values are saved before anything is raised, so that they can be restored after a kill.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Description, Table, on_demand
from dynaferry.base.concurrency import uninterrupted
from dynaferry.base.errors import DynaferryError, StoppedError
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.ratelimit import auto_scaling
from dynaferry.state.locks import try_lock
from dynaferry.state.pending_capacity import (
    Capacity,
    PendingRestore,
    forget,
    in_words,
    pending_restore,
    restore_name,
    save_pending,
)

_KINDS = ("Read", "Write")
_FREE_DECREASES = 4
# A request that went unanswered can take effect this much later.
_LANDING_SECONDS = 15


@dataclass(frozen=True)
class Change:
    """A change to read or write capacity: the units during the job, and the units after it.

    If `after` is `None`, the table gets its old value back.
    """

    during: int | None = None
    after: int | Literal["kept"] | None = None


async def restore_if_pending(table: Table, reporter: Reporter) -> bool:
    """Restore capacity that a dead job left raised. Return False if a running job has raised it."""
    name = restore_name(table.id)
    if pending_restore(name) is None:
        return True
    if (lock := try_lock(name, wait=0.3)) is None:
        return False
    try:
        if pending := pending_restore(name):
            await _restore(table, pending, reporter, unacknowledged=True)
    finally:
        lock.release()
    return True


@asynccontextmanager
async def managed_capacity(
    table: Table, changes: dict[str, Change], reporter: Reporter
) -> AsyncIterator[set[str]]:
    """Raise the table's capacity for the block, and yield the kinds that were raised."""
    changes = {kind: change for kind, change in changes.items() if change != Change()}
    if changes and on_demand(table.description):
        reporter.note(
            f"{table} is on demand, so it has no capacity to raise or set. It grows by itself, up "
            "to twice its previous peak; to start faster, pre-warm it (warm throughput, which "
            "cannot be lowered again)."
        )
        changes = {}
    if not changes:
        try:
            await restore_if_pending(table, reporter)
        except DynaferryError as error:
            reporter.note(f"{table} still has raised capacity from an earlier job. {error}")
        yield set()
        return
    if (lock := try_lock(restore_name(table.id), wait=0.3)) is None:
        raise DynaferryError(
            f"Another running job has raised the capacity of {table}. Wait, or do not raise it.",
            code="already_running",
        )
    try:
        pending = await _plan(table, changes, reporter)
        save_pending(pending)
        unacknowledged = bool(pending.raised)
        try:
            if pending.raised:
                reporter.note(f"Raising {table} to {in_words(pending.raised)}.")
                await _set(table, pending.raised)
                unacknowledged = False
                # If this were interrupted, its request could land after the one that undoes it.
                await uninterrupted(
                    auto_scaling.raise_minimums(table, pending.scaling, pending.raised, reporter)
                )
            yield set(pending.raised.get("table", ()))
        except BaseException as failure:
            unacknowledged = unacknowledged and not isinstance(failure, AwsError)
            if pending.restore and isinstance(failure, asyncio.CancelledError):
                reporter.note(
                    f"Putting the capacity of {table} back. If you interrupt this too, run "
                    "`dynaferry jobs restore`."
                )
            try:
                await uninterrupted(_restore(table, pending, reporter, unacknowledged))
            except DynaferryError as error:
                reporter.note(str(error))
            raise
        try:
            await uninterrupted(_restore(table, pending, reporter))
        except DynaferryError as error:
            raise StoppedError(f"All the data is written. {error}") from error
    finally:
        lock.release()


def _current(table: Table) -> Capacity:
    units = {kind: table.provisioned(kind) for kind in _KINDS}
    return {
        resource: {kind: int(units[kind][resource]) for kind in _KINDS}
        for resource in units["Read"]
    }


async def _plan(table: Table, changes: dict[str, Change], reporter: Reporter) -> PendingRestore:
    await table.wait_until()
    connection = table.client.session.connection
    reach = {"region": table.client.region} | {
        n: getattr(connection, n) for n in ("profile", "endpoint_url", "role_arn")
    }
    pending = PendingRestore(
        table=table.reference, table_id=table.id, connection=reach, restore={}, raised={}
    )
    # A killed job's pending restore is taken over: doing it first would spend one of the day's
    # decreases.
    if earlier := pending_restore(pending.name):
        pending = replace(earlier, connection=reach)
    for resource, kinds in _current(table).items():
        for kind, change in changes.items():
            after = change.after if resource == "table" else None
            if change.during and change.during > kinds[kind]:
                pending.raised.setdefault(resource, {})[kind] = change.during
                if after != "kept":
                    pending.restore.setdefault(resource, {}).setdefault(kind, kinds[kind])
            if isinstance(after, int):
                pending.restore.setdefault(resource, {})[kind] = after
    if not earlier:
        for resource in pending.raised.keys() & pending.restore.keys():
            _check_decreases(table, resource)
    pending.scaling = pending.scaling or await auto_scaling.targets(table, pending.raised, reporter)
    return pending


def _check_decreases(table: Table, resource: str) -> None:
    indexes = {
        f"index:{i['IndexName']}": i for i in table.description.get("GlobalSecondaryIndexes", ())
    }
    throughput = indexes.get(resource, table.description)["ProvisionedThroughput"]
    used, last = (
        throughput.get("NumberOfDecreasesToday", 0),
        throughput.get("LastDecreaseDateTime", 0),
    )
    allowed_at = min(last + 3600, (last // 86400 + 1) * 86400)
    if used >= _FREE_DECREASES and allowed_at > time.time():
        raise DynaferryError(
            f"{table} ({resource}) has had {used} capacity decreases today, so a raise could not "
            f"be undone before {datetime.fromtimestamp(allowed_at, UTC):%H:%M} UTC. Run the job "
            "then, or without raising."
        )


async def _wait_for_raise(table: Table, pending: PendingRestore, reporter: Reporter) -> None:
    """Wait for an unacknowledged request to raise the capacity, which may still take effect."""

    def has_landed_or_timed_out(_: Description) -> bool:
        current = _current(table)
        return time.monotonic() > deadline or any(
            current.get(resource, kinds)[kind] >= units
            for resource, kinds in pending.raised.items()
            for kind, units in kinds.items()
        )

    deadline = time.monotonic() + _LANDING_SECONDS
    if pending.raised and not has_landed_or_timed_out(table.description):
        reporter.note(
            f"Waiting up to {_LANDING_SECONDS} seconds, in case the raise of {table} is on its way."
        )
        await table.wait_until(has_landed_or_timed_out)


async def _restore(
    table: Table, pending: PendingRestore, reporter: Reporter, unacknowledged: bool = False
) -> None:
    """Put the table's capacity and its auto scaling back.

    `unacknowledged` says that the request to raise them may have been sent and not answered.
    """
    try:
        await table.wait_until()
        if unacknowledged:
            await _wait_for_raise(table, pending, reporter)
        maximums = await auto_scaling.lower_minimums(table, pending.scaling, _current(table))
        wanted = _capacity_to_restore(table, pending, maximums, reporter)
        if await _set(table, wanted):
            reporter.note(f"{table} is back at {in_words(wanted)}.")
        try:
            await auto_scaling.put_back(table, pending.scaling)
        except DynaferryError as error:
            raise DynaferryError(
                f"The auto scaling of {table} is not put back, and may raise it again. {error}"
            ) from error
    except DynaferryError as error:
        raise DynaferryError(f"{error} {pending}: run `dynaferry jobs restore` later.") from error
    forget(pending)


def _capacity_to_restore(
    table: Table, pending: PendingRestore, maximums: Capacity, reporter: Reporter
) -> Capacity:
    """Return the capacity to set, leaving out any that someone else has changed.

    It stays within `maximums`, or auto scaling would spend a second decrease to bring it there.
    """
    current, wanted = _current(table), Capacity()
    for resource in pending.restore.keys() & current.keys():
        for kind, units in pending.restore[resource].items():
            now = current[resource][kind]
            if pending.scaling or now in (units, pending.raised.get(resource, {}).get(kind, now)):
                most = maximums.get(resource, {}).get(kind, units)
                wanted.setdefault(resource, {})[kind] = min(units, most)
            else:
                reporter.note(
                    f"Someone else has set {table} to {in_words({resource: {kind: now}})}. "
                    "That stays."
                )
    return wanted


async def _set(table: Table, wanted: Capacity) -> bool:
    """Return once the values are in effect, and say whether any had to change."""
    for attempt in range(20):
        current = _current(table)
        changed = {
            r: current[r] | kinds for r, kinds in wanted.items() if current[r] | kinds != current[r]
        }
        if not changed:
            return attempt > 0
        throughput = {
            r: {f"{kind}CapacityUnits": units for kind, units in kinds.items()}
            for r, kinds in changed.items()
        }
        request: dict[str, Any] = (
            {"ProvisionedThroughput": throughput.pop("table")} if "table" in changed else {}
        )
        if throughput:
            request["GlobalSecondaryIndexUpdates"] = [
                {
                    "Update": {
                        "IndexName": resource.removeprefix("index:"),
                        "ProvisionedThroughput": units,
                    }
                }
                for resource, units in throughput.items()
            ]
        try:
            await table.call("UpdateTable", **request)
        except AwsError as error:
            # Another change is running, or this is the retry of one that went through.
            if error.code != "ResourceInUseException" and "will not change" not in error.message:
                raise
            await asyncio.sleep(1)
            await table.wait_until()
        else:
            await table.wait_until(partial(_differs, table.description))
    raise DynaferryError(
        f"The capacity of {table} keeps being changed by something else. Stop that first."
    )


def _throughputs(description: Description) -> list[Any]:
    holders = [description, *description.get("GlobalSecondaryIndexes", ())]
    return [
        holder["ProvisionedThroughput"][f"{kind}CapacityUnits"]
        for holder in holders
        for kind in _KINDS
    ]


def _differs(before: Description, now: Description) -> bool:
    return _throughputs(now) != _throughputs(before)
