"""Ends a command once: with its JSON object and its exit status, and in time after SIGTERM."""

import os
import signal
import sys
import threading
import time
from argparse import Namespace
from contextlib import suppress
from typing import Any, NoReturn

from dynaferry.base.errors import ErrorCode, explain
from dynaferry.base.reporting import COUNT_NAMES
from dynaferry.cli.console import Console

INTERRUPTED = 130
# A shell gives this status to a program that ends because its output has no reader.
CLOSED_PIPE = 141
# Kubernetes and ECS kill a process 30 seconds after SIGTERM. The job stops waiting for its clean-up
# at the first of these times, so that it can still release its state before the second.
CLEANUP_SECONDS = 18.0
EXIT_SECONDS = 25.0
_PRINTING_SECONDS = 2
_COMMANDS_WITH_COUNTS = ("copy", "run", "update", "delete", "undo", "rewind", "mark", "sync")
_OUT_OF_TIME = (
    "The process is ending before its clean-up is done, because it was sent SIGTERM. The next run "
    "continues from the last saved checkpoint. `dynaferry jobs` lists any capacity that is still "
    "raised."
)


class Ending:
    """Handles the process's signals, and prints the one JSON object that `--json` ends with."""

    def __init__(self, arguments: Namespace, console: Console) -> None:
        self._arguments, self._console = arguments, console
        self._ending = threading.Lock()
        self._status: int | None = None
        self._is_stopping = self._has_deadline = False

    def handle_signals(self) -> None:
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        # Under nohup, SIGHUP is ignored, and must stay so.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._on_signal)

    def end(self, status: int, code: ErrorCode | None = None, message: str = "") -> int:
        """Print the JSON object unless another thread has done so, and return the exit status."""
        with self._ending:
            if self._status is None:
                self._console.close()
                try:
                    if getattr(self._arguments, "json", False):
                        fields = self._so_far() if code else {}
                        self._console.print_document(fields, status, code, message)
                except OSError as error:
                    self._console.say(f"dynaferry: {explain(error)}")
                    status = status if code else 3
                self._status = status
            return self._status

    def end_interrupted(self, message: str = "The command was interrupted.") -> NoReturn:
        """Print the JSON object, and end the process at once."""
        # The terminal or the pipe may have been closed.
        with suppress(OSError):
            self.end(INTERRUPTED, "interrupted", message)
            sys.stderr.flush()
        # Threads that are blocked on a pipe or a database would hold up an orderly exit.
        os._exit(INTERRUPTED if self._status is None else self._status)

    def _so_far(self) -> dict[str, Any]:
        has_counts = self._arguments.command in _COMMANDS_WITH_COUNTS
        fields: dict[str, Any] = dict.fromkeys(COUNT_NAMES if has_counts else (), 0)
        fields.update(self._console.counts if has_counts else {})
        if latest := self._console.latest:
            fields["progress"] = {"phase": latest.phase, "records": latest.records}
        return fields

    def _on_signal(self, number: int, _: object) -> None:
        if self._status is not None:
            os._exit(self._status)
        is_sigterm = number == signal.SIGTERM
        if is_sigterm and not self._has_deadline:
            self._has_deadline = True
            threading.Thread(target=self._keep_deadline, daemon=True).start()
        # A second Ctrl-C skips the clean-up. A second SIGTERM does not, because a wrapper often
        # forwards one that the whole process group has had already.
        if not (self._ending.locked() or (is_sigterm and self._is_stopping)):
            self._is_stopping = True
            raise KeyboardInterrupt

    def _keep_deadline(self) -> None:
        def give_up() -> None:
            from dynaferry.base.concurrency import abandon_cleanups

            abandon_cleanups()
            self._console.say(_OUT_OF_TIME)

        # Each step has a thread of its own, because printing to a full pipe never returns.
        started = time.monotonic()
        for at, step in ((CLEANUP_SECONDS, give_up), (EXIT_SECONDS, self._end_out_of_time)):
            time.sleep(max(0, started + at - time.monotonic()))
            threading.Thread(target=step, daemon=True).start()
        time.sleep(_PRINTING_SECONDS)
        os._exit(INTERRUPTED)

    def _end_out_of_time(self) -> None:
        self.end_interrupted(_OUT_OF_TIME)
