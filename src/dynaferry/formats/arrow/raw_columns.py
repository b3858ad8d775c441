"""The fast path from raw arrays to columns. It marks the values that need the general path."""

from contextlib import suppress
from functools import reduce
from itertools import accumulate, chain
from typing import Any, NamedTuple

from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.columns import Column
from dynaferry.formats.arrow.raw import child, has_exponent, values_in
from dynaferry.model.numbers import MAX_DIGITS
from dynaferry.model.values import from_base64

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc


class Converted(NamedTuple):
    """A column's array. Where `left_over` is true, `Column.cell` must make the cell."""

    array: Any
    left_over: Any | None = None


def convert(raw: Any | None, column: Column, kind: Any, rows: int) -> Converted:
    """Convert a raw array to the column's Arrow type, `kind`. `raw` is `None` if it is empty."""
    needs_python = column.kind == "JSON" or column.stored_as == "double"
    content = None if needs_python else child(raw, column.kind)
    nulls = child(raw, "NULL") if column.null_is_value else None
    others = None
    if raw is not None and values_in(raw) > values_in(content) + values_in(nulls):
        held = [one.is_null() for one in (content, nulls) if one is not None]
        others = reduce(pc.and_, held, raw.is_valid())
    if content is None:
        return Converted(pa.nulls(rows, kind), others)
    array, left_over = _content(content, column, kind)
    return Converted(array, either(others, left_over))


def array_of(cells: list[Any], column: Column, kind: Any) -> Any:
    """Make an Arrow array from the cells that `Column.cell` gives."""
    if not pa.types.is_nested(kind):
        is_number = column.kind in ("N", "NS") and column.stored_as != "text"
        return pa.array(cells, pa.string()).cast(kind) if is_number else pa.array(cells, kind)
    nulls = pa.array([cell is None for cell in cells], pa.bool_())
    if column.kind == "M":
        fields = [
            array_of([cell and cell[field.name] for cell in cells], field, kind.field(at).type)
            for at, field in enumerate(column.fields)
        ]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=nulls)
    lists = [cell or () for cell in cells]
    members = array_of(list(chain.from_iterable(lists)), column.element or column, kind.value_type)
    offsets = pa.array([0, *accumulate(map(len, lists))], pa.int32())
    return pa.ListArray.from_arrays(offsets, members, kind, mask=nulls)


def either(*masks: Any | None) -> Any | None:
    """Combine the masks with OR, ignoring those that are `None`."""
    given = [mask for mask in masks if mask is not None]
    return reduce(pc.or_, given) if given else None


def _content(content: Any, column: Column, kind: Any) -> Converted:
    if column.stored_as == "text":
        return Converted(content)
    if column.kind == "M":
        fields = [
            convert(child(content, field.attribute), field, inner.type, len(content))
            for field, inner in zip(column.fields, kind, strict=True)
        ]
        arrays = [field.array for field in fields]
        array = pa.StructArray.from_arrays(arrays, fields=list(kind), mask=content.is_null())
        held = {field.attribute for field in column.fields}
        others = (child(content, name) for name in content.type.names if name not in held)
        lost = (other.is_valid() for other in others if other is not None)
        return Converted(array, either(*(field.left_over for field in fields), *lost))
    if not pa.types.is_list(kind):
        return _scalars(content, column, kind)
    values = content.values
    if column.element:
        members = convert(values, column.element, kind.value_type, len(values))
    else:
        members = _scalars(values, column, kind.value_type)
    array = pa.ListArray.from_arrays(content.offsets, members.array, kind, mask=content.is_null())
    if members.left_over is None:
        return Converted(array)
    owners = pc.list_parent_indices(content).filter(members.left_over)
    return Converted(array, pc.is_in(pa.array(range(len(content)), owners.type), owners))


def _scalars(content: Any, column: Column, kind: Any) -> Converted:
    if column.kind in ("B", "BS"):
        texts = content.to_pylist()
        return Converted(pa.array([None if t is None else from_base64(t) for t in texts], kind))
    if column.kind not in ("N", "NS"):
        return Converted(content)
    # Arrow refuses to round, but it does not notice every overflow.
    longest = pc.max(pc.binary_length(content)).as_py() or 0
    whole = MAX_DIGITS - (column.scale or 0)
    if longest <= whole and not has_exponent(content):
        with suppress(pa.ArrowInvalid):
            return Converted(content.cast(kind))
    fraction = rf"(\.[0-9]{{1,{column.scale}}})?" if column.scale else ""
    plain = pc.match_substring_regex(content, rf"^-?(0|[1-9][0-9]{{0,{whole - 1}}}){fraction}$")
    array = pc.if_else(plain, content, pa.nulls(len(content), pa.string())).cast(kind)
    return Converted(array, pc.and_kleene(content.is_valid(), pc.invert(plain)))
