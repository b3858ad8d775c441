"""The `out:` and `filters:` of a job, as the options of a copy."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection, Pace, Shape, Write
from dynaferry.commands.embulk.auth import Auth, credentials_for
from dynaferry.commands.embulk.filters import RemoveColumns, Rename
from dynaferry.commands.embulk.inputs import endpoint_url
from dynaferry.commands.embulk.job_file import choice, section
from dynaferry.model.templates import path_of_name

_KEY_TYPES = {"string": "S", "number": "N", "binary": "B"}


class _Units(msgspec.Struct):
    normal: int | None = None
    raised: int | None = msgspec.field(name="raise", default=None)

    @property
    def after(self) -> int | Literal["kept"] | None:
        return self.normal or ("kept" if self.raised else None)


class Out(Auth, kw_only=True):
    """The options of embulk-output-dynamodb."""

    type: str
    mode: str = "upsert"
    update_expression: str | None = None
    region: str | None = None
    endpoint: str | None = None
    table: str
    auto_create_table: bool = False
    primary_key: str | None = None
    primary_key_type: str | None = None
    sort_key: str | None = None
    sort_key_type: str | None = None
    write_capacity_units: Any = None
    read_capacity_units: Any = None
    max_put_items: int = 25

    def units(self, kind: str) -> _Units:
        return section(
            _Units, getattr(self, f"{kind}_capacity_units") or {}, f"{kind}_capacity_units"
        )

    def connection(self, properties: Sequence[str]) -> Connection:
        return Connection(
            region=self.region,
            endpoint_url=endpoint_url(self.endpoint),
            credentials=credentials_for(self, properties),
        )

    def write(self) -> Write:
        updates = choice(self.mode, ("upsert", "upsert_with_expression"), "The mode") != "upsert"
        if updates and not self.update_expression:
            raise DynaferryError(
                "`mode: upsert_with_expression` needs `update_expression`. Add it."
            )
        if self.auto_create_table and not (
            self.primary_key and self.primary_key_type and (self.sort_key_type or not self.sort_key)
        ):
            raise DynaferryError(
                "`auto_create_table` needs `primary_key` and `primary_key_type`, and `sort_key` "
                "needs its type."
            )
        if not 1 <= self.max_put_items <= 25:
            raise DynaferryError("`max_put_items` must be from 1 to 25.")
        writes, reads = self.units("write"), self.units("read")
        return Write(
            create=self.auto_create_table,
            key=_key(self.primary_key, self.primary_key_type),
            sort_key=_key(self.sort_key, self.sort_key_type) if self.primary_key else None,
            create_wcu=(writes.normal or writes.raised) if self.auto_create_table else None,
            create_rcu=(reads.normal or reads.raised) if self.auto_create_table else None,
            update_expression=self.update_expression if updates else None,
            batch_size=self.max_put_items,
        )

    def pace(self) -> Pace:
        writes, reads = self.units("write"), self.units("read")
        return Pace(
            raise_wcu=writes.raised,
            raise_rcu=reads.raised,
            after_wcu=writes.after,
            after_rcu=reads.after,
        )


def _key(name: str | None, kind: str | None) -> str | None:
    return (
        f"{name}:{_KEY_TYPES[choice(kind.lower(), _KEY_TYPES, 'The key type')]}"
        if name and kind
        else name
    )


def shape_of(filters: Sequence[Rename | RemoveColumns]) -> tuple[Shape, bool]:
    """Combine the filters into one shape.

    The second value says whether the filters may name columns that do not exist.
    """
    origin: dict[str, str] = {}
    removed: list[str] = []
    kept: list[str] | None = None
    lenient = False
    for filter in filters:
        if isinstance(filter, Rename):
            columns = filter.columns
            moved = {new: origin.pop(old, old) for old, new in columns.items()}
            origin |= moved
            kept = kept and [columns.get(name, name) for name in kept]
            continue
        lenient |= filter.accept_unmatched_columns
        removed += [origin.pop(name, name) for name in filter.remove or ()]
        wanted = filter.keep if filter.keep is not None else kept
        kept = wanted and [
            name
            for name in wanted
            if name in (kept or wanted) and name not in (filter.remove or ())
        ]
    # Another column may have been renamed to a removed column's name, so the removed one is renamed
    # out of the way.
    aside = {column: f"{column} (removed)" for column in removed if column in origin}
    rename = {column: path_of_name(name) for name, column in origin.items()} | {
        c: path_of_name(n) for c, n in aside.items()
    }
    return Shape(
        empty="null", rename=rename, select=kept or (), drop=[aside.get(c, c) for c in removed]
    ), lenient
