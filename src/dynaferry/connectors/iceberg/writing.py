"""Writing data files and delete files, which no snapshot names yet."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record as Partition
from pyiceberg.types import DecimalType, LongType, NestedField, StringType
from pyiceberg.utils.truncate import truncate_upper_bound_text_string
from pyroaring import BitMap

from dynaferry.connectors.iceberg.columns import OVERFLOW_ID
from dynaferry.connectors.iceberg.groups import gathered
from dynaferry.connectors.iceberg.key_digests import DIGEST, DIGEST_BYTES, DigestCache

FILE_BYTES = 128 << 20
_ROW_GROUP_BYTES = 32 << 20
# A manifest has this many characters of the least and the greatest text in a column.
_BOUND_LENGTH = 16
# Iceberg reserves these ids for the columns of a delete file.
_PATH_ID, _POSITION_ID = 2147483546, 2147483545
_DELETES = schema_to_pyarrow(
    Schema(
        NestedField(_PATH_ID, "file_path", StringType(), required=True),
        NestedField(_POSITION_ID, "pos", LongType(), required=True),
    )
)


@dataclass(kw_only=True)
class NewFiles:
    """Writes the files of one commit, and remembers them, since not every attempt at it lands."""

    io: FileIO
    location: str
    prefix: str
    digests: DigestCache
    paths: list[str] = field(default_factory=list)

    def output(self, folder: str, ending: str) -> OutputFile:
        path = f"{self.location.rstrip('/')}/{folder}/{self.prefix}{secrets.token_hex(8)}{ending}"
        self.paths.append(path)
        return self.io.new_output(path)

    def write_rows(
        self, batches: Iterator[Any], schema: Schema, spec: int, partition: Partition
    ) -> list[DataFile]:
        """Write the rows of one partition. They have the schema's fields and their digests."""
        groups, files = gathered(batches, _ROW_GROUP_BYTES), []
        while (first := next(groups, None)) is not None:
            output, statistics = self.output("data", ".parquet"), _Statistics(schema)
            with (
                output.create() as stream,
                _writer(stream, schema_to_pyarrow(schema), use_dictionary=False) as writer,
                self.digests.creating(output.location) as digests,
            ):
                for group in chain([first], groups):
                    first = None
                    for some in group[DIGEST].chunks:
                        start, size = some.offset * DIGEST_BYTES, len(some) * DIGEST_BYTES
                        digests.write(some.buffers()[1].slice(start, size))
                    writer.write_table(group.drop_columns(DIGEST))
                    statistics.add(group)
                    del group
                    if stream.tell() > FILE_BYTES:
                        break
            files.append(_file(output, DataFileContent.DATA, spec, partition, statistics.fields()))
        return files

    def write_deletes(self, file: DataFile, positions: BitMap) -> DataFile:
        """Write a delete file for one data file. Its bounds tell readers which that is."""
        output, path = self.output("data", "-deletes.parquet"), file.file_path
        numbers = pa.array(positions.to_array(), pa.int64())
        paths = pa.repeat(pa.scalar(path, pa.large_string()), min(len(numbers), 1 << 14))
        with (
            output.create() as stream,
            _writer(stream, _DELETES, use_dictionary=["file_path"]) as writer,
        ):
            parts = (numbers[at : at + len(paths)] for at in range(0, len(numbers), len(paths)))
            batches = (pa.record_batch([paths[: len(part)], part], _DELETES) for part in parts)
            writer.write_table(pa.Table.from_batches(batches))
        bounds = {_PATH_ID: path.encode()}
        fields = {"record_count": len(positions), "lower_bounds": bounds, "upper_bounds": bounds}
        return _file(output, DataFileContent.POSITION_DELETES, file.spec_id, file.partition, fields)


def _writer(stream: Any, schema: Any, **options: Any) -> Any:
    sink = pa.PythonFile(stream, "w")
    return pq.ParquetWriter(sink, schema, compression="zstd", store_schema=False, **options)


def _file(
    output: OutputFile, content: DataFileContent, spec: int, partition: Partition, more: Any
) -> DataFile:
    file = DataFile.from_args(
        content=content,
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        partition=partition,
        file_size_in_bytes=len(output),
        **more,
    )
    file.spec_id = spec
    return file


class _Statistics:
    """The counts and bounds by which a query skips a file.

    They do not come from Parquet's own, which leave out a row group that has a long value.
    """

    def __init__(self, schema: Schema) -> None:
        self._fields = [field for field in schema.fields if field.field_type.is_primitive]
        self._rows = 0
        self._nulls = {field.field_id: 0 for field in self._fields}
        self._bounds: dict[Any, list[Any]] = {}

    def add(self, rows: Any) -> None:
        self._rows += len(rows)
        for one in self._fields:
            column = rows[one.name]
            self._nulls[one.field_id] += column.null_count
            has_order = isinstance(one.field_type, StringType | DecimalType)
            if has_order and one.field_id != OVERFLOW_ID and column.null_count < len(column):
                values = [*self._bounds.get(one, ()), *pc.min_max(column).as_py().values()]
                self._bounds[one] = [min(values), max(values)]

    def fields(self) -> dict[str, Any]:
        lower, upper = {}, {}
        for one, (least, most) in self._bounds.items():
            if isinstance(least, str):
                least = least[:_BOUND_LENGTH]
                most = truncate_upper_bound_text_string(most, _BOUND_LENGTH)
            if most is not None:
                lower[one.field_id] = to_bytes(one.field_type, least)
                upper[one.field_id] = to_bytes(one.field_type, most)
        return {
            "record_count": self._rows,
            "value_counts": dict.fromkeys(self._nulls, self._rows),
            "null_value_counts": self._nulls,
            "lower_bounds": lower,
            "upper_bounds": upper,
        }
