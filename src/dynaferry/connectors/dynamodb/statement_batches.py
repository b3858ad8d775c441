"""Sending up to 25 conditional writes in one `BatchExecuteStatement`, once it has proved itself.

Only a statement's success is taken on trust. Whatever else happens to it, its sender can make the
write by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import Any

import msgspec

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import all_of
from dynaferry.connectors.dynamodb.attempts import Attempt, Write, estimated_units, raise_throttled
from dynaferry.connectors.dynamodb.item_writes import ConditionFailed, ItemWrite
from dynaferry.connectors.dynamodb.statements import Statement, feature_of, probe_of, statement_of
from dynaferry.connectors.dynamodb.streams.settings import view_type
from dynaferry.model.values import Item

MOST_STATEMENTS = 25
# The credit is how many statements may be under way. A statement that has to be sent again by
# itself may have cost write units, so it takes away what a hundred good ones add. That keeps the
# waste to about 1%, as where a merge finds no items. A small job ends before it has any credit.
FIRST_CREDIT = -50.0
_FOR_SINGLE, _FOR_STATEMENT, _FOR_WASTE = 0.5, 4, -400
_THROTTLED = ("ProvisionedThroughputExceeded", "ThrottlingError", "RequestLimitExceeded")
_NOT_APPLIED = ("TransactionConflict", "ItemCollectionSizeLimitExceeded", "ResourceNotFound")


class Fate(Enum):
    """What became of a write, unless its condition failed."""

    MADE = auto()
    THROTTLED = auto()
    NOT_MADE = auto()
    UNKNOWN = auto()


Answer = Fate | ConditionFailed
# This finishes one write, in an attempt of its own.
Apart = tuple[Write, Callable[[Attempt], Awaitable[None]]]


class _Error(msgspec.Struct, rename="pascal", gc=False):
    code: str = ""
    message: str = ""
    item: Item | None = None


class _Response(msgspec.Struct, rename="pascal", gc=False):
    error: _Error | None = None


class _Reply(msgspec.Struct, rename="pascal"):
    responses: list[_Response]
    consumed_capacity: list[dict[str, Any]] = []


_decode = msgspec.json.Decoder(_Reply).decode


class _NoAnswerError(Exception):
    pass


class StatementBatches:
    """Decides how many writes a sender takes at once, and sends those that have a statement."""

    def __init__(self, table: Table, most: int) -> None:
        self._table, self._where, self._name = table, str(table), table.name
        # A statement names a table of the caller's own account, so it cannot stand for an ARN.
        # ministack leaves statements out of a table's stream.
        is_unfit = table.reference != table.name or (table.client.loopback and view_type(table))
        self._most = 1 if is_unfit else most
        self._credit = FIRST_CREDIT
        self._proved: set[str] = set()
        self._proving = asyncio.Lock()
        self._has_noted = False

    @property
    def size(self) -> int:
        return max(1, min(self._most, int(self._credit)))

    def count_single(self) -> None:
        self._credit += _FOR_SINGLE

    def count_waste(self) -> None:
        """Note that a statement has failed where the single write may not."""
        self._credit += _FOR_WASTE

    async def send(
        self,
        attempt: Attempt,
        writes: Sequence[ItemWrite],
        before_sending: Callable[[list[int]], Awaitable[None]] | None = None,
    ) -> list[Answer]:
        """Send the writes that have statements. `before_sending` is given their indexes."""
        statements = [statement_of(self._name, write) for write in writes]
        sent = [at for at, statement in enumerate(statements) if statement]
        answers: list[Answer] = [Fate.NOT_MADE] * len(writes)
        self._credit -= len(writes)
        try:
            if sent and await self._are_proved(attempt, [writes[at] for at in sent]):
                if before_sending:
                    await before_sending(sent)
                found = await self._execute(attempt, list(filter(None, statements)))
                for at, answer in zip(sent, found, strict=True):
                    answers[at] = answer
        finally:
            self._credit += len(sent)
        return answers

    async def _are_proved(self, attempt: Attempt, writes: list[ItemWrite]) -> bool:
        examples = {feature_of(write): write for write in writes}
        for feature in examples.keys() - self._proved:
            async with self._proving:
                if self._most > 1 and feature not in self._proved:
                    await self._prove(attempt, feature, examples[feature])
        return self._most > 1 and examples.keys() <= self._proved

    async def _prove(self, attempt: Attempt, feature: str, example: ItemWrite) -> None:
        def give_up() -> None:
            raise _NoAnswerError

        probe, expected = probe_of(self._name, example)
        try:
            (response,) = (await self._request([probe], False, give_up)).responses
        except (ThrottledError, _NoAnswerError):
            self.count_waste()
        except AwsError as error:
            self._stop(attempt, error.code)
        except (msgspec.DecodeError, ValueError):
            self._stop(attempt, "an unexpected reply")
        else:
            code = response.error.code if response.error else "a write that should have failed"
            if code == expected:
                self._proved.add(feature)
            elif code in (*_THROTTLED, "InternalServerError", "TransactionConflict"):
                self.count_waste()
            else:
                self._stop(attempt, code)

    async def _execute(self, attempt: Attempt, statements: list[Statement]) -> list[Answer]:
        count = len(statements)
        try:
            reply = await self._request(
                statements, attempt.report_costs, attempt.note_unacknowledged
            )
        except ThrottledError as error:
            attempt.throttled_by = error.reasons
            return [Fate.THROTTLED] * count
        except AwsError as error:
            if error.error_code == "unreachable":
                raise
            self._stop(attempt, error.code)
            return [Fate.NOT_MADE] * count
        except msgspec.DecodeError:
            reply = _Reply([])
        if len(reply.responses) != count:
            self._stop(attempt, "an unexpected reply")
            return [Fate.UNKNOWN] * count
        errors = [response.error for response in reply.responses]
        made = errors.count(None)
        self._credit += _FOR_STATEMENT * made
        attempt.partly_applied |= made > 0
        attempt.consumed = reply.consumed_capacity
        if attempt.report_costs and made and not any("Table" in one for one in attempt.consumed):
            self._stop(attempt, "no account of the indexes' capacity")
        return [self._answer(attempt, error) if error else Fate.MADE for error in errors]

    def _answer(self, attempt: Attempt, error: _Error) -> Answer:
        if error.code in ("ConditionalCheckFailed", "DuplicateItem"):
            self._credit += _FOR_STATEMENT
            return ConditionFailed(error.item)
        if error.code in _THROTTLED:
            return Fate.THROTTLED
        if error.code == "AccessDenied":
            self._stop(attempt, error.code)
        elif error.code == "ValidationError":
            self.count_waste()
            self._note(attempt, "Some writes go one to a request", error.code)
        elif error.code not in _NOT_APPLIED:
            return Fate.UNKNOWN
        return Fate.NOT_MADE

    async def _request(
        self,
        statements: Sequence[object],
        report_costs: bool,
        on_unacknowledged: Callable[[], None],
    ) -> _Reply:
        costs = {"ReturnConsumedCapacity": "INDEXES"} if report_costs else {}
        body = await self._table.client.send(
            "BatchExecuteStatement",
            self._where,
            msgspec.json.encode({"Statements": statements, **costs}),
            on_unacknowledged=on_unacknowledged,
            on_throttle=raise_throttled,
        )
        return _decode(body)

    def _stop(self, attempt: Attempt, answer: str) -> None:
        self._most = 1
        self._note(attempt, "Writes go one to a request, which is slower", answer)

    def _note(self, attempt: Attempt, effect: str, answer: str) -> None:
        if not self._has_noted:
            self._has_noted = True
            actions = " Allow dynamodb:PartiQLInsert and dynamodb:PartiQLUpdate to speed them up."
            attempt.note = (
                f"{effect}: {self._where} answered a batch of PartiQL statements with {answer}."
                + actions * answer.startswith("AccessDenied")
            )


async def finish_apart(attempt: Attempt, work: list[Apart]) -> None:
    """Finish some of the attempt's writes at once, each by itself, and gather their outcomes."""

    async def finish(write: Write, step: Callable[[Attempt], Awaitable[None]]) -> None:
        own = Attempt([write], attempt.report_costs, on_unacknowledged=attempt.on_unacknowledged)
        own.unacknowledged_at = since
        try:
            await step(own)
        except ThrottledError as error:
            attempt.unprocessed, attempt.throttled_by = [*attempt.unprocessed, write], error.reasons
            return
        except asyncio.CancelledError:
            attempt.partly_applied = True
            raise
        finally:
            times = filter(None, (own.unacknowledged_at, attempt.unacknowledged_at))
            attempt.unacknowledged_at = max(times, default=None)
        attempt.partly_applied |= not own.refused
        attempt.refused += own.refused
        attempt.condition_failed += own.condition_failed
        if own.consumed:
            attempt.consumed = [*(attempt.consumed or ()), own.consumed]

    since = attempt.unacknowledged_at
    if work:
        await all_of(*(finish(write, step) for write, step in work))
    if attempt.consumed and attempt.condition_failed:
        # A failed condition is charged, but its error reports no units.
        units = estimated_units(attempt.condition_failed)
        attempt.consumed = [*attempt.consumed, {"CapacityUnits": units}]
