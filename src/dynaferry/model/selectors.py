r"""Finding what a name in `--select`, `--drop`, `--mask` or `{a.b}` stands for in an item.

Names of attributes may hold dots, so `a.b` is both the attribute "a.b" and `b` inside the map `a`.
`a\.b` is only the first. A path goes through a list into each of its elements.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from dynaferry.model.values import Item, Value

# For each name in a map: what to look for inside its value, or `None` for the whole value.
Selector = dict[str, "Selector | None"]


def selector_of(names: Sequence[str], text: str) -> Selector:
    """Make the selector for a path. `names` are the parts of its `text` between the dots."""
    tails: dict[int, Selector | None] = {len(names): None}
    for start in reversed(range(len(names))):
        ends = range(len(names), start, -1)
        tails[start] = {".".join(names[start:end]): tails[end] for end in ends}
    return {text: None, **(tails[0] or {})}


def union(first: Selector, second: Selector) -> Selector:
    both = first | second
    for name in first.keys() & second.keys():
        ours, theirs = first[name], second[name]
        both[name] = None if ours is None or theirs is None else union(ours, theirs)
    return both


def find(item: Item, selector: Selector) -> Value | None:
    """Return the one value that is meant, trying the longest name first and skipping lists."""
    for name, inner in selector.items():
        value = item.get(name)
        if value is not None and inner is not None:
            value = find(value.get("M", {}), inner)
        if value is not None:
            return value
    return None


def without(item: Item, selector: Selector) -> Item:
    """Return a copy with every match left out, or the same object if nothing matches."""
    result = item
    for name, inner in selector.items():
        if name not in item:
            continue
        rest = None if inner is None else _value_without(item[name], inner)
        if rest is item[name]:
            continue
        if result is item:
            result = dict(item)
        if rest is None:
            del result[name]
        else:
            result[name] = rest
    return result


def _value_without(value: Value, selector: Selector) -> Value:
    if "M" in value:
        rest = without(value["M"], selector)
        return value if rest is value["M"] else {"M": rest}
    if "L" in value:
        elements = [_value_without(element, selector) for element in value["L"]]
        return value if elements == value["L"] else {"L": elements}
    return value


def replaced(item: Item, selector: Selector, replacement: Callable[[Value], Value]) -> Item:
    """Return a copy in which `replacement` has been applied to every match."""

    def inside(value: Value, inner: Selector | None) -> Value:
        if inner is None:
            return replacement(value)
        if "M" in value:
            return {"M": replaced(value["M"], inner, replacement)}
        return {"L": [inside(element, inner) for element in value["L"]]} if "L" in value else value

    return item | {n: inside(item[n], inner) for n, inner in selector.items() if n in item}


def only(item: Item, selectors: Sequence[Selector]) -> Item:
    """Return only the matches, inside the maps and lists that hold them."""
    wanted: dict[str, list[Selector | None]] = {}
    for selector in selectors:
        for name, inner in selector.items():
            if name in item:
                wanted.setdefault(name, []).append(inner)
                # The longest name comes first, and one that is the whole path wins.
                if inner is None:
                    break
    kept = {}
    for name, value in item.items():
        inners = wanted.get(name)
        if inners and None in inners:
            kept[name] = value
        elif inners and (part := _value_only(value, list(filter(None, inners)))):
            kept[name] = part
    return kept


def _value_only(value: Value, selectors: Sequence[Selector]) -> Value | None:
    if "M" in value:
        kept = only(value["M"], selectors)
        return {"M": kept} if kept else None
    parts = [_value_only(element, selectors) for element in value.get("L", ())]
    return {"L": list(filter(None, parts))} if any(parts) else None


def paths_in(item: Mapping[str, Value]) -> Iterator[str]:
    """Yield every path that leads to a value, as a user would write it."""
    for name, value in item.items():
        yield name
        yield from (f"{name}.{path}" for path in _paths_under(value))


def _paths_under(value: Value) -> Iterator[str]:
    yield from paths_in(value.get("M", {}))
    for element in value.get("L", ()):
        yield from _paths_under(element)
