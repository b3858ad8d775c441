"""What every writer is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import msgspec

from dynaferry.base.options import Format
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item

# Gives all the encoded items, a block at a time. A writer calls it again for a second pass.
Blocks = Callable[[], Iterator[list[bytes]]]


@dataclass(kw_only=True)
class Output:
    """One file being written. Its writer adds what the user should hear about."""

    name: str
    format: Format
    # The attributes whose columns come first, as `leading_names` gives them.
    leading: tuple[str, ...] = ()
    # When the job began, for formats that hold a date. A resume must write the very same bytes.
    began: float = 0
    # Digests of the table that the items came from, and of the options that gave them their form.
    table: str | None = None
    shape: str | None = None
    # The items are only part of a table. This is known once all of them have been read.
    partial: bool = False
    # The names in the Hive folders that its path ends with.
    partitions: Sequence[str] = ()
    # The items, if they have been observed on their way to the spool.
    observed: ObservedItems | None = None
    # Files that may be queried with this one: each one's path, and what opens it.
    neighbours: Callable[[], Iterable[tuple[str, Callable[[], BinaryIO]]]] = tuple
    notes: list[str] = field(default_factory=list)
    # Columns that such a file lacks, or has with another type.
    differing_columns: list[str] = field(default_factory=list)
    formulas_guarded: int | None = None
    athena_ddl: str | None = None

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)


def leading_names(keys: Iterable[str], select: Sequence[str]) -> tuple[str, ...]:
    """List the attributes that `--select` may keep, in its order. Without it, list the keys."""
    selected = (name for path in select for name in parse_selector(path))
    return tuple(dict.fromkeys(selected if select else keys))


def in_column_order(names: Iterable[str], leading: Sequence[str]) -> list[str]:
    """Put the leading names first, and keep the order of the others."""
    places = {name: place for place, name in enumerate(leading)}
    return sorted(names, key=lambda name: places.get(name, len(places)))


def decoded(blocks: Blocks) -> Iterator[Item]:
    for block in blocks():
        yield from map(msgspec.json.decode, block)
