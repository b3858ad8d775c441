"""Shows a change to an item as its key, and the attributes that differ."""

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile

from dynaferry.cli.json_output import json_text
from dynaferry.model.changes import same_value
from dynaferry.model.values import Item, Value, plain_json

_MOST_LINES = 10
_LONGEST_VALUE = 60


def key_in_words(item: Item, names: Iterable[str]) -> str:
    return " ".join(f"{name}={_cut(plain_json(item[name]))}" for name in names if name in item)


def attribute_lines(before: Item | None, after: Item | None, keys: Collection[str]) -> list[str]:
    """Give a line for each attribute that differs. If there is only one item, give its own."""
    old, new = (
        {n: v for n, v in (item or {}).items() if n not in keys} for item in (before, after)
    )
    if before is None or after is None:
        lines = [f"{name}: {_cut(plain_json(value))}" for name, value in (old or new).items()]
    else:
        lines = list(_differences(old, new, ""))
    more = [f"and {len(lines) - _MOST_LINES:,} more"] if lines[_MOST_LINES:] else []
    return lines[:_MOST_LINES] + more


def _differences(before: Item, after: Item, prefix: str) -> Iterator[str]:
    for name in before | after:
        old, new = before.get(name), after.get(name)
        if old and new and "M" in old and "M" in new:
            yield from _differences(old["M"], new["M"], f"{prefix}{name}.")
        elif not same_value(old, new):
            yield f"{prefix}{name}: {' -> '.join(_told_apart(old, new))}"


def _told_apart(old: Value | None, new: Value | None) -> list[str]:
    texts = [plain_json(value) if value else "absent" for value in (old, new)]
    if texts[0] == texts[1]:
        # Plain JSON does not tell a set from a list, nor binary from text.
        texts = list(map(json_text, (old, new)))
    same = sum(takewhile(bool, map(str.__eq__, *texts)))
    start = same - _LONGEST_VALUE // 3 if same > _LONGEST_VALUE * 2 // 3 else 0
    return ["…" * bool(start) + _cut(text[start:]) for text in texts]


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"
