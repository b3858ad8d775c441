"""Deciding how many tables run at the same time."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from dynaferry.base.concurrency import all_of
from dynaferry.base.open_files import connections_each
from dynaferry.commands.multi_table.checks import TableCheck

# This is how many parts, such as scan segments, all running tables may read at once. Each part
# holds a page in memory.
PART_SLOTS = 128
_MOST_TABLES = 64


def weight_of(checked: TableCheck) -> int:
    """Return how many part slots a table takes.

    The size that DynamoDB reports is hours old, so only the sample can prove that a table is small.
    """
    return 1 if checked.tiny else min(max(checked.parts, 4), PART_SLOTS // 4)


async def run_weighted(weights: Mapping[str, int], work: Callable[[str], Awaitable[None]]) -> None:
    """Run the work for each name, heaviest first, with as many at once as their weights allow."""
    # Each job holds files open, which count against the same limit as connections.
    most = max(1, min(_MOST_TABLES, connections_each() // 5))
    waiting = iter(sorted(weights, key=lambda name: -weights[name]))
    room, freed, next_in_line = PART_SLOTS, asyncio.Event(), asyncio.Lock()

    async def keep_working() -> None:
        nonlocal room
        for name in waiting:
            async with next_in_line:
                while room < weights[name]:
                    freed.clear()
                    await freed.wait()
                room -= weights[name]
            await work(name)
            room += weights[name]
            freed.set()

    await all_of(*(keep_working() for _ in range(min(most, len(weights)))))
