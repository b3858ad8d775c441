"""Writes that are made only if the item is as it was read, and are otherwise worked out again."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import Coalescer
from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.dynamodb.attempts import Attempt, Write
from dynaferry.connectors.dynamodb.blame import raise_if_table_fault
from dynaferry.connectors.dynamodb.conditional_sender import send_request
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.item_writes import ConditionFailed, ItemWrite, action_of
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.statement_batches import (
    MOST_STATEMENTS,
    Answer,
    Apart,
    Fate,
    StatementBatches,
    finish_apart,
)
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


class GuardedSender:
    """Sends each write as a `Change` under a `Guard`.

    If a write has none, it reads the item first.
    """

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
        most: int = MOST_STATEMENTS,
    ) -> None:
        """With `transactions`, each change is made exactly once.

        With `undoing`, a delete that removed more than was expected is put back.
        """
        self.shareable = not (transactions or undo_log or undoing)
        self._table: Table = reads.table
        self._reads = reads
        self._guard = guard
        self._decide = decide
        self._transactions = transactions
        self._undo_log = undo_log
        self._undoing = undoing
        self._reader = Coalescer(self._read, at_once=8, most=100)
        self._batches = StatementBatches(reads.table, 1 if transactions or guard.filter else most)

    @property
    def size(self) -> int:
        return self._batches.size

    async def recover(self) -> None:
        if self._transactions:
            await self._transactions.recover()

    async def close(self) -> None:
        await self._reader.close()
        if self._transactions:
            await self._transactions.close()

    async def send(self, attempt: Attempt) -> None:
        if len(attempt.writes) > 1:
            await self._send_together(attempt)
            return
        self._batches.count_single()
        (write,) = attempt.writes
        if not (self._transactions and await self._transactions.recall(attempt, write)):
            stored = None if write.change else await self._reader.ask(write.key)
            await self._finish(partial(self._make_from, write.change, stored), attempt)

    async def _send_together(self, attempt: Attempt) -> None:
        keys = [write.key for write in attempt.writes if not write.change]
        stored = dict(zip(keys, await asyncio.gather(*map(self._reader.ask, keys)), strict=True))
        writes, changes, described, rest = [], [], [], list[Apart]()
        for write in attempt.writes:
            try:
                change = write.change or self._decide(write, stored[write.key])
                if change is None:
                    attempt.condition_failed.append(write)
                elif change.conflict or change.changes_nothing():
                    rest.append((write, partial(self._finish, partial(self._make, change))))
                else:
                    described.append(self._guard.write(change))
                    writes.append(write)
                    changes.append(change)
            except BadRecordError as error:
                attempt.refused.append((write, str(error)))
        answers = await self._send_logged(attempt, changes, described)
        for write, change, answer in zip(writes, changes, answers, strict=True):
            if answer is Fate.THROTTLED and attempt.unacknowledged_at is None:
                attempt.unprocessed = [*attempt.unprocessed, write]
            elif answer is not Fate.MADE:
                go_on = partial(self._after_statement, change, answer)
                rest.append((write, partial(self._finish, go_on)))
        await finish_apart(attempt, rest)

    async def _send_logged(
        self, attempt: Attempt, changes: list[Change], described: list[ItemWrite]
    ) -> list[Answer]:
        log, entries = self._undo_log, dict[int, int]()
        if log is None:
            return await self._batches.send(attempt, described)

        async def begin(sent: list[int]) -> None:
            entries.update(zip(sent, await log.begin([changes[at] for at in sent]), strict=True))

        answers = await self._batches.send(attempt, described, begin)
        # An entry stays uncertain if an unacknowledged try may have landed, or may yet.
        for at, entry in entries.items() if attempt.unacknowledged_at is None else ():
            if answers[at] is not Fate.UNKNOWN:
                log.end(entry, "made" if answers[at] is Fate.MADE else "refused")
        return answers

    async def _after_statement(self, change: Change, answer: Answer, attempt: Attempt) -> bool:
        if answer is Fate.UNKNOWN:
            attempt.note_unacknowledged()
        if not isinstance(answer, ConditionFailed):
            return await self._make(change, attempt)
        stored = answer.item or await self._reader.ask(attempt.writes[0].key)
        if self._guard.holds(change, stored):
            self._batches.count_waste()
            return await self._make(change, attempt)
        if attempt.unacknowledged_at and change.is_made_in(stored):
            return True
        return await self._make_from(None, stored, attempt)

    async def _finish(self, make: Callable[[Attempt], Awaitable[bool]], attempt: Attempt) -> None:
        """Make the attempt's one write, and put its outcome there."""
        (write,) = attempt.writes
        try:
            if await make(attempt):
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

    async def _make_from(
        self, change: Change | None, stored: Item | None, attempt: Attempt
    ) -> bool:
        """Make the change, or else the one that the stored item needs."""
        return await self._make(change or self._decide(attempt.writes[0], stored), attempt)

    async def _make(self, change: Change | None, attempt: Attempt) -> bool:
        """Make the write's change, and return False if the item turns out to need none."""
        (write,) = attempt.writes
        for _ in range(MOST_TRIES):
            if change is None:
                return False
            if change.changes_nothing():
                # This is journalled because, sent again after later updates, it might change
                # something.
                if self._transactions and not change.conflict:
                    await self._transactions.note(attempt, write, "applied", "")
                return _applied_unless_conflict(change)
            refusal = await self._try(attempt, change)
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

    async def _try(self, attempt: Attempt, change: Change) -> ConditionFailed | None:
        described = self._guard.write(change)
        log, unacknowledged_at = self._undo_log, attempt.unacknowledged_at
        (entry,) = await log.begin([change]) if log else [0]
        try:
            if self._transactions:
                removed = await self._transact(self._transactions, attempt, described)
            else:
                removed = await self._request(attempt, described)
        except (AwsError, BadRecordError):
            # After an unacknowledged try, a refusal does not show that nothing was written.
            if log and attempt.unacknowledged_at == unacknowledged_at:
                log.end(entry, "refused")
            raise
        if isinstance(removed, ConditionFailed):
            if log and (self._transactions or attempt.unacknowledged_at == unacknowledged_at):
                log.end(entry, "refused")
            return removed

        # No condition sees an attribute that was added since the read, and a delete removes it too.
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

    async def _request(self, attempt: Attempt, write: ItemWrite) -> Item | ConditionFailed | None:
        returns_old = write.kind == "Delete" and bool(self._undo_log or self._undoing)
        try:
            return await send_request(self._table, write, attempt, returns_old)
        except AwsError as error:
            await raise_if_table_fault(self._table, error)
            raise BadRecordError(error.message or error.code) from None

    async def _transact(
        self, transactions: Transactions, attempt: Attempt, write: ItemWrite
    ) -> Item | ConditionFailed | None:
        error = await transactions.send(attempt, attempt.writes, [action_of(write)])
        if error is None:
            return None
        if only_busy(error):
            raise ThrottledError(error.action, error.where, error.code, error.message, error.body)
        (reason,) = error.body.get("CancellationReasons") or [{"Message": error.message}]
        if reason.get("Code") == "ConditionalCheckFailed":
            return ConditionFailed(reason.get("Item"))
        raise BadRecordError(reason.get("Message") or error.code)

    async def _put_back(self, item: Item) -> None:
        kind, request = action_of(self._guard.write(Change(None, item)))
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
