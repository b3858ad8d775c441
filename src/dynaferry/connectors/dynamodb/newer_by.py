"""`--newer-by` on dates in text, which sort as text only if they are written alike."""

import re
from typing import Any

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.conditions import in_order
from dynaferry.model.dates import moment_of
from dynaferry.model.values import Item, Value

_ZONE = re.compile(r".{11}.*?(Z|[+-][0-9:]+)")


def written_alike(text: str) -> tuple[str, Item]:
    """Return the condition that `#by` has this date's layout and zone, and its placeholders."""
    match = _ZONE.fullmatch(text)
    zone = match[1] if match else "Z"
    # A zone like `-05` cannot be told from a month, so nothing counts as alike.
    size = 0 if len(zone) == 3 and zone[0] == "-" else len(text)
    terms, values = ["size(#by) = :size"], {":size": {"N": str(size)}}
    for placeholder, mark in ((":time", "T"), (":point", "."), (":zone", zone)):
        terms.append(f"{'' if mark in text else 'NOT '}contains(#by, {placeholder})")
        values[placeholder] = {"S": mark}
    return " AND ".join(terms), values


def compares_dates(request: dict[str, Any]) -> bool:
    return ":size" in request.get("ExpressionAttributeValues", {})


def is_later(ours: str, theirs: str) -> bool | None:
    """Return whether the first date is the later one, or `None` if they cannot be compared."""
    first, second = moment_of(ours), moment_of(theirs)
    if not first or not second or (first[0].tzinfo is None) != (second[0].tzinfo is None):
        return None
    return first > second


def retry_for_earlier_date(request: dict[str, Any], stored: Item | None) -> dict[str, Any] | None:
    """Return a request to retry with, if the stored date is earlier but written differently."""
    if not stored or not compares_dates(request):
        return None
    values = request["ExpressionAttributeValues"]
    theirs = stored.get(request["ExpressionAttributeNames"]["#by"], {})
    if "S" not in theirs or not is_later(values[":by"]["S"], theirs["S"]):
        return None
    condition = request["ConditionExpression"].removesuffix(" OR #by = :seen")
    return request | {
        "ConditionExpression": f"{condition} OR #by = :seen",
        "ExpressionAttributeValues": values | {":seen": theirs},
    }


def why_incomparable(request: dict[str, Any], stored: Item | None) -> str | None:
    """Return why a failed condition does not show that the stored item is newer, if it does not."""
    name = request.get("ExpressionAttributeNames", {}).get("#by")
    if not stored or name not in stored:
        return None
    given = request["ExpressionAttributeValues"][":by"]
    if given.keys() == stored[name].keys() and (
        not compares_dates(request) or is_later(given["S"], stored[name]["S"]) is False
    ):
        return None
    return _cannot_compare(name, given, stored[name])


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
