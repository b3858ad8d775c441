"""Keeping the writes to each key in order."""

from collections import deque
from collections.abc import Collection

from dynaferry.connectors.dynamodb.attempts import Write, key_of
from dynaferry.model.keys import Key


class KeyOrder:
    """Lets only one write to each key be in flight at a time.

    If writes `overwrite` each other, only the newest of those that wait is sent.
    """

    def __init__(self, overwrite: bool) -> None:
        self._overwrite = overwrite
        self._in_flight: set[Key] = set()
        self._waiting: dict[Key, deque[Write]] = {}
        # These were skipped for the newer write that is in flight, and count as stored once it is.
        self._overtaken: dict[Key, deque[Write]] = {}

    def admit(self, keys: list[Key], writes: list[Write]) -> list[Write]:
        """Take the writes, and return those that may be sent now."""
        distinct = set(keys)
        if len(distinct) == len(writes) and self._in_flight.isdisjoint(distinct):
            self._in_flight |= distinct
            return writes
        free = []
        for write in writes:
            if write.key in self._in_flight:
                self._waiting.setdefault(write.key, deque()).append(write)
            else:
                self._in_flight.add(write.key)
                free.append(write)
        return free

    def release(
        self, writes: list[Write], refused: Collection[Key]
    ) -> tuple[list[Write], list[Write]]:
        """Finish these writes.

        Return the writes that they overtook, and those that may be sent now.
        """
        if not self._waiting and not self._overtaken:
            self._in_flight.difference_update(map(key_of, writes))
            return [], []
        stored: list[Write] = []
        free = []
        for key in map(key_of, writes):
            waiting = self._waiting.pop(key, None)
            if overtaken := self._overtaken.pop(key, None):
                if key in refused:
                    overtaken.extend(waiting or ())
                    waiting = overtaken
                else:
                    stored += overtaken
            if not waiting:
                self._in_flight.remove(key)
                continue
            free.append(waiting.pop() if self._overwrite else waiting.popleft())
            if waiting:
                (self._overtaken if self._overwrite else self._waiting)[key] = waiting
        return stored, free
