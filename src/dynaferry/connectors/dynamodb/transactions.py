"""Transactions that are applied exactly once: each is journalled with its token first."""

import asyncio
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from dynaferry.aws.client import backoff
from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import Coalescer, all_of
from dynaferry.connectors.dynamodb.attempts import (
    LAST_LANDING_SECONDS,
    LATE_WRITE_SECONDS,
    Attempt,
    Write,
    raise_throttled,
)
from dynaferry.connectors.dynamodb.blame import raise_if_table_fault
from dynaferry.connectors.dynamodb.item_writes import Action
from dynaferry.state.journal import IN_DOUBT, Journal

# DynamoDB remembers a token for ten minutes. Half of that leaves room for slow requests and clocks.
RESEND_SECONDS = 300
_CHANGED = (
    "in doubt: before the job stopped, this item was updated from a record with other values, "
    "which may be this one as it was then. Check the item before you send it again"
)
FINAL_REASONS = ("ConditionalCheckFailed", "ValidationError", "ItemCollectionSizeLimitExceeded")
_ITEM_IF_REFUSED = {"ReturnValuesOnConditionCheckFailure": "ALL_OLD"}


class _TooLateError(Exception):
    pass


class Transactions:
    """Sends transactions, and concludes the writes whose outcome is in the journal."""

    def __init__(self, table: Table, journal: Journal, identity: Callable[[Write], bytes]) -> None:
        """`identity` gives the value by which a later run finds a write in the journal."""
        self._table = table
        self._journal = journal
        self._identity = identity
        self._is_resumed = False
        self._entries = Coalescer(self._write_entries, at_once=1, most=1000)

    async def recover(self) -> None:
        """Settle the transactions that an earlier run sent and that were never acknowledged.

        They go together, as they first did, because their tokens expire.
        """
        since = time.monotonic() - LATE_WRITE_SECONDS
        await all_of(
            *(
                self._settle(token, sent, body, Attempt([], False, unacknowledged_at=since))
                for token, sent, body in self._journal.unanswered()
            )
        )
        self._journal.load()
        self._is_resumed = True

    async def close(self) -> None:
        await self._entries.close()

    async def recall(self, attempt: Attempt, write: Write) -> bool:
        """Return whether an earlier run dealt with the write.

        If so, put its outcome in the attempt.
        """
        if not self._is_resumed:
            return False
        found_by = self._identity(write)
        if entry := self._journal.claim(found_by, write.item):
            _conclude(attempt, write, *entry)
        elif self._journal.claim_changed(found_by):
            await self.note(attempt, write, "refused", _CHANGED)
        else:
            return False
        return True

    async def note(self, attempt: Attempt, write: Write, outcome: str, reason: str) -> None:
        """Journal and conclude a write that changed nothing.

        If a resume sent it again after later writes, it might change something.
        """
        row = await self._record(self._journal.note, self._identity(write), outcome, reason)
        _conclude(attempt, write, row, outcome, reason)

    async def send(
        self, attempt: Attempt, writes: list[Write], actions: Sequence[Action]
    ) -> AwsError | None:
        """Send the writes in one transaction and conclude them, or return why none was applied."""
        token = uuid.uuid4().hex
        items = [
            {kind: {"TableName": self._table.reference, **request, **_ITEM_IF_REFUSED}}
            for kind, request in actions
        ]
        request = {"ClientRequestToken": token, "ReturnConsumedCapacity": "INDEXES"}
        body = msgspec.json.encode({"TransactItems": items, **request})
        updates = [
            (self._identity(write), msgspec.json.encode(write.key).decode()) for write in writes
        ]
        rows = await self._record(self._journal.begin, token, body, updates)
        own = Attempt(writes, True)
        try:
            result = await self._settle(token, time.time(), body, own)
        except Exception:
            # This keeps the job, and the journal with it, for a resume.
            if not self._journal.is_empty():
                attempt.note_unacknowledged()
            raise
        finally:
            attempt.consumed = (attempt.consumed or []) + (own.consumed or [])
        if isinstance(result, AwsError):
            return result
        for write, row in zip(writes, rows, strict=True):
            _conclude(attempt, write, row, result, IN_DOUBT)
        return None

    async def _record(self, entry: Callable[..., Any], *arguments: Any) -> Any:
        return await self._entries.ask(partial(entry, *arguments))

    async def _write_entries(self, entries: list[Callable[[], Any]]) -> list[Any]:
        """Write all the waiting journal entries together, with one sync of the disk."""
        with self._journal.together():
            return [entry() for entry in entries]

    async def _settle(
        self, token: str, sent: float, body: bytes, attempt: Attempt
    ) -> str | AwsError:
        """Send a transaction until its outcome is certain or it is too late to send it again.

        Return the outcome, or an error if nothing was applied.
        """
        try:
            await self._resend(sent + RESEND_SECONDS, body, attempt)
        except _TooLateError:
            await self._record(self._journal.in_doubt, token)
            return "refused"
        except AwsError as error:
            # A fault of the table says nothing about an earlier try, which may have been applied.
            unacknowledged = attempt.unacknowledged_at is not None
            if not unacknowledged:
                await self._record(self._journal.not_applied, token)
            if not only_busy(error):
                (kind,) = msgspec.json.decode(body)["TransactItems"][0]
                await raise_if_table_fault(self._table, error, kind)
            if unacknowledged:
                await self._record(self._journal.not_applied, token)
            return error
        await self._record(self._journal.applied, token)
        return "applied"

    async def _resend(self, deadline: float, body: bytes, attempt: Attempt) -> None:
        tries = 0
        while time.time() < deadline:
            try:
                reply = await self._table.client.send(
                    "TransactWriteItems",
                    str(self._table),
                    body,
                    on_unacknowledged=attempt.note_unacknowledged,
                    on_throttle=raise_throttled,
                    deadline=deadline,
                )
            except AwsError as error:
                # While an earlier try may still land, only the same token is safe to send.
                if attempt.unacknowledged_at is None:
                    raise
                if (
                    not only_busy(error)
                    and time.monotonic() > attempt.unacknowledged_at + LAST_LANDING_SECONDS
                ):
                    raise
                await asyncio.sleep(backoff(tries := tries + 1, 0.1))
            else:
                attempt.consumed = msgspec.json.decode(reply).get("ConsumedCapacity")
                return
        raise _TooLateError


def _conclude(attempt: Attempt, write: Write, row: int, outcome: str, reason: str) -> None:
    write.delivery.outcome.journal_rows.append(row)
    if outcome == "condition failed":
        attempt.condition_failed.append(write)
    elif outcome == "refused":
        attempt.refused.append((write, reason))


def only_busy(error: AwsError) -> bool:
    """Return whether only throttling or contention kept the transaction from being applied."""
    reasons: list[dict[str, Any]] = error.body.get("CancellationReasons") or []
    cancelled = bool(reasons) and not any(reason.get("Code") in FINAL_REASONS for reason in reasons)
    return cancelled or isinstance(error, ThrottledError)
