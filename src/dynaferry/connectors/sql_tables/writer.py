"""One run's transactions: fenced, free of refused rows, and made again on a new connection."""

from dynaferry.base.errors import BadRecordError, ChangedError
from dynaferry.connectors.sql_tables.connection import SqlConnection
from dynaferry.connectors.sql_tables.job_rows import Claim, JobRows
from dynaferry.connectors.sql_tables.table import NeedsColumnsError
from dynaferry.connectors.sql_tables.table_set import Layout, Stored, TableSet
from dynaferry.model.keys import Key
from dynaferry.model.writes import Operation, Outcome, WriteBatch
from dynaferry.state.held_positions import Commit

# Each is a write's index, its key, and its item or `None` for a delete.
_Writes = list[tuple[int, Key, bytes | None]]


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
        puts = (operation is Operation.PUT for operation in batch.operations)
        items = (item if is_put else None for item, is_put in zip(batch.items, puts, strict=True))
        writes = list(zip(range(len(batch.keys)), batch.keys, items, strict=True))
        while True:
            tables, outcome, stored = self._begin(database), Outcome(), Stored()
            database.execute("SAVEPOINT batch")
            try:
                kept = self._without_outdated(tables, batch, writes, outcome)
                self._apply_what_is_taken(tables, kept, outcome, stored)
            except NeedsColumnsError as needed:
                if self._applied:
                    database.execute("ROLLBACK TO SAVEPOINT batch")
                    return None
                database.execute("ROLLBACK")
                self._is_open = False
                tables.add_columns(needed)
            else:
                self._applied.append([one for one in writes if one[0] not in outcome.refused])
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
            self._tables.notice_new_columns()
            for writes in self._applied:
                outcome = Outcome()
                self._apply_what_is_taken(self._tables, writes, outcome, Stored())
                for reason in outcome.refused.values():
                    raise ChangedError(
                        f"A row was taken, and then refused when sent again: {reason}."
                    )
            self._is_open = True
        return self._tables

    def _without_outdated(
        self, tables: TableSet, batch: WriteBatch, writes: _Writes, outcome: Outcome
    ) -> _Writes:
        """Refuse the fixed rejects that would replace what a later record may have written."""
        doubtful = (
            [one for one in writes if batch.owners[one[0]] in batch.maybe_replaced]
            if batch.maybe_replaced
            else []
        )
        for table in tables.tables if doubtful else ():
            present = table.rows_of([key for _, key, _ in doubtful])
            for index in (index for index, key, _ in doubtful if key in present):
                outcome.refused[index] = batch.maybe_replaced[batch.owners[index]]
        return [one for one in writes if one[0] not in outcome.refused] if doubtful else writes

    def _apply_what_is_taken(
        self, tables: TableSet, writes: _Writes, outcome: Outcome, stored: Stored
    ) -> None:
        """Apply the last write of each key. If a row is refused, find it by halving the writes."""
        database = tables.database
        database.execute("SAVEPOINT writes")
        try:
            added = tables.apply({key: item for _, key, item in writes})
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
        if len(writes) == 1:
            outcome.refused[writes[0][0]] = reason.rstrip(".")
            return
        for half in (writes[: len(writes) // 2], writes[len(writes) // 2 :]):
            self._apply_what_is_taken(tables, half, outcome, stored)
