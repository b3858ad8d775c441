"""The fast path that parses encoded items in Arrow, into raw arrays.

A raw array has the form of DynamoDB JSON: each value is a struct with a field for each tag.
"""

from itertools import islice
from typing import Any

from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow.observed import SCALE, Observed, ObservedItems
from dynaferry.model.values import Item, Value

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.json as arrow_json

# Each node of the schema costs each row a little, whether or not the row has a value there.
_FREE_NODES = 300
_NODES_A_VALUE_IS_WORTH = 100


def raw_schema(observed: ObservedItems) -> Any:
    """Make the schema of the attributes that are quicker to parse in Arrow than in Python."""
    sizes = {
        name: one.nodes()
        for name, one in observed.attributes.items()
        if one.is_followed_throughout()
    }
    taken, total = set(), 0
    for name in sorted(sizes, key=lambda name: sizes[name] / observed.attributes[name].count):
        one, total = observed.attributes[name], total + sizes[name]
        if (
            total > _FREE_NODES
            and sizes[name] * observed.count > _NODES_A_VALUE_IS_WORTH * one.count
        ):
            break
        taken.add(name)
    # Arrow finds a name soonest where it expects it.
    return pa.schema([(n, _raw_type(one)) for n, one in observed.attributes.items() if n in taken])


def _raw_type(observed: Observed) -> Any:
    def content(tag: str) -> Any:
        if tag == "M":
            return pa.struct([(name, _raw_type(one)) for name, one in observed.fields.items()])
        if tag == "L":
            return pa.list_(_raw_type(observed.element or Observed()))
        if tag in ("BOOL", "NULL"):
            return pa.bool_()
        return pa.list_(pa.string()) if len(tag) == 2 else pa.string()

    return pa.struct([(tag, content(tag)) for tag in observed.tags])


def parse(items: list[bytes], schema: Any) -> Any | None:
    """Parse the items as a record batch, or return `None` if they do not fit the schema."""
    lines = b"\n".join([*items, b""])
    try:
        table = arrow_json.read_json(
            pa.BufferReader(lines),
            arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowInvalid:
        return None
    (batch,) = table.combine_chunks().to_batches()
    return batch


def child(array: Any, name: str) -> Any | None:
    """Return a struct's field, or `None` if it has no such field or no value in it."""
    index = -1 if array is None else array.type.get_field_index(name)
    found = array.field(index) if index >= 0 else None
    return found if found is not None and values_in(found) else None


def values_in(array: Any | None) -> int:
    return 0 if array is None else int(len(array) - array.null_count)


def observe(array: Any, observed: Observed) -> None:
    """Do what `Observed.add` does for a raw array, whose values have forms that it has seen."""
    for tag in list(observed.tags):
        if (content := child(array, tag)) is None:
            continue
        observed.tags[tag] += values_in(content)
        if tag in ("N", "NS"):
            _observe_numbers(content.values if tag == "NS" else content, observed)
        elif tag == "L" and observed.element:
            observe(content.values, observed.element)
        elif tag == "M":
            for name, inner in observed.fields.items():
                observe(child(content, name), inner)


def has_exponent(texts: Any) -> bool:
    """Return whether any number has an exponent or a plus sign. DynamoDB itself gives neither."""
    data = bytes(texts.buffers()[2] or b"")
    return b"E" in data or b"e" in data or b"+" in data


def _observe_numbers(texts: Any, observed: Observed) -> None:
    if not values_in(texts):
        return
    if not has_exponent(texts):
        digits = pc.ascii_ltrim(texts, "-0")
        fractions = pc.ascii_ltrim(digits, "0123456789")
        wholes = pc.subtract(pc.binary_length(digits), pc.binary_length(fractions))
        scale = pc.max(pc.binary_length(pc.ascii_rtrim(fractions, "0"))).as_py() - 1
        if scale <= SCALE or not pc.any(pc.starts_with(digits, "." + "0" * SCALE)).as_py():
            observed.whole = max(observed.whole, pc.max(wholes).as_py())
            observed.scale = max(observed.scale, scale)
            return
    observed.add_numbers(texts.drop_null().to_pylist())


def values_of(array: Any) -> list[Value | None]:
    """Return the values that a raw array was parsed from."""
    values: list[Value | None] = [None] * len(array)
    for field in array.type:
        content = child(array, field.name)
        for row, one in enumerate(() if content is None else _contents(content, field.name)):
            if one is not None:
                values[row] = {field.name: one}
    return values


def _contents(content: Any, tag: str) -> list[Any]:
    if tag == "L":
        members = iter(values_of(content.flatten()))
        lengths = content.value_lengths().to_pylist()
        return [None if length is None else list(islice(members, length)) for length in lengths]
    if tag != "M":
        return list(content.to_pylist())
    maps: list[Item | None] = [{} if valid else None for valid in content.is_valid().to_pylist()]
    for field in content.type:
        inner = child(content, field.name)
        for one, value in zip(maps, () if inner is None else values_of(inner), strict=False):
            if one is not None and value:
                one[field.name] = value
    return maps
