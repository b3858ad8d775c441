"""Threads that take turns on the virtual clock, so that code may block and a seed still repeats."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from unittest import mock

from dynaferry.formats import undo_log_on_s3
from dynaferry.state.portable import leases
from simulation import patches
from simulation.checks import BrokenPromiseError
from simulation.clock import TURN_SECONDS, VirtualLoop


@dataclass(eq=False)
class _Waiter:
    process: object
    deadline: float
    is_ready: Callable[[], object]
    turn: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))

    @property
    def frozen_until(self):
        return self.process.frozen_until if self.process else 0


class Threads:
    """Runs one thread at a time. The others wait for a time or a condition.

    A thread belongs to a process, which has `dead`, `frozen_until` and `kill`. The scenario's own
    thread belongs to none.
    """

    def __init__(self, clock):
        self.clock = clock
        # This is the process whose thread is running.
        self.process = None
        self._waiters = []
        self._failure = None

    def start(self, process, function):
        waiter = _Waiter(process, self.clock.now, lambda: False)

        def run():
            waiter.turn.acquire()
            try:
                function()
            except BaseException as error:
                self.fail(error)
            self._next().turn.release()

        self._waiters.append(waiter)
        threading.Thread(target=run, daemon=True).start()

    def wait(self, seconds=math.inf, until=lambda: False):
        """Let the others run. The wait of a process that dies ends with `CancelledError`."""
        waiter = _Waiter(self.process, self.clock.now + seconds, until)
        self._waiters.append(waiter)
        if (following := self._next()) is not waiter:
            following.turn.release()
            waiter.turn.acquire()
        if waiter.process and waiter.process.dead:
            raise asyncio.CancelledError
        if self._failure and not waiter.process:
            raise self._failure

    def fail(self, error):
        """End every process, and raise the error in the scenario's thread."""
        self._failure = self._failure or error
        for process in [self.process, *(waiter.process for waiter in self._waiters)]:
            if process:
                process.kill("as the schedule has failed")

    def _next(self):
        while (waiter := self._first_ready()) is None:
            now = self.clock.now
            times = (w.frozen_until if w.frozen_until > now else w.deadline for w in self._waiters)
            try:
                self.clock.advance(min(times))
                if self.clock.now == math.inf:
                    self.clock.now = now
                    raise BrokenPromiseError("Resumable", "the job hangs")
            except Exception as error:
                self.fail(error)
        self._waiters.remove(waiter)
        self.process = waiter.process
        return waiter

    def _first_ready(self):
        # A dead process is unwound first, so that no other sees what that does to the folders.
        for waiter in self._waiters:
            if waiter.process and waiter.process.dead:
                return waiter
        now = self.clock.now
        for waiter in self._waiters:
            is_due = self._failure or waiter.deadline <= now or waiter.is_ready()
            if is_due and waiter.frozen_until <= now:
                return waiter
        return None


class SharingLoop(VirtualLoop):
    """An event loop that lets other threads run while it waits, and whose pool has threads."""

    def __init__(self, threads, chance, process):
        super().__init__(threads.clock, chance)
        self._threads, self._process = threads, process

    def run_in_executor(self, executor, function, *arguments):
        if executor is not None or self._frozen:
            return super().run_in_executor(executor, function, *arguments)
        future = self.create_future()

        def run():
            try:
                self._threads.wait(self._chance.choice([0.001, 0.01]) * self._chance.random())
                result = function(*arguments)
            except asyncio.CancelledError:
                future.cancel()
            except Exception as error:
                if not future.done():
                    future.set_exception(error)
            else:
                if not future.done():
                    future.set_result(result)

        self._process.start_thread(run)
        return future

    def _pass_time(self, seconds):
        try:
            self._threads.wait(seconds + TURN_SECONDS, until=lambda: seconds and self._ready)
        except asyncio.CancelledError:
            self.freeze()


class _Lock:
    """A reentrant lock whose holder may wait for its turn."""

    def __init__(self, threads):
        self._threads, self._holders = threads, []

    def __enter__(self):
        me = threading.get_ident()
        if self._holders and self._holders[0] != me:
            self._threads.wait(until=lambda: not self._holders)
        self._holders.append(me)

    def __exit__(self, *failure):
        self._holders.pop()


@contextmanager
def taking_turns(threads):
    """Have each of the product's ways to block wait on the virtual clock."""
    real_wait = futures.wait
    locks = SimpleNamespace(Lock=partial(_Lock, threads), RLock=partial(_Lock, threads))

    def inline(call):
        future = futures.Future()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future

    def wait(some, timeout=None, return_when=futures.ALL_COMPLETED):
        enough = all if return_when == futures.ALL_COMPLETED else any

        def is_over():
            return enough(future.done() for future in some)

        if not is_over():
            threads.wait(math.inf if timeout is None else timeout, until=is_over)
        return real_wait(some, 0, return_when)

    with (
        mock.patch("time.sleep", lambda seconds: threads.wait(max(seconds, 1e-6))),
        mock.patch.object(futures, "wait", wait),
        mock.patch.object(leases, "threading", locks),
        mock.patch.object(undo_log_on_s3, "threading", locks),
        patches.constants(in_background=inline),
    ):
        yield
