"""Editing a table in place: working out the change that each item needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.base.options import Shape
from dynaferry.model.changes import Change, same_value
from dynaferry.model.choosing import Chooser
from dynaferry.model.conditions import names_in
from dynaferry.model.expiry import check_seconds
from dynaferry.model.keys import KeySchema
from dynaferry.model.limits import check_values
from dynaferry.model.record_guards import Guards
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import parse_selector
from dynaferry.model.update_results import updated_item
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.values import Item

KEY_CHANGE = "an item's key cannot change in place; `dynaferry sync` moves a table to a new key"


@dataclass(frozen=True, kw_only=True)
class Edit:
    """What is done to each item that comes through the shape."""

    deletes: bool = False
    # The shaped item only supplies this expression's values.
    update: UpdateExpression | None = None
    # An attribute that the shaped item lacks is kept, unless `--drop` or `--rename` names it.
    merges: bool = False
    # Each change must have the whole item, as for an undo log or a preview.
    whole: bool = False


class _WatchedItem(dict[str, Any]):
    """An item as a transform gets it, which notes the names that were looked for and not found."""

    # Each editor sets this on a subclass of its own, so that copies of an item note names too.
    missed: ClassVar[set[str]]

    def copy(self) -> Self:
        return type(self)(self)

    def __missing__(self, name: str) -> Any:
        self.missed.add(name)
        raise KeyError(name)

    def __contains__(self, name: Any) -> bool:
        found = super().__contains__(name)
        if not found:
            self.missed.add(name)
        return found

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def pop(self, name: str, *default: Any) -> Any:
        self.missed.add(name)
        return super().pop(name, *default)


class Editor:
    """Works out the change to each item: for the scan, and again if a write's condition fails."""

    def __init__(self, shape: Shape, keys: KeySchema, edit: Edit) -> None:
        self._keys = keys
        self._edit = edit
        self._missed: set[str] = set()
        given = Shaper(shape, keys)
        self._transform, self._where = given.transform, given.where
        watched = self._watching(self._transform) if self._transform else None
        self.shaper = shaper = Shaper(
            replace(shape, where=None, transform=watched), keys, Guards(keeps_types=True)
        )
        self._chooser = self._where and Chooser(self._where, "--where", edit.deletes)
        self.choosers = [self._chooser] if self._chooser else []
        self._dropper = Shaper(Shape(drop=shape.drop), None)

        templates = [column for template in shaper.sets.values() for column in template.columns]
        self._reads = _top_level(templates)
        self._placed = {path[0] for path in [*shaper.sets.keys(), *shaper.renames.values()]}
        self._writes = self._placed | shape.rename.keys() | _top_level([*shape.drop, *shape.mask])
        names = self._reads | self._writes | _top_level(list(shape.types))
        if edit.update:
            names |= {*edit.update.names.values(), *edit.update.columns.values()}
        self._depends_on = frozenset(names) | (names_in(self._where) if self._where else set())
        needed = self._depends_on.union(
            given.inspected, keys.types, filter(None, [given.time_to_live])
        )
        # `--drop` and `--mask` look at every name, for another spelling of their own.
        sees_all = edit.whole or self.reads_everything or shape.drop or shape.mask
        # If this is set, `change` needs no other attributes of an item, and leaves them alone.
        self.needed = None if sees_all else needed

    @property
    def reads_everything(self) -> bool:
        """Whether a change can depend on any attribute, and not only on those that options name."""
        return self._transform is not None or bool(self.shaper.shape.select)

    @property
    def repeatable(self) -> bool:
        """Whether an item that has been changed is sure to need no further change."""
        shape, update = self.shaper.shape, self._edit.update
        if self._edit.deletes:
            return True
        if self._transform or shape.mask:
            return False
        if update:
            values = {
                c for name in update.columns.values() for c in self.shaper.columns_behind(name)
            }
            return update.reads_only_others and not _top_level(list(values)) & update.updated
        recast = {kind.lower() for name, kind in shape.types.items() if name not in shape.set}
        return not (
            self._reads & self._writes
            or self._placed & shape.rename.keys()
            or recast & {"json", "dynamodb-json", "epoch"}
            or (shape.select and self._reads)
        )

    def change(self, item: Item) -> Change | None:
        """Return the item's change, or `None` if it needs none.

        It raises `BadRecordError` if the result cannot be stored.
        """
        # `--where` sees the stored item, so that it can choose the items that `--type` converts.
        if self._chooser and not self._chooser.takes(item):
            return None
        self._missed.clear()
        shaped = self.shaper.items(item)
        if not shaped:
            return None
        if len(shaped) > 1:
            raise BadRecordError("the transform gave several items, and an edit in place takes one")
        for name in self._keys.names:
            if not same_value(item[name], shaped[0].get(name)):
                raise BadRecordError(KEY_CHANGE)
        change = Change(item, self._after(item, shaped[0]), self._depends_on)
        if self._missed:
            missed = {name for name in self._missed if name and isinstance(name, str)}
            change.depends_on |= missed
        if change.after is None:
            return change
        changed = change.changed_names()
        self._refuse_number_as_text(item, change.after, changed)
        check_values({name: change.after[name] for name in changed if name in change.after})
        self._keys.check_index_keys(change.after)
        expiry = self.shaper.time_to_live
        if expiry in changed and "S" in change.after.get(expiry, ()):
            raise BadRecordError(
                f"{quoted(expiry)} is the table's TTL, and as text it never expires; make it a "
                "number"
            )
        if expiry and expiry in changed and expiry in change.after:
            check_seconds(expiry, change.after[expiry], self.shaper.type_name(expiry))
        return change if changed else None

    def _refuse_number_as_text(self, item: Item, after: Item, changed: list[str]) -> None:
        """Reject an update expression that puts text from `--set` over a number or a boolean."""
        if not self._edit.update:
            return
        shaper = self.shaper
        texts = {
            path[0]: {"S": template.fill(item)}
            for path, template in shaper.sets.items()
            if path not in shaper.set_casts
        }
        for name in (name for name in changed if item.get(name, {}).keys() & {"N", "BOOL"}):
            for column in (column for column, text in texts.items() if after.get(name) == text):
                raise BadRecordError(
                    f"{quoted(name)} would become text; give --type {column}:"
                    f"{next(iter(item[name]))}, or --type {column}:S if that is meant"
                )

    def _after(self, item: Item, shaped: Item) -> Item | None:
        if self._edit.deletes:
            return None
        if self._edit.update:
            return updated_item(self._edit.update, item, shaped)
        if not self._edit.merges:
            return shaped
        moved = {name for name, path in self.shaper.renames.items() if path[0] in shaped}
        kept = {n: value for n, value in item.items() if n not in moved and self._dropper.keeps(n)}
        return kept | shaped

    def _watching(self, transform: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
        kind = type("dict", (_WatchedItem,), {"missed": self._missed})
        return lambda plain: transform(kind(plain))


def _top_level(paths: list[str]) -> set[str]:
    return {name for path in paths for name in parse_selector(path)}
