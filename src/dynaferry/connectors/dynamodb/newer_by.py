"""The condition of `--newer-by`. Dates in text sort as text only if they are written alike."""

import re
from functools import lru_cache

import msgspec

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.conditions import in_order
from dynaferry.model.dates import moment_of
from dynaferry.model.values import Item, Value

_ZONE = re.compile(r".{11}.*?(Z|[+-][0-9:]+)")


class Newer(msgspec.Struct, gc=False):
    """Says that the stored attribute must be absent, or lower than this value."""

    name: str
    value: Value
    # The value is a date in text.
    is_date: bool
    # The stored attribute may also be this, which has been found to be an earlier date.
    seen: Value | None = None

    def is_lower(self, name: str) -> tuple[str, list[Value]]:
        """Return the test that `name` is lower, with a `?` for each value. It suits PartiQL too."""
        if not self.is_date:
            return f"{name} < ?", [self.value]
        text = self.value["S"]
        zone = match[1] if (match := _ZONE.fullmatch(text)) else "Z"
        alike, marks = _written_alike(name, len(text), "T" in text, "." in text, zone, zone in text)
        return f"({name} < ? AND {alike})", [self.value, *marks]

    def again(self, stored: Item | None) -> "Newer | None":
        """Return a condition to retry with, if the stored date is earlier but written otherwise."""
        theirs = (stored or {}).get(self.name, {})
        if self.is_date and "S" in theirs and is_later(self.value["S"], theirs["S"]):
            return Newer(self.name, self.value, True, theirs)
        return None

    def fails_on(self, stored: Item) -> bool:
        """Return whether the stored item can explain a failure of the condition."""
        theirs = stored.get(self.name)
        return bool(theirs and (self.is_date or not in_order(">", self.value, theirs)))

    def why_incomparable(self, stored: Item | None) -> str | None:
        """Return why a failed condition does not show the stored item to be newer, if so."""
        theirs = (stored or {}).get(self.name)
        if theirs is None or (
            self.value.keys() == theirs.keys()
            and (not self.is_date or is_later(self.value["S"], theirs["S"]) is False)
        ):
            return None
        return _cannot_compare(self.name, self.value, theirs)


@lru_cache(maxsize=256)
def _written_alike(
    name: str, size: int, has_time: bool, has_point: bool, zone: str, has_zone: bool
) -> tuple[str, list[Value]]:
    """Return the condition that the attribute has this layout and zone, and its values."""
    # A zone like `-05` cannot be told from a month, so nothing counts as alike.
    size = 0 if len(zone) == 3 and zone[0] == "-" else size
    terms, values = [f"size({name}) = ?"], [{"N": str(size)}]
    for mark, has_it in (("T", has_time), (".", has_point), (zone, has_zone)):
        terms.append(f"{'' if has_it else 'NOT '}contains({name}, ?)")
        values.append({"S": mark})
    return " AND ".join(terms), values


def is_later(ours: str, theirs: str) -> bool | None:
    """Return whether the first date is the later one, or `None` if they cannot be compared."""
    first, second = moment_of(ours), moment_of(theirs)
    if not first or not second or (first[0].tzinfo is None) != (second[0].tzinfo is None):
        return None
    return first > second


def is_newer(name: str, ours: Value, theirs: Value, dates_only: bool) -> bool:
    """Evaluate the `--newer-by` condition on a stored value that has been read."""
    as_dates = dates_only and "S" in ours
    newer = in_order(">", ours, theirs) if ours.keys() == theirs.keys() else None
    if as_dates and newer is not None:
        newer = is_later(ours["S"], theirs["S"])
    if newer is None:
        raise BadRecordError(_cannot_compare(name, ours, theirs))
    return newer


def _cannot_compare(name: str, given: Value, stored: Value) -> str:
    (ours,), (theirs,) = given, stored
    if ours != theirs:
        advice = f"; convert it with --type COLUMN:{theirs}" if theirs in ("S", "N", "B") else ""
        return (
            f"--newer-by cannot compare {quoted(name)}, which is {ours} here and {theirs} in the "
            f"table{advice}"
        )
    return (
        f"--newer-by cannot compare {quoted(name)}, which is {quoted(given['S'])} here and "
        f"{quoted(stored['S'])} in the table; write them alike, or give --type COLUMN:S if the "
        "order of text is right"
    )
