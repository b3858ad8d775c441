"""Workers that are processes on this machine.

They are not started by `multiprocessing`, which would run the caller's script again, and which
works neither in a daemon process nor without semaphores, as on Lambda.
"""

import asyncio
import pickle
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any

from dynaferry.base.errors import DynaferryError
from dynaferry.runtime.workers.child import replies_in, send
from dynaferry.runtime.workers.handle import WorkerLostError

# Ctrl-C reaches the whole process group, and it is for the coordinator to act on.
_PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from dynaferry.runtime.workers.child import serve
serve()
"""
_PIPE_BYTES = 1 << 20


def can_start_workers() -> bool:
    """Return whether `sys.executable` is Python, and not a frozen program or a web server."""
    is_python = Path(sys.executable or "").name.lower().startswith(("python", "pypy"))
    return is_python and not hasattr(sys, "frozen")


class ProcessWorker:
    """An instance of `kind`, which has a `call` method, in a child process."""

    def __init__(self, kind: type) -> None:
        flags = ["-P", f"-Xutf8={sys.flags.utf8_mode}", *["-O"] * sys.flags.optimize]
        command = [sys.executable, *flags, "-c", _PROGRAM, *map(str, sys.path)]
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except OSError as error:
            raise DynaferryError(f"A worker cannot start: {error}. Give --workers 1.") from error
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._requests.put(pickle.dumps(kind))
        self._unanswered: deque[Future[Any]] = deque()
        self._lost = False
        self._lock = threading.Lock()
        for serve, pipe in ((self._write, self._process.stdin), (self._read, self._process.stdout)):
            assert pipe is not None
            _widen(pipe)
            threading.Thread(target=serve, args=[pipe], daemon=True).start()

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        request = pickle.dumps((method, *arguments), pickle.HIGHEST_PROTOCOL)
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()
        with self._lock:
            if self._lost:
                answer.set_exception(WorkerLostError())
            else:
                self._unanswered.append(answer)
                self._requests.put(request)
        return answer

    async def call(self, method: str, *arguments: Any) -> Any:
        return await asyncio.wrap_future(self.submit(method, *arguments))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._requests.put(None)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            for request in iter(self._requests.get, None):
                send(pipe, request)

    def _read(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            for reply in replies_in(pipe):
                _settle(self._unanswered.popleft(), reply)
        with self._lock:
            self._lost = True
        while self._unanswered:
            self._unanswered.popleft().set_exception(WorkerLostError())


def _settle(answer: Future[Any], reply: bytes) -> None:
    try:
        failure, result = pickle.loads(reply)
    except Exception as error:
        failure, result = error, None
    if failure is None:
        answer.set_result(result)
    else:
        answer.set_exception(failure)


def _widen(pipe: IO[bytes]) -> None:
    """Let the pipe hold a whole batch, because its reader waits for the GIL after each read."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
