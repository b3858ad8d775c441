"""A table that dynaferry made: a column for each attribute, and one for what is not exact."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.connectors.sql_tables.cells import nearest_cell, value_in
from dynaferry.connectors.sql_tables.columns import KINDS, OVERFLOW, Column, new_columns, new_name
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection, TableName
from dynaferry.connectors.sql_tables.plain_rows import PlainRows
from dynaferry.connectors.sql_tables.table import NeedsColumnsError, SqlTable
from dynaferry.model.changes import same_value
from dynaferry.model.keys import Key, KeyAttribute, KeySchema
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value, from_base64, in_attribute, looks_typed, to_base64

_KEY_TYPES = {KINDS[tag]: tag for tag in "SNB"}


def key_columns_for(keys: KeySchema) -> list[Column]:
    columns: list[Column] = []
    for place, key in enumerate(keys.primary, 1):
        name = new_name(key.name, (column.name for column in columns))
        columns.append(Column(name, key.name, KINDS[key.type], place))
    return columns


class OwnTable(SqlTable):
    """Gives every item back exactly. `columns` start with the key's."""

    def __init__(
        self,
        database: SqlConnection,
        name: TableName,
        columns: list[Column],
        given_kinds: Mapping[str, str],
    ) -> None:
        super().__init__(database, name)
        self.columns, self._given_kinds = columns, given_kinds
        self._key = [column for column in columns if column.key]
        self._others = columns[len(self._key) :]
        pairs = zip(self._key, ("HASH", "RANGE"), strict=False)
        self.keys = KeySchema(
            tuple(KeyAttribute.of(key.attribute, _KEY_TYPES[key.kind], role) for key, role in pairs)
        )
        self.key_columns = [column.name for column in self._key]
        self.read_columns = [*(column.name for column in columns), OVERFLOW]
        self._plain = PlainRows(columns, database)

    def declaration_of(self, column: Column) -> str:
        if column.key:
            return self.database.key_types[column.kind][column.key - 1]
        return self.database.types["json" if column.kind.endswith(" set") else column.kind]

    def definition(self) -> str:
        """Return the statement that creates the table."""
        database, key = self.database, self.database.listed(self.key_columns)
        lines = [
            f"{database.quoted(one.name)} {self.declaration_of(one)}{' NOT NULL' * bool(one.key)}"
            for one in self.columns
        ]
        lines += [f"{database.quoted(OVERFLOW)} {database.types['text']}", f"PRIMARY KEY ({key})"]
        body = ",\n  ".join(lines)
        return f"CREATE TABLE {database.named(self.name)} (\n  {body}\n){database.table_options}"

    def addition_of(self, column: Column) -> str:
        """Return the statement that adds the column."""
        added = f"{self.database.quoted(column.name)} {self.declaration_of(column)}"
        return f"ALTER TABLE {self.database.named(self.name)} ADD COLUMN {added}"

    def columns_for(self, items: list[Item], taken: Collection[str] = ()) -> list[Column]:
        """Return the columns that the items need and that have room, with no name that is taken."""
        most = self.database.most_columns
        return new_columns(items, self.columns, self._given_kinds, most, taken)

    def key_cells(self, key: Key) -> Row:
        return list(map(self._key_cell, self._key, key))

    def key_in(self, row: Row) -> Key:
        return tuple(map(_key_part, self._key, row))

    def item_in(self, row: Row) -> Item:
        item, kept = self.keys.key_item(self.key_in(row)), _overflow_in(row[-1])
        for column, cell in zip(self._others, row[len(self._key) :], strict=False):
            try:
                value = value_in(column.kind, cell)
            except BadRecordError as error:
                raise in_attribute(column.attribute, error) from None
            exact = kept.pop(column.attribute, None)
            # A cell that is not what the exact value gave has been changed since, and so it wins.
            if exact and same_value(value, self._nearest(column, exact)[1]):
                value = exact
            if value:
                item[column.attribute] = value
        return item | {name: value for name, value in kept.items() if name not in item}

    def put(self, keys: list[Key], items: list[bytes]) -> Counter[str]:
        cells, overflowed = self._cells_of(keys), Counter[str]()
        rows: list[Any] = self._plain.rows(items, cells)
        others = {at: msgspec.json.decode(items[at]) for at, row in enumerate(rows) if row is None}
        if self.columns_for(list(others.values())):
            raise NeedsColumnsError(self, list(others.values()))
        for at, item in others.items():
            rows[at] = [*cells[at], *self.cells_after_key(item, overflowed)]
        sets = self.read_columns[len(self._key) :]
        self.database.upsert(self.name, self.read_columns, self.key_columns, sets, rows)
        return overflowed

    def cells_after_key(self, item: Item, overflowed: Counter[str]) -> Row:
        """Return the item's cells by the general path, and count the attributes that overflow."""
        left = {name: value for name, value in item.items() if name not in self.keys.names}
        cells = []
        for column in self._others:
            cell = None
            if value := left.get(column.attribute):
                cell, held = self._nearest(column, value)
                if same_value(value, held):
                    del left[column.attribute]
            cells.append(cell)
        overflowed.update(left.keys())
        return [*cells, msgspec.json.encode(left).decode() if left else None]

    def _nearest(self, column: Column, value: Value) -> tuple[Any, Value | None]:
        """Return the nearest cell to the value, and the value that it stands for."""
        try:
            cell = nearest_cell(column.kind, value, self.database)
            return cell, value_in(column.kind, cell)
        except BadRecordError:
            # Rounding has taken a number out of DynamoDB's range.
            return None, None

    def _cells_of(self, keys: list[Key]) -> list[Row]:
        parts = zip(self._key, zip(*keys, strict=True), strict=True)
        by_column = [[self._key_cell(column, text) for text in texts] for column, texts in parts]
        return list(zip(*by_column, strict=True))

    def _key_cell(self, column: Column, text: str) -> Any:
        if column.kind == "binary":
            return from_base64(text)
        if "\0" in text and not self.database.holds_nul:
            raise BadRecordError(
                f"the key {quoted(column.attribute)} holds a NUL, which PostgreSQL's text cannot"
            )
        return self.database.key_cell(column.kind, text)


def _key_part(column: Column, cell: Any) -> str:
    if column.kind == "binary":
        return to_base64(cell)
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return canonical(text) if column.kind == "number" else text


def _overflow_in(cell: Any) -> Item:
    try:
        kept: Item = msgspec.json.decode(cell) if cell else {}
        if not kept or looks_typed(kept):
            return kept
    except (msgspec.DecodeError, TypeError):
        pass
    raise BadRecordError(f"its {OVERFLOW} has been changed, and is not DynamoDB JSON")
