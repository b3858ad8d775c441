"""A histogram of item sizes, and the largest items."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from functools import partial

from dynaferry.commands.inspect.findings import LargeItem, SizeRange
from dynaferry.model.limits import MAX_ITEM_BYTES

NEAR_THE_LIMIT = 300 << 10
_BOUNDS = (256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, NEAR_THE_LIMIT)
_LARGEST = 5


class Sizes:
    """The sizes of items, as DynamoDB counts them."""

    def __init__(self) -> None:
        self.total = 0
        self.largest: list[LargeItem] = []
        self._ranges: Counter[int] = Counter()

    def add(self, sizes: list[int], describe: Callable[[int], LargeItem]) -> None:
        """Count some sizes. `describe` takes an index into `sizes`, and describes that item."""
        self.total += sum(sizes)
        self._ranges.update(map(partial(bisect_left, _BOUNDS), sizes))
        if len(self.largest) < _LARGEST or max(sizes, default=0) > self.largest[-1].bytes:
            new = map(describe, heapq.nlargest(_LARGEST, range(len(sizes)), key=sizes.__getitem__))
            self.largest = heapq.nlargest(_LARGEST, [*self.largest, *new], lambda one: one.bytes)

    def histogram(self) -> list[SizeRange]:
        bounds = enumerate((*_BOUNDS, MAX_ITEM_BYTES))
        return [SizeRange(up_to=bound, items=self._ranges[at]) for at, bound in bounds]
