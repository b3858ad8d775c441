"""Keeping a fixed reject from overwriting an item that a later record may have written."""

from collections.abc import Callable

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.model.changes import same_item
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, WriteBatch


async def items_in_the_way(
    table: Table, writes: WriteBatch, is_own: Callable[[Key], bool]
) -> dict[int, str]:
    """Return the writes to refuse, by index, each with its reason.

    They are all the writes of any `maybe_replaced` record that would change an existing item.
    `is_own` tells whether this job has updated the item, which may then be changed.
    """
    unsure = [at for at, owner in enumerate(writes.owners) if owner in writes.maybe_replaced]
    found = await table.get([writes.keys[at] for at in unsure])
    blocked = set()
    for at in unsure:
        stored = found.get(writes.keys[at])
        if stored is None or is_own(writes.keys[at]):
            continue
        # An identical item may have been written by this very record, before a resume.
        same = same_item(stored, msgspec.json.decode(writes.items[at]))
        if not same or writes.operations[at] is Operation.DELETE:
            blocked.add(writes.owners[at])
    owners = enumerate(writes.owners)
    return {at: writes.maybe_replaced[owner] for at, owner in owners if owner in blocked}
