"""Faults to plant in the product, which show that the simulation would notice them."""

import asyncio
import json
import uuid
from unittest import mock

from msgspec.structs import replace

from dynaferry.commands.changes import stream
from dynaferry.commands.copy import identity as copy_identity
from dynaferry.commands.edit.edited_keys import EditedKeys
from dynaferry.commands.rewind.pairs import Pairs
from dynaferry.commands.sync.cutover.attempt import CutoverAttempt
from dynaferry.commands.sync.held.spool import MarkedSpool
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.undo.history import History
from dynaferry.connectors.dynamodb import senders, statement_batches, statements
from dynaferry.connectors.dynamodb.batch_sender import BatchSender
from dynaferry.connectors.dynamodb.guards import Guard
from dynaferry.connectors.dynamodb.key_order import KeyOrder
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.engine.runner import repeats, run, starting
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.changes import Change
from dynaferry.runtime.ratelimit import capacity
from dynaferry.state.jobs import JobState
from dynaferry.state.journal import identity
from dynaferry.state.portable.changes import Changes
from dynaferry.state.portable.store import S3StateStore
from simulation import patches
from simulation.continuous import planted as continuous
from simulation.iceberg import planted as iceberg
from simulation.network import Network


def checkpoint_ahead_of_acks():
    """A batch is acknowledged once any of it is stored. All of it is still sent."""
    acknowledge, close = TableSink._acknowledge, TableSink.close

    def acknowledge_early(sink, delivery, number):
        acknowledge(sink, delivery, number)
        if number and not delivery.done.done():
            delivery.done.set_result(None)

    async def close_when_written(sink):
        while sink._deliveries and not sink._closed:
            await asyncio.sleep(0.1)
        await close(sink)

    return mock.patch.multiple(TableSink, _acknowledge=acknowledge_early, close=close_when_written)


def no_key_order():
    return mock.patch.multiple(
        KeyOrder,
        admit=lambda order, keys, writes: writes,
        release=lambda order, writes, refused: ([], []),
    )


def fresh_token_on_resend():
    send = Network.__call__

    async def send_with_new_token(network, headers, body):
        request = json.loads(body)
        if "ClientRequestToken" in request:
            body = json.dumps(request | {"ClientRequestToken": uuid.uuid4().hex}).encode()
        return await send(network, headers, body)

    return mock.patch.object(Network, "__call__", send_with_new_token)


def unprocessed_items_dropped():
    send = BatchSender.send

    async def send_once(sender, attempt):
        await send(sender, attempt)
        attempt.unprocessed = ()

    return mock.patch.object(BatchSender, "send", send_once)


def capacity_forgotten_at_a_kill():
    return mock.patch.object(capacity, "save_pending")


def late_writes_not_corrected():
    return mock.patch("dynaferry.connectors.dynamodb.sink.correct_late_writes")


def unbounded_reading():
    return patches.constants(_WINDOW=10**9, _WIDE_WINDOW=2 * 10**9)


def no_guard_on_what_was_read():
    return mock.patch.object(Guard, "_guarded", lambda guard, change, changed: changed)


def statement_without_its_guard():
    def unguarded(table, write):
        return statements.statement_of(table, replace(write, equal={}, absent=()))

    return mock.patch.object(statement_batches, "statement_of", unguarded)


def statement_in_doubt_taken_as_refused():
    codes = (*statement_batches._NOT_APPLIED, "InternalServerError")
    return mock.patch.object(statement_batches, "_NOT_APPLIED", codes)


def journal_found_by_item():
    return mock.patch.object(senders, "_edit_identity", lambda w: identity(w.item.decode()))


def write_ahead_of_its_image():
    async def sync_nothing(log, requests):
        return requests

    return mock.patch.object(UndoLog, "_sync", sync_nothing)


def undo_to_the_first_image():
    def reversal(history, key, stored):
        return Change(stored, history._first_image(key))

    return mock.patch.object(History, "reversal", reversal)


def no_settle_time():
    return mock.patch.object(CutoverAttempt, "_settle", mock.AsyncMock())


def finished_job_forgotten():
    return mock.patch.object(starting, "remember")


def every_disk_taken_to_last():
    return mock.patch.object(repeats, "is_lasting", return_value=True)


def file_known_by_its_path():
    return patches.constants(file_digest=lambda store, file, *how: file.path)


def old_result_for_a_new_file():
    """A job that has only its clean-up left stands in for the next night's."""
    return mock.patch.object(starting, "is_new_job", return_value=False)


def baseline_outlives_another_job():
    return mock.patch.object(run, "note_writes")


def migrations_on_record_ignored():
    return mock.patch.object(run, "refuse_against_migrations")


def sync_takes_over_unasked():
    return mock.patch.object(Ownership, "check", mock.AsyncMock())


def write_ahead_of_its_commit():
    return mock.patch.object(S3StateStore, "before_write", mock.AsyncMock())


def lease_not_checked():
    return mock.patch.object(S3StateStore, "before_request", mock.AsyncMock())


def spool_not_committed():
    paths = Changes._paths

    def all_but_spools(changes):
        return ((name, path) for name, path in paths(changes) if "spool" not in name)

    return mock.patch.object(Changes, "_paths", all_but_spools)


def file_known_by_its_time():
    on_this_machine = mock.Mock(portable=False)
    return mock.patch.object(copy_identity, "current_store", return_value=on_this_machine)


def killed_job_taken_to_run():
    return mock.patch.object(S3StateStore, "is_alive", S3StateStore.is_running)


def edited_keys_forgotten():
    return mock.patch.object(EditedKeys, "note_written")


def late_changes_not_awaited():
    return mock.patch.object(stream, "settle_seconds", return_value=0)


def later_writes_only_compared():
    return mock.patch.object(Pairs, "add_later_changes")


def range_taken_anew_on_resume():
    document = JobState.document

    def without_rewinds(state, name, kind):
        return None if name.startswith("rewind") else document(state, name, kind)

    return mock.patch.object(JobState, "document", without_rewinds)


def position_ahead_of_its_rows():
    """The database is told how far the stream has been read, and not how far it is applied."""
    mark_after = MarkedSpool.mark_after
    return mock.patch.object(
        MarkedSpool,
        "mark_after",
        lambda spool, page: mark_after(spool, spool.last_page())._replace(page=page),
    )


def own_spool_trusted():
    return mock.patch.object(MarkedSpool, "_mark_at", lambda spool, held: spool.mark_after(0))


PLANTED = {
    plant.__name__.replace("_", "-"): plant
    for plant in (
        checkpoint_ahead_of_acks,
        no_key_order,
        fresh_token_on_resend,
        unprocessed_items_dropped,
        capacity_forgotten_at_a_kill,
        late_writes_not_corrected,
        unbounded_reading,
        no_guard_on_what_was_read,
        statement_without_its_guard,
        statement_in_doubt_taken_as_refused,
        journal_found_by_item,
        write_ahead_of_its_image,
        undo_to_the_first_image,
        no_settle_time,
        finished_job_forgotten,
        every_disk_taken_to_last,
        file_known_by_its_path,
        old_result_for_a_new_file,
        baseline_outlives_another_job,
        migrations_on_record_ignored,
        sync_takes_over_unasked,
        write_ahead_of_its_commit,
        lease_not_checked,
        spool_not_committed,
        file_known_by_its_time,
        killed_job_taken_to_run,
        edited_keys_forgotten,
        late_changes_not_awaited,
        later_writes_only_compared,
        range_taken_anew_on_resume,
        position_ahead_of_its_rows,
        own_spool_trusted,
        *continuous.PLANTS,
        *iceberg.PLANTS,
    )
}
