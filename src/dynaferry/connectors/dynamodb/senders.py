"""Which sender a job's writes go through."""

from functools import partial

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.connectors.dynamodb.actions import change_for, described
from dynaferry.connectors.dynamodb.attempts import Sender, Write
from dynaferry.connectors.dynamodb.batch_sender import BatchSender
from dynaferry.connectors.dynamodb.conditional_sender import ConditionalSender
from dynaferry.connectors.dynamodb.guarded_sender import GuardedSender
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.dynamodb.transaction_sender import TransactionSender
from dynaferry.connectors.dynamodb.transactions import Transactions
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.edits import Editor
from dynaferry.model.keys import Key
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.values import normalised_item
from dynaferry.model.write_mode import Mode
from dynaferry.state.journal import Journal, identity


def sender_for(table: Table, mode: Mode, journal: Journal | None = None) -> Sender:
    """Return the sender for a copy. Only updates that are applied exactly once need the journal."""
    describe = partial(described, mode, table.keys)
    if mode.exactly_once:
        assert journal is not None
        return TransactionSender(_updates(table, mode, journal), describe, mode.batch_size)
    if mode.unconditional:
        return BatchSender(table, mode.batch_size)
    has_statements = mode.name in ("insert", "merge") and not mode.update
    return ConditionalSender(table, describe, mode.batch_size if has_statements else 1)


def logging_sender(reads: PacedReads, mode: Mode, journal: Journal, undo_log: UndoLog) -> Sender:
    """Return the sender for a copy with an undo log, which reads each item before writing it."""
    keys = reads.table.keys
    return GuardedSender(
        reads,
        Guard(keys=keys, whole=True),
        partial(change_for, mode, keys=keys),
        transactions=_updates(reads.table, mode, journal) if mode.exactly_once else None,
        undo_log=undo_log,
        most=mode.batch_size,
    )


def edit_sender(
    reads: PacedReads,
    editor: Editor,
    filter: ServerFilter | None,
    most: int,
    journal: Journal | None = None,
    undo_log: UndoLog | None = None,
) -> Sender:
    """Return the sender for an edit in place.

    With the journal, each change is made exactly once.
    """
    whole = editor.reads_everything or undo_log is not None
    return GuardedSender(
        reads,
        Guard(keys=reads.table.keys, whole=whole, filter=filter),
        lambda _, stored: editor.change(stored) if stored else None,
        transactions=Transactions(reads.table, journal, _edit_identity) if journal else None,
        undo_log=undo_log,
        most=most,
    )


def repair_sender(reads: PacedReads, undo_log: UndoLog | None) -> Sender:
    """Return the sender for a repair.

    It skips a write whose condition fails, as the repair reads the source and the target again.
    """
    guard = Guard(keys=reads.table.keys, whole=undo_log is not None, lenient=undo_log is None)
    return GuardedSender(reads, guard, lambda write, stored: None, undo_log=undo_log)


def has_updated(journal: Journal, key: Key) -> bool:
    """Return whether an ordered source, whose writes name no part, may have updated the key."""
    return journal.may_have_updated((None, key))


def _updates(table: Table, mode: Mode, journal: Journal) -> Transactions:
    used = {mode.newer_by, *(mode.update.columns.values() if mode.update else ())}

    def identity_of(write: Write) -> bytes:
        """Identify an update by the values that it uses, as a live record's others may change."""
        values = {
            name: one for name, one in msgspec.json.decode(write.item).items() if name in used
        }
        # Only within a part of the source do the updates of a key keep their order.
        subject = write.delivery.partition, write.key
        return identity(subject, (write.operation.name, normalised_item(values)))

    return Transactions(table, journal, identity_of)


def _edit_identity(write: Write) -> bytes:
    """Identify an edit in place by its key alone, because it changes the values that it reads."""
    return identity(write.key)
