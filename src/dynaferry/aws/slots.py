"""Limiting the requests in flight to as many as the link can carry."""

import asyncio
from collections import deque

# With only one slot, a request that is stuck would hold up every other.
_FEWEST = 2


class Slots:
    """A fair semaphore with a changing limit. Each good reply raises it by one, up to `most`."""

    def __init__(self, start: int, most: int) -> None:
        self._limit, self._most, self._used = min(start, most), most, 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    def try_acquire(self) -> bool:
        if self._waiting or self._used >= self._limit:
            return False
        self._used += 1
        return True

    async def acquire(self) -> None:
        if self.try_acquire():
            return
        self._waiting.append(turn := asyncio.Future[None]())
        self._wake_waiters()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._used -= 1
        if self._waiting:
            self._wake_waiters()

    def widen(self) -> None:
        if self._limit < self._most:
            self._limit += 1

    def narrow(self, factor: float) -> None:
        self._limit = max(_FEWEST, int(min(self._limit, self._used) * factor))

    def _wake_waiters(self) -> None:
        while self._waiting and self._used < self._limit:
            turn = self._waiting.popleft()
            if not turn.done():
                self._used += 1
                turn.set_result(None)
