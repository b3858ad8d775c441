"""A fixed number of workers, in which a lost one is replaced."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.workers.handle import WorkerHandle, WorkerLostError

_MOST_LOSSES = 5


class WorkerGroup:
    """Workers that each hold their own instances of the same classes, until the block ends."""

    def __init__(
        self,
        start: Callable[[], WorkerHandle],
        size: int,
        reporter: Reporter,
        to_lend: Callable[[], Any],
    ) -> None:
        """`to_lend` gives the keys that only this process can get."""
        self._to_lend = to_lend
        self.size = size
        self._start, self._reporter = start, reporter
        self._workers = [start() for _ in range(size)]
        self._replacing = [asyncio.Lock() for _ in range(size)]
        self._losses = [0] * size
        # Each entry is the class of an object and the arguments of its `open`.
        self._openings: list[tuple[type, tuple[Any, ...]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        for worker in self._workers:
            worker.stop()

    async def add(self, kind: type, *opening: Any) -> int:
        """Give every worker an object of this class, and `open` it. Returns the object's number."""
        self._openings.append((kind, opening))
        added = len(self._openings) - 1
        await all_of(*(self.call(number, added, "open", *opening) for number in range(self.size)))
        return added

    async def call(self, number: int, object: int, method: str, *arguments: Any) -> Any:
        """Call a method of a worker's object, and call it again if the worker is lost.

        The call must be safe to repeat, and must depend on no earlier one.
        """
        while True:
            try:
                return await self.call_once(number, object, method, *arguments)
            except WorkerLostError:
                continue

    async def call_once(self, number: int, object: int, method: str, *arguments: Any) -> Any:
        """Call a method of a worker's object.

        If the worker is lost, replace it and raise `WorkerLostError`.
        """
        async with self._replacing[number]:
            worker = self._workers[number]
        try:
            return await self._send(worker, object, method, arguments)
        except WorkerLostError:
            await self._replace(number, worker)
            raise

    async def _send(
        self, worker: WorkerHandle, object: int, method: str, arguments: tuple[Any, ...]
    ) -> Any:
        kind = self._openings[object][0]
        return await worker.call(method, object, kind, self._to_lend(), *arguments)

    async def _replace(self, number: int, lost: WorkerHandle) -> None:
        async with self._replacing[number]:
            while self._workers[number] is lost:
                lost.stop()
                self._losses[number] += 1
                if self._losses[number] > _MOST_LOSSES:
                    raise DynaferryError(
                        f"A worker was lost {self._losses[number]} times. Check its memory and the "
                        "transform, or give --workers 1."
                    )
                self._reporter.note(
                    "A worker was lost. Its parts run again from their last saved position."
                )
                worker = self._workers[number] = self._start()
                try:
                    for object, (_, opening) in enumerate(list(self._openings)):
                        await self._send(worker, object, "open", opening)
                except WorkerLostError:
                    lost = worker
