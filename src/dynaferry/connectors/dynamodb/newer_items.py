"""Keeping a mended reject off an item that a later record may have written."""

from collections.abc import Callable

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.model.changes import same_item
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, WriteBatch


async def items_in_the_way(
    table: Table, writes: WriteBatch, is_own: Callable[[Key], bool]
) -> dict[int, str]:
    """The writes to refuse, with the reason: all those of a record that is `maybe_replaced` and
    would change an item that is there. An item `is_own` if this job has updated it.
    """
    unsure = [at for at, owner in enumerate(writes.owners) if owner in writes.maybe_replaced]
    found = await table.get([writes.keys[at] for at in unsure])
    blocked = set()
    for at in unsure:
        there = found.get(writes.keys[at])
        if there is None or is_own(writes.keys[at]):
            continue
        # The same item may be this record's own, from before a resume.
        same = same_item(there, msgspec.json.decode(writes.items[at]))
        if not same or writes.operations[at] is Operation.DELETE:
            blocked.add(writes.owners[at])
    owners = enumerate(writes.owners)
    return {at: writes.maybe_replaced[owner] for at, owner in owners if owner in blocked}
