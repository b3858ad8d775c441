"""Reading one data file of an export, checked against its manifest."""

import hashlib
import io
import shutil
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import BinaryIO

import msgspec

from dynaferry.aws.storage.base import File, Store
from dynaferry.aws.storage.compression import decompressed
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Format
from dynaferry.base.scratch import scratch_file
from dynaferry.connectors.exports.folders import DamagedError
from dynaferry.formats.batcher import Run, batched
from dynaferry.formats.json.reader import read_json
from dynaferry.formats.manifests import DataFile, Summary, checksum, new_md5
from dynaferry.formats.reading import MAX_RECORD_BYTES, EmptyInputError, Input
from dynaferry.model.batches import NO_ITEM, Batch, ChangeEvents, RawItems

_BLOCK_BYTES = 1 << 18


class _Line(msgspec.Struct):
    Item: msgspec.Raw


_decode_lines = msgspec.json.Decoder(_Line).decode_lines


def matches(stream: BinaryIO, entry: DataFile) -> bool:
    return checksum(hashlib.file_digest(stream, new_md5).digest()) == entry.md5_checksum  # type: ignore[call-overload]


def check(stream: BinaryIO, file: File, entry: DataFile) -> None:
    if not matches(stream, entry):
        raise DamagedError(
            f"{file.path} is damaged: it does not match the manifest's checksum. Fetch it again."
        )


def read_data(
    store: Store, file: File, entry: DataFile, summary: Summary, checked: bool
) -> Generator[Batch, None, None]:
    """Yield the batches of a data file, once its checksum has been verified.

    The checksum comes first because damaged gzip can still unpack to plausible items. A file that
    was `checked` is not checked again unless it has changed.
    """
    with ExitStack() as stack:
        stream = stack.enter_context(store.open(file))
        if store.remote:
            shutil.copyfileobj(stream, local := stack.enter_context(scratch_file()))
            stream.close()
            stream = local
            stream.seek(0)
        if not checked or store.find(file.path) != file:
            check(stream, file, entry)
            stream.seek(0)
        source = Input(
            name=file.path,
            stream=stack.enter_context(decompressed(stream, file.path)),
            format=Format(from_format="dynamodb-json"),
        )
        count = 0
        try:
            for batch in _batches(source, summary):
                count += batch.count
                batch.progress = batch.count
                if isinstance(batch, ChangeEvents) and summary.output_view == "NEW_AND_OLD_IMAGES":
                    for event in batch.records:
                        event.old = event.old or (NO_ITEM if event.new else None)
                yield batch
        except EmptyInputError:
            pass
    if count != entry.item_count:
        raise DynaferryError(
            f"{file.path} holds {count:,} items, and the manifest says {entry.item_count:,}. "
            "Export again."
        )


def _batches(source: Input, summary: Summary) -> Iterator[Batch]:
    if summary.output_format == "ION":
        from dynaferry.formats.ion.reader import read_ion

        return read_ion(source)
    return (
        read_json(source)
        if summary.incremental
        else batched(_raw_items(source), RawItems.of, source.name)
    )


def _raw_items(source: Input) -> Iterator[Run[bytes]]:
    stream, line = source.stream, 1
    while block := stream.read(_BLOCK_BYTES):
        try:
            items = _items_in(block + stream.readline(MAX_RECORD_BYTES))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DynaferryError(
                f"{source.name} is not an export's data after line {line}: {error}."
            ) from None
        yield items, range(line, line + len(items)), len(block)
        line += len(items)


def _items_in(lines: bytes) -> list[bytes]:
    """Cut the items out of their lines.

    Lines in DynamoDB's own layout are not parsed, because the checksum has been verified.
    """
    each = io.BytesIO(lines).readlines()
    items = [line[8:-2] for line in each if line[:9] == b'{"Item":{' and line[-3:] == b"}}\n"]
    if len(items) == len(each):
        return items
    return [bytes(entry.Item) for entry in _decode_lines(lines)]
