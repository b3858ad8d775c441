"""How many tables run side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from dynaferry.base.concurrency import all_of
from dynaferry.base.open_files import connections_each
from dynaferry.commands.multi_table.checks import Checked

# The parts, such as scan segments, that all running tables may read at once. Each holds a page.
ROOM = 128
_MOST_TABLES = 64


def weight_of(checked: Checked) -> int:
    """A table's size is hours old, so only its sample shows for sure that it is small."""
    return 1 if checked.tiny else min(max(checked.parts, 4), ROOM // 4)


async def in_turn(weights: Mapping[str, int], work: Callable[[str], Awaitable[None]]) -> None:
    """Do each one's work, beside as many others as there is room for. The heaviest go first."""
    # Each job holds files open, which count against the same limit as connections.
    most = max(1, min(_MOST_TABLES, connections_each() // 5))
    waiting = iter(sorted(weights, key=lambda name: -weights[name]))
    room, freed, next_in_line = ROOM, asyncio.Event(), asyncio.Lock()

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
