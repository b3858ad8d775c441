"""What a sync adds to the position in its target, and whether a run may go on from one."""

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.dynamodb.streams.spool import Shard
from dynaferry.engine.targets.holding import HoldingTarget
from dynaferry.spec.job import JobSpec
from dynaferry.state.held_positions import FOLLOW, HeldPosition, Holding, Holdings
from dynaferry.state.migration_records import MigrationRecord


class Followed(msgspec.Struct, kw_only=True):
    """How far a sync has come, besides the places of its backfill and of a backup's log."""

    # This has no baseline, because the keys that have changed since are in the job's own state.
    migration: MigrationRecord = msgspec.field(default_factory=MigrationRecord)
    # Each shard has the sequence number of its last record that was applied.
    shards: list[Shard] = []
    # A percentage in `--max-deletes` is taken of this number.
    items_at_start: int | None = None
    # The target had rows when the job began, and those that the source lacks are still there.
    may_have_leftovers: bool = False

    @classmethod
    def at(cls, held: HeldPosition | None) -> "Followed":
        return msgspec.convert(held.documents[FOLLOW], cls) if held else cls()


def position_to_continue(
    holdings: Holdings, job: str, spec: JobSpec, target: HoldingTarget
) -> HeldPosition | None:
    """Return the position from which a sync goes on, or `None` if it starts at the start.

    Raises if it must not write to the target.
    """
    holdings.refuse_live_tables(str(target))
    positions = []
    if not spec.job.restart:
        holdings.refuse_other_job(job)
        positions = [held for one in holdings.of(job) if (held := one.decoded(str(target)))]
    if not spec.follow.overwrite:
        # If all rows go at once, no limit on deletes would show that they are another table's.
        restarts = spec.job.restart and not target.backfill_replaces
        _refuse_rows_of_others(holdings, job, str(target), restarts=restarts)
    if len(positions) < holdings.tables:
        return None
    held = positions[0]
    log = Followed.at(held).migration.log
    if (log is None) != spec.source_address.is_table:
        follows = f"the backup {log.folder}/" if log else "the table itself"
        raise DynaferryError(
            f"The job that syncs this table into {target} follows {follows}. Name that as the "
            "source. To change the source, give --restart."
        )
    return held


def refuse_other_input(held: HeldPosition, input: str, target: str) -> None:
    if held.input != input:
        raise DynaferryError(
            "A list of values, the transform or the key of --mask has changed since the job "
            f"began, and {target} holds what the old one gave. Put it back as it was, or give "
            "--restart.",
            code="input_changed",
        )


def _refuse_rows_of_others(holdings: Holdings, job: str, target: str, *, restarts: bool) -> None:
    """Refuse rows that this job has not written. A restart also takes those of another sync."""

    def is_of_a_sync(one: Holding) -> bool:
        held = one.decoded(target)
        return held is not None and FOLLOW in held.documents

    ours = {
        one.table
        for one in holdings.all
        if job in (one.job, one.mirrors) or (restarts and is_of_a_sync(one))
    }
    for table in sorted(holdings.with_rows - ours):
        raise DynaferryError(
            f"The table {table} already has rows, and this job has no record of writing them. An "
            "earlier job with another source or other options has put them there, or an "
            "application. If an application uses them, choose another table. If they should go, "
            "give --overwrite: the job then replaces the rows that have the source's keys, and "
            "deletes all others."
        )
