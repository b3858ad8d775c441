"""Counting before anything is deleted: for `--max-deletes`, and for `--delete-where` without it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import compress

import msgspec

from dynaferry.aws.errors import AwsError
from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.rewinding import reading_ahead
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.dry_run import Tally, rehearse
from dynaferry.engine.targets.sides import CountedSource, TargetSide
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.spec.values import is_share, most_deletes
from dynaferry.state.quotas import Quota


async def check_deletes(
    limit: Quota | None, given: int | str | None, target: TargetSide, transfer: Transfer
) -> None:
    """Refuse a copy that would delete too much. `limit` is set if --max-deletes was `given`."""
    if limit:
        await set_delete_limit(limit, given, target.scan, transfer)
        await refuse_passing_limit(limit, given, target.scan, transfer)
    else:
        await _refuse_deleting_most(target, transfer)


async def set_delete_limit(
    limit: Quota, given: int | str | None, table: CountedSource, transfer: Transfer
) -> None:
    """Turn the `given` --max-deletes into a number. A share is one of the `table`'s items."""
    record = transfer.job.record
    assert given is not None
    if is_share(given) and record.items_at_start is None:
        record.items_at_start = await table.count()
        transfer.job.save()
    limit.most = most_deletes(given, record.items_at_start or 0)


async def refuse_passing_limit(
    limit: Quota, given: int | str | None, table: CountedSource, transfer: Transfer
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


async def _refuse_deleting_most(target: TargetSide, transfer: Transfer) -> None:
    """Refuse a `--delete-where` that would delete more than half of the table's items.

    Most soft-deleted rows have no item by now, so only the keys that the table has count. The table
    is read only as far as it takes to show that they are too few.
    """
    record, table = transfer.job.record, target.scan
    if record.deletes_counted or record.created_target or transfer.job.resumed:
        return
    keys, deletes = _DeletedKeys(), 0
    with closing(keys.database), _explaining_a_denial():
        if await table.is_empty():
            return
        with reading_ahead(transfer.source):
            await rehearse(transfer, keys)
        items = await table.count(enough=2 * keys.deletes)
        for some in keys.in_blocks() if items < 2 * keys.deletes else ():
            deletes += len(await target.get(some))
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
