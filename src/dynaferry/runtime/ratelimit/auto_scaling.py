"""Keeping auto scaling from undoing raised capacity, by raising its minimum during the job."""

import asyncio
from contextlib import suppress
from typing import Any

from dynaferry.aws.errors import AwsError, aws_errors
from dynaferry.aws.tables import Table
from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.state.pending_capacity import Capacity, scaled_by

Target = dict[str, Any]

_FIELDS = ("ServiceNamespace", "ResourceId", "ScalableDimension", "MinCapacity", "MaxCapacity")


async def _call(table: Table, method: str, action: str, **request: Any) -> Any:
    def call() -> Any:
        with aws_errors(f"application-autoscaling:{action}", str(table)):
            return getattr(table.client.session.client("application-autoscaling"), method)(
                **request
            )

    if guard := write_guard.get():
        await guard.before_request()
    return await asyncio.to_thread(call)


def _resource_id(table: Table, resource: str) -> str:
    return f"table/{table.name}" + ("" if resource == "table" else "/" + resource.replace(":", "/"))


def _units_for(target: Target, capacity: Capacity) -> int:
    resource, kind = scaled_by(target)
    return capacity.get(resource, {}).get(kind, 0)


async def _describe(table: Table, ids: list[str]) -> list[Target]:
    reply = await _call(
        table,
        "describe_scalable_targets",
        "DescribeScalableTargets",
        ServiceNamespace="dynamodb",
        ResourceIds=ids,
    )
    return [{name: target[name] for name in _FIELDS} for target in reply.get("ScalableTargets", ())]


async def _register(table: Table, target: Target) -> None:
    """Set the scaling target, which also moves the table's capacity to within its bounds."""
    await _call(table, "register_scalable_target", "RegisterScalableTarget", **target)


async def targets(table: Table, raised: Capacity, reporter: Reporter) -> list[Target]:
    """Return the auto scaling settings that govern the capacity which is about to be raised."""
    if not raised:
        return []
    try:
        found = await _describe(table, [_resource_id(table, resource) for resource in raised])
    except DynaferryError as error:
        why = (
            f"{error.action} failed ({error.code})"
            if isinstance(error, AwsError)
            else "it did not answer"
        )
        reporter.note(f"If {table} has auto scaling, that may undo the raise: {why}.")
        return []
    return [target for target in found if _units_for(target, raised)]


async def raise_minimums(
    table: Table, saved: list[Target], raised: Capacity, reporter: Reporter
) -> None:
    """Raise auto scaling's minimums to the raised capacity.

    A failure is only reported. It just slows the job, and stopping would waste one of the day's
    capacity decreases.
    """
    try:
        for target in saved:
            if units := _units_for(target, raised):
                bounds = {"MinCapacity": units, "MaxCapacity": max(units, target["MaxCapacity"])}
                await _register(table, target | bounds)
    except DynaferryError as error:
        reporter.note(f"Auto scaling may undo the raise of {table}. {error}")


async def lower_minimums(table: Table, saved: list[Target], current: Capacity) -> Capacity:
    """Lower auto scaling's minimums without lowering the table. `put_back` retries what fails.

    Return the maximums that the table is above. Restoring those now would spend one of the day's
    capacity decreases on each.
    """
    exceeded = Capacity()
    for target in saved:
        units, most = _units_for(target, current), target["MaxCapacity"]
        with suppress(DynaferryError):
            await _register(table, target | {"MaxCapacity": max(units, most)})
            if units > most:
                resource, kind = scaled_by(target)
                exceeded.setdefault(resource, {})[kind] = most
    return exceeded


async def put_back(table: Table, saved: list[Target]) -> None:
    """Restore every scaling target, and then raise if any may still differ from its saved value."""
    failure = None
    for target in saved:
        try:
            await _register(table, target)
        except DynaferryError as error:
            if await _may_differ(table, target):
                failure = error
    if failure:
        raise failure


async def _may_differ(table: Table, target: Target) -> bool:
    """Return whether the scaling target may differ from its saved value.

    It does not differ if raising it failed too, or if it no longer exists.
    """
    try:
        found = await _describe(table, [target["ResourceId"]])
    except DynaferryError:
        return True
    return any(scaled_by(now) == scaled_by(target) and now != target for now in found)
