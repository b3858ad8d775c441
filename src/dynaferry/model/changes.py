"""A change to one item, worked out from the item as it was read."""

from dataclasses import dataclass, field

from dynaferry.model.values import Item, Value, normalised


@dataclass(slots=True)
class Change:
    """A change that takes an item from `before` to `after`, where `None` means no item.

    It is right only while the attributes that it changes or `depends_on` are as in `before`.
    """

    before: Item | None
    after: Item | None
    depends_on: frozenset[str] = frozenset()
    # Why its record counts as a conflict, even once it is made.
    conflict: str | None = None
    _changed: list[str] | None = field(default=None, init=False, compare=False, repr=False)

    def changed_names(self) -> list[str]:
        """List the attributes that the change sets or removes. A delete names none."""
        if self._changed is None:
            self._changed = [] if self.after is None else _differing(self.before or {}, self.after)
        return self._changed

    def changes_nothing(self) -> bool:
        if self.before is None or self.after is None:
            return self.before is self.after
        return not self.changed_names()

    def is_made_in(self, item: Item | None) -> bool:
        """Return whether the changed attributes have their new values in this item."""
        if item is None or self.after is None:
            return item is self.after
        return all(
            same_value(item.get(name), self.after.get(name)) for name in self.changed_names()
        )


def _differing(before: Item, after: Item) -> list[str]:
    # Shaping leaves most values the very same objects.
    differing = [
        name
        for name, value in after.items()
        if (old := before.get(name)) is not value and old != value and not same_value(old, value)
    ]
    return (
        differing
        if before.keys() <= after.keys()
        else differing + sorted(before.keys() - after.keys())
    )


def same_value(one: Value | None, other: Value | None) -> bool:
    """Return whether two values are equal, comparing numbers by value and sets without order."""
    if one is other or one == other:
        return True
    return one is not None and other is not None and normalised(one) == normalised(other)


def same_item(one: Item | None, other: Item | None) -> bool:
    if one is None or other is None:
        return one is other
    return one == other or (one.keys() == other.keys() and not _differing(one, other))
