"""Embulk's parsers. Its CSV parser has escapes, and tells `""` from an empty cell."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec

from dynaferry.aws.storage.compression import decompressed
from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Format
from dynaferry.commands.embulk.charsets import codec_of
from dynaferry.commands.embulk.job_file import choice, plugin_type, section
from dynaferry.commands.embulk.lines import LineSplitter, ltsv_splitter, regex_splitter
from dynaferry.commands.embulk.problems import reporting_errors
from dynaferry.commands.embulk.rows import typed_row
from dynaferry.commands.embulk.values import DEFAULT_FORMAT, Column, converter
from dynaferry.formats.batcher import batched, runs_of_records
from dynaferry.formats.json.reader import read_json
from dynaferry.formats.reading import Input, empty_input, metered_text
from dynaferry.formats.rejects import EMBULK, read_rejects
from dynaferry.formats.tabular.totals import Totals
from dynaferry.model.batches import Batch, Items, Omissions, Unreadable
from dynaferry.model.casts import text_of
from dynaferry.model.shaper import Cells
from dynaferry.model.values import Value

# A row is its list of cells, or its text if it is malformed.
_Row = list[str | None] | str

_ESCAPED_QUOTES = "ACCEPT_ONLY_RFC4180_ESCAPED"
_STRAY_QUOTES = "ACCEPT_STRAY_QUOTES_ASSUMING_NO_DELIMITERS_IN_FIELDS"
_TAGS = {"boolean": "BOOL", "long": "N", "double": "N", "string": "S", "timestamp": "S"}


class _Common(msgspec.Struct, kw_only=True):
    type: str
    charset: str = "utf-8"
    newline: str = "CRLF"
    columns: list[Any] = []
    default_timezone: str = "UTC"
    default_timestamp_format: str = DEFAULT_FORMAT
    stop_on_invalid_record: bool = False


class _Csv(_Common, kw_only=True):
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = "\\"
    null_string: str | None = None
    header_line: bool = False
    skip_header_lines: int = 0
    trim_if_not_quoted: bool = False
    allow_extra_columns: bool = False
    allow_optional_columns: bool = False
    comment_line_marker: str | None = None
    max_quoted_size_limit: int = 0
    quotes_in_quoted_fields: str = _ESCAPED_QUOTES


class _Jsonl(_Common, kw_only=True):
    default_typecast: bool = True


class _JsonlColumn(Column):
    typecast: bool | None = None


class _Regex(_Common, kw_only=True):
    regex: str
    skip_if_unmatch: bool = False


class _RegexColumn(Column):
    regex_name: str | None = None


class _Ltsv(_Common, kw_only=True):
    columns: list[Any] = msgspec.field(name="schema")
    delimiter: str = "\t"
    label_delimiter: str = ":"
    null_value_pattern: str | None = None
    null_empty_string: bool = False


class _LtsvColumn(Column):
    format: str | None = msgspec.field(name="time_format", default=None)


# Each parser has a class for its options, and one for the options of its columns.
PARSERS: dict[str, tuple[type[_Common], type[Column]]] = {
    "csv": (_Csv, Column),
    "json": (_Common, Column),
    "jsonl": (_Jsonl, _JsonlColumn),
    "ltsv": (_Ltsv, _LtsvColumn),
    "regex": (_Regex, _RegexColumn),
}


class Parser:
    """A reader that follows the `parser:` of a job file."""

    def __init__(self, given: Any, is_override: bool = False) -> None:
        """Check the parser's options.

        `is_override` says that the files were given as SOURCE, so the job may not be written for
        them.
        """
        self._is_override = is_override
        kind = plugin_type(given, PARSERS, "The parser")
        options_class, column_class = PARSERS[kind]
        self.options = options = section(options_class, given, "parser")
        with reporting_errors():
            self._codec = codec_of(options.charset)
        self.columns: list[Column] = []
        self._converters: dict[str, Callable[[Value], Value]] = {}
        for entry in options.columns:
            with reporting_errors():
                column = section(column_class, entry, "columns")
                self._converters[column.name] = self._converter(column)
                self.columns.append(column)
        if len(self._converters) != len(self.columns) or (kind != "json" and not options.columns):
            raise DynaferryError("In `parser`, `columns` must list the columns, each name once.")
        if isinstance(options, _Csv):
            # To Embulk, only `null` turns quoting off.
            options.quote = '"' if options.quote == "" else options.quote
            quotes = (_ESCAPED_QUOTES, _STRAY_QUOTES)
            choice(options.quotes_in_quoted_fields, quotes, "`quotes_in_quoted_fields`")
            if options.trim_if_not_quoted and options.quotes_in_quoted_fields == _STRAY_QUOTES:
                raise DynaferryError(
                    "In `parser`, stray quotes cannot be accepted with `trim_if_not_quoted`. "
                    "Choose one."
                )
        if isinstance(options, _Csv) and (
            not options.delimiter or max(len(options.quote or ""), len(options.escape or "")) > 1
        ):
            raise DynaferryError(
                "In `parser`, `delimiter` must not be empty, and `quote` and `escape` are one "
                "character."
            )
        self._names = tuple(self._converters)
        self._split_line = _line_splitter(options, self.columns)

    def _converter(self, column: Column) -> Callable[[Value], Value]:
        options = self.options
        convert = converter(
            column,
            options.default_timestamp_format,
            options.default_timezone,
            or_iso=isinstance(options, _Ltsv) and not column.format,
        )
        casts = getattr(column, "typecast", None)
        if casts is None:
            casts = getattr(options, "default_typecast", True)

        def without_cast(value: Value) -> Value:
            if column.type == "json":
                return value
            if _TAGS[column.type] not in value:
                raise BadRecordError(
                    f"{quoted(text_of(value))} is not a {column.type}, and `typecast` is off"
                )
            return convert(value)

        return convert if casts else without_cast

    def __call__(self, source: Input) -> Iterator[Batch]:
        try:
            yield from self._batches(source)
        except DynaferryError as error:
            if not isinstance(error.__context__, UnicodeError):
                raise
            raise DynaferryError(
                f"{source.name} is not {self.options.charset} text. Name its encoding with "
                "`charset` in `parser`, such as Windows-31J or windows-1252."
            ) from None

    def _batches(self, source: Input) -> Iterator[Batch]:
        with decompressed(source.stream, source.name) as stream:
            source = replace(
                source,
                stream=stream,
                # A SOURCE may be a backup, which is DynamoDB JSON.
                format=Format(
                    from_format=None if self._is_override else "json", encoding=self._codec
                ),
            )
            if isinstance(self.options, _Csv):
                yield from self._csv(source, self.options)
            elif self._split_line:
                yield from self._log(source, self._split_line)
            else:
                yield from self._json(source)

    def read_rejects_file(self, source: Input) -> Iterator[Batch]:
        """Read a rejects file that this job wrote."""
        with decompressed(source.stream, source.name) as stream:
            source.stream, source.format = stream, Format()
            with metered_text(source, newline=None) as (text, meter):
                lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
                yield from read_rejects(source, lines, meter, self._typed)

    def _typed(self, cells: Cells) -> Cells | Unreadable:
        return typed_row(cells, self._converters)

    def _json(self, source: Input) -> Iterator[Batch]:
        for batch in read_json(source):
            if self._names and isinstance(batch, Items):
                records = [
                    replace(record, form=EMBULK + record.form)
                    if isinstance(record, Unreadable)
                    else self._typed(record)
                    for record in batch.in_order()
                ]
                batch = Items.of(
                    records,
                    columns=self._names,
                    origin=batch.origin,
                    lines=batch.lines,
                    last=batch.last,
                )
            yield batch

    def _log(self, source: Input, split: LineSplitter) -> Iterator[Batch]:
        def records(text: Iterator[str]) -> Iterator[tuple[int, Cells | Unreadable]]:
            for number, line in enumerate((line.rstrip("\n") for line in text), 1):
                if not line.strip():
                    continue
                cells = split(line)
                if cells is not None:
                    yield number, self._typed(_as_values(cells.items()))
                elif isinstance(self.options, _Regex) and self.options.skip_if_unmatch:
                    # The meter is reset, as a run of skipped lines may be longer than a record may.
                    meter.take()
                    source.omit(Omissions(rows=1))
                else:
                    reason = f"the line does not fit the `{self.options.type}` parser"
                    content = {"columns": self._names, "cells": [line]}
                    yield number, Unreadable(reason, EMBULK + "cells", content)

        with metered_text(source, newline=None) as (text, meter):
            make = partial(Items.of, columns=self._names)
            yield from batched(runs_of_records(records(text), meter), make, source.name)

    def _csv(self, source: Input, options: _Csv) -> Iterator[Batch]:
        totals = Totals()

        def make(rows: Sequence[_Row]) -> Batch:
            totals.add_rows([cell or "" for cell in row] for row in rows if isinstance(row, list))
            return Items.of([self._row(row, options) for row in rows], columns=self._names)

        def is_total(row: _Row) -> bool:
            return isinstance(row, list) and totals.is_total([cell or "" for cell in row])

        with metered_text(source, newline=None) as (text, meter):
            lines: Iterator[str] = text
            if self._is_override and (first := text.readline()):
                self._check_header(first, options, source)
                lines = chain([first], text)
            rows = _rows(lines, options, source)
            filled = (
                (line, row) for line, row in rows if any(cell and cell.strip() for cell in row)
            )
            yield from batched(runs_of_records(filled, meter), make, source.name, is_total)

    def _check_header(self, line: str, options: _Csv, source: Input) -> None:
        """Refuse a header that the job does not expect, as the parser reads cells by position."""
        cells = [
            cell.strip().strip(options.quote or "").casefold()
            for cell in line.split(options.delimiter)
        ]
        names = [name.casefold() for name in self._names]
        if options.skip_header_lines or options.header_line:
            moved = any(cell in names and names.index(cell) != at for at, cell in enumerate(cells))
            fault = "has its columns in another order than the job's `columns`" if moved else None
        else:
            is_header = set(names) <= set(cells)
            fault = "has a header, and the job has no `skip_header_lines`" if is_header else None
        if fault:
            raise DynaferryError(
                f"{source.name} {fault}. Give --from-format csv to go by the names in its header."
            )

    def _row(self, cells: _Row, options: _Csv) -> Cells | Unreadable:
        if isinstance(cells, str):
            content = {"columns": self._names, "delimiter": options.delimiter, "text": cells}
            return Unreadable("text follows a closing quote", EMBULK + "csv", content)
        short = len(cells) < len(self._names) and not options.allow_optional_columns
        if short or (any(cells[len(self._names) :]) and not options.allow_extra_columns):
            reason = (
                f"the row has {len(cells)} cells and the job lists {len(self._names)} columns; "
                f"check `delimiter`, or set `allow_{'optional' if short else 'extra'}_columns`"
            )
            return Unreadable(
                reason,
                EMBULK + "cells",
                {"columns": self._names, "cells": [cell or "" for cell in cells]},
            )
        return self._typed(_as_values(zip(self._names, cells, strict=False)))


def _as_values(cells: Iterable[tuple[str, str | None]]) -> Cells:
    return {name: None if cell is None else {"S": cell} for name, cell in cells}


def _line_splitter(options: _Common, columns: Sequence[Column]) -> LineSplitter | None:
    if isinstance(options, _Regex):
        groups = {c.name: getattr(c, "regex_name", None) or c.name for c in columns}
        return regex_splitter(options.regex, groups)
    if isinstance(options, _Ltsv):
        return ltsv_splitter(
            options.delimiter,
            options.label_delimiter,
            options.null_value_pattern,
            options.null_empty_string,
        )
    return None


def _rows(text: Iterator[str], options: _Csv, source: Input) -> Iterator[tuple[int, _Row]]:
    """Yield each row with the number of its first line."""
    lines, headers = enumerate(text, 1), max(options.skip_header_lines, options.header_line)
    if headers > 0 and not sum(1 for _ in islice(lines, headers)):
        raise empty_input(source)
    split = _splitter(options)
    for number, line in lines:
        if not (options.comment_line_marker and line.startswith(options.comment_line_marker)):
            try:
                yield number, split(line, lambda: next(lines)[1])
            except StopIteration:
                raise DynaferryError(
                    f"{source.name}, line {number}: a quote opens here and never closes. Close it."
                ) from None


def _splitter(options: _Csv) -> Callable[[str, Callable[[], str]], _Row]:
    delimiter, quote = options.delimiter, options.quote
    q, e = re.escape(quote or "\0"), re.escape(options.escape or quote or "\0")
    escapes = re.compile(f"{q}({q})" if e == q else f"{q}({q})|{e}([{q}{e}])")
    stray = options.quotes_in_quoted_fields == _STRAY_QUOTES
    inner_quote = f"{q}(?!{re.escape(delimiter)}|$)" if stray else q + q
    inside = re.compile(
        f"(?:[^{q}{e}]++|{inner_quote}" + (")*+" if e == q else f"|{e}[{q}{e}]?)*+")
    )
    opening = re.compile(" *" * options.trim_if_not_quoted + q)

    def cell(text: str, quoted: bool) -> str | None:
        text = text.strip(" ") if options.trim_if_not_quoted and not quoted else text
        is_null = (
            (not text and not quoted)
            if options.null_string is None
            else text == options.null_string
        )
        return None if is_null else text

    def split(line: str, next_line: Callable[[], str]) -> _Row:
        first, cells, at = line.rstrip("\n"), [], 0
        while True:
            if quote and (opened := opening.match(line, at)):
                pieces, at = [], opened.end()
                while (end := inside.match(line, at).end()) == len(line):  # type: ignore[union-attr]
                    pieces.append(line[at:])
                    line, at = next_line(), 0
                cells.append(
                    cell(
                        escapes.sub(lambda m: m[m.lastindex or 1], "".join(pieces) + line[at:end]),
                        True,
                    )
                )
                at = end + 1
                while line.startswith(" ", at) and delimiter != " ":
                    at += 1
                if at == len(line) or line[at] == "\n":
                    return cells
                if not line.startswith(delimiter, at):
                    return first
            else:
                end = line.find(delimiter, at)
                cells.append(cell(line[at:].rstrip("\n") if end < 0 else line[at:end], False))
                if (at := end) < 0:
                    return cells
            at += len(delimiter)

    return split
