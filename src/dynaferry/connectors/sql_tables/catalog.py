"""`dynaferry_columns`, which says which tables dynaferry made, and what each column holds."""

import json
from collections.abc import Mapping
from dataclasses import astuple

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.connectors.sql_tables.columns import OVERFLOW, Column, Described
from dynaferry.connectors.sql_tables.connection import PARAMETER, SqlConnection, TableName
from dynaferry.connectors.sql_tables.own_table import OwnTable
from dynaferry.model.values import Item

VERSION = 1
# A record has this version until its column is known to exist.
_PENDING = 0
_NAME = "dynaferry_columns"


def ensure_table(database: SqlConnection, table: TableName, columns: str) -> None:
    """Create one of dynaferry's own tables. If it exists, that takes no right to create tables."""
    if not database.describe(table):
        statement = f"CREATE TABLE IF NOT EXISTS {database.named(table)} ({columns})"
        with database.defining_tables():
            database.execute(statement + database.table_options)


def is_own(described: list[Described]) -> bool:
    return any(column.name == OVERFLOW for column in described)


class Catalog:
    """The records of one schema's tables.

    MySQL cannot add a column in a transaction. A column is therefore recorded as pending, then
    added, and confirmed before it holds a value. Only a pending column may be missing.
    """

    def __init__(self, database: SqlConnection, schema: str) -> None:
        self._database, self._table = database, TableName(schema, _NAME)
        self._named = database.named(self._table)
        self._unconfirmed: dict[TableName, list[Column]] = {}

    def open(self, name: TableName, given_kinds: Mapping[str, str] = {}) -> OwnTable:
        """Return a table that `is_own`, or refuse it if one of its columns is gone or changed."""
        recorded, pending = self._recorded(name)
        # The columns are listed after the records, because another job may be adding some.
        present = {column.name: column for column in self._database.describe(name)}
        columns = [one for one in recorded if one.name in present or one not in pending]
        if not any(column.key for column in columns):
            raise DynaferryError(
                f"The table {name.name} has a column {OVERFLOW}, but {_NAME} does not say what its "
                f"columns hold. If it has been renamed or copied, give its rows in {_NAME} this "
                "table_name."
            )
        table = OwnTable(self._database, name, columns, given_kinds)
        if missing := [column for column in columns if column.name not in present]:
            raise _missing_error(table, missing)
        for column in columns:
            declared = table.declaration_of(column)
            if not self._database.has_type(present[column.name], declared):
                raise DynaferryError(
                    f"The column {quoted(column.name)} of {name.name} has been changed to "
                    f"{present[column.name].type}, which may not hold its values. Change it back "
                    f"to {declared}. A view or a generated column can give it another type."
                )
        self._unconfirmed[name] = [column for column in pending if column.name in present]
        return table

    def confirm_opened(self) -> None:
        """Confirm the opened tables' columns that a job added just before it stopped."""
        for name, columns in self._unconfirmed.items():
            self._confirm(name, columns)

    def create(self, table: OwnTable) -> None:
        """Create the table, unless another job has just done so."""
        database, name = self._database, self._database.name_type
        ensure_table(
            database,
            self._table,
            f"table_name {name} NOT NULL, column_name {name} NOT NULL, "
            f"attribute {database.types['text']} NOT NULL, kind {name} NOT NULL, "
            "key_position integer NOT NULL, place integer NOT NULL, version integer NOT NULL, "
            "PRIMARY KEY (table_name, place)",
        )
        with database.defining_tables():
            if not database.describe(table.name):
                # These are left from a table of this name that has been dropped.
                self._forget(table.name)
                self._record(table.name, table.columns, 0, VERSION)
                database.execute(table.definition())

    def add(self, table: OwnTable, items: list[Item]) -> None:
        """Add the columns that the items need. Any that is on record is added as recorded."""
        database = self._database
        with database.defining_tables():
            recorded, pending = self._recorded(table.name)
            present = [column.name for column in database.describe(table.name)]
            if recorded == table.columns:
                new = table.columns_for(items, present)
                self._record(table.name, new, len(recorded), _PENDING)
                pending += new
            for column in (column for column in pending if column.name not in present):
                database.execute(table.addition_of(column))
            self._confirm(table.name, pending)

    def _recorded(self, name: TableName) -> tuple[list[Column], list[Column]]:
        """Return the table's recorded columns, and those of them that are pending."""
        if not self._database.describe(self._table):
            return [], []
        rows = self._database.execute(
            f"SELECT column_name, attribute, kind, key_position, version FROM {self._named} "
            f"WHERE table_name = {PARAMETER} ORDER BY place",
            [name.name],
        ).fetchall()
        if any(row[-1] > VERSION for row in rows):
            raise DynaferryError(
                f"{name.name} was written by a newer dynaferry. Upgrade to use it."
            )
        versions = {Column(row[0], json.loads(row[1]), row[2], row[3]): row[4] for row in rows}
        return list(versions), [one for one, version in versions.items() if version == _PENDING]

    def _confirm(self, name: TableName, columns: list[Column]) -> None:
        for column in columns:
            self._database.execute(
                f"UPDATE {self._named} SET version = {VERSION} "
                f"WHERE table_name = {PARAMETER} AND column_name = {PARAMETER}",
                [name.name, column.name],
            )

    def _forget(self, name: TableName) -> None:
        self._database.execute(
            f"DELETE FROM {self._named} WHERE table_name = {PARAMETER}", [name.name]
        )

    def _record(self, name: TableName, columns: list[Column], first: int, version: int) -> None:
        for place, column in enumerate(columns, first):
            column_name, attribute, kind, key = astuple(column)
            # An attribute's name is stored as JSON, because it can hold a NUL.
            row = name.name, column_name, json.dumps(attribute), kind, key, place, version
            values = ", ".join(PARAMETER * len(row))
            self._database.execute(f"INSERT INTO {self._named} VALUES ({values})", row)


def _missing_error(table: OwnTable, missing: list[Column]) -> DynaferryError:
    names = ", ".join(
        f"the column {quoted(one.name)} for the attribute {quoted(one.attribute)}"
        for one in missing
    )
    if any(column.key for column in missing):
        advice = "If a column of the key is lost, drop the table and copy it again."
    else:
        statements = " ".join(f"{table.addition_of(column)};" for column in missing)
        advice = f"To give up the values of a dropped one, add it again empty: {statements}"
    return DynaferryError(
        f"The table {table} no longer has {names}, so its rows are not the whole items. If a "
        f"column has been renamed, rename it back. {advice}"
    )
