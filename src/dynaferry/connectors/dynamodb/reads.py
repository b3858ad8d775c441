"""Reading a table's items by key, within a rate limit."""

import math
from dataclasses import dataclass

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.model.keys import Key
from dynaferry.model.limits import MAX_ITEM_BYTES, item_size
from dynaferry.model.values import Item
from dynaferry.runtime.ratelimit.limiter import RateLimiter

_UNIT_BYTES = 4096


@dataclass
class PacedReads:
    """Reads by key, which take their units from the limiter."""

    table: Table
    limiter: RateLimiter
    # The largest item in the latest read is no larger than this.
    largest: int = MAX_ITEM_BYTES
    consistent: bool = True

    async def get(self, keys: list[Key]) -> dict[Key, Item]:
        found: dict[Key, Item] = {}
        while keys:
            await self.limiter.acquire()
            count = self.limiter.batch_size(100)
            some, keys = keys[:count], keys[count:]
            reservation = self.limiter.reserve(len(some))
            items = await self.table.get(some, self.consistent)
            sizes = list(map(_size_of, items.values()))
            self.largest = max(sizes, default=self.largest // 2 + 1)
            units = len(some) - len(items) + sum(math.ceil(size / _UNIT_BYTES) for size in sizes)
            self.limiter.record(reservation, len(some), 0, {"total": units / (2 - self.consistent)})
            found |= items
        return found


def _size_of(item: Item) -> int:
    """Return the item's size, or a bound that costs the same one unit and is quicker to find."""
    bound = len(msgspec.json.encode(item))
    return bound if bound <= _UNIT_BYTES else item_size(item)
