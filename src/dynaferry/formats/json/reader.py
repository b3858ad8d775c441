"""Reading JSON: lines, arrays, and the documents that AWS's tools write."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, islice
from typing import cast

from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.formats.batcher import JsonRecord, Run, batched, items_or_events
from dynaferry.formats.json import mongodb, node_buffers
from dynaferry.formats.json.change_records import change_record_in, table_of
from dynaferry.formats.json.constants import CONSTANTS, with_null_for
from dynaferry.formats.json.documents import several_tables
from dynaferry.formats.json.layout import lines, record_runs, runs_of_lines
from dynaferry.formats.json.records import (
    CHANGE_RECORD,
    EMR,
    MONGODB,
    PLAIN,
    TYPED,
    commonest_form,
    decode,
    parse_change_records,
    parse_records,
)
from dynaferry.formats.json.requests import request_in
from dynaferry.formats.reading import Input, metered_text
from dynaferry.formats.rejects import is_rejects_file, read_rejects
from dynaferry.model.batches import Batch, Omissions, Unparsed
from dynaferry.model.codec.known_shapes import KnownShapes
from dynaferry.model.limits import MAX_NAME_BYTES

_Runs = Iterator[Run[bytes]]

_HEAD = 1 << 16
_BUFFER_NOTE = (
    'Node\'s {"type": "Buffer", "data": […]} stays a map in plain JSON. To store it as binary, '
    'give a --transform that sets it to bytes(map(int, value["data"])).'
)


def read_json(source: Input) -> Iterator[Batch]:
    with metered_text(source, newline=None) as (text, meter):
        head = text.read(_HEAD)
        if is_rejects_file(head):
            yield from read_rejects(source, lines(head, text), meter)
            return
        runs = record_runs(source, head, text, meter)
        form = None
        if source.format.from_format not in (PLAIN, MONGODB):
            # `--table` may leave none of the records by which the form would be told.
            first = list(islice((run for run in runs if run[0]), 1 if source.table else 0))
            if commonest_form([texts[0] for texts, _, _ in first]) == CHANGE_RECORD:
                form = CHANGE_RECORD
            runs = _of_one_table(chain(first, runs), source)
        yield from _batches(source, runs, form)


def read_emr(source: Input) -> Iterator[Batch]:
    with metered_text(source, newline=None) as (text, meter):
        yield from _batches(source, runs_of_lines("", text, meter), EMR)


def _batches(source: Input, runs: _Runs, form: str | None) -> Iterator[Batch]:
    shapes = KnownShapes()

    def make(texts: Sequence[bytes]) -> Batch:
        nonlocal form
        # The form is decided once, so that a damaged item is a reject and not a plain record.
        form = form or _form(source, texts)
        if form == CHANGE_RECORD:
            return parse_change_records(texts)
        if form not in (TYPED, EMR) and node_buffers.has_buffer(b"".join(texts)):
            source.notes.append(_BUFFER_NOTE)
        if source.may_defer:
            return cast(Batch, Unparsed(records=texts, parse=partial(_parsed, form, shapes)))
        return _parsed(form, shapes, texts)

    if (null := source.format.null) in CONSTANTS:
        runs = (([with_null_for(null, one) for one in texts], at, size) for texts, at, size in runs)
    return batched(runs, make, source.name)


def _parsed(form: str, shapes: KnownShapes, texts: Sequence[bytes]) -> Batch:
    records = parse_records(texts, form, shapes)
    if form in (TYPED, EMR):
        return items_or_events(records, checked=True)
    checked = set(map(type, records)) == {bytes} or all(map(_has_valid_names, records, texts))
    return items_or_events(records, checked=checked, texts=texts if form == PLAIN else ())


def _form(source: Input, texts: Sequence[bytes]) -> str:
    given = source.format.from_format
    if given in (PLAIN, MONGODB):
        return given
    form = commonest_form(texts[:100])
    if given == TYPED:
        return form if form in (CHANGE_RECORD, EMR) else TYPED
    if form == PLAIN and (wrapper := next(filter(None, map(mongodb.wrapper_in, texts)), None)):
        raise DynaferryError(
            f"{source.name} has {wrapper}, as MongoDB's Extended JSON does. Give --from-format "
            "mongodb-json to convert such values, or --from-format json to keep them as maps."
        )
    if form == PLAIN and any(map(_is_from_dms, texts[:100])):
        raise DynaferryError(
            f"{source.name} holds the change records that AWS DMS sends to Kinesis or Kafka, "
            "which dynaferry does not replay. Give the DMS task an S3 target, and load that "
            "folder. To store each record as it is, with its metadata and with the deleted rows, "
            "give --from-format json."
        )
    return form


def _is_from_dms(text: bytes) -> bool:
    with suppress(BadRecordError):
        match decode(text) if b'"record-type"' in text else None:
            case {"metadata": {"record-type": "data" | "control", "operation": str()}}:
                return True
    return False


def _has_valid_names(record: JsonRecord | bytes, text: bytes) -> bool:
    """Return whether a plain record's names are valid. Its values were checked on conversion.

    A bad name is not rejected here, since shaping may still fix it.
    """
    if isinstance(record, bytes):
        return True
    return isinstance(record, dict) and "" not in record and len(text) <= MAX_NAME_BYTES


def _of_one_table(runs: _Runs, source: Input) -> _Runs:
    """Leave out the requests and the change records that name another table than `--table`."""
    requested: dict[str, None] = {}

    def is_wanted(text: bytes) -> bool:
        table = None
        if source.table is not None or b'"TableName"' in text:
            with suppress(BadRecordError):
                document = decode(text)
                if (request := request_in(document)) and (table := request.table):
                    requested[table] = None
                elif record := change_record_in(document):
                    table = table_of(record)
            if source.table is None and len(requested) > 1:
                raise several_tables(source.name, requested)
        return source.table is None or table in (None, source.table)

    for texts, numbers, size in runs:
        if source.table is None and b'"TableName"' not in b"".join(texts):
            yield texts, numbers, size
            continue
        wanted = list(map(is_wanted, texts))
        kept = list(compress(texts, wanted))
        if len(kept) < len(texts):
            source.omit(Omissions(rows=len(texts) - len(kept)))
        yield kept, list(compress(numbers, wanted)), sum(map(len, kept))
    if requested and source.table not in (None, *requested):
        raise several_tables(source.name, requested)
