"""Prints messages and progress to stderr and results to stdout, with control codes escaped."""

import codecs
import io
import json
import os
import re
import stat
import sys
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from dynaferry.base.errors import ErrorCode
from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import Progress, Reporter, duration
from dynaferry.cli.advice import with_options
from dynaferry.cli.progress import ProgressBars, ProgressText

PROGRESS_LOG_SECONDS = 10.0
# This matches control codes, and the marks that change the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Escape the characters that could act on a terminal. JSON text stays valid JSON."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _escape_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Write JSON escapes for what stdout cannot encode, as on a pipe on Windows."""
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("json-escape", _escape_unencodable)


def redacted(text: str) -> str:
    """Remove from the text any password that is on the command line."""
    return Redactor(sys.argv[1:])(text)


def wrap_for_terminal(message: str) -> str:
    """Wrap the message if stderr is a terminal. In a log, it stays on one line."""
    try:
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except OSError:
        return message
    indent = " " * (len(message) - len(message.lstrip(" ")))
    return textwrap.fill(
        message, width, subsequent_indent=indent * 2, break_long_words=False, break_on_hyphens=False
    )


def _terminal_or_stdin() -> io.FileIO:
    try:
        return io.FileIO("CONIN$" if sys.platform == "win32" else "/dev/tty")
    except OSError:
        return io.FileIO(0, closefd=False)


class _BinaryStdout:
    """Replaces `sys.stdout`, sending text to stderr. Only `buffer` reaches the real stdout."""

    def __init__(self, stdout: TextIO) -> None:
        self.buffer = stdout.buffer
        self.fileno = stdout.fileno

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


class Console(Reporter):
    """The `Reporter` of the command line."""

    def __init__(
        self, quiet: bool = False, yes: bool = False, state_options: Sequence[str] = ()
    ) -> None:
        """`state_options` are added to the commands that messages suggest."""
        # With `--json`, a handler puts its result here, and it is printed when the command ends.
        self.document: dict[str, Any] = {}
        self.latest: Progress | None = None
        self.counts: Mapping[str, int] = {}
        self._state_options = list(state_options)
        self.quiet = quiet
        self._yes = yes
        self._stdout = sys.stdout
        self._lock = threading.RLock()
        self._bars, self._draws_bars = ProgressBars(), True
        self._indent = ""
        self._asking = False
        self._texts: dict[str, ProgressText] = {}
        self._closed = threading.Event()

    def reserve_stdout(self) -> None:
        """Keep stdout for items and results, by sending whatever a transform prints to stderr."""
        self._stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(2, 1)
        sys.stdout = _BinaryStdout(self._stdout)

    def expect_data_on_stdout(self) -> None:
        """Draw no progress if that data may reach the terminal, directly or through a pipe."""
        self._draws_bars = stat.S_ISREG(os.fstat(self._stdout.fileno()).st_mode)

    def note(self, message: str) -> None:
        if not self.quiet:
            self.say(message)

    def say(self, message: str) -> None:
        """Print a message, even with `--quiet`."""
        with self._lock:
            self.end_progress()
            print(
                wrap_for_terminal(self._indent + escape_controls(self.prepared(message))),
                file=sys.stderr,
                flush=True,
            )

    def prepared(self, message: str) -> str:
        """Return the message without passwords, and with advice that leads to this job's state."""
        return redacted(with_options(message, self._state_options))

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._indent = "  "
        try:
            yield
        finally:
            self._indent = ""

    def confirm(self, question: str) -> bool:
        if self._yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            return True
        self.end_progress()
        print(
            wrap_for_terminal(f"{escape_controls(question)} [y/N]"),
            end=" ",
            file=sys.stderr,
            flush=True,
        )
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def ask(self, question: str) -> str:
        """Ask for a line of input, such as an MFA code.

        Echo stays on, because a code works only once and the job may end before it is typed.
        """
        with self._lock:
            self._asking = True
            self.say(question)
        try:
            # An unbuffered file holds no lock when the process ends, and reads only one line.
            with _terminal_or_stdin() as typed:
                if line := typed.readline():
                    return line.decode(errors="replace").strip()
            raise EOFError
        finally:
            self._asking = False

    def step(self, title: str) -> None:
        self.say("")
        self.say(f"$ {title}" if title.startswith("dynaferry") else f"{title}:")

    def result(self, line: str) -> None:
        with self._lock:
            self.end_progress()
            try:
                self._print_result(line)
            except BrokenPipeError:
                # Its reader, such as `head`, wants no more. The command's status stays its own.
                with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stdout.fileno())

    def print_document(
        self, so_far: dict[str, Any], status: int, code: ErrorCode | None, message: str
    ) -> None:
        """Print the JSON object. The fields of the result replace those in `so_far`."""
        from dynaferry.cli.json_output import document_text

        document = so_far | self.document
        document.update(exit_status=status, error_code=code)
        if code:
            document["error"] = message
        for part in (document, *document.get("tables", ())):
            if part.get("error"):
                part["error"] = self.prepared(part["error"])
        # This takes no lock, because a thread that is blocked on stderr may hold it.
        self._print_result(document_text(document))

    def _print_result(self, line: str) -> None:
        encoding = self._stdout.encoding or "utf-8"
        shown = escape_controls(line).encode(encoding, "json-escape").decode(encoding)
        print(shown, file=self._stdout, flush=True)

    def progress(self, progress: Progress) -> None:
        self.latest, self.counts = progress, progress.counts or self.counts
        if self.quiet or self._asking or not (self._draws_bars and sys.stderr.isatty()):
            return
        with self._lock:
            if not self._closed.is_set():
                self._bars.draw(self._progress_lines(progress))

    def start_progress_log(self) -> None:
        """Without a terminal, log the progress now and then, even while the job only waits."""
        if not (self.quiet or sys.stderr.isatty()):
            threading.Thread(target=self._log_progress, daemon=True).start()

    def end_progress(self) -> None:
        with self._lock:
            self._bars.clear()

    def close(self) -> None:
        """Show no more progress."""
        self._closed.set()
        # The wait is short, because a thread that is blocked on stderr never frees the lock.
        if self._lock.acquire(timeout=0.5):
            try:
                self._bars.clear()
            finally:
                self._lock.release()

    def _log_progress(self) -> None:
        started = time.monotonic()
        while not self._closed.wait(PROGRESS_LOG_SECONDS):
            with self._lock, suppress(OSError):
                if self._asking or self._closed.is_set():
                    continue
                running = f"running for {duration(time.monotonic() - started)}"
                lines = self._progress_lines(self.latest or Progress("Starting", 0))
                for number, (label, fraction, text) in enumerate(lines):
                    percent = "" if fraction is None else f"{fraction:.0%}"
                    facts = ", ".join(filter(None, [percent, text, "" if number else running]))
                    print(redacted(f"{label}: {facts}"), file=sys.stderr, flush=True)

    def _progress_lines(self, progress: Progress) -> list[tuple[str, float | None, str]]:
        """Return a label, a fraction and a text for the job, and for each running table."""
        lines = {"": progress, **progress.tables}
        self._texts = {name: self._texts.get(name) or ProgressText() for name in lines}
        return [
            (
                escape_controls(f"  {name}: {one.phase}" if name else one.phase),
                one.fraction,
                escape_controls(self._texts[name].describe(one)),
            )
            for name, one in lines.items()
        ]
