"""Virtual time, and an event loop that runs on it with no threads."""

import asyncio
import heapq
import itertools
import math
import selectors

from simulation.checks import BrokenPromiseError

_EPOCH = 1_800_000_000
TURN_SECONDS = 1e-5
_MOST_TURNS = 200_000


class Clock:
    """Keeps the events outside the job's process, which go on while that is dead."""

    def __init__(self):
        self.now = 1000.0
        self._events = []
        self._order = itertools.count()

    def time(self):
        return _EPOCH + self.now

    def call_later(self, seconds, callback):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), callback))

    def advance(self, until):
        """Go to the next event and run it, or to `until` if that is sooner."""
        if self._events and self._events[0][0] <= until:
            when, _, callback = heapq.heappop(self._events)
            self.now = max(self.now, when)
            callback()
        else:
            self.now = until

    def sleep(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.advance(until)


class _Selector(selectors.SelectSelector):
    def __init__(self, wait):
        super().__init__()
        self._wait = wait

    def select(self, timeout=None):
        self._wait(math.inf if timeout is None else timeout)
        return []


class _Task(asyncio.Task):
    """Sets of tasks are otherwise ordered by address, which no seed repeats."""

    def __init__(self, coroutine, *, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock, chance):
        super().__init__(_Selector(self._wait))
        self._clock, self._chance = clock, chance
        self._frozen = False
        self._turns = 0
        self._task_numbers = itertools.count()
        self.set_task_factory(self._new_task)

    def time(self):
        return self._clock.now

    def run_in_executor(self, executor, function, *arguments):
        """Runs it a little later, and like a thread even if its caller has been cancelled."""
        future = self.create_future()

        def run():
            try:
                result = function(*arguments)
            except Exception as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(result)

        self.call_later(self._chance.choice([0.001, 0.01, 0.1]) * self._chance.random(), run)
        return future

    def freeze(self):
        """Stop, and let no more time pass."""
        self._frozen = True
        self.stop()

    def unwind(self):
        """Cancel every task until it has ended, so that its files and locks are closed."""
        self._frozen = True
        self._cancel_all()
        self.create_task(self.shutdown_asyncgens())
        self._turn()
        self._cancel_all()
        self.close()

    def _cancel_all(self):
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self._turn()

    def _turn(self):
        self.stop()
        self.run_forever()

    def _new_task(self, loop, coroutine, **options):
        return _Task(coroutine, number=next(self._task_numbers), loop=loop, **options)

    def _wait(self, seconds):
        if self._frozen:
            return
        self._turns += 1
        self._pass_time(seconds)
        if self._clock.now == math.inf or self._turns > _MOST_TURNS:
            raise BrokenPromiseError("Resumable", "the job hangs")

    def _pass_time(self, seconds):
        self._clock.advance(self._clock.now + seconds + TURN_SECONDS)
