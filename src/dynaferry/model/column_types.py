"""Where each name in `--type` applies: to a column, inside a map, or to what `--set` makes."""

from collections.abc import Collection, Mapping
from functools import partial

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.model import selectors
from dynaferry.model.casts import Cast, cast_to
from dynaferry.model.conditions import Record
from dynaferry.model.templates import parse_path, parse_selector, split_escaped
from dynaferry.model.values import Value, in_attribute


class ColumnTypes:
    """Converts a record's values as `--type` asks."""

    def __init__(self, shape: Shape, read_by_set: Collection[str]) -> None:
        """`read_by_set` has the columns that the templates of `--set` read."""
        columns = {name for name in read_by_set if not split_escaped(name, ".")[1:]}
        # The names that mean what `--set` makes. If `--set` also reads the name, it is the column.
        self.set_names = shape.types.keys() & shape.set.keys() - columns - shape.rename.keys()
        casts = {
            name: cast_to(kind, shape.decimal_comma, shape.date_format)
            for name, kind in shape.types.items()
        }
        self.set_casts = {parse_path(name): casts[name] for name in self.set_names}
        # A map may be made from JSON text first, so shorter paths come before those inside them.
        self.casts = {
            name: casts[name]
            for name in sorted(casts, key=lambda name: name.count("."))
            if (name,) not in self.set_casts
        }
        # These also reach inside the record's maps. What `--set` makes is converted afterwards.
        self._nested = {
            name: parse_selector(name) for name in self.casts.keys() - self.set_names if "." in name
        }

    @property
    def inspected(self) -> set[str]:
        """The top-level attributes whose values may be converted."""
        return {*self.casts, *(name for selector in self._nested.values() for name in selector)}

    def casts_of(self, attributes: Collection[str]) -> dict[str, Cast]:
        """Return the conversions of these top-level attributes and of the paths inside them."""
        return {
            name: cast
            for name, cast in self.casts.items()
            if not parse_selector(name).keys().isdisjoint(attributes)
        }

    def convert(self, record: Record, casts: Mapping[str, Cast]) -> Record:
        """Return the record after these conversions. The given record stays as it is."""
        if not casts:
            return record
        typed = dict(record)
        for column, cast in casts.items():
            try:
                if (value := typed.get(column)) is not None:
                    typed[column] = _unless_null(cast, value)
                elif selector := self._nested.get(column):
                    holders = {name: one for name in selector if (one := typed.get(name))}
                    typed |= selectors.replaced(holders, selector, partial(_unless_null, cast))
            except BadRecordError as error:
                raise in_attribute(column, error) from None
        return typed


def _unless_null(cast: Cast, value: Value) -> Value:
    return value if "NULL" in value else cast(value)
