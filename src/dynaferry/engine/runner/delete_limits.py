"""Counting before anything is deleted: for `--max-deletes`, and for `--delete-where` without it."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import compress

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.rewinding import reading_ahead
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.dry_run import Tally, rehearse
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.spec.values import is_share, most_deletes
from dynaferry.state.quotas import Quota

_PAGE_ITEMS = 1000


async def set_delete_limit(
    limit: Quota, given: int | str | None, table: TableSource, transfer: Transfer
) -> None:
    """Turn the `given` --max-deletes into a number. A share is one of the `table`'s items."""
    record = transfer.job.record
    assert given is not None
    if is_share(given) and record.items_at_start is None:
        record.items_at_start = await _count(table)
        transfer.job.save()
    limit.most = most_deletes(given, record.items_at_start or 0)


async def refuse_passing_limit(
    limit: Quota, given: int | str | None, table: TableSource, transfer: Transfer
) -> None:
    """Count the job's deletes before it makes any, and refuse it if they are too many."""
    record, tally = transfer.job.record, Tally(None)
    if record.deletes_counted:
        return
    await rehearse(transfer, tally)
    if tally.deletes > limit.most:
        among = f" {record.items_at_start:,}" if is_share(given) else ""
        raise DynaferryError(
            f"This would delete {tally.deletes:,} of the{among} items in {table.info.name}, which "
            f"is more than --max-deletes {given} allows. See some with --dry-run, and if they "
            "should go, raise it."
        )
    record.deletes_counted = True
    transfer.job.save()


async def refuse_deleting_most(table: TableSource, transfer: Transfer) -> None:
    """Refuse a `--delete-where` that would delete more than half of the table's items.

    Most soft-deleted rows have no item by now, so only the keys that the table has count. The table
    is read only as far as it takes to show that they are too few.
    """
    record, target = transfer.job.record, table.info.table
    assert target is not None
    if record.deletes_counted or record.created_target or transfer.job.resumed:
        return
    keys, reads, deletes = _DeletedKeys(), PacedReads(target, table.limiter), 0
    with closing(keys.database), _explaining_a_denial():
        if await table.is_empty():
            return
        with reading_ahead(transfer.source):
            await rehearse(transfer, keys)
        items = await _count(table, enough=2 * keys.deletes)
        for some in keys.in_blocks() if items < 2 * keys.deletes else ():
            deletes += len(await reads.get(some))
    if 2 * deletes > items:
        raise DynaferryError(
            f"--delete-where would delete {deletes:,} of the {items:,} items in {target}, which is "
            "more than half. See some with --dry-run, and if they should go, give --max-deletes "
            f"{keys.deletes}."
        )
    record.deletes_counted = True
    transfer.job.save()


@contextmanager
def _explaining_a_denial() -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        if not error.denied:
            raise
        raise DynaferryError(
            f"{error} --delete-where reads the table to see that most of it stays. Allow that, or "
            "give --max-deletes with a number."
        ) from None


class _DeletedKeys(Tally):
    """A tally that also keeps the key of each delete, on disk."""

    def __init__(self) -> None:
        super().__init__(None)
        self.database = scratch_database("CREATE TABLE keys (key BLOB PRIMARY KEY) WITHOUT ROWID")

    async def store(self, writes: WriteBatch) -> Outcome:
        deleted = compress(writes.keys, (one is Operation.DELETE for one in writes.operations))
        rows = zip(map(msgspec.json.encode, deleted))
        self.database.executemany("INSERT OR IGNORE INTO keys VALUES (?)", rows)
        return await super().store(writes)

    def in_blocks(self) -> Iterator[list[Key]]:
        rows = self.database.execute("SELECT key FROM keys")
        while block := rows.fetchmany(1000):
            yield [tuple(msgspec.json.decode(key)) for (key,) in block]


async def _count(table: TableSource, enough: float = math.inf) -> int:
    """Count the table's items, until there are `enough`. Its own count is up to six hours old."""
    count, parts = 0, iter(table.info.parts.stages[0])

    async def keep_counting() -> None:
        nonlocal count
        for part in parts:
            after = None
            while after is not True and count < enough:
                page = await table.read_page(part, after, int(min(enough - count, _PAGE_ITEMS)))
                count, after = count + page.count, page.position

    await all_of(*(keep_counting() for _ in range(16 if enough > _PAGE_ITEMS else 1)))
    return count
