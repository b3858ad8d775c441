"""The partition keys that have the most items, in bounded memory."""

import heapq
from collections.abc import Iterable

from dynaferry.commands.inspect.findings import HotKey

MOST_KEYS = 20_000


class HotKeys:
    """Counts the items of each partition key.

    The counts are exact for up to `MOST_KEYS` keys. After that, rare keys are dropped to make room,
    and the counts become bounds.
    """

    def __init__(self) -> None:
        # Each key has the most items that it may have, and the items and bytes that were counted.
        self._keys: dict[str, list[int]] = {}
        # This is the most items that a key may have had when it was dropped.
        self._dropped = 0

    def add(self, keys: Iterable[str], sizes: list[int]) -> None:
        tracked = self._keys
        for key, size in zip(keys, sizes, strict=True):
            if counts := tracked.get(key):
                counts[0] += 1
                counts[1] += 1
                counts[2] += size
            else:
                tracked[key] = [self._dropped + 1, 1, size]
        if len(tracked) > MOST_KEYS:
            self._dropped = sorted(counts[0] for counts in tracked.values())[-MOST_KEYS // 2]
            self._keys = {key: one for key, one in tracked.items() if one[0] > self._dropped}

    def hottest(self, most: int) -> tuple[list[HotKey], int]:
        """Return the top keys with more than one item, and the most items any other may have."""
        keys = self._keys
        first = heapq.nsmallest(most, keys, key=lambda key: (-keys[key][1], key))
        listed = [key for key in first if keys[key][1] > 1]
        others = max((one[0] for key, one in keys.items() if key not in listed), default=0)
        return list(map(self._hot_key, listed)), max(others, self._dropped)

    def over(self, size: float) -> list[HotKey]:
        """Return the keys whose items are known to total at least `size` bytes."""
        return [self._hot_key(key) for key, one in self._keys.items() if one[2] >= size]

    def _hot_key(self, key: str) -> HotKey:
        at_most, items, size = self._keys[key]
        return HotKey(key=key, items_at_least=items, items_at_most=at_most, bytes_at_least=size)
