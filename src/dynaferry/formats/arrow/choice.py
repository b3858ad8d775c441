"""Choosing for each attribute a column that is easy to query, and that holds all of its values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate

from msgspec.structs import replace

from dynaferry.base.errors import quoted
from dynaferry.formats.arrow.columns import FLOAT_DIGITS, OVERFLOW, Column
from dynaferry.formats.arrow.observed import SCALE, Observed, ObservedItems
from dynaferry.formats.writing import in_column_order
from dynaferry.model.numbers import MAX_DIGITS

MAX_COLUMNS, MAX_NODES = 1000, 5000
# Every field of a struct costs every row. Beyond this many, only a common attribute gets one.
_FREE_NODES, _RARE = 1000, 1 / 100
_INT64_DIGITS = 18
_SCALARS = ("S", "N", "B", "BOOL")
# A map with more names than this is keyed by data if each has only a few of them.
_FEW_FIELDS, _SPARSE = 16, 1 / 4
# A number, a date, an address, a UUID or an id with a prefix.
_LIKE_DATA = re.compile(r"[0-9].*|.*[@#].*|.*[0-9]{3}.*|[0-9a-f-]{16,}", re.DOTALL)
# Redshift takes 127 characters, and a suffix needs some.
_LONGEST_SQL_NAME = 120


@dataclass(kw_only=True)
class Choice:
    """Chooses columns, and notes what a reader of them should know."""

    # Numbers get the smallest type that holds them, and not the one that suits any file.
    compact: bool = False
    # Columns are named as Athena and Redshift can name them, as both find a column by its name.
    sql_names: bool = False
    # Names that no column may have, as those of Hive folders.
    reserved: Sequence[str] = ()
    # The attributes that those folders stand for.
    elsewhere: Sequence[str] = ()
    # Whether every value is sure to be held exactly, so that no row needs the overflow.
    exact: bool = True
    # The paths of the columns that another file may well type otherwise, by the reason.
    unstable: dict[str, list[str]] = field(default_factory=dict)
    # The paths of the columns that the earlier file lacks, or has with another type.
    differing: list[str] = field(default_factory=list)
    _room: int = MAX_NODES

    def columns(
        self,
        observed: ObservedItems,
        leading: Sequence[str],
        earlier: Sequence[Column] | None = None,
    ) -> list[Column]:
        """Choose the columns, keeping another file's `earlier` ones where the values fit."""
        attributes, before = observed.attributes, {c.attribute: c for c in earlier or ()}
        ranked = sorted(attributes, key=lambda n: (-attributes[n].count, n not in before))
        gone = (name for name in before if name not in attributes and name not in self.elsewhere)
        common = {*[*ranked, *gone][:MAX_COLUMNS]}
        self.exact = len(attributes) <= MAX_COLUMNS and not observed.has_others
        self.differing += [column.name for name, column in before.items() if name not in common]
        flat = _rare_and_nested(observed, ranked)
        chosen = {
            name: _without_nesting(attributes[name]) if name in flat else attributes[name]
            for name in dict.fromkeys([*leading, *attributes])
            if name in common and name in attributes
        }
        kept = earlier and [column for column in earlier if column.attribute in common]
        taken = {OVERFLOW, *map(str.lower, self.reserved)}
        columns = self._fields(chosen, observed.count, kept, "", taken)
        # The earlier file's order holds only after the leading columns.
        by_attribute = {column.attribute: column for column in columns}
        return [by_attribute[name] for name in in_column_order(by_attribute, leading)]

    def notes(self) -> Iterator[str]:
        for cause, paths in self.unstable.items():
            yield f"These columns {cause}, so other files may type them otherwise: {listed(paths)}."

    def _fields(
        self,
        observed: Mapping[str, Observed],
        maps: int,
        earlier: Sequence[Column] | None,
        prefix: str,
        taken: set[str],
    ) -> list[Column]:
        before = {column.attribute: column for column in earlier or ()}
        attributes = list(dict.fromkeys([*before, *observed]))
        names, columns = self._names(attributes, before, taken), []
        for attribute in attributes:
            one, path = observed.get(attribute) or Observed(), prefix + names[attribute]
            others_are_exact, self.exact = self.exact, True
            column = self._column(one, before.get(attribute), path)
            had_name = attribute in before and before[attribute].name == names[attribute]
            if earlier is not None and not had_name and path not in self.differing:
                self.differing.append(path)
            null_is_value = one.count == maps and one.tags["NULL"] > 0
            self.exact &= null_is_value or not one.tags["NULL"]
            column = replace(
                column, null_is_value=null_is_value, inexact=not (self.exact or prefix)
            )
            columns.append(replace(column, name=names[attribute], attribute=attribute))
            self.exact &= others_are_exact
        return columns

    def _names(
        self, attributes: list[str], before: Mapping[str, Column], taken: set[str]
    ) -> dict[str, str]:
        spell = sql_name if self.sql_names else lambda name: name.replace("\0", "_") or "_"
        wanted = {a: spell(before[a].name if a in before else a) for a in attributes}
        # An earlier file's names stay, and then those that need no change.
        in_turn = sorted(attributes, key=lambda a: (a not in before, wanted[a] != a))
        return {attribute: unique_name(wanted[attribute], taken) for attribute in in_turn}

    def _column(self, observed: Observed, earlier: Column | None, path: str) -> Column:
        self._room -= 1
        kinds = [tag for tag, _ in observed.tags.most_common() if tag != "NULL"]
        known = earlier if earlier and not earlier.untyped else None
        column = (known and self._as_earlier(observed, kinds, known, path)) or self._new_column(
            observed, kinds, path
        )
        if earlier and _type_of(column) != _type_of(earlier):
            self.differing.append(path)
        self.exact &= not (column.stored_as or column.kind == "JSON")
        if column.kind in ("N", "NS"):
            self.exact &= observed.scale <= (column.scale or 0)
            if not column.stored_as:
                places = min(observed.scale, column.scale or 0)
                column = replace(column, places=places, long=observed.whole + places > FLOAT_DIGITS)
        return column

    def _as_earlier(
        self, observed: Observed, kinds: list[str], earlier: Column, path: str
    ) -> Column | None:
        if earlier.kind == "JSON":
            return Column("", "", "JSON")
        if earlier.kind == "S" or earlier.stored_as == "text":
            if kinds in ([], ["S"]):
                return Column("", "", "S")
            # Text would hide a nesting that has come to stay.
            if earlier.kind == "S" and kinds[0] not in _SCALARS and "S" not in kinds:
                return None
            return _text(kinds[0])
        if kinds not in ([], [earlier.kind]):
            return None
        if earlier.kind in ("M", "L"):
            return self._nested(observed, earlier.kind, earlier, path)
        if earlier.kind in ("N", "NS") and not (
            earlier.stored_as or _fits(observed, earlier.scale)
        ):
            return None
        return Column("", "", earlier.kind, earlier.scale, earlier.stored_as)

    def _new_column(self, observed: Observed, kinds: list[str], path: str) -> Column:
        if not kinds:
            return Column("", "", "S", untyped=True)
        kind = kinds[0]
        if len(kinds) > 1 and kind in _SCALARS:
            self.unstable.setdefault("are text, as their values have several types", []).append(
                path
            )
            return _text(kind)
        if len(kinds) > 1 or kind in ("M", "L"):
            nested = self._nested(observed, kind, None, path) if len(kinds) == 1 else None
            return nested or Column("", "", "JSON")
        if kind not in ("N", "NS"):
            return Column("", "", kind)
        for scale in (None, observed.scale, SCALE) if self.compact else (SCALE, 0):
            if _fits(observed, scale):
                column = Column("", "", kind, scale)
                break
        else:
            column = Column("", "", kind, stored_as="double")
        if column.scale != SCALE and not self.compact:
            cause = f"have numbers too large or too small for decimal({MAX_DIGITS},{SCALE})"
            self.unstable.setdefault(cause, []).append(path)
        return column

    def _nested(
        self, observed: Observed, kind: str, earlier: Column | None, path: str
    ) -> Column | None:
        if (observed.opaque and observed.tags[kind]) or observed.nodes() > self._room:
            return None
        if kind == "L":
            inner = observed.element or Observed()
            # In a list, values of several types read better as the JSON that they are.
            if len(inner.tags.keys() - {"NULL"}) > 1 and not earlier:
                return None
            element = self._column(inner, earlier.element if earlier else None, f"{path}[]")
            return Column("", "", "L", element=replace(element, null_is_value=True))
        before = earlier.fields if earlier else None
        is_known = before and observed.fields.keys() <= {column.attribute for column in before}
        if not is_known and (not observed.fields or _is_keyed_by_data(observed)):
            return None
        fields = self._fields(observed.fields, observed.tags["M"], before, f"{path}.", set())
        return Column("", "", "M", fields=tuple(fields))


def _rare_and_nested(observed: ObservedItems, ranked: list[str]) -> set[str]:
    """Find the attributes that are too rare to be worth the struct fields that they would need."""
    totals = accumulate(observed.attributes[name].nodes() for name in ranked)
    past = (name for name, total in zip(ranked, totals, strict=True) if total > _FREE_NODES)
    return {name for name in past if observed.attributes[name].count < _RARE * observed.count}


def _without_nesting(observed: Observed) -> Observed:
    flat = copy(observed)
    flat.stop_following()
    return flat


def _text(commonest: str) -> Column:
    return Column("", "", "N" if commonest == "N" else "S", stored_as="text")


def _fits(observed: Observed, scale: int | None) -> bool:
    """Return whether a decimal of this scale holds the numbers. `None` means a 64-bit integer.

    A number may be rounded to `SCALE` digits, but not to zero.
    """
    if scale is None:
        return not observed.scale and observed.whole <= _INT64_DIGITS
    rounds = observed.scale > scale
    # Rounding can carry into one more digit.
    has_room = observed.whole + rounds + scale <= MAX_DIGITS
    return has_room and (not rounds or (scale == SCALE and not observed.tiny))


def _is_keyed_by_data(observed: Observed) -> bool:
    """Return whether a map's names look like data, such as ids, and not like fields."""
    fields = observed.fields
    if 2 * sum(bool(_LIKE_DATA.fullmatch(name)) for name in fields) > len(fields):
        return True
    filled = sum(one.count for one in fields.values()) / (len(fields) * observed.tags["M"])
    return len(fields) > _FEW_FIELDS and filled < _SPARSE


def _type_of(column: Column) -> tuple[object, ...]:
    """Return the column's type as a query sees it, without the types nested in it."""
    if column.kind in ("S", "JSON") or column.stored_as == "text":
        return ("text",)
    return column.kind, column.scale, column.stored_as


def unique_name(wanted: str, taken: set[str]) -> str:
    """Return a name that is not in `taken`, and add it there.

    Names are compared in lower case, since Athena and DuckDB do not tell them apart by case.
    """
    unique, number = wanted, 1
    while unique.lower() in taken:
        number += 1
        unique = f"{wanted}_{number}"
    taken.add(unique.lower())
    return unique


def sql_name(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name.lower())[:_LONGEST_SQL_NAME] or "_"


def listed(paths: Sequence[str]) -> str:
    return ", ".join(map(quoted, paths[:10])) + (" and more" if paths[10:] else "")
