"""Prints messages and progress to stderr and results to stdout, with control codes escaped."""

import codecs
import io
import json
import os
import re
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.cli.progress import ProgressBars, ProgressText

_PLAIN_LINE_SECONDS = 10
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

    def __init__(self, quiet: bool = False, yes: bool = False) -> None:
        self._quiet = quiet
        self._yes = yes
        self._stdout = sys.stdout
        self._lock = threading.RLock()
        self._bars = ProgressBars()
        self._indent = ""
        self._asking = False
        self._texts: dict[str, ProgressText] = {}
        self._last_line = time.monotonic()

    def reserve_stdout(self) -> None:
        """Keep stdout for items and results, by sending whatever a transform prints to stderr."""
        self._stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
        os.dup2(2, 1)
        sys.stdout = _BinaryStdout(self._stdout)

    def note(self, message: str) -> None:
        if not self._quiet:
            self.say(message)

    def say(self, message: str) -> None:
        """Print a message, even with `--quiet`."""
        with self._lock:
            self.end_progress()
            print(
                wrap_for_terminal(self._indent + escape_controls(redacted(message))),
                file=sys.stderr,
                flush=True,
            )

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
            encoding = self._stdout.encoding or "utf-8"
            shown = escape_controls(line).encode(encoding, "json-escape").decode(encoding)
            print(shown, file=self._stdout, flush=True)

    def progress(self, progress: Progress) -> None:
        if self._quiet or self._asking:
            return
        with self._lock:
            lines = {"": progress, **progress.tables}
            self._texts = {name: self._texts.get(name) or ProgressText() for name in lines}
            texts = {name: self._texts[name].describe(one) for name, one in lines.items()}
            labelled = [
                (
                    escape_controls(f"  {name}: {one.phase}" if name else one.phase),
                    one.fraction,
                    escape_controls(texts[name]),
                )
                for name, one in lines.items()
            ]
            if sys.stderr.isatty():
                self._bars.draw(labelled)
            elif time.monotonic() - self._last_line > _PLAIN_LINE_SECONDS:
                self._last_line = time.monotonic()
                for label, fraction, text in labelled:
                    percent = "" if fraction is None else f"{fraction:.0%}, "
                    print(f"{label}: {percent}{text}", file=sys.stderr, flush=True)

    def end_progress(self) -> None:
        with self._lock:
            self._bars.clear()
