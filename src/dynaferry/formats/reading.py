"""The input that every reader is given, and the limits that all readers share."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO, cast

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Format
from dynaferry.model.batches import BATCH_BYTES, Omissions
from dynaferry.model.column_uses import ColumnUses

if TYPE_CHECKING:
    from dynaferry.aws.definitions import Definition

# Both limits are above anything that DynamoDB can store, in any encoding.
MAX_RECORD_BYTES = 16 << 20
MAX_COLUMNS = 200_000


@dataclass(kw_only=True)
class Input:
    """A file that is being read.

    Its reader adds notes for the user, and a table definition if the file holds one.
    """

    name: str
    stream: BinaryIO
    format: Format = field(default_factory=Format)
    # This names the table to take from a file that holds several.
    table: str | None = None
    # These are the columns that the job needs. They help to find the header.
    expected: frozenset[str] = frozenset()
    uses: ColumnUses = field(default_factory=ColumnUses)
    notes: list[str] = field(default_factory=list)
    definition: "Definition | None" = None
    is_rejects: bool = False
    # This is set if the file says that it holds only some of a table's items, which may show only
    # at its end.
    partial: bool = False
    # This is the format that the file was found to have.
    format_name: str | None = None
    # This counts what the reader has left out since the last batch.
    omissions: Omissions | None = None
    # While this is set, the reader may give `Unparsed` in place of a batch.
    may_defer: bool = False

    def omit(self, omissions: Omissions) -> None:
        """Record rows or columns that were left out. The next batch carries them to the result."""
        self.omissions = (self.omissions or Omissions()) + omissions


class Meter(io.RawIOBase):
    """Counts the bytes read since the last whole record, and refuses a record that never ends."""

    def __init__(self, source: Input) -> None:
        self._source = source
        self.pending = 0

    def take(self) -> int:
        """Return the count of bytes read since the last call. Call this at the end of a record."""
        count, self.pending = self.pending, 0
        return count

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = cast(io.BufferedReader, self._source.stream).readinto1(buffer)
        self.pending += count
        if self.pending > MAX_RECORD_BYTES + 2 * BATCH_BYTES:
            raise DynaferryError(
                f"{self._source.name} goes on for over {MAX_RECORD_BYTES >> 20} MB without ending "
                "a record, which is the limit. Look for a quote that never closes, or check "
                "--from-format."
            )
        return count


@contextmanager
def metered_text(source: Input, newline: str | None) -> Iterator[tuple[TextIO, Meter]]:
    try:
        codec = codecs.lookup(source.format.encoding).name
        meter = Meter(source)
        encoding = "utf-8-sig" if codec == "utf-8" else codec
        text = io.TextIOWrapper(io.BufferedReader(meter, 1 << 16), encoding, newline=newline)
    except LookupError:
        raise DynaferryError(
            f"--encoding {quoted(source.format.encoding)} is unknown. Try cp1252, latin-1 or "
            "utf-16."
        ) from None
    try:
        yield text, meter
    except UnicodeDecodeError as error:
        raise wrong_encoding(
            source, f" near {error.object[max(0, error.start - 20) : error.end + 10]!r}"
        ) from None
    except UnicodeError:
        raise wrong_encoding(source) from None


def wrong_encoding(source: Input, near: str = "") -> DynaferryError:
    return DynaferryError(
        f"{source.name} is not {source.format.encoding.upper()} text{near}. Name its encoding "
        "with --encoding, such as cp1252 (Windows) or utf-16 (Excel's Unicode text)."
    )


class EmptyInputError(DynaferryError):
    """A file holds nothing, not even a header."""


def empty_input(source: Input) -> DynaferryError:
    return EmptyInputError(f"{source.name} is empty. Check the step that produced it.")
