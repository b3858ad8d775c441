"""Turning one record into the items to write."""

from collections.abc import Callable, Collection, Iterable, Mapping

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.model import selectors, transforms
from dynaferry.model.casts import cast_to, in_type_of
from dynaferry.model.changes import same_value
from dynaferry.model.choosing import Chooser
from dynaferry.model.column_types import ColumnTypes
from dynaferry.model.conditions import Condition, Path, names_in
from dynaferry.model.expiry import as_expiry
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.limits import check_values
from dynaferry.model.masks import Masker
from dynaferry.model.record_guards import Guards, RecordGuards
from dynaferry.model.templates import (
    AttributePath,
    Template,
    parse_path,
    parse_selector,
)
from dynaferry.model.values import Item, Value, in_attribute
from dynaferry.model.where import parse_where

# An item, or a row of a table-like source in which `None` is an empty cell.
Cells = Mapping[str, Value | None]


class SqlRow(dict[str, Value | None]):
    """A SQL row, in which `None` is a NULL that a merge removes from the stored item."""


class Shaper:
    """Applies the shape options. `keys` are the target's, or `None` if it is not a table."""

    def __init__(self, shape: Shape, keys: KeySchema | None, guards: Guards = Guards()) -> None:
        self.shape = shape
        self.keys = keys
        self.sets = {parse_path(path): Template.parse(text) for path, text in shape.set.items()}
        self.renames = {column: parse_path(path) for column, path in shape.rename.items()}
        self.transform = transforms.resolve(shape.transform)
        read = {column for template in self.sets.values() for column in template.columns}
        read |= {name for column in read for name in parse_selector(column)}
        self._types = ColumnTypes(shape, read)
        self.set_types, self.set_casts = self._types.set_names, self._types.set_casts
        self._keeps_types = guards.keeps_types

        self.where = None if shape.where is None else parse_where(shape.where, shape.lists)
        self.delete_where = _parse_delete_where(shape)
        self._chooser = Chooser(self.where, "--where", guards.deletes) if self.where else None
        self._delete_chooser = None
        if self.delete_where:
            self._delete_chooser = Chooser(self.delete_where, "--delete-where", deletes=True)
        self.choosers = list(filter(None, [self._chooser, self._delete_chooser]))
        self.file_tests = [test for one in self.choosers for test in one.file_tests]
        where_names = names_in(self.where) if self.where else frozenset()
        delete_names = names_in(self.delete_where) if self.delete_where else frozenset()
        self._where_casts = self._types.casts_of(where_names)
        self._delete_casts = self._types.casts_of(delete_names)

        self._selects = [parse_selector(path) for path in shape.select]
        self._drops = {path: parse_selector(path) for path in shape.drop}
        self._pruning_paths = {path: parse_selector(path) for path in (*shape.select, *shape.drop)}
        self.masker = None
        if shape.mask:
            assert shape.mask_key is not None
            self.masker = Masker(shape.mask, shape.mask_key)
        # The paths in `--select`, `--drop` and `--mask` that have matched. A caller may clear it.
        self.dropped: set[str] = set()

        # The type that the table declares for each key and index key, and the conversion to it.
        declared = keys.types if keys else {}
        self._declared = {
            name: (kind, cast_to(kind, shape.decimal_comma)) for name, kind in declared.items()
        }
        self._declared_sets = {n: one for n, one in self._declared.items() if (n,) in self.sets}
        self.time_to_live = self._time_to_live()

        behind_keys = {column for name in declared for column in self.columns_behind(name)}
        key_sources = () if self.transform else behind_keys & {*self._types.casts, *read}
        self.guards = RecordGuards(shape, keys, guards, key_sources)
        # The top-level attributes whose values shaping looks into. It only moves the others.
        self.inspected = frozenset(
            {*read, *self._types.inspected, *where_names, *delete_names, *self.renames}
            | {path[0] for path in self.renames.values()}
            | {path[0] for path in self.sets if path[1:]}
            | {name for one in self._pruning_paths.values() for name in one if one[name]}
            | {name for path in shape.mask for name in parse_selector(path)}
            | self.guards.watched_keys
        )

    def items(self, record: Cells, tabular: bool = False) -> list[Item]:
        """Return the record's items, or none if it is skipped. Raise `BadRecordError` if it is bad.

        In a `tabular` record, key and index-key columns take the table's declared types, and the
        TTL column becomes a number.
        """
        item = self.before_transform(record, tabular)
        if item is None:
            return []
        items = [item]
        if self.transform:
            items = transforms.apply(self.transform, item)
            self.guards.check_kept_key(item, items)
            # The transform may be what makes the keys from the masks.
            self._check_masked_keys(record, items)
        # This comes after the transform, which may be what turns the text into seconds.
        if name := self.converted_time_to_live(tabular):
            for one in items:
                if name in one:
                    one[name] = as_expiry(name, one[name], self.shape.decimal_comma)
        return items

    def before_transform(self, record: Cells, tabular: bool) -> Item | None:
        """Apply every option but the transform. Return `None` if the record is skipped."""
        if self.where and not self._takes(record, tabular):
            return None
        item = self._laid_out(record, tabular, self.sets)
        if self.masker and not self.transform:
            self._check_masked_keys(record, [item])
        return item

    def _check_masked_keys(self, record: Cells, items: list[Item]) -> None:
        if self.masker and self.guards.watched_keys and items:
            unmasked = without_empty(self.typed(record))
            for item in items:
                self.guards.check_masked_keys(self.masker, record, unmasked, item)

    def typed(self, record: Cells) -> Cells:
        """Return the record as the conditions see it, which is after `--type`."""
        return self._types.convert(record, self._types.casts)

    def converted_time_to_live(self, tabular: bool) -> str | None:
        """Return the name of the TTL attribute, if shaping turns text in it into a number."""
        name = self.time_to_live
        return name if tabular or (name,) in self.sets else None

    def is_soft_deleted(self, record: Cells, tabular: bool = False) -> bool:
        """Return whether the record passes `--where` and matches `--delete-where`."""
        if self._delete_chooser is None or not self._takes(record, tabular):
            return False
        return self._delete_chooser.takes(self._types.convert(record, self._delete_casts), tabular)

    def items_to_delete(self, record: Cells, tabular: bool, needed: Iterable[str]) -> list[Item]:
        """Shape only the `needed` attributes of a record that deletes its item.

        A soft delete often blanks the other columns, which must not get the record rejected.
        """
        if self.transform:
            return self.items(record, tabular)
        return [self._partly_laid_out(record, tabular, tuple(needed))]

    def null_attributes(self, record: Cells) -> list[str]:
        """List the top-level attributes that a SQL row's NULLs would have gone into.

        With a transform there are none, since only it knows what it would have made of a value.
        """
        if not isinstance(record, SqlRow) or self.transform:
            return []
        nulls = (column for column, value in record.items() if value is None)
        return list(filter(self.keeps, self.attributes_from(nulls)))

    def _takes(self, record: Cells, tabular: bool) -> bool:
        chooser = self._chooser
        return not chooser or chooser.takes(self._types.convert(record, self._where_casts), tabular)

    def follow_change(
        self, keys: Item, new: Item | None, old: Item | None
    ) -> tuple[list[Item], list[Key]]:
        """Return the items to put and the keys to delete, so that the target follows a change.

        Without `new`, the change is a delete. `old` is `None` if the old item is not known, and is
        empty if there was none.
        """
        if self.keys is None:
            if new is None:
                raise BadRecordError("it deletes an item, which only a table target can do")
            return self.items(new), []
        if old and self.is_soft_deleted(old):
            # Its key was deleted from the target then, and may belong to another item by now.
            old = {}
        if new is not None and self.is_soft_deleted(new):
            gone = map(self.keys.key, self.items_to_delete(new, False, self.keys.names))
            before = self._keys_written_for(old, self.keys) if old else []
            return [], list(dict.fromkeys([*before, *gone]))
        puts = self.items(new) if new is not None else []
        if old is not None:
            before = self._keys_written_for(old, self.keys) if old else []
        elif puts or (new is not None and not keys):
            before = []
        elif self.transform:
            raise BadRecordError(
                "without the old item, the transform cannot tell which key to delete"
            )
        elif self.where and not names_in(self.where) <= keys.keys():
            raise BadRecordError("without the old item, --where cannot tell whether to delete it")
        elif self.where and not self.where.matches(self._types.convert(keys, self._where_casts)):
            before = []
        else:
            key_sets = {p: text for p, text in self.sets.items() if p[0] in self.keys.names}
            before = [self.keys.key(self._laid_out(keys, False, key_sets))]
        kept = {self.keys.key(item) for item in puts}
        return puts, [key for key in dict.fromkeys(before) if key not in kept]

    def _keys_written_for(self, old: Item, keys: KeySchema) -> list[Key]:
        """List the target keys under which an old source item may have been written."""
        try:
            return [keys.key(item) for item in self.items(old)]
        except BadRecordError:
            if self.transform:
                return []
        # The old item was rejected, but the target may have an earlier version under the same key.
        try:
            return [keys.key(self._partly_laid_out(old, False, keys.names))]
        except BadRecordError:
            return []

    def _partly_laid_out(self, record: Cells, tabular: bool, attributes: tuple[str, ...]) -> Item:
        """Lay out only the columns that these top-level attributes are made from."""
        needed = {column for name in attributes for column in self.columns_behind(name)}
        needed |= {name for column in needed for name in parse_selector(column)}
        sets = {path: text for path, text in self.sets.items() if path[0] in attributes}
        return self._laid_out({c: record[c] for c in needed & record.keys()}, tabular, sets)

    def columns_behind(self, attribute: str) -> tuple[str, ...]:
        """Return the source columns that make up a top-level attribute, before any transform."""
        if (attribute,) in self.sets:
            return self.sets[attribute,].columns
        moved_here = tuple(column for column, path in self.renames.items() if path == (attribute,))
        return moved_here or (() if attribute in self.renames else (attribute,))

    def attributes_from(self, columns: Iterable[str]) -> list[str]:
        """List the top-level attributes that these columns give after `--set` and `--rename`."""
        names = [self.renames.get(column, (column,))[0] for column in columns]
        return list(dict.fromkeys(names + [path[0] for path in self.sets]))

    def masks(self, columns: Iterable[str]) -> list[str]:
        """List the source columns among these that are masked."""
        return self.masker.among(columns) if self.masker else []

    def masked_keys(self, keys: KeySchema) -> list[str]:
        """List the masked columns that the target's key is made of."""
        return self.masks(column for name in keys.names for column in self.columns_behind(name))

    def type_name(self, attribute: str) -> str:
        """Return the name by which `--type` refers to a top-level attribute."""
        if (attribute,) in self.sets:
            return next(path for path in self.shape.set if parse_path(path) == (attribute,))
        return next(iter(self.columns_behind(attribute)), attribute)

    def numeric_sets(self) -> list[AttributePath]:
        """List the paths in `--set` whose text becomes a number."""
        typed = {parse_path(n) for n in self.set_types if self.shape.types[n].upper() == "N"}
        typed |= {(name,) for name, (kind, _) in self._declared.items() if kind == "N"}
        return [path for path in self.sets if path in typed or path == (self.time_to_live,)]

    def outline(self, columns: Iterable[str]) -> Item:
        """Make an item that has a NULL wherever a column or `--set` puts a value."""
        item: Item = {}
        for path in [*(self.renames.get(column, (column,)) for column in columns), *self.sets]:
            inner = item
            for name in path[:-1]:
                if "M" not in inner.get(name, ()):
                    inner[name] = {"M": {}}
                inner = inner[name]["M"]
            inner.setdefault(path[-1], {"NULL": True})
        return item

    def dropped_among(self, columns: Iterable[str]) -> frozenset[str]:
        """Return the paths in `--select` and `--drop` that any row with these columns matches."""
        item = self.outline(columns) if self._pruning_paths else {}
        return frozenset(
            path
            for path, one in self._pruning_paths.items()
            if selectors.without(item, one) is not item
        )

    def keeps(self, attribute: str) -> bool:
        """Return whether `--select` and `--drop` leave any part of a top-level attribute."""
        if any(attribute in drop and drop[attribute] is None for drop in self._drops.values()):
            return False
        return not self._selects or any(attribute in select for select in self._selects)

    def _time_to_live(self) -> str | None:
        """Return the TTL attribute, unless it is a key or `--type` wants it as text."""
        name = self.keys.time_to_live if self.keys else None
        if name is None or name in self._declared:
            return None
        return None if self.shape.types.get(self.type_name(name), "").upper() == "S" else name

    def _laid_out(
        self, record: Cells, tabular: bool, sets: Mapping[AttributePath, Template]
    ) -> Item:
        """Convert, mask, fill, rearrange and prune the record, and give its keys their types."""
        self.guards.check_key_sources(record)
        item = without_empty(self._types.convert(record, self._types.casts))
        if self.masker:
            self.guards.check_spellings(("--mask",), item, record)
            item = self._masked(item, self.masker, tabular)
        if len(item) < len(record) and self.shape.empty != "omit":
            item |= self._fill_empty(record)
        if sets or self.renames:
            item = self._rearranged(item, sets)
        if self._pruning_paths:
            item = self._pruned(item, self.attributes_from(record) if tabular else ())
        if not (tabular or self._declared_sets):
            return item
        for name, (kind, cast) in (self._declared if tabular else self._declared_sets).items():
            if name in item and kind not in item[name] and (tabular or (name,) in sets):
                item[name] = _as_declared(name, item[name], cast)
        return item

    def _masked(self, item: Item, masker: Masker, tabular: bool) -> Item:
        # A cell takes the table's type first, so that it gets the mask of that value in any table.
        for name, (kind, cast) in self._declared.items() if tabular else ():
            for column in () if (name,) in self.sets else masker.among(self.columns_behind(name)):
                if column in item and kind not in item[column]:
                    item[column] = _as_declared(name, item[column], cast)
        masked = masker.masked(item)
        self._note_matches(item, masker.paths)
        return masked

    def _note_matches(self, item: Item, paths: Mapping[str, selectors.Selector]) -> None:
        for path, one in paths.items():
            if path not in self.dropped and selectors.without(item, one) is not item:
                self.dropped.add(path)

    def _fill_empty(self, record: Cells) -> Item:
        filled: Item = {}
        for column, value in record.items():
            path = self.renames.get(column, (column,))
            # The service refuses both NULL and "" in an index key.
            if value is not None or (len(path) == 1 and path[0] in self._declared):
                continue
            if self.shape.empty == "null":
                filled[column] = {"NULL": True}
            elif self.shape.types.get(column, "S").upper() == "S":
                filled[column] = {"S": ""}
        return filled

    def _rearranged(self, source: Item, sets: Mapping[AttributePath, Template]) -> Item:
        # Renames happen at once, so that two columns can swap names.
        item = source.copy()
        for column in self.renames:
            item.pop(column, None)
        for path, template in sets.items():
            value = {"S": template.fill(source)}
            try:
                if path in self.set_casts:
                    value = self.set_casts[path](value)
                elif self._keeps_types:
                    stored = Path(path[0], path[1:]).of(source)
                    value = in_type_of(stored, value, self.shape.decimal_comma)
            except BadRecordError as error:
                raise in_attribute(".".join(path), error) from None
            if len(path) == 1:
                item[path[0]] = value
            else:
                _place(item, path, value, overwrite=True)
        for column, path in self.renames.items():
            if column in source:
                _place(item, path, source[column], overwrite=False)
        return item

    def _pruned(self, item: Item, columns: Collection[str]) -> Item:
        self.guards.check_spellings(("--drop", "--select"), item, columns)
        kept = item
        for drop in self._drops.values():
            kept = selectors.without(kept, drop)
        # The whole item is searched, since one path may have dropped the map that held another.
        if not self.dropped.issuperset(self._pruning_paths):
            self._note_matches(item, self._pruning_paths)
        return selectors.only(kept, self._selects) if self._selects else kept


def about_delete_where(message: str) -> str:
    """Reword a message about `--where` so that it names `--delete-where`."""
    return message.replace("--where", "--delete-where")


def _parse_delete_where(shape: Shape) -> Condition | None:
    try:
        return None if shape.delete_where is None else parse_where(shape.delete_where, shape.lists)
    except DynaferryError as error:
        raise DynaferryError(about_delete_where(str(error))) from None


def _as_declared(name: str, value: Value, cast: Callable[[Value], Value]) -> Value:
    try:
        return cast(value) if "S" in value or "N" in value else value
    except BadRecordError as error:
        raise in_attribute(name, error) from None


def without_empty(cells: Cells) -> Item:
    if all(cells.values()):
        return dict(cells)  # type: ignore[arg-type]
    return {name: value for name, value in cells.items() if value is not None}


def _place(item: Item, path: AttributePath, value: Value, overwrite: bool) -> None:
    for name in path[:-1]:
        parent = item.get(name, {"M": {}})
        if "M" not in parent:
            raise BadRecordError(
                f"{quoted('.'.join(path))} cannot be set, as {quoted(name)} is not a map"
            )
        # The map is copied, so that the rejects file gets the record as it was read.
        inner = dict(parent["M"])
        item[name] = {"M": inner}
        item = inner
    if not overwrite and not same_value(item.get(path[-1], value), value):
        raise BadRecordError(
            f"--rename would overwrite {quoted('.'.join(path))}; rename that attribute too, or "
            "use --set"
        )
    item[path[-1]] = value


def checked(item: Item, keys: KeySchema | None, values_too: bool = True) -> Key:
    """Check a shaped item against DynamoDB's rules for values and keys, and return its key."""
    if values_too:
        check_values(item)
    if keys is None:
        return ()
    keys.check_index_keys(item)
    return keys.key(item)
