"""Writes that are made only if the item is as it was read, and are otherwise worked out again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import Coalescer
from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.dynamodb.actions import Action
from dynaferry.connectors.dynamodb.attempts import Attempt, Write, raise_throttled
from dynaferry.connectors.dynamodb.blame import raise_if_table_fault
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.transactions import Transactions, only_busy
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.changes import Change, same_item
from dynaferry.model.keys import Key
from dynaferry.model.values import Item

MOST_TRIES = 10
BUSY = f"it changed {MOST_TRIES} times between a read and the write that followed"
WRITTEN_SINCE = "conflict: something else has written it since the job did"

# This takes a write and the item that is stored now. It returns the change to make, or `None` to
# skip the write.
Decide = Callable[[Write, Item | None], Change | None]


@dataclass(frozen=True)
class _ConditionFailed:
    """A failed condition. `item` is the stored item, if the server sent it."""

    item: Item | None


class GuardedSender:
    """Sends each write as a `Change` under a `Guard`.

    If a write has none, it reads the item first.
    """

    size = 1
    overwrites = False

    def __init__(
        self,
        reads: PacedReads,
        guard: Guard,
        decide: Decide,
        *,
        transactions: Transactions | None = None,
        undo_log: UndoLog | None = None,
        undoing: bool = False,
    ) -> None:
        """With `transactions`, each change is made exactly once.

        With `undoing`, a delete that removed more than was expected is put back.
        """
        self.shareable = not (transactions or undo_log or undoing)
        self._table: Table = reads.table
        self._where = str(reads.table)
        self._reads = reads
        self._guard = guard
        self._decide = decide
        self._transactions = transactions
        self._undo_log = undo_log
        self._undoing = undoing
        self._reader = Coalescer(self._read, at_once=8, most=100)

    async def recover(self) -> None:
        if self._transactions:
            await self._transactions.recover()

    async def close(self) -> None:
        await self._reader.close()
        if self._transactions:
            await self._transactions.close()

    async def send(self, attempt: Attempt) -> None:
        (write,) = attempt.writes
        if self._transactions and await self._transactions.recall(attempt, write):
            return
        try:
            if await self._make(attempt, write):
                return
            outcome, reason = "condition failed", ""
        except BadRecordError as error:
            outcome, reason = "refused", str(error)
        if self._transactions:
            await self._transactions.note(attempt, write, outcome, reason)
        elif outcome == "refused":
            attempt.refused.append((write, reason))
        else:
            attempt.condition_failed.append(write)

    async def _make(self, attempt: Attempt, write: Write) -> bool:
        """Make the write's change, and return False if the item turns out to need none."""
        change = write.change or self._decide(write, await self._reader.ask(write.key))
        for _ in range(MOST_TRIES):
            if change is None:
                return False
            if change.changes_nothing():
                # This is journalled because, sent again after later updates, it might change
                # something.
                if self._transactions and not change.conflict:
                    await self._transactions.note(attempt, write, "applied", "")
                return _applied_unless_conflict(change)
            refusal = await self._try(attempt, write, change)
            if refusal is None:
                return _applied_unless_conflict(change)
            stored = refusal.item or await self._reader.ask(write.key)
            # After a lost reply, the condition fails on our own write. A transaction's token
            # prevents that.
            if attempt.unacknowledged_at and not self._transactions and change.is_made_in(stored):
                return _applied_unless_conflict(change)
            if self._guard.filter and self._guard.holds(change, stored):
                return False
            change = self._decide(write, stored)
        raise BadRecordError(BUSY)

    async def _try(self, attempt: Attempt, write: Write, change: Change) -> _ConditionFailed | None:
        action = self._guard.action(change)
        action[1]["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        log, unacknowledged_at = self._undo_log, attempt.unacknowledged_at
        entry = await log.begin(change) if log else 0
        try:
            if self._transactions:
                result = await self._transact(self._transactions, attempt, write, action)
            else:
                result = await self._request(attempt, action)
        except (AwsError, BadRecordError):
            # After an unacknowledged try, a refusal does not show that nothing was written.
            if log and attempt.unacknowledged_at == unacknowledged_at:
                log.end(entry, "refused")
            raise
        if isinstance(result, _ConditionFailed):
            if log and (self._transactions or attempt.unacknowledged_at == unacknowledged_at):
                log.end(entry, "refused")
            return result

        # No condition sees an attribute that was added since the read, and a delete removes it too.
        removed = result.get("Attributes") if change.after is None else None
        removed_more = removed is not None and not same_item(removed, change.before)
        if removed and removed_more and self._undoing:
            await self._put_back(removed)
            raise BadRecordError(WRITTEN_SINCE)
        if log and removed and removed_more:
            await log.correct(entry, removed)
        # The entry stays uncertain after a transaction with an unknown outcome, which counts as
        # refused, and after an unacknowledged try, which may land a second time.
        elif log and not attempt.refused and attempt.unacknowledged_at == unacknowledged_at:
            log.end(entry, "made")
        return None

    async def _request(self, attempt: Attempt, action: Action) -> dict[str, Any] | _ConditionFailed:
        kind, request = action
        request["TableName"] = self._table.reference
        if attempt.report_costs:
            request["ReturnConsumedCapacity"] = "INDEXES"
        if kind == "Delete" and (self._undo_log or self._undoing):
            request["ReturnValues"] = "ALL_OLD"
        try:
            body = await self._table.client.send(
                f"{kind}Item",
                self._where,
                msgspec.json.encode(request),
                on_unacknowledged=attempt.note_unacknowledged,
                on_throttle=raise_throttled,
            )
        except AwsError as error:
            if error.code == "ConditionalCheckFailedException":
                return _ConditionFailed(error.body.get("Item"))
            await raise_if_table_fault(self._table, error)
            raise BadRecordError(error.message or error.code) from None
        reply: dict[str, Any] = msgspec.json.decode(body)
        attempt.consumed = reply.get("ConsumedCapacity")
        return reply

    async def _transact(
        self, transactions: Transactions, attempt: Attempt, write: Write, action: Action
    ) -> dict[str, Any] | _ConditionFailed:
        error = await transactions.send(attempt, [write], [action])
        if error is None:
            return {}
        if only_busy(error):
            raise ThrottledError(error.action, error.where, error.code, error.message, error.body)
        (reason,) = error.body.get("CancellationReasons") or [{"Message": error.message}]
        if reason.get("Code") == "ConditionalCheckFailed":
            return _ConditionFailed(reason.get("Item"))
        raise BadRecordError(reason.get("Message") or error.code)

    async def _put_back(self, item: Item) -> None:
        kind, request = self._guard.action(Change(None, item))
        try:
            await self._table.call(f"{kind}Item", **request)
        except AwsError as error:
            if error.code != "ConditionalCheckFailedException":
                raise

    async def _read(self, keys: list[Key]) -> list[Item | None]:
        stored = await self._reads.get(keys)
        return [stored.get(key) for key in keys]


def _applied_unless_conflict(change: Change) -> bool:
    if change.conflict:
        raise BadRecordError(change.conflict)
    return True
