"""Keeping auto scaling from undoing a raise: its minimum goes up with the table, and comes back
afterwards.
"""

import asyncio
from contextlib import suppress
from typing import Any

from dynaferry.aws.errors import AwsError, aws_errors
from dynaferry.aws.tables import Table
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
    """This also moves the table's capacity to within the target's bounds."""
    await _call(table, "register_scalable_target", "RegisterScalableTarget", **target)


async def targets(table: Table, raised: Capacity, reporter: Reporter) -> list[Target]:
    """The settings that govern what is about to be raised."""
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


async def hold_up(table: Table, saved: list[Target], raised: Capacity, reporter: Reporter) -> None:
    """A refusal only makes the job slower, and stopping for it would waste a decrease."""
    try:
        for target in saved:
            if units := _units_for(target, raised):
                bounds = {"MinCapacity": units, "MaxCapacity": max(units, target["MaxCapacity"])}
                await _register(table, target | bounds)
    except DynaferryError as error:
        reporter.note(f"Auto scaling may undo the raise of {table}. {error}")


async def lower_minimums(table: Table, saved: list[Target], current: Capacity) -> Capacity:
    """Let the table be lowered, without lowering it. What fails is left to `put_back`.

    Returns the maximums that the table is above. Put back now, each would spend a decrease.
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
    """Tries every target, and raises if one is left other than it was."""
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
    """It does not if the raise was refused too, or if the target is gone."""
    try:
        found = await _describe(table, [target["ResourceId"]])
    except DynaferryError:
        return True
    return any(scaled_by(now) == scaled_by(target) and now != target for now in found)
