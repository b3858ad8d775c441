"""Finding the target key of a rejected record."""

import csv
from dataclasses import replace
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.formats.rejects import EMBULK
from dynaferry.model.batches import ChangeEvent, Unreadable, row_cells
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.limits import check_values
from dynaferry.model.shaper import Cells, Shaper, without_empty
from dynaferry.model.templates import parse_path
from dynaferry.model.values import item_from_plain


class KeyFinder:
    """Shapes only the cells that make up the key, so that a fault in another does not hide it.

    A wrong guess is harmless: the fixed record then has another key, about which nothing is known.
    """

    def __init__(self, shape: Shape, keys: KeySchema) -> None:
        self._keys = keys
        sets = {path: text for path, text in shape.set.items() if parse_path(path)[0] in keys.names}
        self._shaper = Shaper(replace(shape, set=sets, select=(), drop=()), KeySchema(keys.primary))
        self._columns = {
            column for name in keys.names for column in self._shaper.columns_behind(name)
        }

    def key_of(self, record: Any, columns: tuple[str, ...] | None) -> Key | None:
        """Return the record's key, or `None` if it cannot be read. `columns` are its batch's."""
        if self._shaper.transform:
            return None
        try:
            cells = self._key_cells(record, columns)
            check_values(without_empty(cells))
            (item,) = self._shaper.items(cells, tabular=columns is not None)
            key = self._keys.key(item)
            # Half of a surrogate pair is no key, and could not be stored.
            "".join(key).encode()
        except (BadRecordError, ValueError, csv.Error):
            return None
        return key

    def _key_cells(self, record: Any, columns: tuple[str, ...] | None) -> Cells:
        match record:
            case list():
                return self._needed(row_cells(columns or (), record))
            case ChangeEvent():
                return self._needed(record.new or record.keys)
            case Unreadable():
                return self._from_unreadable(record.form.removeprefix(EMBULK), record.content)
        return self._needed(record)

    def _from_unreadable(self, form: str, content: Any) -> Cells:
        match form, content:
            case "cells", {"columns": names, "cells": cells}:
                return self._from_row(names, cells)
            case "csv", {"columns": names, "text": text, "delimiter": mark} if len(mark) == 1:
                return self._from_row(names, next(csv.reader([text], delimiter=mark), []))
            case "row", dict():
                return self._from_row(list(content), list(content.values()))
            case "json", _:
                return item_from_plain(self._needed(content))
        return self._needed(content)

    def _from_row(self, names: list[str], cells: list[str]) -> Cells:
        width = min(len(names), len(cells))
        return self._needed(row_cells(tuple(names[:width]), cells[:width]))

    def _needed(self, content: Any) -> dict[str, Any]:
        from dynaferry.formats.json.records import decode

        document = decode(content) if isinstance(content, bytes) else content
        if not isinstance(document, dict):
            return {}
        if list(document) == ["Item"] and "Item" not in self._columns:
            return self._needed(document["Item"])
        return {name: value for name, value in document.items() if name in self._columns}
