"""Sorting an attribute's values by how DynamoDB's TTL treats them, and warning of mistakes."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from dynaferry.base.errors import quoted
from dynaferry.base.wording import counted
from dynaferry.commands.inspect.attributes import Columns
from dynaferry.commands.inspect.findings import DataWarning
from dynaferry.model.numbers import PLAIN
from dynaferry.model.values import Value

_FIVE_YEARS = 5 * 365.25 * 86400
# In seconds this is the year 2001. A smaller number is more likely a duration than a time.
_EARLIEST = 1e9
# In seconds this is the year 5138, and in milliseconds 1973.
_MILLISECONDS = 1e11
_MOST_CANDIDATES = 20
_NAMED_TTL = re.compile(r"(?i:(.*[_-])?(ttl|time_?to_?live))|.*[a-z](TTL|Ttl)")
_NAMED_EXPIRY = re.compile(r"(?i)expir(e|es|y|ation)[_-]?(at|on|time|date|timestamp|epoch)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")

_NEVER = "so TTL never deletes them"
# This maps each kind of value to the kind of its warning and the end of its message.
_WARNINGS = {
    "text": ("ttl_text", f"is text in {{}}, {_NEVER}. It must be a number of seconds."),
    "type": ("ttl_type", f"is not a number in {{}}, {_NEVER}. It must be a number of seconds."),
    "milliseconds": ("ttl_milliseconds", f"is in milliseconds in {{}}, {_NEVER}. Use seconds."),
    "microseconds": (
        "ttl_microseconds",
        f"is in microseconds or less in {{}}, {_NEVER}. Use seconds.",
    ),
    "old": ("ttl_too_old", f"is over five years in the past in {{}}, {_NEVER}."),
    "expired": (
        "ttl_expired",
        "has passed in {}. DynamoDB may delete them at any time, in a copy with TTL too.",
    ),
}


@dataclass(frozen=True)
class TimeToLive:
    """A source's TTL setting. With no `attribute`, TTL is off if `known`, and otherwise unknown."""

    attribute: str | None = None
    known: bool = False


class Expiry:
    """Classifies the values of the TTL attribute, or if there is none, of those named like one."""

    def __init__(self, setting: TimeToLive, now: float) -> None:
        self._setting, self._now = setting, now
        self._kinds: dict[str, Counter[str]] = {}

    def kinds_in(self, columns: Columns, tabular: bool) -> dict[str, Counter[str]]:
        """Count the values. `tabular` text counts as a number, because a load converts it."""
        return {
            name: Counter(self._kind(name, value, tabular) for value in columns[name])
            for name in filter(self._is_candidate, columns)
        }

    def add(self, kinds: dict[str, Counter[str]]) -> None:
        for name, counts in kinds.items():
            if name in self._kinds or len(self._kinds) < _MOST_CANDIDATES:
                self._kinds.setdefault(name, Counter()).update(counts)

    def warnings(self) -> Iterator[DataWarning]:
        for name, kinds in self._kinds.items():
            if self._setting.attribute:
                start = f"The TTL attribute {quoted(name)}"
                wrong = kinds + Counter(text=kinds["other text"], old=kinds["small"])
            else:
                start = f"{quoted(name)} is named like a TTL attribute, but"
                wrong = Counter({k: kinds[k] for k in ("text", "milliseconds", "microseconds")})
                yield from self._if_off(name, kinds)
            for kind, (warning_kind, words) in _WARNINGS.items():
                if count := wrong[kind]:
                    yield DataWarning(
                        warning_kind, name, count, f"{start} {words.format(counted(count))}"
                    )

    def _if_off(self, name: str, kinds: Counter[str]) -> Iterator[DataWarning]:
        times, past = kinds["future"] + kinds["expired"], kinds["expired"]
        if self._setting.known and times:
            yield DataWarning(
                "ttl_off",
                name,
                times,
                f"TTL is off, though {quoted(name)} looks like a TTL attribute in "
                f"{counted(times)}. Turning it on would delete {past:,} of them now.",
            )

    def _is_candidate(self, name: str) -> bool:
        if self._setting.attribute:
            return name == self._setting.attribute
        return bool(_NAMED_TTL.fullmatch(name) or _NAMED_EXPIRY.fullmatch(name))

    def _kind(self, name: str, value: Value, tabular: bool) -> str:
        if "N" in value:
            return self._kind_of_number(float(value["N"]))
        if "S" not in value:
            return "none" if "NULL" in value else "type"
        text = value["S"]
        if not PLAIN.fullmatch(text):
            # A date under a name such as `expires` is ordinary data.
            return "text" if _DATE.match(text) and _NAMED_TTL.fullmatch(name) else "other text"
        if tabular:
            return self._kind_of_number(float(text))
        return "text" if float(text) >= _EARLIEST else "other text"

    def _kind_of_number(self, seconds: float) -> str:
        if seconds >= _MILLISECONDS:
            return "milliseconds" if seconds < 1000 * _MILLISECONDS else "microseconds"
        if seconds < self._now - _FIVE_YEARS:
            return "small" if seconds < _EARLIEST else "old"
        return "expired" if seconds < self._now else "future"
