"""The rejects file, which has one JSON object for each bad record.

Once its records are fixed, the file can be loaded as a source.
"""

import csv
import hashlib
import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple, cast

import msgspec

from dynaferry.aws.storage.base import Store
from dynaferry.aws.storage.compression import decompressed
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.errors import BadRecordError, DynaferryError
from dynaferry.formats.batcher import batched, items_or_events, runs_of_records
from dynaferry.formats.csv.console import CONSOLE_ROW, ConsoleColumns
from dynaferry.formats.csv.dialect import Dialect, plain_cells
from dynaferry.formats.csv.rows import fitted
from dynaferry.formats.json.constants import with_null_for
from dynaferry.formats.partitions import with_partition
from dynaferry.formats.reading import Input, Meter
from dynaferry.formats.tabular.headers import Header
from dynaferry.model.batches import (
    Batch,
    TextColumns,
    Unreadable,
    row_cells,
)
from dynaferry.model.keys import Key
from dynaferry.model.limits import check_values
from dynaferry.model.rejects import History, Replaced
from dynaferry.model.shaper import Cells, SqlRow, without_empty

VERSION = 2
# This prefixes the form of a record that has not yet taken the column types of an Embulk job's
# parser.
EMBULK = "embulk-"
# This is the form of an item that an edit or an undo left as it was.
_IN_PLACE = "in-place"
_EMPTY = "it has no attributes"
_ORIGIN_FIELDS = ("job", "file", "line", "reason")


# A converter gives a record the column types of an Embulk job.
Converter = Callable[[Cells], Cells | Unreadable]


class _Reject(msgspec.Struct, omit_defaults=True):
    dynaferry_reject: int
    file: str
    line: int | None
    reason: str
    form: str
    record: msgspec.Raw
    # These fields are those of `History`. `RejectLog` writes `replaced`, because it changes as the
    # job goes on.
    key: Key | None = None
    types: dict[str, str] = {}
    masked: tuple[str, ...] = ()
    replaced: Replaced = None
    partition: dict[str, str] = {}


def reject_text(
    batch: Batch,
    record: Any,
    index: int,
    reason: str,
    key: Key | None,
    types: Mapping[str, str],
    masked: Sequence[str] = (),
    in_place: bool = False,
) -> bytes:
    if isinstance(record, Unreadable):
        form, content = record.form, record.content
    else:
        form, content = batch.original(record, index)
    if isinstance(content, bytes):
        content = _embedded(content)
    try:
        text = msgspec.json.encode(content, enc_hook=repr)
    except (ValueError, TypeError, RecursionError):
        text = msgspec.json.encode(ascii(content))
    reject = _Reject(
        dynaferry_reject=VERSION,
        file=_storable(batch.origin),
        line=batch.lines[index] if batch.lines else None,
        reason=_storable(reason),
        form=_IN_PLACE if in_place else form,
        record=msgspec.Raw(text),
        key=key,
        types={_storable(column): kind for column, kind in types.items()},
        masked=tuple(map(_storable, masked)),
        partition={_storable(name): _storable(text) for name, text in batch.partition.items()},
    )
    return msgspec.json.encode(reject)


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _embedded(text: bytes) -> msgspec.Raw | str:
    """Return valid JSON on one line with every digit kept, and anything else as a string."""
    try:
        return msgspec.Raw(msgspec.json.format(text, indent=-1))
    except (msgspec.DecodeError, RecursionError):
        return text.decode(errors="backslashreplace")


def is_rejects_file(head: str) -> bool:
    return bool(re.match(r'\s*\{[^\n]*?(?<!\\)"dynaferry_reject"\s*:', head))


def starts_as_rejects(stream: BinaryIO) -> bool:
    head = cast(io.BufferedReader, stream).peek(1024)
    return is_rejects_file(head.decode("utf-8-sig", errors="ignore"))


def is_rejects_path(path: str, store: Store = LocalStore()) -> bool:
    """Return whether the path is a regular file that holds rejects."""
    try:
        file = store.find(path)
        if file is None or file.size is None:
            return False
        with store.open(file) as raw, decompressed(raw, path) as stream:
            return starts_as_rejects(stream)
    except OSError:
        return False


def digest_of_origins(stream: BinaryIO) -> str:
    """Return a digest of where a file's rejects came from, which fixing them does not change."""
    digest = hashlib.sha256()
    for line in stream:
        with suppress(msgspec.DecodeError):
            reject = msgspec.json.decode(line.removeprefix(BOM_UTF8), type=dict[str, msgspec.Raw])
            digest.update(b"".join(reject.get(name, b"") for name in _ORIGIN_FIELDS))
    return digest.hexdigest()


class _LoadedReject(NamedTuple):
    record: Any
    columns: tuple[str, ...] | None = None
    is_text: bool = False
    history: History = History()
    partition: Mapping[str, str] = {}


def read_rejects(
    source: Input, lines: Iterator[tuple[int, str]], meter: Meter, convert: Converter | None = None
) -> Iterator[Batch]:
    source.is_rejects = True
    numbered = ((number, _load_reject(source, number, text, convert)) for number, text in lines)
    for _, alike in groupby(numbered, lambda pair: _kind_of(pair[1])):
        for batch in batched(runs_of_records(alike, meter), _batch_of, source.name):
            # Records of another kind may follow.
            batch.last = False
            yield batch


def _kind_of(loaded: _LoadedReject) -> object:
    return loaded.columns, loaded.is_text, loaded.partition


def _batch_of(alike: Sequence[_LoadedReject]) -> Batch:
    make = TextColumns.of if alike[0].is_text else items_or_events
    batch = make([loaded.record for loaded in alike], columns=alike[0].columns)
    batch.histories = [loaded.history for loaded in alike]
    return with_partition(batch, alike[0].partition)


def _load_reject(source: Input, number: int, text: str, convert: Converter | None) -> _LoadedReject:
    try:
        reject = msgspec.json.decode(text, type=_Reject)
        if reject.dynaferry_reject > VERSION:
            raise DynaferryError(
                f"{source.name} was written by a newer dynaferry. Upgrade to read it."
            )
        if reject.form == _IN_PLACE:
            raise DynaferryError(
                f"{source.name} lists items that a job left as they were. Loading it would put "
                "old versions over newer ones. Use `dynaferry update` with --where for them."
            )
        loaded = _record(reject.form.removeprefix(EMBULK), bytes(reject.record), source)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DynaferryError(
            f"{source.name}, line {number}, is no longer a reject ({error}). Change only what is "
            "in its 'record'."
        ) from None
    if reject.form.startswith(EMBULK):
        loaded = _converted(loaded, reject, convert)
    types = reject.types if reject.dynaferry_reject > 1 else None
    loaded = loaded._replace(partition=reject.partition)
    return loaded._replace(history=History(reject.key, reject.replaced, types, reject.masked))


def _converted(loaded: _LoadedReject, reject: _Reject, convert: Converter | None) -> _LoadedReject:
    record = loaded.record
    if isinstance(record, Unreadable):
        return _LoadedReject(Unreadable(record.reason, reject.form, bytes(reject.record)))
    if convert is None:
        reason = (
            "it needs the column types of its Embulk job; load it with `dynaferry run JOB FILE`"
        )
        return _LoadedReject(Unreadable(reason, reject.form, bytes(reject.record)))
    typed = convert(row_cells(loaded.columns, record) if loaded.columns else record)
    return _LoadedReject(typed, tuple(typed.content if isinstance(typed, Unreadable) else typed))


class _Cells(msgspec.Struct):
    columns: tuple[str, ...]
    cells: list[str] = []
    text: str | None = None
    delimiter: str = ","
    spaced: bool = False
    counts_rows: bool = False
    console: bool = False


def _record(form: str, raw: bytes, source: Input) -> _LoadedReject:
    if form in ("row", CONSOLE_ROW):
        # Someone who fixes "12x" may well type 12 without quotes, or null for an empty cell.
        row = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
        texts = [bytes(cell).decode() for cell in row.values()]
        cells = [
            msgspec.json.decode(t) if t.startswith('"') else "" if t == "null" else t for t in texts
        ]
        cells = ["" if cell == source.format.null else cell for cell in cells]
        return _text_row(cells or Unreadable(_EMPTY, form, raw), tuple(row), form == CONSOLE_ROW)
    if form in ("typed-row", "sql-row"):
        typed = msgspec.json.decode(raw, type=dict[str, Any])
        if source.format.null is not None:
            nulls = [{tag: source.format.null} for tag in ("S", "ERROR")]
            typed = {name: None if value in nulls else value for name, value in typed.items()}
        try:
            check_values(without_empty(typed))
        except BadRecordError as error:
            return _LoadedReject(Unreadable(str(error), form, raw), tuple(typed))
        return _LoadedReject(SqlRow(typed) if form == "sql-row" else typed, tuple(typed))
    if form in ("cells", "csv"):
        return _cells(form, raw, source)
    if raw.startswith(b'"'):
        raw = msgspec.json.decode(raw, type=str).encode()
    if form == "ion":
        from dynaferry.formats.ion.reader import parse_line

        return _LoadedReject(parse_line(raw))
    from dynaferry.formats.json.records import parse_record

    return _LoadedReject(parse_record(with_null_for(source.format.null, raw), form))


def _cells(form: str, raw: bytes, source: Input) -> _LoadedReject:
    given = msgspec.json.decode(raw, type=_Cells)
    columns = tuple(filter(None, given.columns))
    cells = ["" if cell == source.format.null else cell for cell in given.cells]
    if given.text is not None:
        dialect = Dialect.of(source.format, given.delimiter, given.spaced)
        try:
            cells = plain_cells(next(dialect.reader([given.text])), source)
        except (csv.Error, TypeError) as error:
            reason = f"its quotes are still wrong ({error})"
            return _LoadedReject(Unreadable(reason, form, raw), columns, is_text=True)
    first = Header(given.columns, 0, given.counts_rows).first_cell(cells)
    record = fitted(cells[first:], given.columns[first:])
    if not record:
        return _LoadedReject(Unreadable(_EMPTY, form, raw), columns, is_text=True)
    return _text_row(record, columns, given.console)


def _text_row(row: list[str] | Unreadable, columns: tuple[str, ...], typed: bool) -> _LoadedReject:
    if not (typed and columns):
        return _LoadedReject(row, columns, is_text=True)
    console = ConsoleColumns(columns)
    return _LoadedReject(console.record(row), console.attributes)
