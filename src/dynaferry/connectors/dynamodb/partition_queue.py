"""The order in which writes are sent: as they came, or by turns once the table throttles."""

import heapq
import random
import time
from collections import deque
from dataclasses import dataclass
from itertools import islice, repeat

from dynaferry.connectors.dynamodb.attempts import Write

# A partition's allowance refills within a second. Backing off for part of that loses none of it.
_BACKOFF_SECONDS = 0.3
_LONGEST_BACKOFF_SECONDS = 5.0
# A full partition refuses about one turn, so slow growth keeps that a small share of its writes.
_TURN_GROWTH_PER_WRITE = 0.03
# Turns come due together, and no more often than this, so that they fill requests.
_SHORTEST_ROUND_SECONDS = 0.01
_MOST_GROUPS_COUNTED = 200


@dataclass(slots=True)
class _Group:
    """The writes of one partition key, or of one part of a scan or an export."""

    name: str
    writes: list[Write]
    # The group may send `turn` writes in a round, and has `left` of those in this one.
    turn: float = 1
    left: int = 1
    backoff_until: float = 0


class PartitionQueue:
    """Once throttled, gives each group of writes that share a partition one turn a round trip.

    A turn starts at one write and grows as writes go through. A refusal halves it, and the group
    backs off. New groups start, oldest first, with the rate that the others leave.
    """

    def __init__(self) -> None:
        self.count = 0
        self._in_order: deque[Write] | None = deque()
        self._groups: dict[str, _Group] = {}
        # A part that runs out of writes for a moment goes on with the turn that it had.
        self._turns_of_parts: dict[str, float] = {}
        # Each group is in one of these three.
        self._new: deque[_Group] = deque()
        self._due: deque[_Group] = deque()
        self._timers: list[tuple[float, float, str]] = []
        self._round_seconds = _SHORTEST_ROUND_SECONDS

    def add(self, writes: list[Write], first: bool = False) -> None:
        self.count += len(writes)
        if self._in_order is not None:
            self._in_order.extendleft(reversed(writes)) if first else self._in_order.extend(writes)
            return
        for write in writes:
            name = _group_name(write)
            if (group := self._groups.get(name)) is None:
                group = self._groups[name] = _Group(name, [], self._turns_of_parts.pop(name, 1))
                # At the back of a long queue, a refused write would hold up the job's saved
                # position.
                self._new.appendleft(group) if first else self._new.append(group)
            group.writes.insert(0, write) if first else group.writes.append(write)

    def put_back(self, writes: list[Write], refusals: int, round_trip: float) -> None:
        """Queue throttled writes again, and make their groups back off.

        `refusals` is the most times that any one of them has been throttled.
        """
        self._round_seconds = max(_SHORTEST_ROUND_SECONDS, round_trip)
        if self._in_order is not None:
            queued, self._in_order, self.count = list(self._in_order), None, 0
            self.add(queued)
        self.add(writes, first=True)
        seconds = _BACKOFF_SECONDS * 1.5 ** min(max(0, refusals - 2), 20)
        seconds = min(seconds, _LONGEST_BACKOFF_SECONDS)
        for write in writes:
            group = self._groups[_group_name(write)]
            if not group.backoff_until:
                group.backoff_until = time.monotonic() + seconds * random.uniform(0.7, 1.3)
                group.turn = max(1, group.turn / 2)

    def take(self, most: int) -> list[Write]:
        if (queue := self._in_order) is not None:
            most = min(most, len(queue))
            self.count -= most
            return list(map(deque.popleft, repeat(queue, most)))
        self._run_timers()
        taken: list[Write] = []
        while len(taken) < most and (groups := self._due or self._new):
            group = groups.popleft()
            if group.backoff_until:
                self._wait_until(group.backoff_until, group)
            else:
                taken += self._take_turn(group, most - len(taken))
        self.count -= len(taken)
        return taken

    def ready(self) -> int:
        """Return about how many writes can be taken now."""
        if self._in_order is not None:
            return self.count
        self._run_timers()
        return len(self._new) + sum(group.left for group in islice(self._due, _MOST_GROUPS_COUNTED))

    def next_timer(self) -> float | None:
        """Return the seconds until more writes may be ready, even if no reply comes."""
        if not self._groups:
            return None
        if self._new or self._due:
            return self._round_seconds
        return max(0.0, self._timers[0][0] - time.monotonic())

    def _take_turn(self, group: _Group, most: int) -> list[Write]:
        taken = group.writes[: min(group.left, most)]
        del group.writes[: len(taken)]
        group.left -= len(taken)
        group.turn += _TURN_GROWTH_PER_WRITE * len(taken)
        if not group.writes:
            del self._groups[group.name]
            if taken[0].delivery.partition:
                self._turns_of_parts[group.name] = group.turn
        elif group.left:
            self._due.appendleft(group)
        else:
            next_round = (time.monotonic() // self._round_seconds + 1) * self._round_seconds
            self._wait_until(next_round, group)
        return taken

    def _wait_until(self, moment: float, group: _Group) -> None:
        # Of the groups that share a partition, the last in a round is the one that is refused.
        # That must be the largest, or one would be starved and have its writes left at the end.
        heapq.heappush(self._timers, (moment, group.turn, group.name))

    def _run_timers(self) -> None:
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            group = self._groups[heapq.heappop(self._timers)[-1]]
            if group.backoff_until <= now:
                group.backoff_until = 0
            group.left = int(group.turn)
            self._due.append(group)


def _group_name(write: Write) -> str:
    return write.delivery.partition or write.key[0]
