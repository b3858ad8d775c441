"""The nearest cell to a value in each kind of column, and the value that a cell stands for."""

from decimal import Context, Decimal
from typing import Any

from dynaferry.connectors.sql.database import JsonText, to_value
from dynaferry.connectors.sql_tables.columns import KINDS
from dynaferry.connectors.sql_tables.connection import SqlConnection
from dynaferry.model.numbers import canonical
from dynaferry.model.values import Value, from_base64, normalised, plain_json

_SETS = {kind: tag for tag, kind in KINDS.items() if kind.endswith(" set")}


class _TooDeepError(Exception):
    pass


def nearest_cell(kind: str, value: Value, database: SqlConnection) -> Any:
    """Return the cell that comes nearest to the value, which is `None` for another type."""
    ((tag, content),) = value.items()
    if tag == "NULL" or kind not in (KINDS[tag], "json"):
        return None
    match kind:
        case "text":
            return _held_text(content, database)
        case "number":
            return database.nearest_number(canonical(content))
        case "boolean":
            return content
        case "binary":
            return from_base64(content)
    try:
        return plain_json(_held_in_json(value, database, database.json_depth))
    except _TooDeepError:
        return None


def value_in(kind: str, cell: Any) -> Value | None:
    """Return what a cell stands for, or raise `BadRecordError`. A user may have put it there."""
    if cell is None:
        return None
    if kind == "number" and isinstance(cell, str | Decimal):
        return {"N": canonical(str(cell))}
    if kind == "boolean" and cell in (0, 1):
        return {"BOOL": bool(cell)}
    if not (isinstance(cell, str) and (kind == "json" or kind in _SETS)):
        return to_value(cell)
    value = to_value(JsonText(cell))
    return _as_set(_SETS[kind], value) if kind in _SETS else value


def _as_set(tag: str, array: Value) -> Value:
    """Return the set whose members the array lists, or the array if no set has just those."""
    members = [normalised(one).get("N" if tag == "NS" else "S") for one in array.get("L", ())]
    is_set = members and None not in members and len(set(members)) == len(members)
    return {tag: members} if is_set else array


def _held_text(text: str, database: SqlConnection) -> str:
    return text if database.holds_nul else text.replace("\0", "\ufffd")


def _held_in_json(value: Value, database: SqlConnection, depth: int) -> Value:
    ((tag, content),) = value.items()
    if tag == "S":
        return {"S": _held_text(content, database)}
    if tag == "N":
        return {"N": canonical(str(Context(database.json_digits).create_decimal(content)))}
    if tag in ("B", "BOOL", "NULL"):
        return value
    if depth == 0:
        raise _TooDeepError
    if tag == "M":
        pairs = ((_held_text(name, database), inner) for name, inner in content.items())
        return {"M": {name: _held_in_json(inner, database, depth - 1) for name, inner in pairs}}
    members = content if tag == "L" else [{tag[0]: member} for member in content]
    return {"L": [_held_in_json(member, database, depth - 1) for member in members]}
