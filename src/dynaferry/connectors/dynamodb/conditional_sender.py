"""Conditional writes and updates that need no read of their items."""

from functools import partial

import msgspec
from msgspec.structs import replace

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.connectors.dynamodb.actions import Describe
from dynaferry.connectors.dynamodb.attempts import Attempt, raise_throttled
from dynaferry.connectors.dynamodb.blame import raise_if_table_fault
from dynaferry.connectors.dynamodb.item_writes import ConditionFailed, ItemWrite, action_of
from dynaferry.connectors.dynamodb.statement_batches import (
    Answer,
    Apart,
    Fate,
    StatementBatches,
    finish_apart,
)
from dynaferry.model.updates import REMOVED
from dynaferry.model.values import Item, normalised_item


class ConditionalSender:
    """Sends up to `most` writes as statements, and any other as a request of its own."""

    shareable = True
    overwrites = False

    def __init__(self, table: Table, describe: Describe, most: int = 1) -> None:
        self._table = table
        self._describe = describe
        self._batches = StatementBatches(table, most)

    @property
    def size(self) -> int:
        return self._batches.size

    async def recover(self) -> None:
        """Do nothing, because these writes are safe to send again."""

    async def close(self) -> None:
        return None

    async def send(self, attempt: Attempt) -> None:
        described = list(map(self._describe, attempt.writes))
        if len(described) == 1:
            self._batches.count_single()
            await self._send_alone(described[0], attempt)
            return
        answers = await self._batches.send(attempt, described)
        rest: list[Apart] = []
        for write, one, answer in zip(attempt.writes, described, answers, strict=True):
            if answer is Fate.MADE:
                continue
            # After a lost reply, only the stored item shows whether an earlier try was applied.
            is_certain = attempt.unacknowledged_at is None
            if is_certain and answer is Fate.THROTTLED:
                attempt.unprocessed = [*attempt.unprocessed, write]
            elif is_certain and isinstance(answer, ConditionFailed) and one.kind == "Put":
                attempt.condition_failed.append(write)
            else:
                rest.append((write, partial(self._after_statement, one, answer)))
        await finish_apart(attempt, rest)

    async def _after_statement(self, write: ItemWrite, answer: Answer, attempt: Attempt) -> None:
        if isinstance(answer, ConditionFailed) and write.kind == "Update":
            if write.newer and answer.item and write.newer.fails_on(answer.item):
                await self._after_failure(write, answer.item, attempt)
                return
            self._batches.count_waste()
        elif answer is Fate.UNKNOWN:
            attempt.note_unacknowledged()
        await self._send_alone(write, attempt)

    async def _send_alone(self, write: ItemWrite, attempt: Attempt) -> None:
        try:
            reply = await send_request(self._table, write, attempt)
        except AwsError as error:
            await raise_if_table_fault(self._table, error)
            attempt.refused.append((attempt.writes[0], error.message or error.code))
            return
        if isinstance(reply, ConditionFailed):
            stored, key = reply.item, attempt.writes[0].key
            if stored is None and write.newer and write.newer.is_date:
                # Some emulators do not send the item with the failure.
                stored = (await self._table.get([key])).get(key)
            await self._after_failure(write, stored, attempt)

    async def _after_failure(self, write: ItemWrite, stored: Item | None, attempt: Attempt) -> None:
        (given,), newer = attempt.writes, write.newer
        if again := newer and newer.again(stored):
            await self._send_alone(replace(write, newer=again), attempt)
        elif reason := newer and newer.why_incomparable(stored):
            attempt.refused.append((given, reason))
        elif not (attempt.unacknowledged_at and _is_already_stored(stored, given.item)):
            attempt.condition_failed.append(given)


async def send_request(
    table: Table, write: ItemWrite, attempt: Attempt, returns_old: bool = False
) -> Item | ConditionFailed | None:
    """Make the write by itself. With `returns_old`, this returns the item that it has replaced."""
    kind, request = action_of(write)
    request["TableName"] = table.reference
    if attempt.report_costs:
        request["ReturnConsumedCapacity"] = "INDEXES"
    if "ConditionExpression" in request:
        request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
    if returns_old:
        request["ReturnValues"] = "ALL_OLD"
    try:
        body = await table.client.send(
            f"{kind}Item",
            str(table),
            msgspec.json.encode(request),
            on_unacknowledged=attempt.note_unacknowledged,
            on_throttle=raise_throttled,
        )
    except AwsError as error:
        if error.code != "ConditionalCheckFailedException":
            raise
        return ConditionFailed(error.body.get("Item"))
    reply = msgspec.json.decode(body)
    attempt.consumed = reply.get("ConsumedCapacity")
    old: Item | None = reply.get("Attributes")
    return old


def _is_already_stored(stored: Item | None, item: bytes) -> bool:
    """Return whether the stored item has all of a write's values.

    After a lost reply, the condition fails on our own write, which must not count as skipped.
    """
    ours, theirs = normalised_item(msgspec.json.decode(item)), normalised_item(stored or {})
    return all(theirs.get(name, REMOVED) == value for name, value in ours.items())
