"""Running a job's event loop, and feeding it from code that blocks."""

import asyncio
import atexit
import os
import queue
import sys
import threading
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Sequence,
)
from concurrent import futures
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, TypeVar

from dynaferry.base.errors import AbandonedError
from dynaferry.base.forks import library_call
from dynaferry.base.isolation import call_elsewhere, is_abandoned

T = TypeVar("T")
U = TypeVar("U")

# An interrupted job gives its transform this long to return.
_TRANSFORM_GRACE_SECONDS = 1
_THREADS = 64
# At exit, the process waits this long for the jobs that it stops.
_EXIT_SECONDS = 30


class CallQueue(Executor):
    """An executor whose calls run on whichever thread calls `serve`.

    A thread pool would not do: its threads are joined at exit, even one that is blocked on a pipe.
    """

    def __init__(self, catching: type[BaseException] = Exception) -> None:
        self._catching = catching
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def submit(self, call: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        bound = partial(call, *arguments, **keywords)
        self._calls.put(partial(_run_into, bound, future, self._catching))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._calls.put(None)

    def serve(self) -> None:
        """Run calls until `shutdown`."""
        while self.serve_one():
            pass

    def serve_one(self) -> bool:
        """Wait for a call and run it. Return False if `shutdown` was called instead."""
        while True:
            # The wait has a timeout because a signal that lands on another thread does not wake
            # this one.
            with suppress(queue.Empty):
                call = self._calls.get(timeout=0.1)
                break
        if call is not None:
            call()
        return call is not None


class _TransformThread:
    """Runs a job's transform while the event loop's thread waits, unless the job abandons it."""

    def __init__(self) -> None:
        self._calls = CallQueue(catching=BaseException)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._abandoned: Future[None] = Future()
        # This is asked for each record, and unlike the future it takes no lock.
        self._is_abandoned = threading.Event()

    def call(self, call: Callable[[], T]) -> T:
        if not self._abandoned.done():
            if self._thread.ident is None:
                self._thread.start()
            outcome = self._calls.submit(call)
            either: list[Future[Any]] = [outcome, self._abandoned]
            futures.wait(either, return_when=futures.FIRST_COMPLETED)
        if self._abandoned.done():
            raise AbandonedError("The job was interrupted in its transform.")
        return outcome.result()

    def abandon(self) -> None:
        """Stop waiting. A call that is under way runs on, because Python cannot end a thread."""
        self._is_abandoned.set()
        with suppress(futures.InvalidStateError):
            self._abandoned.set_result(None)

    def close(self) -> None:
        self._calls.shutdown()

    def _serve(self) -> None:
        is_abandoned.set(self._is_abandoned.is_set)
        self._calls.serve()


_caller: ContextVar[CallQueue | None] = ContextVar("caller", default=None)
# Code that blocks the job's event loop asks this, as it cannot be cancelled in the usual way.
is_cancelled: ContextVar[Callable[[], bool]] = ContextVar("is_cancelled", default=lambda: False)


def new_event_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        # The default loop there cannot watch libcurl's sockets.
        return asyncio.SelectorEventLoop()
    import uvloop

    return uvloop.new_event_loop()


class JobThread(Generic[T]):
    """A job that runs on its own event loop and thread. The starter must serve its `calls`."""

    def __init__(self, job: Coroutine[Any, Any, T]) -> None:
        self.calls = CallQueue()
        self.result: Future[T] = Future()
        self._transform_thread = _TransformThread()
        self._task: Future[asyncio.Task[Any]] = Future()
        self._cancelled = threading.Lock()
        self._process = os.getpid()
        self._starter = threading.current_thread()
        self._async_call = async_call.get()
        if self._async_call and not self._async_call.admit(self):
            job.close()
            raise asyncio.CancelledError
        self.result.add_done_callback(self._close)
        arguments = partial(self._run_loop, job), self.result, BaseException
        threading.Thread(target=_run_into, args=arguments, daemon=True).start()

    def cancel(self) -> None:
        """Cancel the job at most once, because a second cancel would interrupt its clean-up."""
        if self._cancelled.acquire(blocking=False):
            self._task.add_done_callback(lambda started: _cancel(started.result()))

    def stop(self, timeout: float | None = None) -> None:
        """Cancel the job and wait for it to clean up, but not for a hung transform."""
        # The job's thread does not run in a forked process, or once Python is shutting down.
        if self.result.done() or self._process != os.getpid() or sys.is_finalizing():
            return
        self.cancel()
        try:
            try:
                futures.wait([self.result], _TRANSFORM_GRACE_SECONDS)
            finally:
                self._transform_thread.abandon()
            futures.wait([self.result], timeout)
        except KeyboardInterrupt:
            _unattended.discard(self)
            raise

    def stop_at_exit(self) -> None:
        """Stop the job when the process exits, because no thread may be waiting for it then."""
        _unattended.add(self)
        self.result.add_done_callback(lambda _: _unattended.discard(self))

    @property
    def outlives_main_thread(self) -> bool:
        starter = self._starter
        return starter is not threading.main_thread() and starter.is_alive() and not starter.daemon

    def _run_loop(self, job: Coroutine[Any, Any, T]) -> T:
        with (
            library_call(self._starter.ident),
            asyncio.Runner(loop_factory=new_event_loop) as runner,
        ):
            return runner.run(self._main(job))

    async def _main(self, job: Coroutine[Any, Any, T]) -> T:
        # The pool's threads mostly wait for S3, so its size does not follow the number of cores.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        _caller.set(self.calls)
        is_cancelled.set(self._cancelled.locked)
        async_call.set(self._async_call)
        call_elsewhere.set(self._transform_thread.call)
        self._task.set_result(asyncio.current_task())  # type: ignore[arg-type]
        return await job

    def _close(self, _: object) -> None:
        self.calls.shutdown()
        self._transform_thread.close()


def _cancel(task: asyncio.Task[Any]) -> None:
    with suppress(RuntimeError):
        task.get_loop().call_soon_threadsafe(task.cancel)


class AsyncCall:
    """A library call that a task awaits: that task's loop, and the jobs that the call starts."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.context = copy_context()
        self._jobs: list[JobThread[Any]] = []
        self._cancelled = False
        self._lock = threading.Lock()

    def admit(self, job: JobThread[Any]) -> bool:
        """Register the job and return True, unless the call has been cancelled."""
        with self._lock:
            if not self._cancelled:
                self._jobs.append(job)
                job.stop_at_exit()
            return not self._cancelled

    def cancel(self) -> list[JobThread[Any]]:
        """Cancel the running jobs and return them. No more jobs may start afterwards."""
        with self._lock:
            self._cancelled = True
        running = [job for job in self._jobs if not job.result.done()]
        for job in running:
            job.cancel()
        return running


async_call: ContextVar[AsyncCall | None] = ContextVar("async_call", default=None)
_unattended: set[JobThread[Any]] = set()


def _stop_unattended() -> None:
    jobs = [job for job in _unattended.copy() if not job.outlives_main_thread]
    deadline = time.monotonic() + _EXIT_SECONDS
    _unattended.difference_update(jobs)
    for job in jobs:
        job.stop(max(0, deadline - time.monotonic()))


# By the time of `atexit`, thread pools take no more work, and restoring capacity needs a pool.
# CPython's private hooks run sooner and in reverse order, and the pools have already registered
# theirs.
if _register_before_pools := getattr(threading, "_register_atexit", None):
    _register_before_pools(_stop_unattended)
# This covers a Python without those hooks, and the jobs of threads that outlive the main one.
atexit.register(_stop_unattended)


def run(job: Coroutine[Any, Any, T]) -> T:
    """Run the job on a thread of its own, so that the caller may be inside a notebook's event loop.

    Ctrl-C cancels the job and waits for it to clean up, but not for a hung transform. A second
    Ctrl-C does not wait.
    """
    thread = JobThread(job)
    try:
        thread.calls.serve()
    except BaseException:
        # This is Ctrl-C, or `sys.exit()` in the caller's iterable or in a signal handler.
        thread.stop()
        raise
    return thread.result.result()


def _run_into(call: Callable[[], T], future: Future[T], catching: type[BaseException]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except catching as error:
            future.set_exception(error)


def in_background(call: Callable[[], T]) -> Future[T]:
    """Make the call on a daemon thread, which does not delay the end of the job or the process."""
    result: Future[T] = Future()
    threading.Thread(target=_run_into, args=(call, result, Exception), daemon=True).start()
    return result


def on_callers_thread(call: Callable[[], T]) -> Awaitable[T]:
    """Make the call on the thread that started the job.

    Some of the user's objects, such as a SQLite cursor, work only on their own thread.
    """
    return asyncio.get_running_loop().run_in_executor(_caller.get(), call)


class Threaded(Generic[T]):
    """A blocking generator, advanced on one thread of its own."""

    def __init__(self, generator: Generator[T, None, None]) -> None:
        self._generator = generator
        self._calls = CallQueue()
        self._next: T | None = None
        # The generator may use the job's state, which it finds through the context.
        threading.Thread(target=copy_context().run, args=[self._calls.serve], daemon=True).start()

    async def peek(self) -> T | None:
        if self._next is None:
            loop = asyncio.get_running_loop()
            self._next = await loop.run_in_executor(self._calls, next, self._generator, None)
        return self._next

    async def values(self) -> AsyncGenerator[T, None]:
        try:
            while (value := await self.peek()) is not None:
                self._next = None
                yield value
        finally:
            self.close()

    def close(self) -> None:
        self._calls.submit(self._generator.close)
        self._calls.shutdown()


async def until(condition: Callable[[], object], every: float = 0.05) -> None:
    """Return once the condition holds, and ask it again `every` so many seconds until then."""
    while not condition():
        await asyncio.sleep(every)


async def all_of(*jobs: Coroutine[Any, Any, Any]) -> None:
    """Run the jobs together. The first failure cancels the rest and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def alongside(main: Coroutine[Any, Any, T], *background: Coroutine[Any, Any, Any]) -> T:
    """Run `main`, and run the background jobs until it ends.

    A failure in any one cancels the rest.
    """
    first = asyncio.create_task(main)
    tasks = {first, *map(asyncio.create_task, background)}
    try:
        while not first.done():
            done, _ = await asyncio.wait(
                {t for t in tasks if not t.done()}, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                task.result()
        return first.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


_cleanups: set[asyncio.Task[Any]] = set()
_cleanups_abandoned = threading.Event()


def abandon_cleanups() -> None:
    """Cancel every `uninterrupted` clean-up, now and later, because the process is about to end.

    The jobs then go on to release their state, in which the unfinished work is on record.
    """
    _cleanups_abandoned.set()
    for task in _cleanups.copy():
        _cancel(task)


async def uninterrupted(cleanup: Coroutine[Any, Any, T]) -> T:
    """Finish the clean-up even if the job is cancelled meanwhile."""
    task = asyncio.create_task(cleanup)
    _cleanups.add(task)
    task.add_done_callback(_cleanups.discard)
    if _cleanups_abandoned.is_set():
        task.cancel()
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


class Coalescer(Generic[T, U]):
    """Groups the requests of concurrent tasks, and works on up to `at_once` groups at a time."""

    def __init__(
        self, work: Callable[[list[T]], Awaitable[Sequence[U]]], *, at_once: int, most: int
    ) -> None:
        """`work` takes up to `most` requests, and gives the result of each."""
        self._work = work
        self._at_once = at_once
        self._most = most
        self._waiting: list[tuple[T, asyncio.Future[U]]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def ask(self, request: T) -> Awaitable[U]:
        answer: asyncio.Future[U] = asyncio.Future()
        self._waiting.append((request, answer))
        starts_a_group = len(self._waiting) % self._most == 1
        if starts_a_group and len(self._tasks) < self._at_once:
            self._tasks.add(asyncio.create_task(self._keep_working()))
        return answer

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_working(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[: self._most], self._waiting[self._most :]
                try:
                    results = await self._work([request for request, _ in group])
                    for (_, answer), result in zip(group, results, strict=True):
                        if not answer.done():
                            answer.set_result(result)
                except Exception as error:
                    for _, answer in group:
                        if not answer.done():
                            answer.set_exception(error)
        finally:
            self._tasks.discard(asyncio.current_task())
