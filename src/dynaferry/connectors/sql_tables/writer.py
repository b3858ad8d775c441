"""One run's transactions: fenced, free of refused rows, and made again on a new connection."""

from collections.abc import Sequence

from dynaferry.base.errors import BadRecordError, ChangedError
from dynaferry.connectors.sql_tables.connection import SqlConnection
from dynaferry.connectors.sql_tables.job_rows import Claim, JobRows
from dynaferry.connectors.sql_tables.table import NeedsColumnsError
from dynaferry.connectors.sql_tables.table_set import Layout, Stored, TableSet
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.state.held_positions import Commit

# These are a batch, and the indexes of some of its writes.
_Writes = tuple[WriteBatch, Sequence[int]]


class Writer:
    """Does the blocking work of a `DatabaseSink`. Each method is given the present connection."""

    def __init__(self, layout: Layout, claim: Claim) -> None:
        self._layout, self._claim = layout, claim
        self._tables: TableSet | None = None
        self._is_open = False
        # These are the writes of the open transaction that the database has taken.
        self._applied: list[_Writes] = []
        self._commit_was_sent = False

    def apply(self, batch: WriteBatch, database: SqlConnection) -> tuple[Outcome, Stored] | None:
        """Apply a batch. Return `None` if it needs new columns, and earlier ones a commit first."""
        while True:
            tables, outcome, stored = self._begin(database), Outcome(), Stored()
            database.execute("SAVEPOINT batch")
            try:
                self._refuse_outdated(tables, batch, outcome)
                apply_what_is_taken(tables, _not_refused(batch, outcome), outcome, stored)
            except NeedsColumnsError as needed:
                if self._applied:
                    database.execute("ROLLBACK TO SAVEPOINT batch")
                    return None
                database.execute("ROLLBACK")
                self._is_open = False
                tables.add_columns(needed)
            else:
                self._applied.append(_not_refused(batch, outcome))
                return outcome, stored

    def commit(self, commit: Commit, database: SqlConnection) -> None:
        rows = JobRows(database, self._layout.names)
        if not (self._commit_was_sent and rows.has_landed(self._claim)):
            self._begin(database)
            rows.store(commit.position, commit.rejects, commit.finished)
            self._commit_was_sent = True
            database.commit()
        self._claim.counter += 1
        self._applied, self._is_open, self._commit_was_sent = [], False, False

    def _begin(self, database: SqlConnection) -> TableSet:
        """Make sure that a transaction is open, and holds what has been applied."""
        if self._tables is None or self._tables.database is not database:
            self._tables, self._is_open = TableSet(database, self._layout), False
        if not self._is_open:
            database.begin()
            JobRows(database, self._layout.names).fence(self._claim)
            self._tables.notice_changes()
            for writes in self._applied:
                outcome = Outcome()
                apply_what_is_taken(self._tables, writes, outcome, Stored())
                for reason in outcome.refused.values():
                    raise ChangedError(
                        f"A row was taken, and then refused when sent again: {reason}."
                    )
            self._is_open = True
        return self._tables

    def _refuse_outdated(self, tables: TableSet, batch: WriteBatch, outcome: Outcome) -> None:
        """Refuse the fixed rejects that would replace what a later record may have written."""
        reasons = batch.maybe_replaced
        doubtful = (
            [at for at, owner in enumerate(batch.owners) if owner in reasons] if reasons else []
        )
        for table in tables.tables if doubtful else ():
            present = table.rows_of([batch.keys[at] for at in doubtful])
            for at in (at for at in doubtful if batch.keys[at] in present):
                outcome.refused[at] = reasons[batch.owners[at]]


def apply_what_is_taken(
    tables: TableSet, writes: _Writes, outcome: Outcome, stored: Stored
) -> None:
    """Apply the last write of each key. If a row is refused, find it by halving the writes."""
    database, (batch, indexes) = tables.database, writes
    keys, items, operations, put = batch.keys, batch.items, batch.operations, Operation.PUT
    database.execute("SAVEPOINT writes")
    try:
        added = tables.apply({keys[n]: items[n] if operations[n] is put else None for n in indexes})
    except Exception as error:
        reason = str(error) if isinstance(error, BadRecordError) else database.refusal_in(error)
        if reason is None:
            raise
    else:
        database.execute("RELEASE SAVEPOINT writes")
        stored.overflowed += added.overflowed
        stored.rows += added.rows
        return
    database.execute("ROLLBACK TO SAVEPOINT writes")
    database.execute("RELEASE SAVEPOINT writes")
    if len(indexes) == 1:
        outcome.refused[indexes[0]] = reason.rstrip(".")
        return
    for half in (indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]):
        apply_what_is_taken(tables, (batch, half), outcome, stored)


def _not_refused(batch: WriteBatch, outcome: Outcome) -> _Writes:
    indexes = range(len(batch.keys))
    return batch, [n for n in indexes if n not in outcome.refused] if outcome.refused else indexes
