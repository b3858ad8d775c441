"""`--order-key`: reading a query in order, and going on from a saved place in that order."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql.database import Database, Fetch, KeyColumn, Saved, Select
from dynaferry.model.batches import BATCH_RECORDS
from dynaferry.model.values import to_base64

Rows = Sequence[Sequence[Any]]

MOST_TIES = 50_000
_BATCH_BYTES = 4 << 20


class OrderKey:
    """The columns that a query is read in order of.

    What a column gives an item may not say where its row is in the order: a float is rounded, an
    enum sorts by number, and unequal texts may be tied. So the statement adds columns that do,
    after the query's own.
    """

    def __init__(
        self, database: Database, query: str, names: Sequence[str], flag: str = "--order-key"
    ) -> None:
        self._query, self._flag = query, flag
        types = database.column_types(Select(query, clauses="LIMIT 0").statement)
        given = [name for name, _ in types]
        if absent := set(names) - set(given):
            raise DynaferryError(
                f"{flag} {quoted(min(absent))} is not a column: {', '.join(given)}."
            )
        self.width = len(given)
        self._indexes = [given.index(name) for name in names]
        self._names = [f"ferried.{database.identifier(name)}" for name in names]
        self._order = ", ".join(self._names)
        self._columns: list[KeyColumn] = []
        for name, index in zip(self._names, self._indexes, strict=True):
            column = database.key_column(name, self._order, types[index][1])
            if column is None:
                raise DynaferryError(
                    f"{flag} {quoted(given[index])} is of a type by which a job cannot be "
                    "resumed. Choose other columns."
                )
            self._columns.append(column)
        first = database.key_column(self._names[0], self._names[0], types[self._indexes[0]][1])
        assert first is not None
        # This expression is equal in the rows that are tied in the first column.
        self.first_tie = first.tie or first.saved
        ties = [column.tie or column.saved for column in self._columns]
        self._added = list(dict.fromkeys([column.saved for column in self._columns] + ties))
        self._saved_at = [self.width + self._added.index(column.saved) for column in self._columns]
        self._ties_at = [self.width + self._added.index(tie) for tie in ties]

    def select(self, after: Sequence[Saved] | None) -> Select:
        if not after:
            return self.select_where("")
        # No comparison selects a NULL, but such rows must be read so that they can be refused.
        nulls = [f"{name} IS NULL" for name in self._names]
        return self.select_where(" OR ".join([self.later_than(after), *nulls]))

    def select_where(self, condition: str, added: Sequence[str] = ()) -> Select:
        where = f"WHERE {condition} " if condition else ""
        return Select(self._query, (*self._added, *added), f"{where}ORDER BY {self._order}")

    def later_than(self, key: Sequence[Saved], or_equal: bool = False) -> str:
        """Return a condition for the rows after the key, which may have only the first columns."""
        equal: list[str] = []
        cases = []
        for column, value in zip(self._columns, key, strict=False):
            literal = column.literal(value)
            cases.append(" AND ".join([*equal, f"{column.compared} > {literal}"]))
            equal.append(f"{column.compared} = {literal}")
        if or_equal:
            cases.append(" AND ".join(equal))
        return f"({' OR '.join(cases)})"

    def not_before(self, first: Saved) -> str:
        """Return a bound on the first column, in the form for which a database uses an index."""
        column = self._columns[0]
        if column.not_before:
            return column.not_before(first)
        return f"{column.compared} >= {column.literal(first)}"

    def from_texts(self, texts: Sequence[str]) -> list[Saved]:
        pairs = zip(self._columns, texts, strict=True)
        return [Saved("text", column.from_text(text)) for column, text in pairs]

    def cells(self, row: Sequence[Any]) -> list[Any]:
        return [row[index] for index in self._indexes]

    def of(self, row: Sequence[Any]) -> list[Saved]:
        return [_saved(row[index]) for index in self._saved_at]

    def whole_groups(self, fetched: Iterator[Rows]) -> Iterator[Rows]:
        """Regroup the rows so that no batch ends within a tie. A resume starts at the next key."""
        carried: list[Sequence[Any]] = []
        for rows in fetched:
            self._check(rows)
            carried += rows
            cut, last = len(carried) - 1, self.tie(carried[-1])
            while cut and self.tie(carried[cut - 1]) == last:
                cut -= 1
            if len(carried) - cut > MOST_TIES:
                raise DynaferryError(
                    f"Over {MOST_TIES:,} rows have the same {self._flag}. Add a unique column to "
                    "it, after a comma."
                )
            if cut:
                yield carried[:cut]
                del carried[:cut]
        yield carried

    def tie(self, row: Sequence[Any]) -> list[Any]:
        return [row[index] for index in self._ties_at]

    def _check(self, rows: Rows) -> None:
        if any(row[index] is None for index in self._indexes for row in rows):
            raise DynaferryError(
                f"A row has NULL in {self._flag}, so it has no place in the order. Choose other "
                "columns."
            )
        for column, index in zip(self._columns, self._saved_at, strict=True):
            if column.longest and max(len(row[index]) for row in rows) > column.longest:
                raise DynaferryError(
                    f"A value in {self._flag} has over {column.longest:,} characters or bytes, "
                    "which is too long for the database to sort by. Choose other columns."
                )


def _saved(value: Any) -> Saved:
    if isinstance(value, bytes):
        return Saved("bytes", to_base64(value))
    numeric = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return Saved("number" if numeric else "text", str(value))


def fetched_from(fetch: Fetch) -> Iterator[Rows]:
    """Fetch all the rows in batches, which are smaller when the rows are large."""
    count = 50
    while rows := fetch(count):
        yield rows
        sample = rows[:: max(1, len(rows) // 10)]
        size = sum(
            len(cell) for row in sample for cell in row if isinstance(cell, str | bytes)
        ) / len(sample)
        count = max(1, min(BATCH_RECORDS, int(_BATCH_BYTES / (size + 1))))
