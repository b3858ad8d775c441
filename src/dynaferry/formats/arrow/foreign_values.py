"""The general path from other tools' Parquet and Arrow columns to values, one at a time."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.cells import NULL, CellConverter, Values
from dynaferry.formats.arrow.texts import integers
from dynaferry.model import times
from dynaferry.model.values import Value, from_plain

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc


class Converter(CellConverter):
    """Converts one batch. It must be given the columns in order, since it follows their leaves.

    `leaves` has the Parquet type of each leaf column that is INT96 or INTERVAL, which Arrow does
    not show.
    """

    def __init__(self, leaves: Iterable[str | None], null: str | None, in_frame: bool) -> None:
        super().__init__(null, in_frame)
        self._leaves = iter(leaves)

    def column(self, field: Any, array: Any, wrapped: Any) -> Values:
        """Convert a column. INT96 timestamps are in ms in `array`, and in ns in `wrapped`."""
        return self._values(field, array, wrapped, self.null)

    def _values(self, field: Any, array: Any, wrapped: Any, null: str | None) -> Values:
        array, wrapped = unpacked(array), unpacked(wrapped)
        if not array.type.num_fields and not pa.types.is_struct(array.type):
            cells, convert = _cells(next(self._leaves, None), field, array, wrapped)
            values = self.converted(cells, convert, null)
            return self.from_floats(values) if pa.types.is_floating(array.type) else values
        kind = array.type
        if pa.types.is_union(kind):
            return self.converted(array.to_pylist(), from_plain, null)
        if pa.types.is_struct(kind):
            inner = zip(kind, array.flatten(), wrapped.flatten(), strict=True)
            columns = [self._values(*one, null) for one in inner]
            rows = zip(*columns, strict=True) if columns else [()] * len(array)
            names = [{"S": one.name} for one in kind]
            return [
                self._map(list(zip(names, row, strict=True))) if is_present else None
                for row, is_present in zip(rows, array.is_valid().to_pylist(), strict=True)
            ]
        members: Iterator[Any]
        if pa.types.is_map(kind):
            array, wrapped = _as_pairs(array), _as_pairs(wrapped)
            keys, items = array.flatten().flatten()
            wrapped_keys, wrapped_items = wrapped.flatten().flatten()
            members = zip(
                self._values(kind.key_field, keys, wrapped_keys, None),
                self._values(kind.item_field, items, wrapped_items, null),
                strict=True,
            )
            gather: Callable[[list[Any]], Value] = self._map
        else:
            members = iter(self._values(kind.value_field, array.flatten(), wrapped.flatten(), null))
            gather = _list
        lengths = pc.list_value_length(array).to_pylist()
        return [None if n is None else gather(list(islice(members, n))) for n in lengths]

    def _map(self, pairs: list[tuple[Any, Value | None]]) -> Value:
        members = {}
        for key, value in pairs:
            ((tag, content),) = key.items()
            if tag not in ("S", "N", "B", "BOOL"):
                return self.bad(json.dumps(key), "cannot be the name of a map's member")
            name = json.dumps(content) if tag == "BOOL" else content
            if name in members:
                return self.bad(name, "is in the map twice")
            members[name] = value or NULL
        return {"M": members}


def unpacked(array: Any) -> Any:
    """Decode a dictionary or run lengths, and unwrap an extension type that holds nesting."""
    if isinstance(array, pa.ExtensionArray) and pa.types.is_nested(array.storage.type):
        array = array.storage
    if pa.types.is_run_end_encoded(array.type):
        array = pc.run_end_decode(array)
    if not pa.types.is_dictionary(array.type):
        return array
    if pa.types.is_string_view(array.type.value_type):
        return _take_views(array.dictionary, array.indices)
    return array.dictionary_decode()


def _take_views(texts: Any, indices: Any) -> Any:
    """Decode Polars' categories. Arrow cannot `take` views, so they are taken as 16-byte values."""
    valid, views, *data = texts.buffers()
    as_bytes = pa.Array.from_buffers(pa.binary(16), len(texts), [valid, views], -1, texts.offset)
    return pa.Array.from_buffers(texts.type, len(indices), as_bytes.take(indices).buffers() + data)


def _as_pairs(maps: Any) -> Any:
    # A cast would damage a slice.
    offsets = maps.buffers()[:2]
    kind = pa.list_(maps.values.type)
    return pa.Array.from_buffers(kind, len(maps), offsets, -1, maps.offset, [maps.values])


def _list(members: Values) -> Value:
    return {"L": [member or NULL for member in members]}


def _cells(
    leaf: str | None, field: Any, array: Any, wrapped: Any
) -> tuple[list[Any], Callable[[Any], Value]]:
    """Return a leaf column's cells in a form that never fails, and a function to convert one."""
    if timed := _time_cells(leaf, field, array, wrapped):
        cells, spell = timed
        return cells, lambda cell: {"S": spell(cell)}
    if pa.types.is_float32(array.type):
        # Python would widen 0.1 to 0.10000000149.
        return array.cast(pa.string()).to_pylist(), lambda cell: from_plain(Decimal(cell))
    try:
        return array.to_pylist(), from_plain
    except UnicodeDecodeError:
        return array.cast(pa.large_binary()).to_pylist(), lambda cell: {"S": cell.decode()}


def _time_cells(
    leaf: str | None, field: Any, array: Any, wrapped: Any
) -> tuple[list[Any], Callable[[Any], str]] | None:
    kind = array.type
    if leaf == "INTERVAL":
        return array.to_pylist(), _parquet_interval
    if pa.types.is_interval(kind):
        return array.to_pylist(), lambda cell: times.interval(*cell)
    if frequency := period_frequency(field):
        return getattr(array, "storage", array).to_pylist(), times.period_speller(frequency)
    if not pa.types.is_temporal(kind):
        return None
    counts = _counts(array)
    if pa.types.is_date(kind):
        per_day = 1 if pa.types.is_date32(kind) else 86_400_000
        return counts, lambda count: times.day(count // per_day)
    nanos = times.NANOS_IN[kind.unit]
    if pa.types.is_time(kind):
        return counts, lambda count: times.time_of_day(count * nanos)
    if pa.types.is_duration(kind):
        return counts, lambda count: times.duration(count * nanos)
    if leaf == "INT96":
        counts = [
            None if count is None else _int96_nanos(count * nanos, fine)
            for count, fine in zip(counts, _counts(wrapped), strict=True)
        ]
        nanos = 1
    zone = integers([0]).view(pa.timestamp("s", kind.tz))[0].as_py().tzinfo
    return counts, lambda count: times.timestamp(count * nanos, zone)


def _int96_nanos(coarse: int, wrapped: int) -> int:
    # Nanoseconds wrap round 64 bits outside 1677 to 2262, but their last digits are right.
    nanos = coarse + (wrapped - coarse) % 2**64
    # Before 1970, pyarrow up to 22 wrote a negative time of day, which Arrow reads as 2**64 ns
    # later. Only the last digits show that: they complete a whole second, or are nanoseconds in a
    # year past 2262, where writers count in microseconds.
    earlier = nanos - 2**64
    is_shifted = earlier % 10**9 == 0 or (nanos >= 2**63 and nanos % 1000 != 0)
    return earlier if earlier < 0 and is_shifted else nanos


def _parquet_interval(cell: bytes) -> str:
    months, days, millis = struct.unpack("<III", cell)
    return times.interval(months, days, millis * 10**6)


def _counts(array: Any) -> list[Any]:
    return list(array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_pylist())


def period_frequency(field: Any) -> str | None:
    """Return the frequency of a column of pandas periods, or `None` for any other column.

    Arrow knows the type if pandas has registered it, and otherwise leaves it in the metadata.
    """
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None
