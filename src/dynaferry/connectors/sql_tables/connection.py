"""A connection that writes rows. Each database's module says how its SQL and its types differ."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

from dynaferry.base.catalog import DATABASES, load
from dynaferry.base.extras import needs_extra
from dynaferry.connectors.sql_tables.columns import Described

# This stands for a parameter in a statement. No name holds it, so none can be taken for one.
PARAMETER = "\0"
# The server ends the transaction of a writer that has been silent for this long.
IDLE_SECONDS = 60
# A statement that waits for a lock holds up everyone behind it, so it gives up and is tried again.
LOCK_SECONDS = 5
_KEYS_AT_ONCE = 100

Row = Sequence[Any]
# This says what to do if the database is a file that does not exist: refuse it, take it as an empty
# database without making it, or create it.
Missing = Literal["refuse", "empty", "create"]


class TableName(NamedTuple):
    """A table's schema and its own name."""

    schema: str
    name: str


class SqlConnection(ABC):
    """A connection that commits each statement, except between `begin` and `commit`."""

    # These are the SQL types of each kind of column, and of the two keys by their kinds.
    types: ClassVar[dict[str, str]]
    key_types: ClassVar[dict[str, tuple[str, str]]]
    name_type: ClassVar[str] = "text"
    table_options: ClassVar[str] = ""
    most_columns: ClassVar[int] = 200
    holds_nul: ClassVar[bool] = True
    # A JSON column holds values that are nested this deeply, and numbers of this many digits.
    json_depth: ClassVar[int] = 100
    json_digits: ClassVar[int] = 38
    # The columns, and JSON, hold a number that matches this as it is written.
    plain_numbers: ClassVar[str] = r"(?![-.0-9]{16})-?+(?:[1-9][0-9]*+|0)(?:\.[0-9]++)?+"
    # This locks the rows that a SELECT gives.
    for_update: ClassVar[str] = " FOR UPDATE"
    # This JSON value says which database the URL names.
    location: Any
    # A table that is named without a schema is in this one.
    schema: str

    @abstractmethod
    def execute(self, statement: str, parameters: Row = ()) -> Any:
        """Run the statement, and return its cursor."""

    @abstractmethod
    def describe(self, table: TableName) -> list[Described]:
        """List the table's columns, or none if there is no such table."""

    @abstractmethod
    def upsert(
        self, table: TableName, columns: list[str], key: list[str], sets: list[str], rows: list[Row]
    ) -> None:
        """Insert rows of these columns. Where one's key exists, replace the columns in `sets`."""

    @abstractmethod
    def nearest_number(self, text: str) -> Any:
        """Return the cell for a canonical number, or `None` if the column has none near it."""

    @abstractmethod
    def refusal_in(self, error: Exception) -> str | None:
        """Return the reason if the error is the fault of a row, and not of the job."""

    @abstractmethod
    def may_pass(self, error: Exception) -> bool:
        """Return whether the work may succeed on a new connection."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, and so roll back."""

    def begin(self) -> None:
        self.execute("BEGIN")

    def begin_reading(self) -> None:
        """Begin a transaction that sees the database as it is at one moment."""
        self.execute("BEGIN")

    def commit(self) -> None:
        self.execute("COMMIT")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except Exception as error:
            if not self.may_pass(error):
                self.execute("ROLLBACK")
            raise
        self.commit()

    @contextmanager
    def defining_tables(self) -> Iterator[None]:
        """Hold a transaction during which no other job creates a table or adds a column."""
        with self.transaction():
            yield

    def readers_block_writers(self) -> bool:
        return False

    def spelled(self, table: TableName) -> TableName:
        """Return the name as the database has it, if it takes other spellings for that one."""
        return table

    def plain_number(self, text: str) -> Any:
        """Return the cell for a number that matches `plain_numbers`."""
        return text

    def key_cell(self, kind: str, text: str) -> Any:
        """Return the cell for a key that is text or a canonical number."""
        return text

    def has_type(self, column: Described, declared: str) -> bool:
        return declared.lower().startswith(column.type) and declared[len(column.type) :][:1] in " "

    def quoted(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def named(self, table: TableName) -> str:
        return f"{self.quoted(table.schema)}.{self.quoted(table.name)}"

    def listed(self, columns: Sequence[str]) -> str:
        return ", ".join(map(self.quoted, columns))

    def has_rows(self, table: TableName) -> bool:
        return bool(self.execute(f"SELECT 1 FROM {self.named(table)} LIMIT 1").fetchall())

    def delete(self, table: TableName, key: list[str], keys: list[Row]) -> None:
        for condition, cells in self._conditions(key, keys):
            self.execute(f"DELETE FROM {self.named(table)} WHERE {condition}", cells)

    def select(
        self, table: TableName, columns: list[str], key: list[str], keys: list[Row], lock: bool
    ) -> list[Row]:
        """Return the rows that have these keys."""
        start = f"SELECT {self.listed(columns)} FROM {self.named(table)} WHERE"
        return [
            row
            for condition, cells in self._conditions(key, keys)
            for row in self.execute(f"{start} {condition}{self.for_update * lock}", cells)
        ]

    def rows_after(
        self, table: TableName, columns: list[str], key: list[str], after: Row | None, most: int
    ) -> list[Row]:
        """Return the next rows in the order of the key."""
        condition, cells = ("1 = 1", ()) if after is None else self.comes_after(key, after)
        statement = (
            f"SELECT {self.listed(columns)} FROM {self.named(table)} WHERE {condition} "
            f"ORDER BY {self.listed(key)} LIMIT {most:d}"
        )
        return list(self.execute(statement, cells))

    def comes_after(self, key: list[str], cells: Row) -> tuple[str, Row]:
        return f"({self.listed(key)}) > ({', '.join(PARAMETER * len(key))})", cells

    def on_conflict(self, key: list[str], sets: list[str]) -> str:
        changes = ", ".join(f"{name} = excluded.{name}" for name in map(self.quoted, sets))
        return (
            f"ON CONFLICT ({self.listed(key)}) DO {f'UPDATE SET {changes}' if sets else 'NOTHING'}"
        )

    def _conditions(self, key: list[str], keys: list[Row]) -> Iterator[tuple[str, Row]]:
        one = " AND ".join(f"{self.quoted(name)} = {PARAMETER}" for name in key)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            yield " OR ".join([f"({one})"] * len(some)), [cell for row in some for cell in row]


def in_format_style(statement: str) -> str:
    """Write the parameters as psycopg and PyMySQL take them."""
    return statement.replace("%", "%%").replace(PARAMETER, "%s")


def connect(url: str, missing: Missing = "refuse") -> SqlConnection:
    scheme, _, rest = url.partition("://")
    scheme = scheme.partition("+")[0].lower()
    with needs_extra("sql", f"Using {scheme}"):
        connection: SqlConnection = load(DATABASES[scheme].tables)(rest, missing)
    return connection
