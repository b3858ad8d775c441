"""Where the records of a JSON file are: on its lines, in its arrays, or inside one object."""

import io
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, TextIO

from dynaferry.aws.definitions import table_in
from dynaferry.aws.storage.compression import split_compression
from dynaferry.base.catalog import FORMATS
from dynaferry.base.errors import DynaferryError
from dynaferry.formats.batcher import Run, runs_of_records
from dynaferry.formats.json.cursor import Cursor
from dynaferry.formats.json.documents import (
    Texts,
    array_at,
    dotted,
    elements,
    known_array,
    known_document,
)
from dynaferry.formats.json.outline import Outline, outline_of
from dynaferry.formats.json.records import PLAIN, form_of
from dynaferry.formats.reading import Input, Meter, empty_input, wrong_encoding
from dynaferry.model.templates import parse_path
from dynaferry.model.values import looks_typed

_LONG_LINE = 1 << 15
_BLOCK = 1 << 16
_PADDING = " \t\r\n\ufeff"


def record_runs(source: Input, head: str, text: TextIO, meter: Meter) -> Iterator[Run[bytes]]:
    """Give the text of each record, as UTF-8."""
    found = _record_texts(source, head, text, meter)
    if isinstance(found, str):
        return runs_of_lines(found, text, meter)
    return runs_of_records(((line, record.encode()) for line, record in found), meter)


def _record_texts(source: Input, head: str, text: TextIO, meter: Meter) -> Texts | str:
    """Give the records. If each is a line, return all the text that has been read instead."""
    if "\0" in head[:4]:
        raise wrong_encoding(source)
    if source.format.array is not None and head.strip():
        path = parse_path(source.format.array)
        return array_at(Cursor(source.name, head, text), source, meter, path)
    if head.lstrip().startswith("["):
        return _values(Cursor(source.name, head, text), source)
    outline = outline_of(head, text, lambda seen: known_document(seen) or _array_of(source, seen))
    cursor = Cursor(source.name, outline.head, text)
    if document := known_document(outline):
        return document(cursor, source, meter)
    if name := _array_of(source, outline):
        return array_at(cursor, source, meter, [name])
    if outline.alone and not _is_said_to_be_a_record(source, outline):
        _refuse_other_documents(source, outline)
    if outline.is_line or (outline.broken and _has_lines(outline.head.lstrip())):
        return outline.head
    return _values(cursor, source)


def lines(head: str, text: TextIO) -> Texts:
    each = chain(io.StringIO(head + text.readline()), text)
    return filter(itemgetter(1), enumerate(map(str.strip, each, repeat(_PADDING)), 1))


def runs_of_lines(head: str, text: TextIO, meter: Meter) -> Iterator[Run[bytes]]:
    """Give what `lines` gives, encoded, and a block at a time."""
    first = 1
    for block in chain([head], iter(partial(text.read, _BLOCK), "")):
        each = (block + text.readline()).removesuffix("\n").split("\n")
        records = list(map(str.encode, map(str.strip, each, repeat(_PADDING))))
        numbers: Sequence[int] = range(first, first + len(records))
        if not all(records):
            numbers, records = list(compress(numbers, records)), list(filter(None, records))
        yield records, numbers, meter.take()
        first += len(each)


def _array_of(source: Input, outline: Outline) -> str | None:
    return None if source.format.from_format == PLAIN else known_array(outline)


def _has_lines(start: str) -> bool:
    """Return whether a file whose first record is broken has one on each line, and no array."""
    first_line = start.partition("\n")[0].rstrip()
    if first_line.endswith("[") and re.search(r"(?m)^\{.*\},\s*$", start):
        return False
    # The end of a long line may not have been read.
    whole = first_line.endswith("}") or len(first_line) > _LONG_LINE
    return whole or bool(re.search(r"\n\{.", start))


def _values(cursor: Cursor, source: Input) -> Texts:
    """Yield the records of arrays, and the records that share lines or span several."""
    if not cursor.peek():
        raise empty_input(source)
    while start := cursor.peek():
        if start == "[":
            yield from elements(cursor)
        else:
            yield cursor.line, cursor.text()


def _is_said_to_be_a_record(source: Input, outline: Outline) -> bool:
    is_jsonl = split_compression(source.name)[0].lower().endswith(FORMATS["jsonl"].endings)
    return (
        source.format.from_format is not None
        or (is_jsonl and outline.is_line)
        or _has_expected(source, outline.fields)
        or form_of(outline.fields) != PLAIN
    )


def _has_expected(source: Input, record: dict[str, Any]) -> bool:
    expected = source.expected | {name.partition(".")[0] for name in source.expected}
    return not expected.isdisjoint(map(str.casefold, record))


def _refuse_other_documents(source: Input, outline: Outline) -> None:
    if table_in(outline.fields):
        raise DynaferryError(
            f"{source.name} is a table's definition, and holds no items. Name only the data as "
            f"the source, and give --create --like {shlex.quote(source.name)}."
        )
    arrays = dict(_arrays_of_objects(outline.fields, ()))
    likely = [
        path
        for path, first in arrays.items()
        if _has_expected(source, first) or looks_typed(first.get("Item", first))
    ]
    if paths := likely or list(arrays):
        options = " or ".join(f"--array {shlex.quote(dotted(path))}" for path in paths)
        raise DynaferryError(
            f"{source.name} is one object round an array of objects. Give {options} if those are "
            "the records, or --from-format json if the whole object is one."
        )


def _arrays_of_objects(
    fields: dict[str, Any], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Yield the path and the first element of each array of objects."""
    for name, value in fields.items():
        match value:
            case [dict(first), *_]:
                yield (*path, name), first
            case dict():
                yield from _arrays_of_objects(value, (*path, name))
