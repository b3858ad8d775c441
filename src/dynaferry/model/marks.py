"""The mark that `dynaferry mark` puts on items to push them through the stream."""

from dynaferry.model.values import Item, Value

PREFIX = "dynaferry-mark:"


def is_mark(value: Value) -> bool:
    return str(value.get("S", "")).startswith(PREFIX)


def without_marks(item: Item, attribute: str | None = None) -> Item:
    """Remove each attribute whose value is a mark, and the named `attribute` whatever it holds."""
    return {name: value for name, value in item.items() if name != attribute and not is_mark(value)}
