"""Bridges from the caller's event loop to a job's, for blocking calls and async generators."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from dynaferry.base.concurrency import AsyncCall, CallQueue, async_call, in_background
from dynaferry.base.errors import DynaferryError

T = TypeVar("T")

# A task that is cancelled a second time waits only this much longer for its jobs to stop.
_SECOND_CANCEL_SECONDS = 3.0
# A job waits this long for the caller's generator to close.
_CLOSING_SECONDS = 10


class CallThread:
    """A thread for the blocking calls of one task. Closing it stops the jobs that they started.

    The loop's executor would not do: it has few threads, and they are joined at exit.
    """

    def __init__(self) -> None:
        self._call = AsyncCall()
        self._calls = CallQueue(catching=BaseException)
        self._context = copy_context()
        self._context.run(async_call.set, self._call)
        self._latest: Future[Any] | None = None
        self._closed = False
        threading.Thread(target=self._calls.serve, daemon=True).start()

    async def call(self, call: Callable[[], T]) -> T:
        if self._closed:
            raise DynaferryError(
                "The read was closed before its end. Read again to get every item."
            )
        outcome: Future[T] = self._calls.submit(self._context.run, call)
        self._latest = outcome
        await _done(outcome)
        return outcome.result()

    async def close(self) -> None:
        self._closed = True
        self._calls.shutdown()
        jobs = self._call.cancel()
        # If there is a job, we wait for it and not for the thread, which may be stuck in the
        # caller's iterable. If there is none, the thread is in a step that cannot be cancelled.
        stopping: list[Future[Any] | None] = [in_background(job.stop) for job in jobs]
        loop, deadline = asyncio.get_running_loop(), None
        for future in filter(None, stopping or [self._latest]):
            while not future.done() and (deadline is None or loop.time() < deadline):
                try:
                    await _done(future, deadline and deadline - loop.time())
                except asyncio.CancelledError:
                    deadline = deadline or loop.time() + _SECOND_CANCEL_SECONDS
        if deadline:
            raise asyncio.CancelledError


async def awaited(call: Callable[[], T]) -> T:
    """Make a blocking library call. If this is cancelled, it waits until the job has stopped."""
    thread = CallThread()
    try:
        return await thread.call(call)
    finally:
        await thread.close()


async def _done(future: Future[Any], timeout: float | None = None) -> None:
    """Wait for the future without cancelling it or taking its exception, unlike `wrap_future`."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()

    def wake(_: object) -> None:
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(done.set_result, None)

    future.add_done_callback(wake)
    await asyncio.wait([done], timeout=timeout)


class OnCallersLoop(Generic[T]):
    """An async generator that is advanced on request, in one task on the caller's loop.

    It stays in one task because it may hold a timeout or a task group open between its values.
    """

    def __init__(self, generator: AsyncGenerator[T, None], call: AsyncCall) -> None:
        self._generator, self._call = generator, call
        self._wanted = asyncio.Event()
        # This gets the next value, or `None` once the task has ended.
        self._next: Future[T | None] = Future()
        self._ended: Future[None] = Future()

    async def values(self) -> AsyncGenerator[T, None]:
        loop = self._call.loop
        loop.call_soon_threadsafe(self._start, context=self._call.context)
        try:
            while not self._ended.done():
                await _done(self._next)
                value, self._next = self._next.result(), Future()
                if value is not None:
                    yield value
                    loop.call_soon_threadsafe(self._wanted.set)
            self._ended.result()
        finally:
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(lambda: self._task.cancel())
                await _done(self._ended, _CLOSING_SECONDS)

    def _start(self) -> None:
        self._task = asyncio.create_task(self._advance())
        self._task.add_done_callback(self._end)

    async def _advance(self) -> None:
        async with aclosing(self._generator):
            async for value in self._generator:
                self._wanted.clear()
                self._next.set_result(value)
                await self._wanted.wait()

    def _end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._ended.set_exception(DynaferryError("The async iterable was cancelled."))
        elif error := task.exception():
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
        with suppress(InvalidStateError):
            self._next.set_result(None)
