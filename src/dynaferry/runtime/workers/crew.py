"""The workers that jobs start by themselves, once they find that they are short of CPU.

These workers only compute. They make no request and keep no state, so anything that goes wrong
with them is put right by doing the same work in this process.
"""

import asyncio
import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Any, Generic, TypeVar

from dynaferry.base.cores import Load, is_worth_sending, workers_for
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.workers.handle import LocalWorker, WorkerLostError
from dynaferry.runtime.workers.parcels import Parcel, UnsendableError
from dynaferry.runtime.workers.processes import ProcessWorker, can_start_workers

A = TypeVar("A")
R = TypeVar("R")

# The load is measured over this long, and a job that ends sooner is never looked at.
_MEASURED_SECONDS = 0.15
# A worker has its next call waiting while the answer to the last is on its way.
_CALLS_PER_WORKER = 2


class Functions:
    """What runs in such a worker: the function of each task, by the task's number."""

    def __init__(self) -> None:
        self._functions: dict[int, Callable[[Any], Any]] = {}

    def call(self, method: str, number: int, argument: Any = None) -> tuple[Any, float] | None:
        if method == "open":
            self._functions[number] = argument()
        elif method == "close":
            del self._functions[number]
        else:
            return _timed(self._functions[number], argument)
        return None


class Crew:
    """The workers that all the tasks of a process share. They stop when none needs them."""

    def __init__(self, reporter: Reporter) -> None:
        self.workers: list[LocalWorker] = []
        # These are the calls that each worker has yet to answer.
        self.calls: dict[LocalWorker, set[Future[Any]]] = defaultdict(set)
        self.tasks: dict[int, Task[Any, Any]] = {}
        self.numbers = count()
        self.lock = threading.RLock()
        self._reporter = reporter
        self._may_start = can_start_workers()
        self._keepers = 0
        self._begin_measuring()

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Let any workers live on during the block, for the next task."""
        with self.lock:
            self._keepers += 1
            if not self.tasks:
                self._begin_measuring()
        try:
            yield
        finally:
            with self.lock:
                self._keepers -= 1
                if not self._keepers:
                    self.stop()

    def map(
        self,
        most: int | None,
        function: Callable[[A], R],
        arguments: Iterable[A],
        share_done: Callable[[], float | None],
    ) -> Iterator[R]:
        with closing(Task(self, function, most=most, share_done=share_done)) as task:
            yield from task.map(arguments)

    def _begin_measuring(self) -> None:
        self._began, self._cpu = time.monotonic(), time.process_time()
        self._here = self._there = 0.0

    def record(self, seconds: float, on_worker: bool) -> None:
        """Count some work that a worker could have done, and start workers if that is due."""
        with self.lock:
            self._there += seconds * on_worker
            self._here += seconds * (not on_worker)
            elapsed = time.monotonic() - self._began
            if elapsed < _MEASURED_SECONDS or not self._may_start:
                return
            tasks = [task for task in self.tasks.values() if task.may_move]
            load = Load(
                seconds=elapsed,
                workers=len(self.workers),
                movable=self._here + self._there,
                rest=time.process_time() - self._cpu - self._here,
                to_come=sum(task.seconds_to_come() for task in tasks),
            )
            self._begin_measuring()
            wanted = workers_for(load, min(filter(None, (t.most for t in tasks)), default=None))
            try:
                while len(self.workers) < wanted and any(task.pack() for task in tasks):
                    self.workers.append(ProcessWorker(Functions))
            except DynaferryError:
                self._may_start = False

    def give_up(self) -> None:
        """Go on without workers. One may have been killed for want of memory."""
        with self.lock:
            if self.workers:
                self._reporter.note("A worker was lost, so the job goes on in one process.")
                self._may_start = False
                self.stop()

    def stop(self) -> None:
        with self.lock:
            workers, self.workers = self.workers, []
            self.calls.clear()
            for worker in workers:
                worker.stop()


class Task(Generic[A, R]):
    """A function without effects, which is called here until workers would speed the job up."""

    def __init__(
        self,
        crew: Crew,
        function: Callable[[A], R],
        *,
        most: int | None,
        parcel: Callable[[], Parcel[Callable[[], Callable[[A], R]]]] | None = None,
        share_done: Callable[[], float | None] = lambda: None,
    ) -> None:
        """Set up the task, for `most` workers if the user has given a number.

        `parcel` packs what makes the function on a worker, if the function itself is not to be
        sent. `share_done` tells how far the task has come in this run, if that is known.
        """
        self._crew, self._function, self._share_done = crew, function, share_done
        self._parcel = parcel or (lambda: Parcel(lambda: function))
        self.most, self.may_move = most, most != 1
        self._packed: Parcel[Any] | None = None
        self._opened: dict[LocalWorker, Future[Any]] = {}
        self._seconds = self._weighed_at = 0.0
        self._is_worth_sending = False
        self._keeping = ExitStack()
        with crew.lock:
            self._keeping.enter_context(crew.kept())
            self._number = next(crew.numbers)
            crew.tasks[self._number] = self

    def close(self) -> None:
        with self._crew.lock:
            self.may_move = False
            self._crew.tasks.pop(self._number, None)
            self._keeping.close()
            while self._opened:
                self._opened.popitem()[0].submit("close", self._number)

    @property
    def ahead(self) -> int:
        """How many calls should be under way at once. It is 0 while they are made here."""
        moves = self.may_move and self._is_worth_sending
        return _CALLS_PER_WORKER * len(self._crew.workers) if moves else 0

    async def run(self, argument: A) -> R:
        if sent := self._send(argument):
            try:
                return self._received(*await asyncio.wrap_future(sent))
            except Exception as error:
                self._failed(error)
        return self._here(argument)

    def map(self, arguments: Iterable[A]) -> Iterator[R]:
        """Yield the result for each argument, in order. This blocks."""
        waiting: deque[tuple[A, Future[Any] | None]] = deque()
        for argument in arguments:
            waiting.append((argument, self._send(argument)))
            while waiting and (len(waiting) > self.ahead or waiting[0][1] is None):
                yield self._result(*waiting.popleft())
        while waiting:
            yield self._result(*waiting.popleft())

    def seconds_to_come(self) -> float:
        if not self._is_worth_sending:
            return 0
        done = self._share_done()
        # Work of unknown length is likely to go on for as long again.
        return self._seconds * (1 - done) / done if done else self._seconds

    def pack(self) -> bool:
        """Make the function ready to be sent, and return whether it can be."""
        if self.may_move and self._is_worth_sending and self._packed is None:
            try:
                self._packed = self._parcel()
            except UnsendableError:
                self.may_move = False
        return self.may_move and self._packed is not None

    def _result(self, argument: A, sent: Future[Any] | None) -> R:
        if sent:
            try:
                return self._received(*sent.result())
            except Exception as error:
                self._failed(error)
        return self._here(argument)

    def _send(self, argument: A) -> Future[Any] | None:
        """Give the call to the least busy worker, unless none is ready for it."""
        crew = self._crew
        with crew.lock:
            if not (self.ahead and self.pack()):
                return None
            try:
                ready = list(filter(self._is_ready, crew.workers))
                if not ready:
                    return None
                worker = min(ready, key=lambda one: len(crew.calls[one]))
                sent = worker.submit("run", self._number, argument)
            except Exception as error:
                self._failed(error)
                return None
            crew.calls[worker].add(sent)
            sent.add_done_callback(crew.calls[worker].discard)
            return sent

    def _is_ready(self, worker: LocalWorker) -> bool:
        if worker not in self._opened:
            self._opened[worker] = worker.submit("open", self._number, self._packed)
        return self._opened[worker].done() and self._opened[worker].result() is None

    def _failed(self, error: Exception) -> None:
        """Make all later calls here. If the fault is in the work itself, it is raised here too."""
        self.may_move = False
        if isinstance(error, WorkerLostError):
            self._crew.give_up()

    def _received(self, result: R, seconds: float) -> R:
        self._seconds += seconds
        self._crew.record(seconds, on_worker=True)
        return result

    def _here(self, argument: A) -> R:
        result, seconds = _timed(self._function, argument)
        self._seconds += seconds
        # Weighing has a cost of its own, so it is done ever more rarely.
        is_due = self._seconds >= max(_MEASURED_SECONDS / 2, 2 * self._weighed_at)
        if self.may_move and not self._is_worth_sending and is_due:
            self._weighed_at = self._seconds
            try:
                sending = _timed(_copied, (argument, result))[1]
                self._is_worth_sending = is_worth_sending(seconds, sending)
            except Exception:
                self.may_move = False
        if self.may_move and self._is_worth_sending:
            self._crew.record(seconds, on_worker=False)
        return result


def _timed(function: Callable[[A], R], argument: A) -> tuple[R, float]:
    # A transform runs on a thread of its own, so this thread's time would miss it.
    start = time.process_time()
    return function(argument), time.process_time() - start


def _copied(value: Any) -> Any:
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
