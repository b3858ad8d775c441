"""Capacity that a job has raised and must put back, written down so that it outlives the job."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dynaferry.base.options import Connection
from dynaferry.spec.identity import digest_of
from dynaferry.state.locks import is_locked
from dynaferry.state.shared_files import (
    read_shared,
    remove_shared,
    shared_names,
    write_shared,
)

# This holds units by resource ("table" or "index:NAME"), and then by kind.
Capacity = dict[str, dict[str, int]]


@dataclass(kw_only=True)
class PendingRestore:
    """A table whose capacity was raised, and the values to put back."""

    table: str
    table_id: str
    # This holds the region, profile, endpoint and role, and no secrets.
    connection: dict[str, str | None]
    restore: Capacity
    raised: Capacity
    scaling: list[dict[str, Any]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return restore_name(self.table_id)

    @property
    def in_use(self) -> bool:
        return is_locked(self.name)

    def reach(self, given: Connection) -> Connection:
        return replace(Connection(), **self.connection).overlaid(given)  # type: ignore[arg-type]

    def __str__(self) -> str:
        values = filter(None, [in_words(self.restore), *map(_scaling_in_words, self.scaling)])
        return f"{self.table} is still raised, and must go back to {', '.join(values)}"


def scaled_by(target: dict[str, Any]) -> tuple[str, str]:
    """Return the resource and the kind of capacity that a scalable target governs."""
    _, _, index = target["ResourceId"].partition("/index/")
    kind = target["ScalableDimension"].rpartition(":")[2].removesuffix("CapacityUnits")
    return f"index:{index}" if index else "table", kind


def _scaling_in_words(target: dict[str, Any]) -> str:
    resource, kind = scaled_by(target)
    most = in_words({resource: {kind: target["MaxCapacity"]}})
    return f"auto scaling from {target['MinCapacity']:,} to {most}"


def in_words(capacity: Capacity) -> str:
    return ", ".join(
        f"{units:,} {kind.lower()} units"
        + ("" if resource == "table" else f" on {resource.replace(':', ' ')}")
        for resource, kinds in capacity.items()
        for kind, units in kinds.items()
    )


def restore_name(table_id: str) -> str:
    return f"capacity-{digest_of(table_id)}"


def restore_file(name: str) -> str:
    return f"capacity/{name}.json"


def pending_restore(name: str) -> PendingRestore | None:
    content = read_shared(restore_file(name))
    return PendingRestore(**content) if content else None


def pending_restores() -> list[PendingRestore]:
    return list(filter(None, map(pending_restore, shared_names("capacity"))))


def save_pending(pending: PendingRestore) -> None:
    write_shared(restore_file(pending.name), asdict(pending))


def forget(pending: PendingRestore) -> None:
    remove_shared(restore_file(pending.name))
