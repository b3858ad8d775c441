"""How a job tells its user what is going on."""

import getpass
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dynaferry.base.redaction import Redactor

COUNT_NAMES = ("read", "written", "deleted", "skipped", "rejected")


@dataclass(frozen=True)
class Progress:
    """How far a job has come. `fraction` is from 0 to 1, if the size is known."""

    phase: str
    records: int
    fraction: float | None = None
    detail: str = ""
    # In a multi-table job, this has the progress of each running table, by the table's name.
    tables: Mapping[str, "Progress"] = field(default_factory=dict, hash=False)
    # While records are being moved, this has the job's totals under each of `COUNT_NAMES`.
    counts: Mapping[str, int] = field(default_factory=dict, hash=False)


def counts_of(totals: object) -> dict[str, int]:
    """Return the counts that a checkpoint holds, as `Progress` takes them."""
    return {name: getattr(totals, name) for name in COUNT_NAMES}


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def restorable_in_words(newest: int | None) -> str:
    """Say how old the newest second is that a continuous backup can restore."""
    if not newest:
        return "nothing to restore yet"
    return f"restores up to {duration(max(0, time.time() - newest))} ago"


class Reporter:
    """Receives messages and progress. This one logs to `dynaferry`; subclass it to show them
    elsewhere.
    """

    def note(self, message: str) -> None:
        """Called with each message for the user, from any thread."""
        logging.getLogger("dynaferry").info("%s", message)

    def progress(self, progress: Progress) -> None:
        """Called a few times a second while a job runs."""

    def confirm(self, question: str) -> bool:
        """Called before a delete by condition, from any thread. False refuses the job."""
        return True

    def ask(self, question: str) -> str:
        """Called for an MFA code, on a thread of its own. Raises `EOFError` if none can come."""
        return getpass.getpass(f"{question} ")


class BufferedNotes(Reporter):
    """Holds notes back until `release`, so that the job's rate limits can be reported first."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._buffered: list[str] | None = []

    def note(self, message: str) -> None:
        if self._buffered is None:
            self._reporter.note(message)
        else:
            self._buffered.append(message)

    def progress(self, progress: Progress) -> None:
        self._reporter.progress(progress)

    def confirm(self, question: str) -> bool:
        self.release()
        return self._reporter.confirm(question)

    def ask(self, question: str) -> str:
        return self._reporter.ask(question)

    def release(self, first: Sequence[str] = ()) -> None:
        buffered, self._buffered = self._buffered or [], None
        for message in (*first, *buffered):
            self._reporter.note(message)


class RedactedNotes(Reporter):
    """Passes notes on without the passwords that the job was given."""

    def __init__(self, reporter: Reporter, redact: Redactor) -> None:
        self._reporter = reporter
        self._redact = redact

    def note(self, message: str) -> None:
        self._reporter.note(self._redact(message))

    def confirm(self, question: str) -> bool:
        return self._reporter.confirm(self._redact(question))

    def ask(self, question: str) -> str:
        return self._reporter.ask(question)

    def progress(self, progress: Progress) -> None:
        self._reporter.progress(progress)


class UniqueNotes(Reporter):
    """Passes each note on once. A source may be read twice, or on several workers."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._seen: set[str] = set()

    def note(self, message: str) -> None:
        if message not in self._seen:
            self._seen.add(message)
            self._reporter.note(message)


class SilentReporter(Reporter):
    """Drops every message."""

    def note(self, message: str) -> None:
        pass
