"""Choosing records by a condition, without letting an accident of the data decide."""

import shlex

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.casts import null_advice, text_of
from dynaferry.model.conditions import LISTED_TYPES, Condition, Operand, Path, Record, Size, Test

IN_WORDS = {"S": "text", "N": "a number", "BOOL": "true or false", "NULL": "NULL"}
# Databases write these for NULL, and real text is seldom exactly one of them.
_SPELLED_NULL = ("NULL", "\\N")


def matching_if_missing(condition: Condition, negated: bool = False) -> list[Test]:
    """Return the tests that count towards a match when they have nothing to compare."""
    if isinstance(condition, Test):
        return [condition] if condition.matches({}) != negated else []
    negated ^= condition.name == "not"
    return [test for part in condition.parts for test in matching_if_missing(part, negated)]


def outcome_without(condition: Condition, record: Record, unknown: list[Test]) -> bool | None:
    """Return whether the record matches, or `None` if that depends on the `unknown` tests."""
    if isinstance(condition, Test):
        return None if condition in unknown else condition.matches(record)
    outcomes = [outcome_without(part, record, unknown) for part in condition.parts]
    if condition.name == "not":
        return None if outcomes[0] is None else not outcomes[0]
    deciding = condition.name == "or"
    if deciding in outcomes:
        return deciding
    return None if None in outcomes else not deciding


class Chooser:
    """Tests records against the condition of `--where` or `--delete-where`."""

    def __init__(self, condition: Condition, flag: str, deletes: bool) -> None:
        self._condition, self._flag, self._deletes = condition, flag, deletes
        self._null_tests = [one for one in condition.tests() if one.name.endswith(" null")]
        self._comparisons = [
            test
            for test in (matching_if_missing(condition) if deletes else ())
            if not test.name.startswith("is ") and test.name not in ("attribute_type", "sample")
        ]
        self.file_tests = [test for test in condition.tests() if test.file]
        self._negated = matching_if_missing(condition)
        # If a caller puts a set here, it gets the number of each entry of an `IN @FILE` that is
        # found in a record which is taken, or for `NOT IN` in any record.
        self.entries_found: set[int] | None = None

    def takes(self, record: Record, tabular: bool = False) -> bool:
        """Return whether the record matches.

        It raises `BadRecordError` if the answer depends on text that spells NULL, or on comparing
        values of different types.
        """
        matches = self._condition.matches(record)
        for test in self.file_tests:
            if self.entries_found is not None and (matches or test in self._negated):
                self.entries_found.update(test.entries_in(record))
        unclear = [
            (test, reason)
            for test in self._null_tests
            if (reason := self._spelled_null(test, record, tabular))
        ]
        if matches and self._comparisons:
            unclear += [
                (test, reason)
                for test in self._comparisons
                if (reason := self._unlike_types(test, record))
            ]
        if unclear and outcome_without(self._condition, record, [t for t, _ in unclear]) is None:
            raise BadRecordError(unclear[0][1])
        return matches

    def _spelled_null(self, test: Test, record: Record, tabular: bool) -> str | None:
        text = (test.operands[0].of(record) or {}).get("S")
        if text is None or not (tabular or self._deletes):
            return None
        if text not in _SPELLED_NULL and not (tabular and self._deletes and null_advice(text)):
            return None
        name = test.paths()[0]
        return (
            f"{quoted(name)}: {self._flag} asks if it is NULL, and it is the text {quoted(text)}; "
            f"if that marks an empty cell of a CSV file or a sheet, give --null "
            f"{shlex.quote(text)}, and otherwise also compare it with that text"
        )

    def _unlike_types(self, test: Test, record: Record) -> str | None:
        first, *others = [_type_of(operand, record) for operand in test.operands]
        if first is None or None in others:
            return None
        if test.file:
            path = next((p for p in test.paths() if _type_of(p, record) not in LISTED_TYPES), None)
        elif _comparable(test.name, first, others) and not _is_listed_as_text(test, record):
            path = None
        else:
            path = test.paths()[0]
        if path is None:
            return None
        own = _type_of(path, record) or first
        advice = f"AND {path} IS NOT NULL to keep it, or OR {path} IS NULL"
        if own != "NULL":
            kind = f"attribute_type({path}, '{own}')"
            advice = f"AND NOT {kind} to keep it, or OR {kind}"
        return (
            f"{quoted(path)}: {self._flag} matches only because this is "
            f"{IN_WORDS.get(own, f'of type {own}')}, which cannot be compared with the other "
            f"value; add {advice} to delete it"
        )


def _type_of(operand: Operand, record: Record) -> str | None:
    """Return the operand's type, or `None` for a missing attribute. An empty cell is NULL."""
    if value := operand.of(record):
        return next(iter(value))
    if isinstance(operand, Size):
        return _type_of(operand.path, record) and "NULL"
    return "NULL" if isinstance(operand, Path) and record.get(operand.name, {}) is None else None


def _is_listed_as_text(test: Test, record: Record) -> bool:
    """Say whether `IN` misses the value only for its type, as 3 in ('3', 4)."""
    value, *members = [operand.of(record) for operand in test.operands]
    if test.name != "in" or value is None or test.matches(record):
        return False
    return text_of(value) in map(text_of, filter(None, members))


def _comparable(name: str, first: str, others: list[str | None]) -> bool:
    if name == "contains":
        return first == "L" or (first not in ("N", "BOOL", "NULL") and first[0] == others[0])
    return all(other == first for other in others) if name == "between" else first in others
