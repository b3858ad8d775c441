"""Putting change records in the order in which they were made, in a temporary database."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise, permutations, starmap
from typing import Any, NamedTuple

import msgspec

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.files.listing import some_paths
from dynaferry.formats.json.change_records import ChangeRecords, Stamp
from dynaferry.model.batches import BATCH_BYTES, BATCH_RECORDS, NO_ITEM, ChangeEvent, Unreadable
from dynaferry.model.values import normalised_item, plain_json

_SCHEMA = """
CREATE TABLE records (id INTEGER PRIMARY KEY, origin, line, readable, content);
CREATE TABLE changes (id INTEGER PRIMARY KEY, key, moment, micros, event_id, old, new, origin);
CREATE TABLE placed (turn INTEGER PRIMARY KEY, id, micros);
CREATE TABLE replay (place INTEGER PRIMARY KEY, id);
"""
# Up to this many changes with the same time are tried in every order.
_MOST_TRIED = 6
_ABSENT = b""

# This holds a record's file, its line, and the record itself.
Record = tuple[str, int, ChangeEvent | Unreadable]


class _Change(NamedTuple):
    id: int
    key: str
    moment: str | int | None
    micros: int
    event_id: str
    # These are digests of the item before the change, if that is known, and after it.
    old: bytes | None
    new: bytes
    origin: bytes


class ChangeOrder:
    """Takes batches in any order, and after `sort` gives each item's changes in the order made."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._database = scratch_database(_SCHEMA)
        self._tables: set[str] = set()
        # This maps each way in which records show their order to a file that uses it.
        self._clocks: dict[str, str] = {}
        self.added = 0

    def add(self, batch: ChangeRecords) -> None:
        stamps, origin = iter(batch.stamps), batch.origin.encode(errors="surrogateescape")
        for line, record in zip(batch.lines, batch.in_order(), strict=True):
            self.added += 1
            content = msgspec.msgpack.encode(record)
            row = self.added, origin, line, isinstance(record, ChangeEvent), content
            self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
            if isinstance(record, ChangeEvent):
                stamp = next(stamps)
                self._check(stamp, batch.origin)
                change = _change(self.added, record, stamp, origin)
                self._database.execute("INSERT INTO changes VALUES (?,?,?,?,?,?,?,?)", change)

    def sort(self, final_state: bool) -> int:
        """Sort the records, with the unreadable ones first. Return their count, without repeats."""
        execute = self._database.execute
        rows = map(_Change._make, execute("SELECT * FROM changes ORDER BY key, moment, id"))
        for _, of_item in groupby(rows, lambda change: change.key):
            changes, micros = _in_order(of_item), 0
            if final_state:
                changes = (last for last in deque(changes, maxlen=1) if last.new != _ABSENT)
            for change in changes:
                # Items are interleaved by time, but times may run backwards within an item's
                # sequence.
                micros = max(micros, change.micros)
                execute("INSERT INTO placed (id, micros) VALUES (?, ?)", (change.id, micros))
        execute("INSERT INTO replay (id) SELECT id FROM records WHERE NOT readable ORDER BY id")
        execute("INSERT INTO replay (id) SELECT id FROM placed ORDER BY micros, turn")
        return int(execute("SELECT count(*) FROM replay").fetchone()[0])

    def page(self, skip: int) -> list[Record]:
        """Return about a batch of sorted records, after the first `skip`."""
        query = (
            "SELECT origin, line, readable, content FROM replay JOIN records USING (id) "
            "WHERE place > ? ORDER BY place LIMIT ?"
        )
        records: list[Record] = []
        size = 0
        for origin, line, readable, content in self._database.execute(query, (skip, BATCH_RECORDS)):
            record: Any = msgspec.msgpack.decode(
                content, type=ChangeEvent if readable else Unreadable
            )
            records.append((origin.decode(errors="surrogateescape"), line, record))
            size += len(content)
            if size > BATCH_BYTES:
                break
        return records

    def interrupt(self) -> None:
        """Make a `sort` on another thread fail."""
        self._database.interrupt()

    def close(self) -> None:
        self._database.close()

    def _check(self, stamp: Stamp, origin: str) -> None:
        if stamp.table:
            self._tables.add(stamp.table)
        if len(self._tables) > 1:
            raise DynaferryError(
                f"{self._name} has changes of the tables "
                f"{', '.join(map(quoted, sorted(self._tables)))}. Choose one with --table."
            )
        clock = "only a time" if stamp.micros is not None else "no time"
        self._clocks.setdefault("a sequence number" if stamp.sequence else clock, origin)
        if len(self._clocks) > 1:
            kinds = " and ".join(f"{kind} ({file})" for kind, file in self._clocks.items())
            raise DynaferryError(
                f"Change records with {kinds} cannot be put in one order. Load each kind by "
                "itself, the older first."
            )


def _change(id: int, event: ChangeEvent, stamp: Stamp, origin: bytes) -> _Change:
    assert event.keys is not None
    key = dict(sorted(normalised_item(json.loads(event.keys)).items()))
    return _Change(
        id=id,
        key=plain_json({"M": key}),
        moment=stamp.sequence or stamp.micros,
        micros=stamp.micros or 0,
        event_id=stamp.id,
        old=None if event.old is None else _digest(event.old),
        new=_digest(event.new or NO_ITEM),
        origin=origin,
    )


def _digest(image: bytes) -> bytes:
    if image == NO_ITEM:
        return _ABSENT
    text = msgspec.json.encode(normalised_item(msgspec.json.decode(image)), order="sorted")
    return hashlib.blake2b(text, digest_size=16).digest()


def _in_order(changes: Iterator[_Change]) -> Iterator[_Change]:
    """Yield one item's changes in order, given them sorted by their moments."""
    before = None
    for _, together in groupby(changes, lambda change: change.moment):
        for change in _break_tie(list(together), before):
            before = change
            yield change


def _break_tie(tied: list[_Change], before: _Change | None) -> Sequence[_Change]:
    """Order changes with the same moment by their images, and then by their place in their file."""
    if len(tied) == 1:
        return tied
    delivered_once = _distinct(tied, lambda one: (one.event_id or one.id, one.old, one.new))
    orders = _possible_orders(delivered_once) or _possible_orders(
        _distinct(tied, lambda one: (one.old, one.new))
    )
    orders = [order for order in orders if before and _follows(before, order[0])] or orders
    if orders:
        ids = [change.id for change in orders[0]]
        as_in_one_file = ids == sorted(ids) and len({one.origin for one in orders[0]}) == 1
        if as_in_one_file or len({order[-1].new for order in orders}) == 1:
            return orders[0]
    files = some_paths({change.origin.decode(errors="surrogateescape") for change in tied})
    ids_named = ", ".join(quoted(change.event_id) for change in tied[:3] if change.event_id)
    raise DynaferryError(
        f"Nothing shows which of {len(tied):,} changes to the item {tied[0].key} in {files} came "
        f"last: neither their times nor their images{ids_named and f' (eventID {ids_named})'}. "
        "Remove all but the last of them."
    )


def _distinct(changes: list[_Change], identity: Callable[[_Change], object]) -> list[_Change]:
    first: dict[object, _Change] = {}
    for change in changes:
        first.setdefault(identity(change), change)
    return list(first.values())


def _possible_orders(changes: list[_Change]) -> list[Sequence[_Change]]:
    """List the orders that the images allow. The input's own order is first, if it is allowed."""
    if len(changes) <= _MOST_TRIED:
        orders: Iterable[Sequence[_Change]] = permutations(changes)
    else:
        orders = [changes] if len({change.origin for change in changes}) == 1 else []
    return [order for order in orders if all(starmap(_follows, pairwise(order)))]


def _follows(earlier: _Change, later: _Change) -> bool:
    # A record with no old image changes or removes an item that is there.
    return earlier.new != _ABSENT if later.old is None else earlier.new == later.old
