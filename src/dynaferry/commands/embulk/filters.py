"""The `filters:` of a job, as steps that each record goes through."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.commands.embulk.job_file import choice, plugin_type, section, suggestion
from dynaferry.commands.embulk.problems import reporting_errors
from dynaferry.commands.embulk.typecasts import caster
from dynaferry.commands.embulk.values import DEFAULT_FORMAT, TYPES, Column, converter
from dynaferry.model.casts import cast_to
from dynaferry.model.shaper import Cells, without_empty
from dynaferry.model.values import Value, in_attribute

Step = Callable[[Cells], Cells]
_Getter = Callable[[Cells], Value | None]
_Cast = Callable[[Value], Value]

_PATH_STEP = re.compile(r"""\.([^.\[\]*]+)|\.?\[(?:(-?[0-9]+)|'([^']*)'|"([^"]*)")\]""")


@dataclass(frozen=True)
class Schema:
    """The columns that a filter receives, each with its type if that is known."""

    types: Mapping[str, str | None]
    # This is set if every record has exactly these columns.
    tabular: bool
    # This is set if no record has any other column.
    complete: bool
    note: Callable[[str], None] = field(repr=False)
    # This is set if there are no records, so that no value has shown its column's type.
    empty: bool = False

    def require(self, name: str, filter: str) -> None:
        if name in self.types:
            return
        advice = suggestion(name, self.types) or f"There are {', '.join(map(quoted, self.types))}."
        if self.complete:
            raise DynaferryError(
                f"The filter `{filter}` names {quoted(name)}, which is not a column. {advice}"
            )
        self.note(
            f"The filter `{filter}` names {quoted(name)}, which the first records lack. {advice}"
        )


class Filter(msgspec.Struct, kw_only=True):
    """The options of one filter."""

    type: str

    def check(self) -> None:
        """Report the problems that do not depend on the input."""

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        """Return the filter's output columns, and its step, which may raise `BadRecordError`."""
        raise NotImplementedError


class Rename(Filter):
    """Embulk's built-in `rename`."""

    columns: dict[str, str] = {}

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        def renamed(cells: Mapping[str, Any]) -> dict[str, Any]:
            result = {self.columns.get(name, name): cell for name, cell in cells.items()}
            if len(result) < len(cells):
                raise BadRecordError("`rename` gives two columns one name")
            return result

        for name in self.columns:
            schema.require(name, self.type)
        _refuse_repeats((self.columns.get(name, name) for name in schema.types), self.type)
        return replace(schema, types=renamed(schema.types)), renamed


class RemoveColumns(Filter):
    """Embulk's built-in `remove_columns`."""

    remove: list[str] | None = None
    keep: list[str] | None = None
    accept_unmatched_columns: bool = False

    def check(self) -> None:
        if (self.remove is None) == (self.keep is None):
            raise DynaferryError("`remove_columns` needs either `remove` or `keep`.")

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        named, keeps = self.remove or self.keep or [], self.keep is not None

        def left(cells: Mapping[str, Any]) -> dict[str, Any]:
            return {name: cell for name, cell in cells.items() if (name in named) == keeps}

        for name in () if self.accept_unmatched_columns else named:
            schema.require(name, self.type)
        return replace(schema, types=left(schema.types)), left


class _WithTimes(Filter):
    default_timestamp_format: str = DEFAULT_FORMAT
    default_timezone: str = "UTC"

    def converter(self, column: Column) -> _Cast:
        return converter(column, self.default_timestamp_format, self.default_timezone)


class _Entry(msgspec.Struct):
    name: str
    src: str | None = None
    default: Any = None
    type: str | None = None
    format: str | None = None
    timezone: str | None = None


class _Column(_WithTimes):
    """The filter of embulk-filter-column."""

    columns: list[Any] = []
    add_columns: list[Any] = []
    drop_columns: list[Any] = []

    def check(self) -> None:
        for entry in self._entries([*self.columns, *self.add_columns, *self.drop_columns]):
            with reporting_errors():
                _refuse_path(entry.name, self.type)
                _refuse_path(entry.src or "", self.type)
                if entry.type:
                    choice(entry.type, TYPES, "The column type")
        if self.columns and self.drop_columns:
            raise DynaferryError("The filter `column` takes `columns` or `drop_columns`, not both.")

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        dropped = {entry.name for entry in self._entries(self.drop_columns)}
        for name in dropped:
            # The plugin allows an absent column, but a misspelt name would let the real one load.
            misspelt = bool(suggestion(name, schema.types.keys() - dropped))
            replace(schema, complete=schema.complete and misspelt).require(name, self.type)

        def passed(cells: Mapping[str, Any]) -> dict[str, Any]:
            return {} if self.columns else {n: c for n, c in cells.items() if n not in dropped}

        listed = [
            msgspec.structs.replace(e, src=e.src or e.name) for e in self._entries(self.columns)
        ]
        entries = [*listed, *self._entries(self.add_columns)]
        types = passed(schema.types)
        _refuse_repeats([*types, *(entry.name for entry in entries)], self.type)
        getters = {}
        for entry in entries:
            types[entry.name], getters[entry.name] = self._getter(entry, schema)
        after = replace(schema, types=types)
        if self.columns:
            after = replace(after, tabular=True, complete=True)
        return after, lambda cells: passed(cells) | {n: get(cells) for n, get in getters.items()}

    def _entries(self, given: list[Any]) -> list[_Entry]:
        return [section(_Entry, entry, self.type) for entry in given]

    def _getter(self, entry: _Entry, schema: Schema) -> tuple[str | None, _Getter]:
        source = entry.src or ""
        kind = schema.types.get(source) or entry.type
        if entry.default is None and not source:
            raise DynaferryError(
                f"In `add_columns`, {quoted(entry.name)} needs `src`, or `default` and `type`."
            )
        if source and (entry.default is None or entry.type is None):
            schema.require(source, self.type)
        unused = entry.default is None or (schema.empty and source and kind is None)
        default = None if unused else self._default(entry, kind)
        return kind, lambda cells: _unless_null(cells.get(source)) or default

    def _default(self, entry: _Entry, kind: str | None) -> Value:
        where = f"In the filter `column`, the `default` of {quoted(entry.name)}"
        if kind is None:
            raise DynaferryError(f"{where} needs a `type`. Add it.")
        if not isinstance(entry.default, str):
            raise DynaferryError(f"{where} must be one value. Put JSON in quotes.")
        convert = self.converter(Column(entry.name, kind, entry.format, entry.timezone))
        try:
            return convert({"S": entry.default})
        except BadRecordError as error:
            raise DynaferryError(f"{where} is not a {kind}: {error}. Correct it.") from None


class _Typecast(_WithTimes):
    """The filter of embulk-filter-typecast."""

    columns: list[Any] = []
    stop_on_invalid_record: bool = False

    def check(self) -> None:
        for given in self.columns:
            with reporting_errors():
                column = section(Column, given, self.type)
                _refuse_path(column.name, self.type)
                self._caster(column, None)

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        types, casts = dict(schema.types), {}
        for given in self.columns:
            column = section(Column, given, self.type)
            schema.require(column.name, self.type)
            casts[column.name] = self._caster(column, schema.types.get(column.name))
            types[column.name] = column.type
        return replace(schema, types=types), casting(casts)

    def _caster(self, column: Column, before: str | None) -> _Cast:
        return caster(column, before, self.default_timestamp_format, self.default_timezone)


class _ExpandJson(_WithTimes, kw_only=True):
    """The filter of embulk-filter-expand_json."""

    json_column_name: str
    root: str = "$."
    expanded_columns: list[Any]
    keep_expanding_json_column: bool = False
    stop_on_invalid_record: bool = False
    # This tunes the Java library, and changes nothing here.
    cache_provider: str | None = None

    def check(self) -> None:
        for given in self.expanded_columns:
            with reporting_errors():
                column = section(Column, given, self.type)
                _steps_of(self.root + column.name)
                self.converter(column)

    def plan(self, schema: Schema) -> tuple[Schema, Step]:
        source = self.json_column_name
        # Embulk's `json` parser gives each whole object as the one column `record`.
        whole = source == "record" and source not in schema.types and not schema.tabular
        if whole:
            schema = replace(schema, types={source: "json"}, tabular=True, complete=True)
        schema.require(source, self.type)
        columns = [section(Column, given, self.type) for given in self.expanded_columns]
        fields = [(c.name, _steps_of(self.root + c.name), self.converter(c)) for c in columns]
        parse = cast_to("json")

        def passed(cells: Mapping[str, Any]) -> dict[str, Any]:
            keeps = self.keep_expanding_json_column
            return {name: cell for name, cell in cells.items() if keeps or name != source}

        def expanded(cells: Cells) -> Cells:
            if whole:
                cells = {source: {"M": without_empty(cells)}}
            document = _converted(source, cells.get(source), parse)
            return passed(cells) | {
                name: _converted(name, _value_at(document, steps), convert)
                for name, steps, convert in fields
            }

        types = passed(schema.types)
        _refuse_repeats([*types, *(column.name for column in columns)], self.type)
        return replace(schema, types=types | {c.name: c.type for c in columns}), expanded


_FILTERS: dict[str, type[Filter]] = {
    "rename": Rename,
    "remove_columns": RemoveColumns,
    "column": _Column,
    "typecast": _Typecast,
    "expand_json": _ExpandJson,
}


def read_filters(given: Any) -> list[Filter]:
    if not isinstance(given, list):
        raise DynaferryError("`filters` must be a list, with `- type: ...` for each.")
    filters = []
    for options in given:
        with reporting_errors():
            kind = plugin_type(options, _FILTERS, "The filter")
            filter = section(_FILTERS[kind], options, kind)
            filter.check()
            filters.append(filter)
    return filters


def casting(casts: Mapping[str, _Cast]) -> Step:
    def step(cells: Cells) -> Cells:
        return {
            name: _converted(name, cell, casts[name]) if name in casts else cell
            for name, cell in cells.items()
        }

    return step


def _unless_null(value: Value | None) -> Value | None:
    return None if value is None or "NULL" in value else value


def _converted(name: str, value: Value | None, convert: _Cast) -> Value | None:
    if value is None or "NULL" in value:
        return None
    try:
        return convert(value)
    except BadRecordError as error:
        raise in_attribute(name, error) from None


def _refuse_repeats(names: Iterable[str], filter: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise DynaferryError(
                f"The filter `{filter}` gives two columns named {quoted(name)}. Rename or drop one "
                "in a filter before it."
            )
        seen.add(name)


def _refuse_path(name: str, filter: str) -> None:
    if name.startswith(("$.", "$[")):
        raise DynaferryError(
            f"In the filter `{filter}`, the JSONPath {quoted(name)} is not supported. Make it a "
            "column with `expand_json`."
        )


def _steps_of(path: str) -> list[str | int]:
    rest = path.removeprefix("$")
    if rest == path or _PATH_STEP.sub("", rest):
        raise DynaferryError(
            f"In `expand_json`, the JSONPath {quoted(path)} is not supported. `root` and `name` "
            "together must lead to one value, as $.a.b[0] does."
        )
    return [
        int(index) if index else name or single or double
        for name, index, single, double in _PATH_STEP.findall(rest)
    ]


def _value_at(value: Value | None, steps: list[str | int]) -> Value | None:
    for step in steps:
        try:
            value = (value or {})["L" if isinstance(step, int) else "M"][step]
        except LookupError:
            return None
    return value
