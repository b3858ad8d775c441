"""Detecting a file's format, and finding its reader or writer. `catalog` lists the formats."""

import codecs
import io
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, cast

from dynaferry.aws.storage.compression import decompressed, split_compression
from dynaferry.base.catalog import FORMATS, format_by_pattern, load
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Format
from dynaferry.base.scratch import scratch_file
from dynaferry.formats.foreign import refuse_binary, refuse_other_zip, refuse_text
from dynaferry.formats.reading import Input, empty_input
from dynaferry.formats.rejects import starts_as_rejects
from dynaferry.model.batches import Batch

if TYPE_CHECKING:
    from dynaferry.formats.writing import Blocks, Output

Reader = Callable[[Input], Iterator[Batch]]
Writer = Callable[["Blocks", BinaryIO, "Output"], None]

_BY_ENDING = {ending: name for name, format in FORMATS.items() for ending in format.endings}


def format_by_name(path: str) -> str | None:
    return _BY_ENDING.get(PurePosixPath(split_compression(path)[0]).suffix.lower())


def read_file(source: Input) -> Iterator[Batch]:
    """Yield the file's records in batches. There is always a first batch, even if it is empty."""
    with ExitStack() as stack:
        raw = source.stream
        source.stream = stack.enter_context(decompressed(raw, source.name))
        if not cast(io.BufferedReader, source.stream).peek(1):
            raise empty_input(source)
        if cast(io.BufferedReader, source.stream).peek(64).startswith(b'{"dynaferry_undo":'):
            raise DynaferryError(
                f"{source.name} is an undo log, and not data. Give it to `dynaferry undo`, or move "
                "it out of the source."
            )
        if starts_as_rejects(source.stream):
            # The options describe the file that the rejects came from. Some still apply to cells.
            given = source.format
            source.format = Format(
                from_format="jsonl", quote=given.quote, escape=given.escape, null=given.null
            )
        source.format_name = _format_of(source)
        format = FORMATS[source.format_name]
        if format.seeks and not (source.stream is raw and raw.seekable()):
            copy = stack.enter_context(scratch_file())
            shutil.copyfileobj(source.stream, copy)
            source.stream = copy
        if source.format_name == "xlsx":
            refuse_other_zip(source.name, source.stream)
        yield from load(format.reader)(source)


def _format_of(source: Input) -> str:
    start = cast(io.BufferedReader, source.stream).peek(1024)[:1024]
    refuse_binary(source.name, start)
    if source.format.from_format:
        return source.format.from_format
    # No text file starts as a zip archive does, so the content overrides the file's name.
    if start.startswith(FORMATS["xlsx"].starts):
        return "xlsx"
    name = format_by_name(source.name) or _format_by_content(source)
    refuse_text(source.name, start, taken_for_csv=name == "csv")
    return name


def _format_by_content(source: Input) -> str:
    start = cast(io.BufferedReader, source.stream).peek(64).removeprefix(codecs.BOM_UTF8).lstrip()
    if name := format_by_pattern(start):
        return name
    return next((name for name, one in FORMATS.items() if start.startswith(one.starts)), "csv")


def target_format(path: str, given: str | None) -> str:
    by_name = "jsonl" if path == "-" or path.endswith("/") else format_by_name(path)
    name = given or by_name
    if name == "dynamodb-json":
        return "json" if by_name == "json" else "jsonl"
    if name is None:
        endings = ", ".join(format.endings[0] for format in FORMATS.values() if format.endings)
        raise DynaferryError(
            f"The name {path} does not tell its format. End it in one of {endings}, "
            "or in / for a backup folder, or give --to-format."
        )
    return name


def writer_for(name: str) -> Writer:
    return cast(Writer, load(FORMATS[name].writer))
