"""Laying out items as rows and columns for people to read, in CSV and Excel."""

from itertools import chain, repeat
from typing import Any

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.formats.writing import Blocks, Output, in_column_order
from dynaferry.model.casts import text_of
from dynaferry.model.codec.attributes import raw_attributes
from dynaferry.model.codec.numbers import has_non_plain_number
from dynaferry.model.codec.to_json import TextValue, json_value, text_values
from dynaferry.model.values import Value

_ABSENT = TextValue()


def all_columns(blocks: Blocks, output: Output, most: int) -> list[str]:
    names: dict[str, Any] = {}
    for item in map(raw_attributes, chain.from_iterable(blocks())):
        names |= item
        if len(names) > most:
            raise DynaferryError(
                f"{output.name} would have over {most:,} columns, which is the limit. Use "
                "--select, or .jsonl."
            )
    output.note(
        f"{output.name} is for reading: it does not keep types. For a backup, use .jsonl or a "
        "folder."
    )
    if names:
        return in_column_order(names, output.leading)
    # With no item to say whether `a.b` is a name or a path, it is taken for a path into `a`.
    leading = output.leading
    return [name for name in leading if "." not in name or name.partition(".")[0] not in leading]


def cell_text(value: Value | None) -> str:
    return "" if value is None or "NULL" in value else text_of(value)


def cell_texts(items: list[bytes], names: list[str]) -> list[list[str]]:
    """Return a column for each name, which holds the `cell_text` of every item."""
    if has_non_plain_number(b"".join(items)):
        decoded = list(map(msgspec.json.decode, items))
        return [[cell_text(item.get(name)) for item in decoded] for name in names]
    rows = list(map(text_values, items))
    columns = (map(dict.get, rows, repeat(name), repeat(_ABSENT)) for name in names)
    return [[value.S or value.N or _text(value) for value in column] for column in columns]


def _text(value: TextValue) -> str:
    if value is _ABSENT or value.S is not None:
        return ""
    if value.B is not None:
        return value.B
    text = json_value(value).decode()
    return "" if text == "null" else text
