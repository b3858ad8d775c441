"""One run of a `read` job, whose items are taken a block at a time."""

import asyncio
import threading
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from dynaferry.base.concurrency import JobThread, in_background
from dynaferry.base.errors import StoppedError
from dynaferry.base.forks import refuse_unsafe_fork
from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import Reporter
from dynaferry.commands.registry import run_job
from dynaferry.runtime.runtime import on_runtime
from dynaferry.spec.job import JobSpec

CLOSED = "The read was closed before its end. Read again to get every item."


class Stream(Protocol):
    """Blocks of items in DynamoDB JSON."""

    key_types: dict[str, str]

    def next_block(self) -> list[bytes]:
        """Return the next block.

        The block is empty only once every item has been given and the source is confirmed.
        """

    def close(self) -> None:
        """Return once the reading has stopped. It may be called from any thread, and twice."""


class JobStream:
    """A stream that starts its job when the first block is asked for.

    The job waits whenever no block is being asked for.
    """

    needs_numbers = False
    bad_record_advice = (
        "Fix it, or give strict=False to ignore bad records and count them in `summary`."
    )
    unmatched_advice = "Check its spelling, or give strict=False to accept that."

    def __init__(
        self,
        spec: JobSpec,
        strict: bool,
        reporter: Reporter,
        redact: Redactor,
        on_end: Callable[[Any], None],
    ) -> None:
        self.strict = strict
        self.key_types: dict[str, str] = {}
        self._spec, self._reporter, self._redact, self._on_end = spec, reporter, redact, on_end
        self._job: JobThread[Any] | None = None
        self._block: list[bytes] = []
        self._closed = False
        self._starting = threading.Lock()

    def check_source(self, name: str) -> None:
        """Accept any source."""

    def receive(self, items: list[bytes]) -> None:
        self._block = items

    def next_block(self) -> list[bytes]:
        job = self._started()
        while not self._block and job.calls.serve_one():
            pass
        block, self._block = self._block, []
        if self._closed:
            raise StoppedError(CLOSED)
        if not block:
            failure = job.result.exception()
            if isinstance(failure, asyncio.CancelledError):
                raise StoppedError(CLOSED)
            self._redact.clean(failure)
            self._on_end(job.result.result())
        return block

    def close(self) -> None:
        with self._starting:
            self._closed = True
        if self._job:
            self._job.stop()

    def _started(self) -> JobThread[Any]:
        refuse_unsafe_fork()
        with self._starting:
            if self._closed:
                raise StoppedError(CLOSED)
            if self._job is None:
                work = partial(run_job, replace(self._spec, receiver=self))
                self._job = JobThread(on_runtime(work, self._reporter))
                self._job.stop_at_exit()
            return self._job


def blocks_of(stream: Stream) -> Generator[list[bytes], None, None]:
    """Yield the stream's blocks, and close the stream however the loop ends."""
    reader = threading.get_ident()
    try:
        while block := stream.next_block():
            reader = threading.get_ident()
            yield block
    finally:
        # The garbage collector may close this generator on one of the job's own threads, and such
        # a thread cannot wait for the job to stop.
        if threading.get_ident() == reader or not threading.current_thread().daemon:
            stream.close()
        else:
            in_background(stream.close)
