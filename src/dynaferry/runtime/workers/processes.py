"""Workers that are processes on this machine."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any

from dynaferry.runtime.workers.handle import WorkerLostError


class _RecordingContext(SpawnContext):
    """Keeps the processes that it makes: before Python 3.14, an executor cannot kill its own."""

    def __init__(self) -> None:
        self.processes: list[SpawnProcess] = []

    def Process(self, *arguments: Any, **settings: Any) -> SpawnProcess:  # type: ignore[override]
        process = SpawnProcess(*arguments, **settings)
        self.processes.append(process)
        return process


class ProcessWorker:
    """An instance of `kind`, which has a `call` method, in a child process."""

    def __init__(self, kind: type) -> None:
        self._kind = kind
        self._context = _RecordingContext()
        self._pool = ProcessPoolExecutor(1, self._context, _set_up_process)

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            return await asyncio.wrap_future(
                self._pool.submit(_call, self._kind, method, *arguments)
            )
        except BrokenExecutor as error:
            raise WorkerLostError from error

    def stop(self) -> None:
        for process in self._context.processes:
            if process.is_alive():
                process.kill()
        self._pool.shutdown(cancel_futures=True)


def _set_up_process() -> None:
    # Ctrl-C reaches the whole process group, and it is for the coordinator to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Only the coordinator writes items and results. All that a transform prints is a message.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """Exit when the coordinator dies, or this worker would go on writing beside a resumed job."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@cache
def _instance(kind: type) -> Any:
    return kind()


def _call(kind: type, method: str, *arguments: Any) -> Any:
    return _instance(kind).call(method, *arguments)
