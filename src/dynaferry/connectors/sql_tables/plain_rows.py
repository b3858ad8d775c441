"""The fast path from encoded items to rows. It takes those that their columns hold as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from dynaferry.connectors.sql_tables.columns import Column
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection
from dynaferry.model.codec.to_json import json_value


class _Nested(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A value that JSON holds exactly. It has the fields that `json_value` reads."""

    S: str | None = None
    N: str | None = None
    M: "dict[str, _Nested] | None" = None
    L: "list[_Nested] | None" = None
    BOOL: bool | None = None
    NULL: bool | None = None
    SS = NS = B = BS = None


def _only(tag: str, content: Any) -> Any:
    return msgspec.defstruct("Value", [("content", content)], rename={"content": tag}, gc=False)


_VALUES = {
    "text": _only("S", str),
    "number": _only("N", str),
    "boolean": _only("BOOL", bool),
    "binary": _only("B", bytes),
    "text set": _only("SS", list[str]),
    "json": _Nested,
}
_encode = msgspec.json.Encoder().encode


class PlainRows:
    """Makes the rows for one list of columns, without the key's cells and the overflow."""

    def __init__(self, columns: Sequence[Column], database: SqlConnection) -> None:
        self._database = database
        self._kinds = [None if column.key else column.kind for column in columns]
        # An item that has a value of any other kind is left to the general path.
        fields = [
            (
                f"a{n}",
                _VALUES[kind] | None if kind in _VALUES else msgspec.Raw if not kind else None,
                None,
            )
            for n, kind in enumerate(self._kinds)
        ]
        names = {f"a{n}": column.attribute for n, column in enumerate(columns)}
        try:
            item = msgspec.defstruct(
                "Item", fields, rename=names, gc=False, forbid_unknown_fields=True
            )
        except ValueError:
            # msgspec takes no name that JSON must escape, so no item takes this path.
            item = None
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(item).decode

    def rows(self, items: list[bytes], keys: list[Row]) -> list[Row | None]:
        """Return the row of each item, or `None` for one that needs the general path."""
        decoded = list(map(self._decoded, items))
        plain = [one for one in decoded if one is not None]
        if not plain:
            return [None] * len(items)
        by_column = zip(
            self._kinds, zip(*map(msgspec.structs.astuple, plain), strict=True), strict=True
        )
        cells = [self._cells(kind, values) for kind, values in by_column if kind]
        if len(plain) < len(items):
            keys = [key for key, one in zip(keys, decoded, strict=True) if one is not None]
        rows = zip(*zip(*keys, strict=True), *cells, [None] * len(plain), strict=True)
        return list(rows) if len(plain) == len(items) else [one and next(rows) for one in decoded]

    def _decoded(self, item: bytes) -> Any:
        try:
            return self._decode(item) if self._database.is_plain(item) else None
        except msgspec.ValidationError:
            return None

    def _cells(self, kind: str, values: Sequence[Any]) -> Sequence[Any]:
        match kind:
            case "json":
                return [one and json_value(one).decode() for one in values]
            case "text set":
                return [one and _encode(one.content).decode() for one in values]
            case "number":
                cell_of = self._database.plain_number
                return [one and cell_of(one.content) for one in values]
        return [one and one.content for one in values]
