"""Reading a data file in the table's present schema.

PyIceberg's own reader is not used, because it turns a null list of structs into an empty one.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import IcebergType, ListType, MapType, StructType
from pyroaring import BitMap

from dynaferry.base.errors import DynaferryError

_BATCH_BYTES, _BATCH_ROWS = 4 << 20, 8192


def read_file(table: Table, file: DataFile, schema: Schema) -> Iterator[Any]:
    """Yield all of the file's rows, deleted or not, with the fields of the schema."""
    wanted, constants, rows = schema_to_pyarrow(schema), _partition_values(table, file), 0
    with table.io.new_input(file.file_path).open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        held = pyarrow_to_schema(parquet.schema_arrow, table.name_mapping(), True).as_struct()
        names = [one.name for one in held.fields if schema.as_struct().field(one.field_id)]
        for batch in parquet.iter_batches(
            _batch_rows(parquet.metadata), columns=names, use_threads=False
        ):
            arrays = []
            for field, kind in zip(schema.fields, wanted.types, strict=True):
                if own := held.field(field.field_id):
                    arrays.append(_as(field.field_type, kind, batch[own.name], own.field_type))
                else:
                    value = constants.get(field.field_id, field.initial_default)
                    arrays.append(pa.repeat(pa.scalar(value, kind), len(batch)))
            rows += len(batch)
            yield pa.RecordBatch.from_arrays(arrays, schema=wanted)
    if rows != file.record_count:
        raise DynaferryError(
            f"{file.file_path} has {rows:,} rows, and its table says {file.record_count:,}. Put "
            "the right file back, or drop the table from its catalog and copy it again."
        )


def without(batch: Any, start: int, positions: BitMap) -> Any:
    """Leave out the rows at these positions. The batch's first row is at `start`."""
    end = start + len(batch)
    inside = positions & BitMap(range(start, end))
    if not inside:
        return batch
    left_out = pa.array(inside.to_array(), pa.int64())
    return batch.filter(pc.invert(pc.is_in(pa.arange(start, end), left_out)))


def _batch_rows(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    widest = max((one.total_byte_size // one.num_rows for one in groups if one.num_rows), default=1)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(1, widest)))


def _partition_values(table: Table, file: DataFile) -> dict[int, Any]:
    """Return the values that a file which came from a Hive table has only in its manifest."""
    return {
        field.source_id: file.partition[at]
        for at, field in enumerate(table.specs()[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
    }


def _as(wanted: IcebergType, kind: Any, array: Any, held: IcebergType) -> Any:
    """Convert an array of the type `held`, matching fields by id. `kind` is `wanted` in Arrow."""
    if wanted.is_primitive or wanted == held:
        return array.cast(kind)
    nulls = array.is_null()
    if isinstance(wanted, StructType) and isinstance(held, StructType):
        arrays = [
            _as(field.field_type, inner.type, array.field(own.name), own.field_type)
            if (own := held.field(field.field_id))
            else pa.repeat(pa.scalar(field.initial_default, inner.type), len(array))
            for field, inner in zip(wanted.fields, kind, strict=True)
        ]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=nulls)
    # Arrow takes no mask together with offsets that are a slice.
    offsets = pa.concat_arrays([array.offsets])
    if isinstance(wanted, ListType) and isinstance(held, ListType):
        values = _as(wanted.element_type, kind.value_type, array.values, held.element_type)
        return pa.LargeListArray.from_arrays(offsets, values, kind, mask=nulls)
    assert isinstance(wanted, MapType)
    assert isinstance(held, MapType)
    keys = _as(wanted.key_type, kind.key_type, array.keys, held.key_type)
    items = _as(wanted.value_type, kind.item_type, array.items, held.value_type)
    return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=nulls)
