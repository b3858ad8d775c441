"""The output that every writer is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import msgspec

from dynaferry.base.options import Format
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item

T = TypeVar("T")

# This yields all the encoded items, a block at a time. A writer calls it again for a second pass.
Blocks = Callable[[], Iterator[list[bytes]]]


@dataclass(kw_only=True)
class Output:
    """A file that is being written. Its writer adds notes for the user."""

    name: str
    format: Format
    # These attributes have the first columns, as `leading_names` gives them.
    leading: tuple[str, ...] = ()
    # This is when the job began, for formats that hold a date. A resumed job must write the very
    # same bytes.
    began: float = 0
    # These are digests of the table that the items came from, and of the options that shaped them.
    table: str | None = None
    shape: str | None = None
    # The items are only part of a table. This is known once all of them have been read.
    partial: bool = False
    # These are the names in the Hive folders at the end of the path.
    partitions: Sequence[str] = ()
    # This describes the items, if they were observed on their way to the spool.
    observed: ObservedItems | None = None
    # This lists the files that may be queried together with this one, each as its path and a
    # function that opens it.
    neighbours: Callable[[], Iterable[tuple[str, Callable[[], BinaryIO]]]] = tuple
    notes: list[str] = field(default_factory=list)
    # These are the columns that a neighbouring file lacks, or has with another type.
    differing_columns: list[str] = field(default_factory=list)
    formulas_guarded: int | None = None
    athena_ddl: str | None = None
    # This is how many items the file will hold, if that is known.
    count: int = 0
    # If this is set, it maps a function over the blocks on several cores. It is also given a
    # function that tells what share of the items has been taken.
    spread: Callable[..., Iterator[Any]] | None = None

    def each(self, function: Callable[[list[bytes]], T], blocks: Blocks) -> Iterator[T]:
        """Yield the function's result for each block, in order. It may run in other processes."""
        taken = 0

        def counted() -> Iterator[list[bytes]]:
            nonlocal taken
            for block in blocks():
                taken += len(block)
                yield block

        if self.spread is None:
            return map(function, blocks())
        return self.spread(function, counted(), lambda: taken / self.count if self.count else None)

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
