"""The records inside one JSON object: scan output, a request, an event, or any named array."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.formats.json import workbench
from dynaferry.formats.json.change_records import change_record_in
from dynaferry.formats.json.cursor import Cursor
from dynaferry.formats.json.outline import Outline
from dynaferry.formats.json.requests import ANSWER_FIELDS, request_in
from dynaferry.formats.reading import Input, Meter
from dynaferry.model.batches import Omissions
from dynaferry.model.templates import path_of_name
from dynaferry.model.values import TAGS

# The line on which a record starts, and its text.
Texts = Iterator[tuple[int, str]]
Document = Callable[[Cursor, Input, Meter], Texts]

_SCAN_FIELDS = {"Count", "ScannedCount", "LastEvaluatedKey", "NextToken", *ANSWER_FIELDS}
_REQUEST_MAPS = ("RequestItems", "UnprocessedItems")
_RECORDS_FIELDS = {"Records", "NextShardIterator", "MillisBehindLatest", *ANSWER_FIELDS}


def known_document(outline: Outline) -> Document | None:
    """Return the function that reads this document, if it is one that AWS's tools write."""
    fields = outline.fields
    if _is_scan_output(outline):
        return _scan_output
    if _is_request_map(fields):
        return partial(_requests, wrapped=False)
    if any(_is_request_map(fields.get(name)) for name in _REQUEST_MAPS):
        return partial(_requests, wrapped=True)
    if list(fields)[:2] == ["ModelName", "ModelMetadata"] or (
        list(fields)[:1] == ["DataModel"] and isinstance(fields["DataModel"], list)
    ):
        return lambda cursor, source, _: workbench.items(cursor, source)
    return None


def known_array(outline: Outline) -> str | None:
    """Name the field that holds the entries of a transaction, or the change records of an event."""
    fields = outline.fields
    for name, is_known in (
        ("TransactItems", request_in),
        ("Records", change_record_in),
        ("records", change_record_in),
    ):
        if isinstance(fields.get(name), list) and any(map(is_known, fields[name])):
            return name
    return "Records" if fields.get("Records") == [] and fields.keys() <= _RECORDS_FIELDS else None


def elements(cursor: Cursor) -> Texts:
    for _ in cursor.elements():
        yield cursor.line, cursor.text()


def array_at(cursor: Cursor, source: Input, meter: Meter, path: Sequence[str]) -> Texts:
    """Yield the elements of the array at this path in each object. Note the fields beside it."""

    def inside(depth: int) -> Texts:
        if cursor.peek() != ("[" if depth == len(path) else "{"):
            raise missing()
        if depth == len(path):
            yield from elements(cursor)
            return
        found = False
        for name in cursor.members():
            if name == path[depth]:
                found = True
                yield from inside(depth + 1)
            else:
                source.omit(Omissions(columns=frozenset({".".join([*path[:depth], name])})))
                _skip(cursor, meter)
        if not found:
            raise missing()

    def missing() -> DynaferryError:
        advice = "Correct --array, or leave it out." if source.format.array else "Fix the file."
        return DynaferryError(
            f"{source.name}, line {line}, is not an object with an array at "
            f"{quoted(dotted(path))}. {advice}"
        )

    while cursor.peek():
        line = cursor.line
        yield from inside(0)


def dotted(path: Sequence[str]) -> str:
    return ".".join(map(path_of_name, path))


def several_tables(name: str, tables: Collection[str]) -> DynaferryError:
    return DynaferryError(
        f"{name} has requests for the tables {', '.join(map(quoted, tables))}. Choose one "
        "with --table."
    )


def _skip(cursor: Cursor, meter: Meter) -> None:
    """Skip the next value. An array is skipped by element, since it may be larger than memory."""
    for _ in cursor.elements() if cursor.peek() == "[" else [None]:
        cursor.text()
        meter.take()


def _is_scan_output(outline: Outline) -> bool:
    others = outline.fields.keys() - {"Items"}
    if not others <= _SCAN_FIELDS:
        return False
    match outline.fields.get("Items"):
        case []:
            return True
        case [dict(item)]:
            first = next(iter(item.values()), None)
            is_typed = isinstance(first, dict) and not TAGS.isdisjoint(first)
            # A plain record, such as an order, may well have `Items` and a `Count`.
            return is_typed or outline.too_long or bool(others - {"Count"})
    return False


def _scan_output(cursor: Cursor, source: Input, meter: Meter) -> Texts:
    more = False
    while cursor.peek():
        fields = {}
        for name in cursor.members():
            if name == "Items":
                yield from elements(cursor)
            elif name in _SCAN_FIELDS:
                fields[name] = cursor.value()
            else:
                raise DynaferryError(
                    f"{source.name} starts like the output of `aws dynamodb scan`, but also has "
                    f"{quoted(name)}. To read only its items, give --array Items."
                )
        more = bool(fields.get("LastEvaluatedKey") or fields.get("NextToken"))
        count = fields.get("Count")
        # A filter left some items out.
        source.partial |= count is not None and count != fields.get("ScannedCount", count)
    if more:
        source.partial = True
        source.notes.append(f"{source.name} is one page of a longer scan.")


def _is_request_map(fields: Any) -> bool:
    if not isinstance(fields, dict):
        return False
    match next((requests for requests in fields.values() if requests != []), None):
        case [{"PutRequest": _} | {"DeleteRequest": _}]:
            return True
    return False


def _requests(cursor: Cursor, source: Input, meter: Meter, wrapped: bool) -> Texts:
    tables: dict[str, None] = {}
    while cursor.peek():
        for outer in cursor.members() if wrapped else _REQUEST_MAPS[:1]:
            if outer not in _REQUEST_MAPS:
                cursor.text()
                continue
            for table in cursor.members():
                tables[table] = None
                if source.table is None and len(tables) > 1:
                    raise several_tables(source.name, tables)
                for record in elements(cursor):
                    if source.table in (None, table):
                        yield record
                    else:
                        source.omit(Omissions(rows=1))
                        meter.take()
    if source.table is not None and source.table not in tables:
        raise several_tables(source.name, tables)
