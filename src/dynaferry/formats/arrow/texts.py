"""Building DynamoDB JSON for a whole column at once, in pyarrow's own code.

Arrays and scalars are made from buffers here, because `pa.array` and `pa.scalar` import pandas.
"""

from array import array as packed
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import Any

import msgspec

from dynaferry.base.extras import needs_extra
from dynaferry.model.values import Value

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc

# Constants and arrays of `TEXT`, which make each row's text when joined. A null makes it null.
Pieces = list[Any]

TEXT = pa.large_binary()
NULL_TEXT = b'{"NULL":true}'
# This takes the place of a value whose row needs the general path.
LEFT_OVER = b'{"left over":0}'

_NONE = pa.nulls(1, TEXT)[0]
_UNESCAPED = bytes(byte for byte in range(32, 256) if byte not in b'"\\')
# Both paths spell these numbers alike, and each is within DynamoDB's digits and range.
_PLAIN_NUMBER = r"^(-?[1-9][0-9]{0,15}(\.[0-9]{1,20})?|-?0\.[0-9]{1,20}|0)$"

encode = msgspec.json.Encoder().encode


def integers(numbers: Iterable[int]) -> Any:
    data = packed("q", numbers)
    return pa.Array.from_buffers(pa.int64(), len(data), [None, pa.py_buffer(data)])


def array_of(texts: Sequence[bytes]) -> Any:
    offsets = packed("q", accumulate(map(len, texts), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
    return pa.Array.from_buffers(TEXT, len(texts), buffers)


@lru_cache(maxsize=4096)
def scalar(text: bytes) -> Any:
    return array_of([text])[0]


def of_values(values: Iterable[Value | bytes | None]) -> Any:
    """Make an array of the general path's values. Those that are bytes are encoded already."""
    texts = array_of([one if type(one) is bytes else encode(one) for one in values])
    return without(texts, b"null")


def without(texts: Any, text: bytes) -> Any:
    """Replace each occurrence of `text` with a null."""
    return pc.if_else(pc.equal(texts, scalar(text)), _NONE, texts)


def joined(pieces: Pieces, count: int) -> Any:
    """Join the pieces into one array, with a text for each of `count` rows."""
    parts: list[Any] = []
    for is_constant, run in groupby(pieces, lambda piece: isinstance(piece, bytes)):
        if is_constant:
            parts.append(scalar(b"".join(run)))
        else:
            parts += run
    if len(parts) > 1:
        return pc.binary_join_element_wise(*parts, scalar(b""))
    return pa.repeat(parts[0], count) if isinstance(parts[0], pa.Scalar) else parts[0]


def or_else(pieces: Pieces, default: bytes) -> Pieces:
    """Put `default` in the rows that would be null."""
    nullable = [piece for piece in pieces if not isinstance(piece, bytes) and piece.null_count]
    if not nullable:
        return pieces
    return [pc.coalesce(joined(pieces, len(nullable[0])), scalar(default))]


def where_valid(array: Any, pieces: Pieces) -> Pieces:
    """Make the pieces null in the rows in which `array` is null."""
    if not array.null_count:
        return pieces
    return [*pieces, pc.if_else(array.is_valid(), scalar(b""), _NONE)]


def object_of(members: Iterable[tuple[str, Pieces]], count: int) -> Pieces:
    """Make a JSON object for each row, leaving out the members that are null."""
    pieces: Pieces = []
    for name, value in members:
        pieces += or_else([b",%b:" % encode(name), *value], b"")
    if pieces and isinstance(pieces[0], bytes):
        pieces[0] = pieces[0][1:]
    elif pieces:
        pieces = [pc.binary_replace_slice(joined(pieces, count), 0, 1, b"")]
    return [b"{", *pieces, b"}"]


def list_of(tag: bytes, lists: Any, members: Pieces) -> Pieces:
    """Make a list or a set for each row. `members` match `lists.flatten()`, and none is null."""
    zero = integers([0])
    lengths = pc.coalesce(pc.list_value_length(lists).cast(pa.int64()), zero[0])
    offsets = pa.concat_arrays([zero, pc.cumulative_sum(lengths)])
    texts = pa.LargeListArray.from_arrays(offsets, joined(members, offsets[-1].as_py()))
    return where_valid(lists, [b'{"%b":[' % tag, pc.binary_join(texts, scalar(b",")), b"]}"])


def is_list(kind: Any) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    views = (pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists + views) and not pa.types.is_map(kind)


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def spelled(array: Any) -> Any:
    """Convert an array to text, as Arrow spells its values."""
    return array.cast(pa.large_string()).view(TEXT)


def strings(texts: Any) -> Pieces | None:
    """Make an `S` value of each text, or return `None` if any is not UTF-8."""
    data = bytes(texts.buffers()[2] or b"")
    if not data.isascii():
        try:
            texts.cast(pa.large_string())
        except pa.ArrowInvalid:
            return None
    # The backslash has the highest code of these, and must be first as the others add some.
    for code in sorted(set(data.translate(None, _UNESCAPED)), reverse=True):
        texts = pc.replace_substring(texts, bytes([code]), encode(chr(code))[1:-1])
    return [b'{"S":"', texts, b'"}']


def booleans(array: Any) -> Pieces:
    return [pc.if_else(array, scalar(b'{"BOOL":true}'), scalar(b'{"BOOL":false}'))]


def numbers(texts: Any) -> Pieces:
    return [b'{"N":"', texts, b'"}']


def non_plain_numbers(texts: Any) -> Any:
    """Mark the texts that have an exponent or many digits, or are `-0`, or are not numbers."""
    return pc.invert(pc.match_substring_regex(texts, _PLAIN_NUMBER))


def patched(pieces: Pieces, mask: Any, others: Any) -> Pieces:
    """Replace the rows in which the mask is true with `others`."""
    return [pc.replace_with_mask(joined(pieces, len(mask)), mask, others)]
