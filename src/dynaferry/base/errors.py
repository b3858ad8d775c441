"""The kinds of error, and the exit status and the code of each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

# Schedulers act on these, so each keeps its name and its meaning. docs/reference/results.md lists
# them.
ErrorCode = Literal[
    "usage",
    "already_running",
    "taken_over",
    "needs_resume",
    "already_ran",
    "state_not_lasting",
    "access_denied",
    "unreachable",
    "throttled",
    "too_many_rejects",
    "input_changed",
    "interrupted",
    "unexpected",
    "other",
]


class DynaferryError(Exception):
    """A failure that says where, what, and what to do next.

    Code that cannot know whether anything was written raises this. The runner turns it into
    one of the two subclasses, which add the state that things are in.
    """

    exit_status = 3
    # If only some tables of a multi-table job failed, this is its `Summary` or `Comparison` so far.
    result: Any = None
    # A subclass sets this if all of its errors have one code.
    _code: ErrorCode | None = None

    def __init__(self, *args: object, code: ErrorCode | None = None) -> None:
        super().__init__(*args)
        self._code = code or self._code

    @property
    def error_code(self) -> ErrorCode:
        """The kind of failure. An error with no code of its own has that of its cause."""
        if self._code is None and isinstance(self.__cause__, DynaferryError):
            return self.__cause__.error_code
        return self._code or "other"

    def default_code(self, code: ErrorCode) -> None:
        """Give the error this code, unless it has a more exact one than `other`."""
        if self.error_code == "other":
            self._code = code


class RefusedError(DynaferryError):
    """The job did not start: nothing was written."""

    exit_status = 2


class StoppedError(DynaferryError):
    """The job ended part-way."""


class ChangedError(DynaferryError):
    """The source or the target has changed since the job began, so the job cannot be resumed."""

    _code = "input_changed"


class FencedError(DynaferryError):
    """Another run has taken over what the job writes to."""

    _code = "taken_over"


class AbandonedError(DynaferryError):
    """The job was interrupted, and has stopped waiting for its transform."""

    _code = "interrupted"


class OutputClosedError(DynaferryError):
    """The program that reads standard output has closed it, as `head` does."""


class BadRecordError(ValueError):
    """One record cannot be stored. The message is its reason in the rejects file."""


def explain(error: BaseException) -> str:
    """Describe the error in a sentence for users."""
    if isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror}."
    if isinstance(error, DynaferryError):
        return str(error)
    if is_disk_failure(error):
        return f"A database file could not be written: {error}. Free some space."
    return f"Unexpected {type(error).__name__}: {error}. Set DYNAFERRY_DEBUG=1 to see where."


def error_code_of(error: BaseException) -> ErrorCode:
    """Return the code of any error, whether or not dynaferry raised it."""
    if isinstance(error, DynaferryError):
        return error.error_code
    return "other" if isinstance(error, OSError) or is_disk_failure(error) else "unexpected"


def is_disk_failure(error: BaseException) -> bool:
    """Return whether SQLite could not use its file. The error does not name the file."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))


@contextmanager
def before_writing(writes: bool = True) -> Iterator[None]:
    """Turn any failure in the block into a refusal. `writes` says whether the command could."""
    try:
        yield
    except (RefusedError, StoppedError):
        raise
    except (DynaferryError, OSError) as error:
        raise RefusedError(explain(error) + " Nothing was written." * writes) from error


@contextmanager
def checking_usage(writes: bool = True) -> Iterator[None]:
    """Turn any failure in the block into a refusal with the code `usage`."""
    try:
        with before_writing(writes):
            yield
    except DynaferryError as error:
        error.default_code("usage")
        raise


def quoted(text: object, most: int = 60) -> str:
    """Quote, escape and shorten users' text for use in a message."""
    shown = str(text)
    return repr(shown if len(shown) <= most else shown[:most] + "…")
