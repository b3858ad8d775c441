"""The shapes of a migration, each with a plain model, and an application for the new table."""

from dataclasses import dataclass
from typing import Any

from dynaferry.base.options import Shape
from simulation.application import Application
from simulation.data import Keys
from simulation.scenarios.common import OWN_NUMBERS


@dataclass(kw_only=True)
class DrawnShape:
    options: Shape
    # The new table's keys, and those of the items that it has of its own.
    keys: Keys
    own_keys: Keys
    # From an old item to the new one.
    of: Any
    # Takes whether the new table has items of its own.
    reverse_transform: Any = lambda has_own: None


class _OtherKeys(Keys):
    def item(self, number):
        return {"pk": {"S": f"OTHER#{number}"}}


def draw_shape(chance, keys, has_old_images):
    kind = chance.choice(["same", "renamed", "template", "moving"][: 4 if has_old_images else 2])
    if kind in ("same", "renamed"):
        renames = {"name": "size", "size": "title"} if kind == "renamed" else {}
        return DrawnShape(
            options=Shape(rename=renames),
            keys=keys,
            own_keys=keys,
            of=lambda item: {renames.get(name, name): value for name, value in item.items()},
            reverse_transform=lambda has_own: _unless_own(renames) if has_own else None,
        )

    def joined(item):
        return "#".join(item[name][kind] for name, kind in keys.types.items())

    new_keys = Keys(chance, {"pk": "S"})
    own_keys = _OtherKeys(chance, new_keys.types)
    if kind == "template":
        return DrawnShape(
            options=Shape(set={"pk": "ITEM#" + "#".join(f"{{{name}}}" for name in keys.types)}),
            keys=new_keys,
            own_keys=own_keys,
            of=lambda item: item | {"pk": {"S": f"ITEM#{joined(item)}"}},
        )
    return DrawnShape(
        options=Shape(transform=_under_a_key_that_moves),
        keys=new_keys,
        own_keys=own_keys,
        of=lambda item: item | {"pk": {"S": f"{'touched' in item}#{joined(item)}"}},
        reverse_transform=lambda has_own: _without_that_key,
    )


def _under_a_key_that_moves(item):
    parts = ["touched" in item, *(item[name] for name in ("id", "part") if name in item)]
    return item | {"pk": "#".join(map(str, parts))}


def _without_that_key(item):
    return None if item.pop("pk").startswith("OTHER#") else item


def _unless_own(renames):
    back = {new: old for old, new in renames.items()}

    def reverse(item):
        number = int(str(item["id"]).removeprefix("k"))
        if (3 * number + item["part"] if "part" in item else number) in OWN_NUMBERS:
            return None
        return {back.get(name, name): value for name, value in item.items()}

    return reverse


class MovedApplication(Application):
    """Goes on with another's items in the new table. Its `items` stay in the old table's form."""

    def __init__(self, world, earlier, table, shape):
        super().__init__(world, table, earlier._keys, earlier._numbers)
        self.items, self.versions, self._shape = dict(earlier.items), {}, shape

    def _call(self, operation, **request):
        """The table is written in `_apply`, once the whole item is known."""

    def _apply(self, before, after):
        before, after = (item and self._shape.of(item) for item in (before, after))
        calls = [("PutItem", {"Item": after})] if after else []
        keys = self._shape.keys
        if before and (not after or keys.of(before) != keys.of(after)):
            calls.append(("DeleteItem", {"Key": {name: before[name] for name in keys.types}}))
        self._chance.shuffle(calls)
        for operation, request in calls:
            super()._call(operation, **request)
