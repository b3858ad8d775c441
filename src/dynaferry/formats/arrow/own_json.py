"""The fast path from dynaferry's own columns to DynamoDB JSON. It gives what `Column` gives.

Someone may have edited the table, so a column is not trusted to hold what its layout says.
"""

from typing import Any

from dynaferry.base.errors import BadRecordError
from dynaferry.base.extras import needs_extra
from dynaferry.formats.arrow import texts
from dynaferry.formats.arrow.cells import BadValue
from dynaferry.formats.arrow.columns import Column
from dynaferry.formats.arrow.foreign_values import unpacked
from dynaferry.formats.arrow.texts import LEFT_OVER, NULL_TEXT, Pieces
from dynaferry.model.limits import check_values
from dynaferry.model.values import Value

with needs_extra("parquet", "Arrow or Parquet"):
    import pyarrow as pa
    import pyarrow.compute as pc

_FAULTS = (BadRecordError, ValueError, TypeError, KeyError, OverflowError, RecursionError)


def value_of(column: Column, cell: Any) -> Value | None:
    """Convert one Arrow scalar through the general path."""
    try:
        return column.value(cell.as_py())
    except UnicodeDecodeError as error:
        return BadValue(error.object.decode(errors="backslashreplace"), "it is not UTF-8 text")
    except _FAULTS as error:
        reason = str(error) if isinstance(error, BadRecordError) else f"it is not {column.kind}"
        return BadValue(str(cell), reason)


class OwnJson:
    """Encodes the columns of one batch, and counts the values that need the general path."""

    def __init__(self) -> None:
        self.left_over = 0

    def column(self, column: Column, array: Any, depth: int = 1) -> Pieces:
        array = unpacked(array)
        pieces = self._fast_path(column, array, depth) or [self._general_path(column, array, depth)]
        return texts.or_else(pieces, NULL_TEXT) if column.null_is_value else pieces

    def _fast_path(self, column: Column, array: Any, depth: int) -> Pieces | None:
        kind = array.type
        match column.kind:
            case "S" if texts.is_text(kind):
                return texts.strings(texts.spelled(array))
            case "BOOL" if pa.types.is_boolean(kind):
                return texts.booleans(array)
            case "N" if pa.types.is_integer(kind):
                return texts.numbers(texts.spelled(array))
            case "N" if pa.types.is_decimal(kind) or pa.types.is_float64(kind):
                return self._fractions(column, array, depth)
            case "M" if pa.types.is_struct(kind) and _has_fields(column, kind):
                fields = [
                    (field.attribute, self.column(field, inner, depth + 1))
                    for field, inner in zip(column.fields, array.flatten(), strict=True)
                ]
                members = texts.object_of(fields, len(array))
                return texts.where_valid(array, [b'{"M":', *members, b"}"])
            case "L" if texts.is_list(kind) and column.element and column.element.null_is_value:
                members = self.column(column.element, array.flatten(), depth + 1)
                return texts.list_of(b"L", array, members)
            case "SS" | "NS" | "BS" if texts.is_list(kind):
                return self._sets(column, array, depth)
        return None

    def _fractions(self, column: Column, array: Any, depth: int) -> Pieces:
        spelled = texts.spelled(array)
        non_plain = texts.non_plain_numbers(spelled)
        if pa.types.is_decimal(array.type) and array.type.scale > 0:
            trimmed = pc.ascii_rtrim(spelled.view(pa.large_string()), "0")
            spelled = pc.ascii_rtrim(trimmed, ".").view(texts.TEXT)
        pieces = texts.numbers(spelled)
        if not non_plain.true_count:
            return pieces
        return texts.patched(
            pieces, non_plain, self._general_path(column, array.filter(non_plain), depth)
        )

    def _sets(self, column: Column, array: Any, depth: int) -> Pieces | None:
        """Encode sets, or return `None` if any is empty or has a repeated or invalid member."""
        flat, left_over = array.flatten(), self.left_over
        values = texts.joined(self.column(Column("", "", column.kind[0]), flat, depth), len(flat))
        if values.null_count or self.left_over > left_over:
            return None
        members = pc.binary_slice(values, len(b'{"S":'), -len(b"}"))
        owners = pc.list_parent_indices(array)
        if len(owners) != len(flat) or pc.min(pc.list_value_length(array)).as_py() == 0:
            return None
        if len(texts.joined([texts.spelled(owners), members], len(flat)).unique()) < len(flat):
            return None
        return texts.list_of(column.kind.encode(), array, [members])

    def _general_path(self, column: Column, array: Any, depth: int) -> Any:
        return texts.of_values(self._checked(value_of(column, cell), depth) for cell in array)

    def _checked(self, value: Value | None, depth: int) -> bytes | None:
        if value is None:
            return None
        in_place = value
        for _ in range(depth - 1):
            in_place = {"L": [in_place]}
        try:
            check_values({"value": in_place})
            return texts.encode(value)
        except (BadRecordError, UnicodeError):
            self.left_over += 1
            return LEFT_OVER


def _has_fields(column: Column, kind: Any) -> bool:
    attributes = {field.attribute for field in column.fields}
    names = [field.name for field in column.fields]
    return kind.names == names and len(attributes) == len(names)
