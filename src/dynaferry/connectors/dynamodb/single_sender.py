"""Conditional writes and updates, one to a request."""

from typing import Any

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.connectors.dynamodb.actions import ActionMaker
from dynaferry.connectors.dynamodb.attempts import Attempt, raise_throttled
from dynaferry.connectors.dynamodb.blame import raise_if_table_fault
from dynaferry.connectors.dynamodb.newer_by import (
    compares_dates,
    retry_for_earlier_date,
    why_incomparable,
)
from dynaferry.model.updates import REMOVED
from dynaferry.model.values import normalised_item


class SingleSender:
    """Sends each write as a request of its own."""

    size = 1
    shareable = True
    overwrites = False

    def __init__(self, table: Table, make_action: ActionMaker) -> None:
        self._table, self._where = table, str(table)
        self._make_action = make_action

    async def recover(self) -> None:
        """Do nothing, because these writes are safe to send again."""

    async def close(self) -> None:
        return None

    async def send(self, attempt: Attempt) -> None:
        (write,) = attempt.writes
        kind, request = self._make_action(write)
        request["TableName"] = self._table.reference
        if attempt.report_costs:
            request["ReturnConsumedCapacity"] = "INDEXES"
        if "ConditionExpression" in request:
            request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        await self._send(attempt, kind, request)

    async def _send(self, attempt: Attempt, kind: str, request: dict[str, Any]) -> None:
        (write,) = attempt.writes
        try:
            reply = await self._table.client.send(
                f"{kind}Item",
                self._where,
                msgspec.json.encode(request),
                on_unacknowledged=attempt.note_unacknowledged,
                on_throttle=raise_throttled,
            )
        except AwsError as error:
            if error.code != "ConditionalCheckFailedException":
                await raise_if_table_fault(self._table, error)
                attempt.refused.append((write, error.message or error.code))
                return
            stored = error.body.get("Item")
            if stored is None and compares_dates(request):
                # Some emulators do not send the item with the failure.
                stored = (await self._table.get([write.key])).get(write.key)
            if again := retry_for_earlier_date(request, stored):
                await self._send(attempt, kind, again)
            elif reason := why_incomparable(request, stored):
                attempt.refused.append((write, reason))
            elif not (attempt.unacknowledged_at and _is_already_stored(stored, write.item)):
                attempt.condition_failed.append(write)
        else:
            if attempt.report_costs:
                attempt.consumed = msgspec.json.decode(reply).get("ConsumedCapacity")


def _is_already_stored(stored: dict[str, dict[str, object]] | None, item: bytes) -> bool:
    """Return whether the stored item has all of a write's values.

    After a lost reply, the condition fails on our own write, which must not count as skipped.
    """
    ours, theirs = normalised_item(msgspec.json.decode(item)), normalised_item(stored or {})
    return all(theirs.get(name, REMOVED) == value for name, value in ours.items())
