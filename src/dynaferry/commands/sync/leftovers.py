"""Deleting the items that an earlier run wrote, and that a new backfill no longer has."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import BinaryIO

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.base.scratch import scratch_file
from dynaferry.base.wording import counted
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.commands.verify.comparer import Comparer
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.batches import BATCH_RECORDS, Items
from dynaferry.model.keys import KeySchema
from dynaferry.model.results import Comparison, Difference
from dynaferry.model.values import Item
from dynaferry.model.writes import Operation, WriteBatch
from dynaferry.state.quotas import Quota


async def delete_leftovers(
    backfill: Transfer, comparer: Comparer, written: WrittenKeys | None, limit: Quota | None
) -> None:
    """Compare the target with the finished backfill's source, and delete what is left over.

    An item under a key that is not `written` is never deleted. If that is `None`, the job owns the
    whole target. Without a `limit`, at most half of the target's items may go.
    """
    keys, target = backfill.plan.keys, comparer.target
    assert keys is not None
    origin = "from before this backfill" if written is None else "that an earlier run wrote, and"

    def is_leftover(key: Item) -> bool:
        return written is None or keys.key(key) in written

    with scratch_file() as diff:
        with closing(backfill.job.child("comparison")) as job:
            job.clear()
            comparison = await comparer.run(job, backfill.limits, diff=diff)
        if comparison.target_rejected:
            rows = counted(comparison.target_rejected, "row")
            raise DynaferryError(
                f"{target} has {rows} whose key no item can have, and the job cannot delete such "
                "rows by their keys. Delete them yourself: `dynaferry verify` lists them."
            )
        count = sum(map(is_leftover, _extra_keys(diff)))
        source = "table" if comparer.source.info.table else "backup"
        found = f"{counted(count, 'item')} {origin} that the {source} no longer has"
        if count:
            _check_deletion(count, comparison, f"{target} has {found}.", limit)
        leftovers = filter(is_leftover, _extra_keys(diff))
        while some := list(islice(leftovers, BATCH_RECORDS)):
            outcome = await (await backfill.sink.write(_deletes_of(some, keys)))
            for reason in outcome.refused.values():
                raise DynaferryError(f"A delete from {target} was refused: {reason}.")
    if count:
        backfill.reporter.note(f"Deleted {found}.")
    if unknown := comparison.extra - count:
        backfill.reporter.note(
            f"{target} has {counted(unknown, 'item')} that the backup lacks and that this job has "
            "no record of writing. Such items stay, and block a cut-over. If they are stale, "
            "delete them with `dynaferry verify --repair --delete-extra` and the same shape. If "
            "they are the target's own, give --one-way."
        )


def _check_deletion(count: int, comparison: Comparison, found: str, limit: Quota | None) -> None:
    if comparison.rejected:
        raise DynaferryError(
            f"{found} Its rejects may be those items, so the job deletes none. Delete them "
            "yourself, or fix the rejects in the source and give --restart."
        )
    items = comparison.same + comparison.different + comparison.extra + comparison.ignored
    if count > (limit.most if limit else items / 2):
        bound = "--max-deletes allows" if limit else "half of its items"
        raise DynaferryError(
            f"{found} That is more than {bound}. If they should go, give --max-deletes with a "
            "larger number. It counts later deletes too, so leave it out of later runs."
        )


def _extra_keys(diff: BinaryIO) -> Iterator[Item]:
    diff.seek(0)
    differences = map(msgspec.json.Decoder(Difference).decode, diff)
    return (one.key for one in differences if one.kind == "extra")


def _deletes_of(some: list[Item], keys: KeySchema) -> WriteBatch:
    return WriteBatch(
        batch=Items(records=[]),
        operations=[Operation.DELETE] * len(some),
        keys=list(map(keys.key, some)),
        items=list(map(msgspec.json.encode, some)),
        owners=range(len(some)),
    )
