"""What a catalog has under an Iceberg target's name, and whether the job's options fit that."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyiceberg.table import Table

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Shape, Write
from dynaferry.connectors.iceberg.columns import own_schema
from dynaferry.connectors.iceberg.records import (
    POSITION,
    Record,
    history_of,
    is_new,
    record_of,
)
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.targets.planned_table import new_primary_key, refuse_other_key
from dynaferry.model.keys import KeySchema
from dynaferry.spec.job import JobSpec
from dynaferry.state.held_positions import Holding, Holdings, decode_position


@dataclass(frozen=True, kw_only=True)
class Found:
    """A table that dynaferry made, or none. A table has no `record` before its first claim."""

    name: str
    table: Table | None = None
    record: Record | None = None
    is_rolled_back: bool = False
    # Another engine has changed rows since dynaferry's last commit.
    is_edited: bool = False

    @classmethod
    def of(cls, table: Table | None, name: str) -> Self:
        if table is None or is_new(table):
            return cls(name=name, table=table)
        record = record_of(table, name)
        if record is None:
            raise DynaferryError(
                f"{name} was not made by dynaferry, so nothing says which column holds which "
                "attribute, or which rows are whose. Name a new table, and give --create."
            )
        own_schema(table.schema(), record.meanings, name)
        history = history_of(table, record)
        return cls(
            name=name,
            table=table,
            record=record,
            is_rolled_back=history.rolled_back,
            is_edited=history.edited,
        )

    @property
    def has_rows(self) -> bool:
        snapshot = self.table and self.table.current_snapshot()
        return bool(
            snapshot and not (snapshot.summary and snapshot.summary["total-records"] == "0")
        )

    @property
    def mirrors(self) -> str | None:
        return self.record.mirrors if self.record and not self.is_edited else None

    def holdings(self) -> Holdings:
        table, record = self.table, self.record
        if table is None or record is None:
            return Holdings(tables=1, all=[], with_rows=set())
        position = table.properties.get(POSITION, "null")
        held = None if position == "null" else decode_position(position, self.name)
        # No application moves to an Iceberg table, so a cut-over only ends its job.
        has_ended = held is not None and held.is_cut_over
        holding = Holding(
            table=self.name,
            job="" if has_ended else record.job,
            title=record.title,
            finished=record.finished,
            position=position if held and not (has_ended or self.is_rolled_back) else None,
            mirrors=self.mirrors,
        )
        return Holdings(tables=1, all=[holding], with_rows={self.name} if self.has_rows else set())


def location_of(given: str | None) -> str | None:
    """Return `--location` as a catalog stores it."""
    if given is None:
        return None
    location = given.rstrip("/") if "://" in given else f"file://{Path(given).resolve().as_posix()}"
    if "#" in location or "?" in location:
        raise DynaferryError(
            f"Other engines read {location} as a URL, which ends at # or ?. Choose another "
            "--location."
        )
    return location


def check_definition(found: Found, spec: JobSpec) -> None:
    """Refuse the options of `--create` that contradict a table which exists."""
    location, wanted = location_of(spec.write.location), tuple(spec.format.partition_by)
    if found.table and location not in (None, found.table.location().rstrip("/")):
        raise DynaferryError(
            f"{found.name} exists, and its files are in {found.table.location()}. Give that as "
            "--location, or leave the option out."
        )
    if found.record and wanted not in ((), found.record.partition_by):
        has = ", ".join(found.record.partition_by) or "nothing"
        raise DynaferryError(
            f"{found.name} exists, and is partitioned by {has}. Leave out --partition-by, or name "
            "a new table."
        )


def keys_for(found: Found, write: Write, info: SourceInfo, shape: Shape) -> KeySchema:
    """Return the key that the table has, or else the one that is given, or else the source's."""
    if found.record is None:
        return new_primary_key(write, info, shape)
    refuse_other_key(found.name, found.record.keys, write)
    return found.record.keys
