"""Refusing a migration early, for what the first items of both tables show.

The job finds the same faults in later items as it runs.
"""

from contextlib import suppress

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.rollback.inverse import ADVICE
from dynaferry.commands.sync.verification.dirty_keys import DirtyKey
from dynaferry.commands.sync.verification.key_check import KeyCheck
from dynaferry.commands.verify.matcher import Side
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.model.results import Difference

_FIRST_ITEMS = 100


async def check_first_items(
    *, source: TableSource, target: TableSource, key_check: KeyCheck, ownership: Ownership
) -> None:
    """Raise if the job would overwrite, or carry back, an item that it did not write."""
    table = key_check.new
    keys = list(map(table.keys.key, await target.first_items(_FIRST_ITEMS)))
    if not keys:
        return
    await ownership.written.index()
    rows = [DirtyKey(Side.TARGET, key, counter=0, looks=0) for key in keys]
    findings = await key_check.look(rows, after_cutover=False)
    to_write = [found.row.key for found in findings if found.holders]
    # A backfill from an export has no samples, and must not scan the source.
    for item in await source.first_items(_FIRST_ITEMS) if source.info.evidence.samples else ():
        with suppress(BadRecordError):
            to_write += [write.key for write in key_check.encoder.writes_of_item(item)]
    await ownership.check(to_write)
    for found in findings if key_check.inverse else ():
        extra = isinstance(found.verdict, Difference) and found.verdict.kind == "extra"
        if extra and not ownership.may_be_ours(found.row.key):
            raise DynaferryError(
                f"{table} has items of its own, such as {table.keys.show(found.row.key)}, "
                f"which --reversible would take for the job's and carry back. {ADVICE}"
            )
