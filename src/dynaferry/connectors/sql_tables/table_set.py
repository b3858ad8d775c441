"""The tables that one job writes, and which of them takes each item."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

import msgspec

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql_tables.catalog import Catalog, is_own
from dynaferry.connectors.sql_tables.columns import LONGEST_NAME, Described
from dynaferry.connectors.sql_tables.connection import SqlConnection, TableName
from dynaferry.connectors.sql_tables.own_table import OwnTable
from dynaferry.connectors.sql_tables.table import NeedsColumnsError, SqlTable
from dynaferry.connectors.sql_tables.users_table import UsersTable
from dynaferry.model.conditions import Condition
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item
from dynaferry.model.where import parse_where


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a job's items are laid out in a database. It holds no connection."""

    # The last table takes the items that none of the `conditions` takes for an earlier one.
    names: list[TableName]
    conditions: list[str]
    # These are the kinds that `--column` gives, by attribute.
    kinds: Mapping[str, str] = field(default_factory=dict)
    keys: KeySchema
    # This is the key of the source's first item. If the sample has none, the first write fills it.
    first_key: Item = field(default_factory=dict)

    @cached_property
    def _tests(self) -> list[Condition]:
        return list(map(parse_entity, self.conditions))

    def place_of(self, item: Item) -> int:
        """Return the number of the table that takes the item."""
        for place, test in enumerate(self._tests):
            if test.matches(item):
                return place
        return len(self.conditions)


def parse_entity(condition: str) -> Condition:
    def refuse_list(*_: object) -> NoReturn:
        raise DynaferryError("--entity cannot take IN @FILE. Write the values in the condition.")

    try:
        return parse_where(condition, refuse_list)
    except DynaferryError as error:
        raise DynaferryError(str(error).replace("--where", "--entity"), code="usage") from None


def table_name(text: str, database: SqlConnection) -> TableName:
    """Parse NAME or SCHEMA.NAME."""
    schema, _, name = text.rpartition(".")
    if not name or not text.isprintable() or len(name.encode()) > LONGEST_NAME:
        raise DynaferryError(
            f"{quoted(text)} cannot name a table. Give NAME or SCHEMA.NAME, where NAME has 1 to "
            f"{LONGEST_NAME} bytes."
        )
    if name.lower().startswith("dynaferry_"):
        raise DynaferryError(
            f"Names such as {name} are kept for dynaferry's records. Choose another."
        )
    return database.spelled(TableName(schema or database.schema, name))


@dataclass
class Stored:
    """What some writes have added to a job's counts."""

    overflowed: Counter[str] = field(default_factory=Counter)
    rows: Counter[str] = field(default_factory=Counter)


class TableSet:
    """A layout's tables, which exist, on one connection. Every method blocks."""

    def __init__(self, database: SqlConnection, layout: Layout) -> None:
        self.database, self.layout = database, layout
        self._catalog = Catalog(database, layout.names[0].schema)
        self._open()

    def apply(self, changes: Mapping[Key, bytes | None]) -> Stored:
        """Put each item, and delete each key that has `None`, in the open transaction."""
        puts: dict[int, list[Key]] = defaultdict(list)
        if self.layout.conditions:
            for key, item in changes.items():
                if item:
                    puts[self.layout.place_of(msgspec.json.decode(item))].append(key)
        elif keys := [key for key, item in changes.items() if item]:
            puts[0] = keys
        self._catalog.confirm_opened()
        stored = Stored()
        for place, table in enumerate(self.tables):
            # An item that has become another entity must leave the table that it was in.
            if len(keys := puts[place]) < len(changes):
                taken = set(keys)
                table.delete([key for key in changes if key not in taken])
            if keys:
                stored.overflowed += table.put(keys, [changes[key] or b"" for key in keys])
                stored.rows[str(table)] = len(keys)
        return stored

    def add_columns(self, needed: NeedsColumnsError) -> None:
        """Add what the items need. No transaction may be open, as MySQL would commit it."""
        assert isinstance(needed.table, OwnTable)
        self._catalog.add(needed.table, needed.items)
        self._open()

    def notice_changes(self) -> None:
        """Take up the columns that a repair has added, and refuse a table that is no longer fit."""
        if self._described != list(map(self.database.describe, self.layout.names)):
            self._open()

    def _open(self) -> None:
        described = list(map(self.database.describe, self.layout.names))
        self.tables = list(map(self._table, self.layout.names, described))
        self._described = described

    def _table(self, name: TableName, described: list[Described]) -> SqlTable:
        if not described:
            raise DynaferryError(f"The table {name.name} has been dropped.")
        keys = self.layout.keys
        if is_own(described):
            table = self._catalog.open(name, self.layout.kinds)
            if table.keys == keys:
                return table
        elif sum(bool(column.key) for column in described) == len(keys.names):
            return UsersTable(self.database, name, described, keys, self.layout.first_key)
        raise DynaferryError(
            f"The table {name.name} no longer has the key {keys}. Someone has changed it, or "
            "another job has just made it. Check the table, and the key that you gave."
        )
