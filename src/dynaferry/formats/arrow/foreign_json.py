"""The fast path from other tools' columns to DynamoDB JSON. It gives what `Converter` gives."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow import texts
from dynaferry.formats.arrow.cells import first_bad
from dynaferry.formats.arrow.foreign_values import Converter, period_frequency, unpacked
from dynaferry.formats.arrow.texts import LEFT_OVER, NULL_TEXT, Pieces
from dynaferry.model.numbers import canonical
from dynaferry.model.times import NANOS_IN

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc

_DAY = 86_400 * 10**9
# The years 1 to 9999, in nanoseconds.
_CALENDAR = range(-719_162 * _DAY, 2_932_897 * _DAY)
_OFFSETS = {None: b"", "UTC": b"+00:00", "Etc/UTC": b"+00:00", "+00:00": b"+00:00"}


class ForeignJson:
    """Encodes the columns of one batch. It takes the same arguments as a `Converter`."""

    def __init__(self, leaves: Iterable[str | None], null: str | None, in_frame: bool) -> None:
        self._leaves = iter(leaves)
        self._null = null
        self._in_frame = in_frame
        self._null_number = None
        with suppress(BadRecordError):
            self._null_number = None if null is None else canonical(null).encode()
        self.has_left_over = False

    def column(self, field: Any, array: Any, wrapped: Any) -> Pieces:
        array, wrapped = unpacked(array), unpacked(wrapped)
        kind = array.type
        if texts.is_list(kind):
            members = self.column(kind.value_field, array.flatten(), wrapped.flatten())
            return texts.list_of(b"L", array, texts.or_else(members, NULL_TEXT))
        if pa.types.is_struct(kind) and len(set(kind.names)) == kind.num_fields:
            fields = [
                (one[0].name, texts.or_else(self.column(*one), NULL_TEXT))
                for one in zip(kind, array.flatten(), wrapped.flatten(), strict=True)
            ]
            return texts.where_valid(array, [b'{"M":', *texts.object_of(fields, len(array)), b"}"])
        if pa.types.is_nested(kind):
            return [self._general_path(self._leaves, field, array, wrapped)]
        leaf = next(self._leaves, None)
        pieces = None if leaf or period_frequency(field) else self._leaf(field, array)
        return pieces or [self._general_path([leaf], field, array, wrapped)]

    def _leaf(self, field: Any, array: Any) -> Pieces | None:
        kind = array.type
        if pa.types.is_boolean(kind):
            return texts.booleans(array)
        if pa.types.is_integer(kind):
            spelled = texts.spelled(array)
            null = self._null_number
            return texts.numbers(texts.without(spelled, null) if null else spelled)
        if pa.types.is_decimal(kind) or kind in (pa.float32(), pa.float64()):
            return self._fractions(field, array)
        spelled = texts.spelled(array) if texts.is_text(kind) else _iso_8601(array)
        if spelled is None:
            return None
        if self._null is not None:
            spelled = texts.without(spelled, self._null.encode(errors="surrogatepass"))
        return texts.strings(spelled)

    def _fractions(self, field: Any, array: Any) -> Pieces:
        spelled = texts.spelled(array)
        non_plain = texts.non_plain_numbers(spelled)
        if self._null_number:
            null = texts.scalar(self._null_number).cast(pa.float64())
            non_plain = pc.or_(non_plain, pc.equal(spelled.cast(pa.float64()), null))
        pieces = texts.numbers(spelled)
        if pa.types.is_float64(array.type):
            # Python spells a whole float as 1.0, which shows if it becomes text.
            has_point = pc.match_substring(spelled, ".")
            pieces.insert(2, pc.if_else(has_point, texts.scalar(b""), texts.scalar(b".0")))
        if not non_plain.true_count:
            return pieces
        others = array.filter(non_plain)
        return texts.patched(pieces, non_plain, self._general_path([], field, others, others))

    def _general_path(
        self, leaves: Iterable[str | None], field: Any, array: Any, wrapped: Any
    ) -> Any:
        converter = Converter(leaves, self._null, self._in_frame)
        values = converter.column(field, array, wrapped)
        if not converter.found_bad:
            return texts.of_values(values)
        self.has_left_over = True
        return texts.of_values(LEFT_OVER if first_bad(value) else value for value in values)


def _iso_8601(array: Any) -> Any:
    """Write dates, or timestamps in UTC or no zone, as ISO 8601.

    Return `None` for any other column, and for one with a value outside the calendar.
    """
    kind = array.type
    if pa.types.is_date32(kind):
        return texts.spelled(array) if _in_calendar(array.view(pa.int32()), _DAY) else None
    if not pa.types.is_timestamp(kind) or kind.tz not in _OFFSETS:
        return None
    if not _in_calendar(array.view(pa.int64()), NANOS_IN[kind.unit]):
        return None
    array = array.view(pa.timestamp(kind.unit))
    if kind.unit == "ns":
        spelled = pc.replace_substring_regex(texts.spelled(array), "000$", "", max_replacements=1)
    else:
        spelled = texts.spelled(array.cast(pa.timestamp("us")))
    # A fraction stays only if it is not zero. The mark is for one of exactly six digits.
    spelled = texts.joined([pc.binary_replace_slice(spelled, 10, 11, "T"), b"$"], len(array))
    spelled = pc.replace_substring(spelled, ".000000$", "$")
    return pc.replace_substring(spelled, "$", _OFFSETS[kind.tz])


def _in_calendar(counts: Any, nanos: int) -> bool:
    extremes = pc.min_max(counts).as_py().values()
    # Arrow's own arithmetic overflows on the first day that nanoseconds can count.
    return all(
        count is None or (count * nanos in _CALENDAR and count > _DAY - 2**63) for count in extremes
    )
