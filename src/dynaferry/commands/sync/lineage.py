"""Checking that both tables and the stream stay the same for as long as a migration lasts."""

from dynaferry.aws.tables import Table, describe_without_ttl
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.dynamodb.streams.settings import stream_arn
from dynaferry.state.migration_records import NEW_TABLE, OLD_TABLE, MigrationRecord
from dynaferry.state.writers import Written

LINEAGE_CHECK_SECONDS = 30
_STREAM = "The stream was switched off or replaced"


def lineage_of(old: Table, new: Written) -> dict[str, str | None]:
    return {OLD_TABLE: old.id, NEW_TABLE: new.id, _STREAM: stream_arn(old)}


def have_one_target(first: MigrationRecord, second: MigrationRecord) -> bool:
    return bool(
        first.lineage and second.lineage and first.lineage[NEW_TABLE] == second.lineage[NEW_TABLE]
    )


def followed_arn(record: MigrationRecord) -> str:
    """Return the ARN of the old table's stream, or of the new table's after a cut-over."""
    assert record.lineage is not None
    return str(record.back_stream if record.cut_over else record.lineage[_STREAM])


def check_lineage(record: MigrationRecord, old: Table, new: Table) -> None:
    assert record.lineage is not None
    for change, table in ((OLD_TABLE, old), (NEW_TABLE, new)):
        if record.lineage[change] != table.id:
            raise GapError(change)
    _check_stream(record, new if record.cut_over else old)


def check_source(record: MigrationRecord, old: Table) -> None:
    """Check the source alone, for a target that is no DynamoDB table."""
    if record.table_ids[0] != old.id:
        raise GapError(OLD_TABLE)
    _check_stream(record, old)


def _check_stream(record: MigrationRecord, followed: Table) -> None:
    arn = stream_arn(followed)
    if arn != followed_arn(record) and not (record.stream_closed and arn is None):
        raise GapError(_STREAM)


async def check_lineage_now(record: MigrationRecord, old: Table, new: Table) -> None:
    back_stream = record.back_stream
    old = await describe_without_ttl(old.client, old.reference)
    new = await describe_without_ttl(new.client, new.reference)
    # The migration may have ended meanwhile.
    if not record.is_over:
        check_lineage(record, old, new)
    if back_stream and not record.cut_over and stream_arn(new) != back_stream:
        raise back_stream_lost(new)


def back_stream_lost(new: Table) -> DynaferryError:
    """Return the error for a lost stream of the new table. No data is lost before the cut-over."""
    return DynaferryError(
        f"The stream of {new} was switched off or replaced, and --reversible needs it."
    )
