"""The condition of `--where`, evaluated by DynamoDB's rules for types and missing attributes."""

import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol

from dynaferry.model.casts import text_of
from dynaferry.model.changes import same_value
from dynaferry.model.values import Value, from_base64, normalised

# An item, or a row in which `None` is an empty cell.
Record = Mapping[str, Value | None]

# An entry of an `IN @FILE` can stand for a value of any of these types.
LISTED_TYPES = ("S", "N", "B", "BOOL")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Constant:
    """A value that is written in place."""

    value: Value

    def of(self, record: Record) -> Value | None:
        return self.value


@dataclass(frozen=True)
class Path:
    """An attribute, or something inside one: a name at each map, and an index at each list."""

    name: str
    steps: tuple[str | int, ...] = ()
    # Its first name was written in double quotes.
    quoted: bool = False

    def of(self, record: Record) -> Value | None:
        value = record.get(self.name)
        for step in self.steps:
            if value is None:
                break
            if isinstance(step, str):
                value = value.get("M", {}).get(step)
            else:
                elements = value.get("L", ())
                value = elements[step] if step < len(elements) else None
        return value

    def __str__(self) -> str:
        return self.name + "".join(f".{s}" if isinstance(s, str) else f"[{s}]" for s in self.steps)


@dataclass(frozen=True)
class Size:
    """The length of a text or a binary, or the number of members of a set, list or map."""

    path: Path

    def of(self, record: Record) -> Value | None:
        for tag, content in (self.path.of(record) or {}).items():
            if tag == "S":
                # DynamoDB counts UTF-16 code units.
                return {"N": str(len(content.encode("utf-16-le", "surrogatepass")) // 2)}
            if tag not in ("N", "BOOL", "NULL"):
                return {"N": str(len(from_base64(content) if tag == "B" else content))}
        return None


Operand = Constant | Path | Size


class ValueList(Protocol):
    """The entries of an `IN @FILE`. Each has a text for each of the test's attributes."""

    def find(self, values: Sequence[Value]) -> list[int]:
        """Return the numbers of the entries that equal these values, in the values' own types."""

    def __iter__(self) -> Iterator[list[str]]: ...


@dataclass(frozen=True)
class Test:
    """One comparison, `IS` or function. `name` is its operator, or its words in lower case."""

    name: str
    operands: tuple[Operand, ...]
    # An `IN @FILE` has this file, and its entries once the job has read them.
    file: str = ""
    entries: ValueList | None = field(default=None, compare=False)

    def matches(self, record: Record) -> bool:
        first, *others = [operand.of(record) for operand in self.operands]
        match self.name:
            case "in file":
                return bool(self.entries_in(record))
            case "sample":
                return first is not None and _is_sampled(first, (others[0] or {})["N"])
            case "=" | "in":
                return first is not None and any(same_value(first, other) for other in others)
            case "<>":
                return first is None or not same_value(first, others[0])
            case "between":
                return in_order(">=", first, others[0]) and in_order("<=", first, others[1])
            case "is missing":
                return first is None
            case "is null":
                return self._is_empty_cell(record) or first == {"NULL": True}
            case "is not null":
                return first is not None and "NULL" not in first
            case "attribute_type":
                return first is not None and (others[0] or {}).get("S") in first
            case "begins_with":
                pair = _comparable(first, others[0], ("S", "B"))
                return pair is not None and pair[0].startswith(pair[1])
            case "contains":
                return first is not None and others[0] is not None and _contains(first, others[0])
        return in_order(self.name, first, others[0])

    def entries_in(self, record: Record) -> list[int]:
        """Return the numbers of the file's entries that the record has."""
        values = [value for operand in self.operands if (value := operand.of(record))]
        if len(values) < len(self.operands) or any(one.keys() - LISTED_TYPES for one in values):
            return []
        assert self.entries is not None
        return self.entries.find(values)

    def tests(self) -> Iterator["Test"]:
        yield self

    def paths(self) -> list[Path]:
        inner = [one.path if isinstance(one, Size) else one for one in self.operands]
        return [one for one in inner if isinstance(one, Path)]

    def _is_empty_cell(self, record: Record) -> bool:
        """Return whether it tests an empty cell or SQL's NULL, which the item leaves out."""
        return any(path.name in record and record[path.name] is None for path in self.paths())


@dataclass(frozen=True)
class Logic:
    """A combination of conditions: `and` or `or` of several, or `not` of one."""

    name: str
    parts: tuple["Condition", ...]

    def matches(self, record: Record) -> bool:
        results = (part.matches(record) for part in self.parts)
        if self.name == "not":
            return not next(results)
        return all(results) if self.name == "and" else any(results)

    def tests(self) -> Iterator[Test]:
        for part in self.parts:
            yield from part.tests()


Condition = Test | Logic


def names_in(condition: Condition) -> frozenset[str]:
    """Return the top-level attributes that a condition looks at."""
    return frozenset(path.name for test in condition.tests() for path in test.paths())


def _is_sampled(value: Value, percent: str) -> bool:
    """Choose by the value's text alone, so that the number 7 and the text '7' go together.

    Users rely on getting the same sample from every release, so this must not change.
    """
    text = text_of(normalised(value)).encode("utf-8", "surrogatepass")
    rank = int.from_bytes(hashlib.sha256(text).digest()[:8])
    return "NULL" not in value and rank < float(percent) / 100 * 2**64


def _comparable(
    one: Value | None, other: Value | None, tags: tuple[str, ...]
) -> tuple[Any, Any] | None:
    """Convert two values so that Python orders them as DynamoDB does.

    Return `None` unless both have the same type, and that is one of `tags`.
    """
    if one is None or other is None:
        return None
    for tag in tags:
        if tag in one and tag in other:
            convert: Any = {"S": str, "N": Decimal, "B": from_base64}[tag]
            return convert(one[tag]), convert(other[tag])
    return None


def in_order(name: str, one: Value | None, other: Value | None) -> bool:
    """Return whether the comparison `name`, such as `<=`, holds between two values."""
    pair = _comparable(one, other, ("S", "N", "B"))
    return pair is not None and bool(_ORDERINGS[name](*pair))


def _contains(whole: Value, part: Value) -> bool:
    ((tag, content),) = whole.items()
    if tag == "L":
        return any(same_value(element, part) for element in content)
    if tag in ("SS", "NS", "BS"):
        return any(same_value({tag[0]: member}, part) for member in content)
    pair = _comparable(whole, part, ("S", "B"))
    return pair is not None and pair[1] in pair[0]
