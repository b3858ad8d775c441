"""The spool of a Parquet file, which keeps its items as Arrow has parsed them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dynaferry.connectors.files.spool import ItemSpool
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.parsing import Observer, read_parsed
from dynaferry.model.batches import BATCH_BYTES


class ParsedSpool(ItemSpool):
    """A spool of parsed items. It gathers small batches, as a block has a cost for every column."""

    def __init__(self, path: Path, length: int) -> None:
        super().__init__(path, length)
        self._observer = Observer(self.append)
        self._waiting: list[bytes] = []
        self._size = 0
        self._failure: BaseException | None = None
        # What an earlier run of the job has stored is not observed until the end.
        self._has_seen_all = not length

    def add(self, items: list[bytes]) -> None:
        self._waiting += items
        self._size += sum(map(len, items))
        if self._size >= 2 * BATCH_BYTES:
            self._hand_over()

    def sync(self) -> int:
        self._flush()
        return super().sync()

    def close(self) -> None:
        # A failure here is raised by the next `sync`.
        with closing(self._observer), suppress(Exception):
            self._flush()
        super().close()

    def observed(self) -> ObservedItems | None:
        observed = self._flush()
        return observed if self._has_seen_all else None

    def blocks(self) -> Iterator[Any]:
        self._flush()
        with self.path.open("rb") as file:
            yield from iter(partial(read_parsed, file), None)

    def _hand_over(self) -> None:
        with self._failing_for_good():
            if self._waiting:
                block, self._waiting, self._size = self._waiting, [], 0
                self._observer.add(block)

    def _flush(self) -> ObservedItems:
        self._hand_over()
        with self._failing_for_good():
            return self._observer.finish()

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        # Once a block is lost or half written, a resume could not go back to any later length.
        if self._failure:
            raise self._failure
        try:
            yield
        except BaseException as error:
            self._failure = error
            raise
