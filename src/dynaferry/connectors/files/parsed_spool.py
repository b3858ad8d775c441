"""The spool of a Parquet file, which keeps its items as Arrow has parsed them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.spool import ItemSpool
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.parsing import Observer, read_parsed
from dynaferry.model.batches import BATCH_BYTES

# The first block is observed in Python, which is slow, so it is short.
_FIRST_ITEMS = 100


class ParsedSpool(ItemSpool):
    """A spool of parsed items. It gathers small batches, as a block has a cost for every column."""

    def __init__(self, path: Path, length: int) -> None:
        super().__init__(path, length)
        self._observer = Observer()
        self._waiting: list[bytes] = []
        self._size = 0
        self._failure: DynaferryError | None = None
        # What an earlier run of the job has stored is not observed until the end.
        self._has_seen_all = not length

    def add(self, items: list[bytes]) -> None:
        self._waiting += items
        self._size += sum(map(len, items))
        if self._size >= 2 * BATCH_BYTES:
            self._flush()

    def sync(self) -> int:
        self._flush()
        return super().sync()

    def close(self) -> None:
        # A failure here is raised by the next `sync`.
        with suppress(DynaferryError):
            self._flush()
        super().close()

    def observed(self) -> ObservedItems | None:
        self._flush()
        return self._observer.observed if self._has_seen_all else None

    def blocks(self) -> Iterator[Any]:
        self._flush()
        with self.path.open("rb") as file:
            yield from iter(partial(read_parsed, file), None)

    def _flush(self) -> None:
        # After a write that failed part-way, a resume could not go back to any later length.
        if self._failure:
            raise self._failure
        if self._waiting:
            first = 0 if self._observer.observed.count else _FIRST_ITEMS
            try:
                for block in filter(None, (self._waiting[:first], self._waiting[first:])):
                    self.append(self._observer.take(block).encoded())
            except DynaferryError as error:
                self._failure = error
                raise
            self._waiting, self._size = [], 0
