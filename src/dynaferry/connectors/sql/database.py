"""What the SQL source needs of a database, and how its values become DynamoDB's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from dynaferry.base.catalog import DATABASES, load
from dynaferry.base.errors import BadRecordError
from dynaferry.base.extras import needs_extra
from dynaferry.model.casts import cast_to
from dynaferry.model.dates import iso_duration
from dynaferry.model.numbers import number, whole_number
from dynaferry.model.values import Value, from_plain

Fetch = Callable[[int], Sequence[Any]]

_from_json = cast_to("json")


class JsonText(str):
    """The content of a JSON column, not yet parsed."""


class ArrayText(str):
    """An array as PostgreSQL prints it."""

    elements: list[Any]


class UtcTime(datetime):
    """A time in UTC that is written without its zone."""


@dataclass(frozen=True)
class Unfit:
    """A value that has no form in DynamoDB, such as the date `infinity`."""

    text: str

    def __str__(self) -> str:
        return self.text


class Saved(NamedTuple):
    """One value of a position."""

    # This is `bytes` (with the text in base64), `number` or `text`.
    kind: str
    text: str


@dataclass(frozen=True, kw_only=True)
class KeyColumn:
    """The SQL with which a place in one column's order is saved and found again."""

    # This expression gives the exact value for a position.
    saved: str
    # This expression sorts as the column does, and is compared with a `literal`.
    compared: str
    # This quotes a saved value, so that it cannot be taken for SQL.
    literal: Callable[[Saved], str]
    # This expression is equal in rows that the database takes as tied, if `saved` is not.
    tie: str | None = None
    # The database sorts only by the start of a longer value.
    longest: int | None = None
    # This gives a condition on the bare column that holds from a saved value on, so that the
    # column's index is used.
    not_before: Callable[[Saved], str] | None = None
    # This converts a value of Embulk's `last_record` to the text that would be saved.
    from_text: Callable[[str], str] = str


@dataclass(frozen=True, kw_only=True)
class TypeMapping:
    """Which values a database gives, where it has a choice."""

    arrays_as_text: bool = False


@dataclass(frozen=True)
class Select:
    """A query, or one around it that adds columns after the query's own. The texts are SQL."""

    query: str
    added: tuple[str, ...] = ()
    clauses: str = ""

    @property
    def statement(self) -> str:
        if not self.added and not self.clauses:
            return self.query
        added = "".join(f", {sql} AS dynaferry_{n}" for n, sql in enumerate(self.added))
        return f"SELECT ferried.*{added} FROM (\n{self.query}\n) AS ferried {self.clauses}"


class Database(Protocol):
    """A read-only connection. Its class is listed in `catalog.DATABASES`."""

    # Both are JSON values. `location` is what the URL names, and `pin` is all that decides which
    # data it gives.
    location: Any
    pin: Any

    @property
    def connected(self) -> bool:
        """Whether the connection is open, which it is until the server or the network ends it."""

    def identifier(self, name: str) -> str:
        """Quote a name, so that it cannot be taken for SQL."""

    def column_types(self, statement: str) -> list[tuple[str, Any]]:
        """List each column's name, and what `key_column` needs to know of its type."""

    def has_rows(self, select: Select) -> bool:
        """Return whether the statement gives any rows, and read at most one."""

    def key_column(self, name: str, order: str, column_type: Any) -> KeyColumn | None:
        """Describe the column with this quoted name, which is one of those in `ORDER BY order`.

        Return `None` if no place in its order can be saved.
        """

    def stream(self, select: Select) -> tuple[tuple[str, ...], Fetch]:
        """Run the statement. Return its columns, and a function that fetches a number of rows."""

    def close(self) -> None:
        """Disconnect, without reading the rows that are left."""


def connect(url: str, mapping: TypeMapping) -> Database:
    scheme, _, rest = url.partition("://")
    scheme = scheme.partition("+")[0].lower()
    with needs_extra("sql", f"Reading from {scheme}"):
        kind: Callable[[str, TypeMapping], Database] = load(DATABASES[scheme].queries)
    return kind(rest, mapping)


def to_value(cell: Any) -> Value:
    kind = type(cell)
    if kind is str:
        return {"S": cell}
    if kind is ArrayText:
        return {"S": str(cell)}
    if kind is int:
        return {"N": whole_number(cell)}
    if kind is Decimal:
        return {"N": number(str(cell))}
    if kind is JsonText:
        return _from_json({"S": cell})
    if kind is list:
        return {"L": [to_value(inner) for inner in cell]}
    if kind is datetime and cell.tzinfo:
        # All times are converted to one zone, so that their texts sort as the times do.
        return {"S": cell.astimezone(UTC).isoformat()}
    if kind is timedelta:
        return {"S": iso_duration(cell)}
    if kind is Unfit:
        raise BadRecordError(f"{cell.text!r} has no form in DynamoDB")
    return from_plain(cell)
