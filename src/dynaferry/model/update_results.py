"""What an update expression makes of an item, worked out as DynamoDB would."""

from collections import deque
from decimal import Context, Decimal

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.conditions import Path
from dynaferry.model.numbers import canonical
from dynaferry.model.updates import Token, UpdateExpression
from dynaferry.model.values import Item, Value, normalised

# Enough digits for the exact sum of any two numbers that DynamoDB holds.
_EXACT = Context(prec=400)
_SETS = ("SS", "NS", "BS")


def updated_item(expression: UpdateExpression, item: Item, record: Item) -> Item:
    """Return the item after the update, whose `:values` come from `record`.

    It raises `BadRecordError` where DynamoDB would refuse the update.
    """
    reader = _Operands(item, expression.values_by_token(record))
    results: list[tuple[Path, Value | None]] = []
    for clause, action in expression.actions:
        tokens = deque(action)
        path = _path(tokens)
        results.append((path, reader.result(clause, path, tokens)))
    # Indexes count in the list as it was, so removals come last, and from its end.
    sets = sorted((one for one in results if one[1] is not None), key=_index_of)
    removals = sorted(
        (one for one in results if one[1] is None), key=_depth_and_index, reverse=True
    )
    updated: Value = {"M": item}
    for path, value in [*sets, *removals]:
        # An element that the list did not have is not one that this update appended.
        if value is not None or path.of(item) is not None or not isinstance(_last(path), int):
            updated = _with(updated, (path.name, *path.steps), value, path)
    return dict(updated["M"])


class _Operands:
    """Works out each action from the item as it was before any of them."""

    def __init__(self, item: Item, values: Item) -> None:
        self._item = item
        self._values = values

    def result(self, clause: str, path: Path, tokens: deque[Token]) -> Value | None:
        if clause == "REMOVE":
            return None
        if clause == "SET":
            tokens.popleft()
            value = self._operand(tokens)
            if not tokens:
                return value
            sign = tokens.popleft()[0]
            return _sum(value, self._operand(tokens), sign, path)
        stored, given = path.of(self._item), self._operand(tokens)
        (tag,) = given
        if tag not in ((*_SETS, "N") if clause == "ADD" else _SETS) or (
            stored and tag not in stored
        ):
            raise BadRecordError(f"{clause} cannot apply a value of type {tag} to {quoted(path)}")
        if stored is None:
            return given if clause == "ADD" else None
        if tag == "N":
            return _sum(stored, given, "+", path)
        had, named = set(normalised(stored)[tag]), set(normalised(given)[tag])
        members = had | named if clause == "ADD" else had - named
        return {tag: sorted(members)} if members else None

    def _operand(self, tokens: deque[Token]) -> Value:
        kind, content = tokens[0]
        if kind == "v":
            return self._values[tokens.popleft()[1]]
        if kind != "f":
            path = _path(tokens)
            value = path.of(self._item)
            if value is None:
                raise BadRecordError(f"{quoted(path)} is missing, and --update-expression reads it")
            return value
        del tokens[0], tokens[0]
        if content == "if_not_exists" and tokens[0][0] != "n":
            raise BadRecordError("if_not_exists takes an attribute first")
        first = (
            _path(tokens).of(self._item) if content == "if_not_exists" else self._operand(tokens)
        )
        tokens.popleft()
        second = self._operand(tokens)
        tokens.popleft()
        if content == "if_not_exists":
            return first or second
        if first is None or "L" not in first or "L" not in second:
            raise BadRecordError("list_append takes two lists")
        return {"L": first["L"] + second["L"]}


def _path(tokens: deque[Token]) -> Path:
    name, steps = tokens.popleft()[1], list[str | int]()
    while tokens and tokens[0][0] in (".", "i"):
        kind, content = tokens.popleft()
        steps.append(int(content.strip("[]")) if kind == "i" else tokens.popleft()[1])
    return Path(name, tuple(steps))


def _sum(first: Value, second: Value, sign: str, path: Path) -> Value:
    if "N" not in first or "N" not in second:
        raise BadRecordError(f"the arithmetic for {quoted(path)} takes two numbers")
    combine = _EXACT.add if sign == "+" else _EXACT.subtract
    return {"N": canonical(str(combine(Decimal(first["N"]), Decimal(second["N"]))))}


def _with(holder: Value, steps: tuple[str | int, ...], value: Value | None, path: Path) -> Value:
    """Copy a map or list with `value` at these steps. A value of `None` removes what is there."""
    step, tag = steps[0], "M" if isinstance(steps[0], str) else "L"
    if tag not in holder:
        raise BadRecordError(f"{quoted(path)} lies in a map or a list that the item does not have")
    content = holder[tag].copy()
    present = step in content if isinstance(step, str) else step < len(content)
    if len(steps) > 1:
        value = _with(content[step] if present else {}, steps[1:], value, path)
    if value is None:
        if present:
            del content[step]
    elif present or tag == "M":
        content[step] = value
    else:
        content.append(value)
    return {tag: content}


def _last(path: Path) -> str | int:
    return path.steps[-1] if path.steps else path.name


def _index_of(result: tuple[Path, Value | None]) -> int:
    last = _last(result[0])
    return last if isinstance(last, int) else 0


def _depth_and_index(result: tuple[Path, Value | None]) -> tuple[int, int]:
    return len(result[0].steps), _index_of(result)
