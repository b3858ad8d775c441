"""The digest of each row's key, by which a commit finds the rows that it replaces.

A digest has 128 bits, so that no two keys share one. A data file never changes, so its digests are
kept on this machine's disk, and are made again from the file if they are missing.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from dynaferry.base.durable_files import make_folder, whole_file
from dynaferry.base.errors import BadRecordError
from dynaferry.connectors.iceberg.columns import OVERFLOW_ID
from dynaferry.connectors.iceberg.reading import read_file
from dynaferry.connectors.iceberg.records import Record
from dynaferry.connectors.iceberg.rows import StoredRows
from dynaferry.model.batches import Unreadable
from dynaferry.model.codec.key_reader import key_reader
from dynaferry.model.keys import Key, KeySchema

# While rows are on their way into a file, this column has their digests.
DIGEST = "dynaferry digest"
DIGEST_BYTES = 16

_encode_lines = msgspec.json.Encoder().encode_lines


def digests_of(keys: Sequence[Key]) -> list[bytes]:
    return list(map(xxh3_128_digest, _encode_lines(keys).split(b"\n")[:-1]))


def as_array(data: bytes, width: int = DIGEST_BYTES) -> Any:
    return pa.Array.from_buffers(pa.binary(width), len(data) // width, [None, pa.py_buffer(data)])


class DigestCache:
    """The digests of one table's data files, each in the order of its rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def creating(self, path: str) -> AbstractContextManager[BinaryIO]:
        make_folder(self._folder, mode=0o700)
        return whole_file(self._path_of(path), self._folder / f"{secrets.token_hex(8)}.partial")

    def open(self, table: Table, file: DataFile, own: Schema, record: Record) -> BinaryIO:
        path = self._path_of(file.file_path)
        if not path.exists() or path.stat().st_size != DIGEST_BYTES * file.record_count:
            with self.creating(file.file_path) as output:
                for keys in _keys_in(table, file, own, record):
                    output.write(b"".join(digests_of(keys)))
        return path.open("rb")

    def keep_only(self, paths: list[str]) -> None:
        kept = set(map(self._path_of, paths))
        for path in set(self._folder.glob("*")) - kept:
            path.unlink(missing_ok=True)

    def _path_of(self, path: str) -> Path:
        return self._folder / xxh3_128_hexdigest(path.encode())


def _keys_in(table: Table, file: DataFile, own: Schema, record: Record) -> Iterator[list[Key]]:
    """Read the keys. The overflow is read too, since a column may have rounded a number."""
    keys, meanings = record.keys, record.meanings
    schema = Schema(
        *(
            f
            for f in own.fields
            if f.field_id == OVERFLOW_ID or meanings[f.field_id][0] in keys.names
        )
    )
    rows, quickly = StoredRows(schema, meanings), key_reader(keys)
    for batch in read_file(table, file, schema):
        records: Any = rows.records(batch, batch)
        are_encoded = set(map(type, records)) == {bytes}
        yield (are_encoded and quickly(records)) or [_key_of(one, keys) for one in records]


def _key_of(record: Any, keys: KeySchema) -> Key:
    """Return the record's key. A row that another engine has added may have none."""
    item = record.content if isinstance(record, Unreadable) else record
    try:
        return keys.key(msgspec.json.decode(item) if isinstance(item, bytes) else item)
    except BadRecordError:
        return ()
