"""What a job needs of one table, whether dynaferry made it or the user did."""

from abc import ABC, abstractmethod
from collections import Counter

from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection, TableName
from dynaferry.model.batches import BATCH_BYTES, BATCH_RECORDS, Unreadable
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item

_FIRST_PAGE_ROWS = 10


class NeedsColumnsError(Exception):
    """Some items have attributes for which the table must first get columns."""

    def __init__(self, table: "SqlTable", items: list[Item]) -> None:
        self.table, self.items = table, items


class SqlTable(ABC):
    """One table on one connection. Every method blocks, and none commits."""

    keys: KeySchema
    # These are the names of the key's columns, and of all those that are read, the key's first.
    key_columns: list[str]
    read_columns: list[str]

    def __init__(self, database: SqlConnection, name: TableName) -> None:
        self.database, self.name = database, name

    def __str__(self) -> str:
        return self.name.name

    @abstractmethod
    def key_cells(self, key: Key) -> Row:
        """Return the cells of a key, or raise `BadRecordError` if no row can have it."""

    @abstractmethod
    def key_in(self, row: Row) -> Key:
        """Return the key of a row of the `read_columns`."""

    @abstractmethod
    def item_in(self, row: Row) -> Item:
        """Return the item that a row of the `read_columns` holds, or raise `BadRecordError`."""

    @abstractmethod
    def put(self, keys: list[Key], items: list[bytes]) -> Counter[str]:
        """Store the items, whose keys differ. Return how many of each attribute overflowed.

        If it raises, the caller rolls back. `BadRecordError` means that some item cannot be stored.
        """

    def delete(self, keys: list[Key]) -> None:
        if cells := self._possible(keys):
            self.database.delete(self.name, self.key_columns, cells)

    def rows_of(self, keys: list[Key], lock: bool = False) -> dict[Key, Row]:
        """Return the rows that have exactly these keys, and none that only collates alike."""
        cells, wanted = self._possible(keys), set(keys)
        rows = self.database.select(self.name, self.read_columns, self.key_columns, cells, lock)
        return {key: row for row in rows if (key := self.key_in(row)) in wanted}

    def _possible(self, keys: list[Key]) -> list[Row]:
        cells = []
        for key in keys:
            try:
                cells.append(self.key_cells(key))
            except BadRecordError:
                continue
        return cells

    def unreadable(self, row: Row, error: BadRecordError) -> Unreadable:
        cells = {name: str(cell) for name, cell in zip(self.read_columns, row, strict=True)}
        return Unreadable(str(error), "text", str(cells))


class Pager:
    """Reads a table's rows in the order of its key, in pages of about a batch's size."""

    def __init__(self, table: SqlTable, after: Key | None) -> None:
        self._table, self._most = table, _FIRST_PAGE_ROWS
        self._after = after and table.key_cells(after)

    def next_rows(self, database: SqlConnection) -> list[Row]:
        """Return the next page, which is empty at the end. Each may be read on a new connection."""
        table, key = self._table, self._table.key_columns
        rows = database.rows_after(table.name, table.read_columns, key, self._after, self._most)
        if rows:
            fitting = BATCH_BYTES * len(rows) // (_size_of(rows) + 1)
            self._most = max(1, min(BATCH_RECORDS, 4 * self._most, fitting))
            self._after = rows[-1][: len(key)]
        return rows


def _size_of(rows: list[Row]) -> int:
    return sum(len(cell) for row in rows for cell in row if isinstance(cell, (str, bytes)))
