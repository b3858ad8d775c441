"""Finding witnesses: later records that answer a question which the first records leave open.

A job is refused only for what the records prove, and a sample never proves that a name is missing.
A check that needs to know therefore reads on, until a record has the name or the source ends.
"""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.model.batches import Batch, RawItems
from dynaferry.model.shaper import Cells, Shaper
from dynaferry.model.values import Value

# A map that is keyed by ids has an unbounded number of paths. Past this limit, only the names
# that the job uses get a witness.
_MOST_WITNESSES = 1000
# A condition can name an element of a list, as in lines[2].sku.
_INDEXES_TOLD_APART = 20
_VALUE = re.compile(rb'(?<="[SNB]":)"(?:[^"\\]++|\\.)*+"')


class NeedsMoreRecordsError(Exception):
    """Raised by a check that must see more of the source. Its message is the name it looks for."""


def read_on_for(info: SourceInfo, name: object) -> None:
    """Raise `NeedsMoreRecordsError` to ask for more evidence about a name, if there is more."""
    if info.evidence.may_read_on and not info.evidence.fully_known:
        raise NeedsMoreRecordsError(str(name))


class WitnessFinder:
    """Picks out the records that show a path, a type or a test result that is new."""

    def __init__(self, shape: Shape) -> None:
        self._shaper = Shaper(replace(shape, transform=None), None)
        conditions = filter(None, [self._shaper.where, self._shaper.delete_where])
        self._tests = [test for condition in conditions for test in condition.tests()]
        self._options = repr(replace(shape, transform=None))
        self._seen: set[Hashable] = set()
        self._layouts: set[bytes] = set()
        self._room = _MOST_WITNESSES

    def witnesses(self, batch: Batch, wanted: str) -> tuple[list[Batch], bool]:
        """Return the batch's witnesses, and whether any of them concerns the job's options."""
        found, relevant, named = [], False, f"{self._options} {wanted}"
        for index in range(batch.count) if self._has_new_facts(batch) else ():
            one = batch.slice(index, index + 1)
            new_facts = {fact for cells in one.cells() for fact in self._facts(cells)} - self._seen
            is_named = any(name in named for name, *_ in new_facts)
            if new_facts and (is_named or self._room > 0):
                self._seen |= (
                    new_facts if self._room > 0 else {f for f in new_facts if f[0] in named}
                )
                self._room -= 1
                relevant |= is_named
                found.append(replace(one, position=None))
        return found, relevant

    def _has_new_facts(self, batch: Batch) -> bool:
        # Decoding is most of the cost, and most encoded items differ only in their values.
        if isinstance(batch, RawItems) and not (self._tests or self._shaper.shape.types):
            layouts = {_VALUE.sub(b"", item) for item in batch.records}
            if layouts <= self._layouts:
                return False
            if len(self._layouts) < _MOST_WITNESSES:
                self._layouts |= layouts
        return any(not self._seen.issuperset(self._facts(cells)) for cells in batch.cells())

    def _facts(self, cells: Cells) -> list[tuple[str, Hashable]]:
        """Return each path with its type, and the record's result in each test of a condition."""
        try:
            record = self._shaper.typed(cells)
        except BadRecordError:
            record = cells
        outcomes = tuple(test.matches(record) for test in self._tests)
        where = self._shaper.where
        taken = where is None or where.matches(record)
        return [("", outcomes), *_paths(record, taken)]


def _paths(record: Mapping[str, Value | None], parent: Hashable) -> Iterator[tuple[str, Hashable]]:
    for name, value in record.items():
        yield from _values(name, value or {"NULL": True}, parent)


def _values(name: str, value: Value, parent: Hashable) -> Iterator[tuple[str, Hashable]]:
    tag = next(iter(value), "")
    yield name, (parent, tag)
    if tag == "M":
        yield from _paths(value[tag], (parent, name))
    elif tag == "L":
        for index, element in enumerate(value[tag]):
            yield from _values(name, element, (parent, min(index, _INDEXES_TOLD_APART)))
