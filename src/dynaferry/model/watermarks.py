"""How far an incremental load has read."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol


@dataclass(frozen=True, kw_only=True)
class Watermark:
    """The stored place where one run stopped reading, and so where the next starts."""

    # The last row's values in the incremental columns, or the last file's path, as Embulk has them.
    values: list[int | str]
    # The same place exactly, in the first of those columns or in all: each value's kind and text.
    key: list[tuple[str, str]] = field(default_factory=list)
    # Digests of the rows at that place, and of those that were dated in the future. With `None`,
    # every row at the place counts as read.
    ties: list[str] | None = None
    # Those rows became updates that must not be applied a second time.
    once: bool = False

    def without_ties(self) -> "Watermark":
        """Return a watermark from which the rows at this place are read again, if that is safe."""
        return replace(self, ties=[]) if self.ties and not self.once else self


class Start(Protocol):
    """Tells an incremental source where the new data begins."""

    def start(self, source: Any) -> Watermark | None:
        """Return where the last run ended. `source` is a JSON value that names the data."""


class Increment(Start, Protocol):
    """What an incremental source and its job tell each other."""

    # Where this run stops reading. A source sets it on opening, or else its last batch gives it.
    end: Watermark | None

    def end_of_stopped_run(self) -> Watermark | None:
        """Return the `end` that was set by the stopped run that this one resumes."""
