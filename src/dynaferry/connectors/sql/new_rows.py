"""`--incremental`: reading the rows from a watermark on, and finding the next watermark.

A row can arrive with the same value as the last that was read. So the rows with that value are read
again, and those whose digests the watermark has are left out. A row that is dated in the future is
loaded, but the watermark stays before it, and has its digest too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql.database import Database, Saved, Select, UtcTime
from dynaferry.connectors.sql.future_rows import FutureRows
from dynaferry.connectors.sql.order_key import MOST_TIES, OrderKey, Rows, fetched_from
from dynaferry.model.batches import Position
from dynaferry.model.watermarks import Watermark
from dynaferry.spec.identity import digest_of

Row = Sequence[Any]

# The statement adds two columns after those of `OrderKey`. One is equal in the rows that are tied
# in the first column. The other says whether the first column has the value at which the read
# started.
_FIRST, _AT_START = -2, -1


@dataclass(frozen=True)
class MaybeApplied:
    """A row that an earlier run may or may not have applied."""

    row: Row


class Piece(NamedTuple):
    """Some new rows, and the key after which the rest come. The last has the next watermark."""

    rows: Sequence[Row | MaybeApplied]
    last_key: list[Saved] | None
    end: Watermark | None = None


def watermark_in(position: Position) -> Watermark | None:
    """Return the watermark in a position, which only that of a run's last batch has."""
    return msgspec.convert(position[3], Watermark) if position and position[3:] else None


class NewRows:
    """The rows of a query that an earlier run, which ended at `start`, has not read."""

    def __init__(
        self, database: Database, query: str, names: Sequence[str], start: Watermark | None
    ) -> None:
        self._database, self._query, self._names, self._start = database, query, names, start
        self._key = OrderKey(database, query, names, "--incremental")
        self._seen: dict[str, Counter[str]] = defaultdict(Counter)
        for digest in (start and start.ties) or ():
            self._seen[_place_in(digest)][digest] += 1

    def read(
        self, after: list[Saved] | None, until: Watermark | None
    ) -> tuple[tuple[str, ...], Iterator[Piece]]:
        """Return the columns and the new rows. `after` is the last key of a run that stopped."""
        self._refuse_nulls()
        key, start = self._key, self._start
        lower = after or (self._place(start) if start else None)
        inclusive = not after and start is not None and start.ties is not None
        conditions = []
        if lower:
            conditions += [key.not_before(lower[0]), key.later_than(lower, inclusive)]
        if until:
            conditions.append(f"NOT {key.later_than(self._place(until))}")
        at_start = f"CASE WHEN {key.later_than(lower[:1])} THEN 0 ELSE 1 END" if lower else "0"
        select = key.select_where(" AND ".join(conditions), (key.first_tie, at_start))
        columns, fetch = self._database.stream(select)
        # The read has all the rows that tie in the first column only if it starts with them.
        whole = inclusive and lower is not None and len(lower) == 1
        return columns[: key.width], self._pieces(fetched_from(fetch), whole, after)

    def _refuse_nulls(self) -> None:
        """Refuse rows with NULL in the columns, which a comparison would never select."""
        for name in self._names:
            column = f"ferried.{self._database.identifier(name)}"
            if self._database.has_rows(Select(self._query, clauses=f"WHERE {column} IS NULL")):
                raise DynaferryError(
                    f"A row has NULL in {quoted(name)}, so --incremental cannot tell whether it is "
                    "new. Fill that column in, or select one that is never NULL with --query, such "
                    "as COALESCE(updated_at, created_at) AS changed_at."
                )

    def _place(self, watermark: Watermark) -> list[Saved]:
        if watermark.key:
            return [Saved(*value) for value in watermark.key]
        if len(watermark.values) != len(self._names):
            raise DynaferryError(
                f"`last_record` needs one value for each of {', '.join(self._names)}. Correct it."
            )
        return self._key.from_texts(list(map(str, watermark.values)))

    def _pieces(
        self, fetched: Iterator[Rows], whole: bool, after: list[Saved] | None
    ) -> Iterator[Piece]:
        """Cut the rows into pieces between values of the first column, unless too many tie."""
        carried: list[Row] = []
        # This is the last row that was yielded, if others with its first value were yet to come.
        split: Row | None = None
        future = FutureRows(self._key, self._names[0], self._start and self._start.values[0])
        for rows in future.others(self._key.whole_groups(fetched)):
            if not rows:
                continue
            if carried and carried[-1][_FIRST] != rows[0][_FIRST]:
                yield self._piece(carried)
                carried = []
            elif len(carried) > MOST_TIES:
                yield self._piece(carried)
                carried, split = [], carried[-1]
            cut = [row[_FIRST] for row in rows].index(rows[-1][_FIRST])
            if cut:
                yield self._piece([*carried, *rows[:cut]])
                carried = []
            carried += rows[cut:]
        if not carried:
            # Without an ordinary row for its position, a new watermark could not record these as
            # read.
            if future.rows and (after or self._new(future.rows)):
                raise future.error("All the new rows")
            yield Piece([], after, self._end_of_stopped_run(after))
            return
        last = carried[-1]
        lacks_some = (last[_AT_START] and not whole) or (split and split[_FIRST] == last[_FIRST])
        ties, key = carried, self._key.of(last)[:1]
        if lacks_some:
            ties = [row for row in carried if self._key.tie(row) == self._key.tie(last)]
            key = self._key.of(last)
        end = Watermark(
            values=[_plain(cell) for cell in self._key.cells(last)],
            key=list(key),
            ties=list(map(self._digest, [*ties, *future.rows])),
        )
        yield Piece(self._new([*carried, *future.rows]), self._key.of(last), end)

    def _end_of_stopped_run(self, after: list[Saved] | None) -> Watermark | None:
        """Return the watermark of a stopped run whose remaining rows have all been deleted."""
        return Watermark(values=[one.text for one in after], key=list(after)) if after else None

    def _piece(self, rows: Rows) -> Piece:
        return Piece(self._new(rows), self._key.of(rows[-1]))

    def _new(self, rows: Rows) -> Sequence[Row | MaybeApplied]:
        if not self._seen:
            return rows
        return [row for _, tied in groupby(rows, self._key.tie) for row in self._unseen(list(tied))]

    def _unseen(self, tied: list[Row]) -> Sequence[Row | MaybeApplied]:
        """Return the rows that no earlier run has read, among some that tie in all the columns."""
        places = [place for place in set(map(self._place_of, tied)) if place in self._seen]
        if not places:
            return tied
        earlier = sum((self._seen[place] for place in places), Counter[str]())
        unseen = []
        for row, digest in zip(tied, map(self._digest, tied), strict=True):
            if earlier[digest]:
                earlier[digest] -= 1
            else:
                unseen.append(row)
        # A row that was here has changed or gone, so an unseen one may be that row.
        if earlier.total() and self._start and self._start.once:
            return list(map(MaybeApplied, unseen))
        return unseen

    def _digest(self, row: Row) -> str:
        cells = [None if cell is None else _plain(cell) for cell in row[: self._key.width]]
        return f"{self._place_of(row)}:{digest_of(cells)}"

    def _place_of(self, row: Row) -> str:
        # The saved key is not used, because its text can depend on the session's time zone.
        return digest_of(list(map(_plain, self._key.cells(row))))


def _place_in(digest: str) -> str:
    return digest.partition(":")[0]


def _plain(cell: Any) -> int | str:
    if isinstance(cell, datetime):
        moment = cell.astimezone(UTC) if cell.tzinfo else cell
        zone = "Z" if cell.tzinfo or isinstance(cell, UtcTime) else ""
        return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + zone
    return int(cell) if isinstance(cell, int) else str(cell)
