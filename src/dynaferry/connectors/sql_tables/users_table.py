"""A table that the user made. Each row is read back, because a database changes values silently."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.connectors.sql.database import JsonText, to_value
from dynaferry.connectors.sql_tables.columns import Described, plain_name
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection, TableName
from dynaferry.connectors.sql_tables.table import SqlTable
from dynaferry.model.casts import cast_to
from dynaferry.model.changes import same_value
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Item, Value, from_base64, in_attribute, plain_json, to_base64

# The first pattern that matches the first word of a column's type gives its kind. Any other type is
# sent as text.
_KINDS = {
    "text": r".*\[\]",
    "boolean": r"bool(ean)?|tinyint\(1\)",
    "number": r"(tiny|small|medium|big)?int(eger|\d)?|numeric|decimal|real|double|float\d?",
    "binary": r"bytea|(tiny|medium|long)?blob|(var)?binary",
    "json": r"jsonb?",
    "time": r"timestamp(tz)?|datetime",
}
# A default with one of these may differ for each row, so an update must not take it again.
_CHANGING_DEFAULT = re.compile(r"[^'].*\(|current_|local", re.IGNORECASE | re.DOTALL)
_FINER_THAN_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
# The groups are the separator, the time of day and the zone.
_TIME_IN_KEY = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|\+00:?00)?)?")


@dataclass(frozen=True)
class UsersColumn:
    """A column, and the kind of value that its type holds."""

    described: Described
    kind: str

    @property
    def name(self) -> str:
        return self.described.name

    @property
    def fills_itself(self) -> bool:
        """Whether the database gives it a value in a row whose item has none."""
        return self.described.is_generated or self.described.default is not None

    @property
    def keeps_its_value(self) -> bool:
        default = self.described.default or ""
        return self.described.is_generated or bool(_CHANGING_DEFAULT.match(default))

    def held(self, value: Value) -> Value | None:
        """Return what a cell that holds the value is read as, or raise `BadRecordError`."""
        return _value_in(self, _cell_for(self, value))


def kind_of(column: Described) -> str:
    kinds = (kind for kind, word in _KINDS.items() if re.match(rf"({word})(?!\w)", column.type))
    return next(kinds, "text")


def column_named(attribute: str, names: list[str]) -> str | None:
    """Return the column that has the attribute's name, or the only one that has it but for case."""
    alike = [name for name in names if plain_name(name) == plain_name(attribute)]
    return attribute if attribute in names else alike[0] if len(alike) == 1 else None


class UsersTable(SqlTable):
    """Stores an item only if its row then holds each value. `keys` follow the primary key.

    A time in a key must be written like the one in `first_key`, so that no two keys share a row.
    """

    def __init__(
        self,
        database: SqlConnection,
        name: TableName,
        columns: list[Described],
        keys: KeySchema,
        first_key: Item,
    ) -> None:
        super().__init__(database, name)
        ordered = sorted(columns, key=lambda column: column.key or len(columns) + 1)
        self._columns = {one.name: UsersColumn(one, kind_of(one)) for one in ordered}
        self.keys, self.read_columns = keys, list(self._columns)
        self.key_columns = self.read_columns[: len(keys.names)]
        self._first_key = first_key
        self._columns_of: dict[str, UsersColumn | None] = {
            key: self._columns[name] for key, name in zip(keys.names, self.key_columns, strict=True)
        }

    def key_cells(self, key: Key) -> Row:
        return [self._cell(self._column_of(n), n, v) for n, v in self.keys.key_item(key).items()]

    def key_in(self, row: Row) -> Key:
        parts = []
        for key, name, cell in zip(self.keys.primary, self.key_columns, row, strict=False):
            ((tag, content),) = (_value_in(self._columns[name], cell) or {"S": ""}).items()
            if (tag, key.type) == ("B", "S"):
                content = from_base64(content).decode(errors="replace")
            if self._columns[name].kind == "time":
                content = _written_like(self._first_key.get(key.name, {}).get("S", ""), content)
            parts.append(str(content))
        return tuple(parts)

    def item_in(self, row: Row) -> Item:
        """Return the row's values under the names of their columns, but for the key's."""
        item = self.keys.key_item(self.key_in(row))
        for column, cell in list(zip(self._columns.values(), row, strict=True))[len(item) :]:
            if value := _value_in(column, cell):
                item[column.name] = value
        return item

    def _differences(self, item: Item, row: Row) -> list[str]:
        """List the attributes that the row does not hold."""
        stored, differing = dict(zip(self._columns, row, strict=True)), []
        for name, value in item.items():
            try:
                column = self._column_of(name)
                sent = _value_in(column, self._cell(column, name, value))
                if not same_value(sent, _value_in(column, stored.pop(column.name))):
                    differing.append(name)
            except (BadRecordError, KeyError):
                differing.append(name)
        return differing

    def put(self, keys: list[Key], items: list[bytes]) -> Counter[str]:
        self._note_first_key(keys)
        decoded: list[Item] = list(map(msgspec.json.decode, items))
        # A column that fills itself is left out of the rows whose items lack it.
        groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for cells in map(self._cells_of, decoded):
            names = tuple(
                n for n, one in self._columns.items() if n in cells or not one.fills_itself
            )
            groups[names].append(list(map(cells.get, names)))
        for names, rows in groups.items():
            others = list(self._columns.values())[len(self.key_columns) :]
            sets = [one.name for one in others if one.name in names or not one.keeps_its_value]
            self.database.upsert(self.name, list(names), self.key_columns, sets, rows)
        stored = self.rows_of(keys)
        for key, item in zip(keys, decoded, strict=True):
            if key not in stored:
                self._refuse_other_spelling(key)
            self._check_stored(item, stored.get(key))
        return Counter()

    def delete(self, keys: list[Key]) -> None:
        self._note_first_key(keys)
        if any(self._columns[name].kind == "time" for name in self.key_columns):
            kept = set(map(self.key_in, self._possible(keys))).difference(keys)
            for key in self.rows_of(list(kept)):
                raise BadRecordError(
                    f"{self} cannot tell its key from {quoted(' + '.join(key))}; write it in "
                    "that way"
                )
        present = list(self.rows_of(keys, lock=True))
        super().delete(present)
        if self.rows_of(present):
            raise BadRecordError(
                f"a trigger or a policy of {self} keeps its row from being deleted"
            )

    def _note_first_key(self, keys: list[Key]) -> None:
        if not self._first_key:
            self._first_key.update(self.keys.key_item(keys[0]))

    def _refuse_other_spelling(self, key: Key) -> None:
        for given, kept in zip(key, self.key_in(self.key_cells(key)), strict=True):
            if given != kept:
                raise BadRecordError(
                    f"{self} cannot tell the key {quoted(given)} from {quoted(kept)}; write it in "
                    "that way"
                )

    def _check_stored(self, item: Item, row: Row | None) -> None:
        if row is None:
            raise BadRecordError(
                f"{self} does not keep its key as it is, or takes that key or a unique value for "
                "another row's"
            )
        # Only the item's own columns are checked, as a trigger may fill others.
        for name in self._differences(item, row):
            column = self._column_of(name)
            cell = row[self.read_columns.index(column.name)]
            raise BadRecordError(
                f"the column {quoted(column.name)} ({column.described.type}) would hold "
                f"{quoted(name)} as {quoted(cell)}, which is not its value"
            )

    def _cells_of(self, item: Item) -> dict[str, Any]:
        cells = {}
        for name, value in item.items():
            column = self._column_of(name)
            if column.name in cells:
                raise BadRecordError(
                    f"two of its attributes belong in the column {quoted(column.name)}"
                )
            cells[column.name] = self._cell(column, name, value)
        return cells

    def _column_of(self, attribute: str) -> UsersColumn:
        column = self._columns_of.get(attribute)
        if column is None and (name := column_named(attribute, self.read_columns)):
            column = self._columns_of[attribute] = self._columns[name]
        if column is None:
            raise BadRecordError(
                f"{self} has no column for {quoted(attribute)}; add one, or give --drop or --rename"
            )
        return column

    def _cell(self, column: UsersColumn, attribute: str, value: Value) -> Any:
        try:
            return _cell_for(column, value)
        except BadRecordError as error:
            raise in_attribute(attribute, error) from None


def _cell_for(column: UsersColumn, value: Value) -> Any:
    ((tag, content),) = value.items()
    match column.kind, tag:
        case _, "NULL":
            return None
        case "text", "S":
            return content
        case "text", "B":
            return to_base64(from_base64(content))
        case "json" | "text", _:
            return plain_json(value)
        case "number", "N" | "S":
            return Decimal(canonical(content))
        case "boolean", "BOOL" | "S":
            return cast_to("BOOL")(value)["BOOL"]
        case "boolean", "N" if canonical(content) in ("0", "1"):
            return canonical(content) == "1"
        case "binary", "B" | "S":
            return from_base64(content) if tag == "B" else content.encode()
        case "time", "S" if not _FINER_THAN_MICROSECONDS.search(content):
            return _in_utc(content)
    raise BadRecordError(
        f"the column {quoted(column.name)} ({column.described.type}) cannot hold it"
    )


def _in_utc(time: Any) -> str:
    """Write a time as every database takes it. A time with no zone is in UTC."""
    try:
        moment = time if isinstance(time, datetime) else datetime.fromisoformat(str(time))
        return str((moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None))
    except (ValueError, OverflowError):
        raise BadRecordError(f"{quoted(time)} is not a time in ISO 8601") from None


def _written_like(example: str, time: str) -> str:
    """Write a time in UTC in the form of the example, or else in full if that would cut it."""
    if not (form := _TIME_IN_KEY.fullmatch(example)):
        return time
    separator, time_of_day, zone = form.groups("")
    full = datetime.fromisoformat(time).isoformat(separator or "T", "microseconds") + "0" * 9
    length = len("2000-01-01" + separator + time_of_day)
    return (full[:26] if full[length:].strip("T0:.") else full[:length]) + zone


def _value_in(column: UsersColumn, cell: Any) -> Value | None:
    """Return a value that is the same for a cell as it is sent and as it is read."""
    if cell is None:
        return None
    match column.kind:
        case "number":
            return {"N": canonical(str(cell))}
        case "boolean" if cell in (0, 1):
            return {"BOOL": bool(cell)}
        case "json":
            return to_value(JsonText(cell))
        case "time":
            return {"S": _in_utc(cell)}
        case "text" if column.described.type == "uuid":
            return {"S": str(cell).lower()}
        case "text" if column.described.type.startswith("character("):
            return {"S": str(cell).rstrip(" ")}
        case "text" if not isinstance(cell, bytes):
            return {"S": str(cell)}
    return to_value(cell)
