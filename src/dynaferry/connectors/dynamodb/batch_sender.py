"""Puts and deletes with no condition, through `BatchWriteItem`."""

import msgspec

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.connectors.dynamodb.attempts import (
    Attempt,
    Write,
    item_of,
    operation_of,
    raise_throttled,
)
from dynaferry.connectors.dynamodb.blame import may_be_the_items_fault, raise_if_table_fault
from dynaferry.model.writes import Operation

_ENTRIES = {
    Operation.PUT: b'{"PutRequest":{"Item":%b}}',
    Operation.DELETE: b'{"DeleteRequest":{"Key":%b}}',
}
_ALL_DONE = (b'{"UnprocessedItems":{}}', b'{"UnprocessedItems": {}}')


class BatchSender:
    """Sends up to 25 writes in a request."""

    overwrites = True
    shareable = True

    def __init__(self, table: Table, size: int) -> None:
        self.size = size
        self._table = table
        self._where = str(table)
        self._start = b'{"RequestItems":{' + msgspec.json.encode(table.reference) + b":["

    async def recover(self) -> None:
        """Do nothing, because these writes are safe to send again."""

    async def close(self) -> None:
        return None

    async def send(self, attempt: Attempt) -> None:
        try:
            await self._send(attempt, attempt.writes)
        except AwsError as error:
            if not may_be_the_items_fault(error):
                raise
            await self._find_bad_items(attempt, attempt.writes, error)

    async def _find_bad_items(self, attempt: Attempt, writes: list[Write], error: AwsError) -> None:
        """Find the bad items by halving the request, because one of them fails all of it."""
        if len(writes) == 1:
            await raise_if_table_fault(self._table, error)
            attempt.refused.append((writes[0], error.message or error.code))
            return
        for half in (writes[: len(writes) // 2], writes[len(writes) // 2 :]):
            try:
                await self._send(attempt, half)
            except ThrottledError:
                attempt.unprocessed = [*attempt.unprocessed, *half]
            except AwsError as inner:
                if not may_be_the_items_fault(inner):
                    raise
                await self._find_bad_items(attempt, half, inner)
            else:
                attempt.partly_applied = True

    async def _send(self, attempt: Attempt, writes: list[Write]) -> None:
        if Operation.DELETE in map(operation_of, writes):
            entries = b",".join(_ENTRIES[write.operation] % write.item for write in writes)
        else:
            puts = b'}},{"PutRequest":{"Item":'.join(map(item_of, writes))
            entries = _ENTRIES[Operation.PUT] % puts
        end = b']},"ReturnConsumedCapacity":"INDEXES"}' if attempt.report_costs else b"]}}"
        reply = await self._table.client.send(
            "BatchWriteItem",
            self._where,
            self._start + entries + end,
            on_unacknowledged=attempt.note_unacknowledged,
            on_throttle=raise_throttled,
        )
        if reply in _ALL_DONE:
            return
        answer = msgspec.json.decode(reply)
        if consumed := answer.get("ConsumedCapacity"):
            attempt.consumed = (attempt.consumed or []) + consumed
        by_key = {write.key: write for write in writes}
        returned = [
            by_key[
                self._table.keys.key(
                    entry["PutRequest"]["Item"]
                    if "PutRequest" in entry
                    else entry["DeleteRequest"]["Key"]
                )
            ]
            for entries in (answer.get("UnprocessedItems") or {}).values()
            for entry in entries
        ]
        attempt.unprocessed = [*attempt.unprocessed, *returned]
