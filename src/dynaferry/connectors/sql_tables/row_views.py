"""Items and rows in a form in which they can be compared.

A table that dynaferry made gives its items back exactly. For one that the user made, each value
is compared as its column's type holds it.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.sql_tables.columns import Described
from dynaferry.connectors.sql_tables.connection import Row, TableName
from dynaferry.connectors.sql_tables.own_table import OwnTable
from dynaferry.connectors.sql_tables.plain_items import plain_items
from dynaferry.connectors.sql_tables.table import SqlTable
from dynaferry.connectors.sql_tables.table_set import Layout
from dynaferry.connectors.sql_tables.users_table import UsersColumn, column_named, kind_of
from dynaferry.model.batches import Unreadable
from dynaferry.model.changes import same_value
from dynaferry.model.values import Item, Value

# A row gets these attributes to say which tables have it, and why it holds no valid item.
TABLES = "dynaferry_tables"
UNREADABLE = "dynaferry_unreadable"


class RowViews:
    """Compares items with the rows of a layout's tables. It can be pickled."""

    def __init__(
        self,
        layout: Layout,
        users: Mapping[TableName, list[Described]],
        usual: Collection[str],
        ignored: Collection[str],
    ) -> None:
        """The source's first items have the `usual` attributes. The `ignored` are not compared."""
        self._layout, self.ignores = layout, bool(ignored)
        self._users = {
            name.name: _UsersView(columns, layout.keys.names, usual, ignored)
            for name, columns in users.items()
        }

    @property
    def is_exact(self) -> bool:
        """Whether `of_item` returns every item as it is."""
        return not self._users

    def of_item(self, item: Item) -> Item:
        """Return what `of_rows` gives for the row that the item would make."""
        table = self._table_for(item)
        view = self._users.get(table)
        return view.of_item(item) | self._naming([table]) if view else item

    def of_rows(self, table: SqlTable, rows: list[Row]) -> list[bytes | Unreadable]:
        """Return each row as an encoded item. Only a row with no valid key is `Unreadable`."""
        if not isinstance(table, OwnTable):
            return [self._of_row(table, row) for row in rows]
        items, name = plain_items(table.columns, rows), table.name.name
        if self._layout.conditions:
            items = [
                one if one and self._table_for(msgspec.json.decode(one)) == name else None
                for one in items
            ]
        return [item or self._of_row(table, row) for item, row in zip(items, rows, strict=True)]

    def _of_row(self, table: SqlTable, row: Row) -> bytes | Unreadable:
        try:
            item, name = item_or_reason(table, row), table.name.name
        except BadRecordError as error:
            return table.unreadable(row, error)
        if view := self._users.get(name):
            item = view.of_row(item)
        if view or self._table_for(item) != name:
            item |= self._naming([name])
        return msgspec.json.encode(item)

    def as_item(self, rows: Mapping[str, Item], expected: Item | None) -> Item:
        """Return the item that one key's rows stand for. `rows` has each table's, by its name."""
        right = self._table_for(expected) if expected else ""
        table = right if right in rows else next(iter(rows))
        item = rows[table]
        if view := self._users.get(table):
            item = view.as_item(item, expected or {})
        return item if list(rows) == [right] else item | self._naming(list(rows))

    def _table_for(self, item: Item) -> str:
        return self._layout.names[self._layout.place_of(item)].name

    def _naming(self, tables: list[str]) -> Item:
        return {TABLES: {"L": [{"S": name} for name in tables]}} if self._layout.conditions else {}


def item_or_reason(table: SqlTable, row: Row) -> Item:
    """Return the row's item, or else its key and the reason. A bad key raises `BadRecordError`."""
    try:
        return table.item_in(row)
    except BadRecordError as error:
        return table.keys.key_item(table.key_in(row)) | {UNREADABLE: {"S": str(error)}}


class _UsersView:
    """Compares items with the rows of a table that the user made, as `item_in` gives them."""

    def __init__(
        self,
        described: list[Described],
        keys: Collection[str],
        usual: Collection[str],
        ignored: Collection[str],
    ) -> None:
        self._keys, self._names = keys, [one.name for one in described]
        self._columns = {
            one.name: UsersColumn(one, kind_of(one)) for one in described if not one.key
        }
        self._found: dict[str, UsersColumn | None] = {}
        # A column that `--ignore` names in another case takes that spelling.
        self._ignored = {column.name: name for name in ignored if (column := self._column_of(name))}
        filled = {name for name, column in self._columns.items() if column.fills_itself}
        # If an item lacks such a column's attribute, any value in it is right. One that is ignored
        # stays in view, so that a repair writes it back.
        self._optional = filled - {
            name for name in self._ignored if not self._columns[name].described.is_generated
        }
        # The scan leaves these out, or else every row would be a candidate.
        self._unscanned = filled - {one.name for one in map(self._column_of, usual) if one}

    def of_item(self, item: Item) -> Item:
        view = {}
        for name, value, column in self._placed(item):
            held: Value | None = value
            if column:
                with suppress(BadRecordError):
                    held, name = column.held(value), self._ignored.get(column.name, column.name)
            # A NULL must be seen in the row, so it stays where the scan would not show its column.
            if held or (column and column.name in self._unscanned):
                view[name] = held or value
        return view

    def of_row(self, row: Item) -> Item:
        return {self._ignored.get(n, n): v for n, v in row.items() if n not in self._unscanned}

    def as_item(self, row: Item, expected: Item) -> Item:
        left, item = dict(row), {}
        for name, value, column in self._placed(expected):
            if column:
                held = left.pop(column.name, None)
                with suppress(BadRecordError):
                    held = value if same_value(held, column.held(value)) else held
                if held:
                    item[name] = held
        unwanted = (name for name in left if not (expected and name in self._optional))
        return {self._ignored.get(name, name): left[name] for name in unwanted} | item

    def _placed(self, item: Item) -> list[tuple[str, Value, UsersColumn | None]]:
        """List each attribute with its column. A key has none, nor has a second claimant."""
        placed, taken = [], set()
        for name, value in item.items():
            column = self._column_of(name)
            if column and column.name != name and (column.name in item or column.name in taken):
                column = None
            if column:
                taken.add(column.name)
            placed.append((name, value, column))
        return placed

    def _column_of(self, attribute: str) -> UsersColumn | None:
        if attribute in self._found:
            return self._found[attribute]
        name = None if attribute in self._keys else column_named(attribute, self._names)
        column = self._columns.get(name or "")
        # Attributes that have no column can be endless, so they are not kept.
        if column or attribute in self._keys:
            self._found[attribute] = column
        return column
