"""The fast path from encoded items to rows. It takes those that their columns hold as they are."""

import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Raw

from dynaferry.connectors.sql_tables.columns import Column
from dynaferry.connectors.sql_tables.connection import Row, SqlConnection
from dynaferry.model.codec.unwrapping import unwrapped

_DEEPEST_ITEM = 32
_NUL = b"\\u0000"


def _only(tag: str, content: Any) -> Any:
    return msgspec.defstruct("Value", [("content", content)], rename={"content": tag}, gc=False)


class PlainRows:
    """Makes the rows for one list of columns, without the key's cells and the overflow."""

    def __init__(self, columns: Sequence[Column], database: SqlConnection) -> None:
        self._database = database
        self._kinds = {f"a{n}": None if one.key else one.kind for n, one in enumerate(columns)}
        self._numbers = re.compile(rb'\{"N":"(%b)"\}' % database.plain_numbers.encode())
        number = Annotated[str, msgspec.Meta(pattern=rf"\A{database.plain_numbers}\Z")]
        types = {
            "text": _only("S", str) | None,
            "number": _only("N", number) | None,
            "boolean": _only("BOOL", bool) | None,
            "binary": _only("B", bytes) | None,
            "text set": _only("SS", Raw) | None,
            "json": Raw,
            None: Raw,
        }
        # An item that has a value of any other kind is left to the general path.
        fields = [(field, types.get(kind), None) for field, kind in self._kinds.items()]
        names = {f"a{n}": column.attribute for n, column in enumerate(columns)}
        self._blank = msgspec.defstruct("Blank", fields)()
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
        decoded, left = list(map(self._decoded, items)), set[int]()
        if not self._database.holds_nul and _NUL in b"".join(items):
            left = {at for at, item in enumerate(items) if _NUL in item}
        if not all(decoded):
            left |= {at for at, one in enumerate(decoded) if one is None}
            decoded = [one or self._blank for one in decoded]
        cells = [
            self._cells(kind, list(map(attrgetter(field), decoded)), left)
            for field, kind in self._kinds.items()
            if kind
        ]
        rows = zip(*zip(*keys, strict=True), *cells, [None] * len(items), strict=True)
        return [None if at in left else row for at, row in enumerate(rows)] if left else list(rows)

    def _decoded(self, item: bytes) -> Any:
        try:
            return self._decode(item)
        except msgspec.ValidationError:
            return None

    def _cells(self, kind: str, values: Sequence[Any], left: set[int]) -> Sequence[Any]:
        """Return a column's cells, and add to `left` the places of those that are not plain."""
        match kind:
            case "json":
                if texts := self._json(list(filter(None, values))):
                    each = iter(texts)
                    return [one and next(each) for one in values]
                alone = [one and self._json([one]) for one in values]
                left.update(at for at, one in enumerate(values) if one and not alone[at])
                return [one and one[0] for one in alone]
            case "text set":
                return [one and str(one.content, "utf-8") for one in values]
            case "number":
                cell_of = self._database.plain_number
                return [one and cell_of(one.content) for one in values]
        return [one and one.content for one in values]

    def _json(self, values: list[Raw]) -> list[str] | None:
        texts, depth = unwrapped(values, self._numbers), self._database.json_depth
        if not texts or "null" in texts:
            return None
        may_be_deep = (one.count("{") + one.count("[") > depth for one in texts)
        return None if depth < _DEEPEST_ITEM and any(may_be_deep) else texts
