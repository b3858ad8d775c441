"""Faults to plant in a continuous backup. Each breaks one of its rules."""

import itertools
from unittest import mock

from msgspec.structs import replace

from dynaferry.commands.continuous_backup import recording
from dynaferry.commands.continuous_backup.bases import BaseMaker
from dynaferry.commands.continuous_backup.shaping import ChangeShaper
from dynaferry.connectors.continuous import upkeep
from dynaferry.connectors.continuous.restoring import Restore
from dynaferry.connectors.continuous.writer import LogWriter
from dynaferry.connectors.dynamodb.streams.follower import Follower
from dynaferry.formats.backup_log.packs import Pack
from simulation import patches


def segments_overwritten():
    def store(writer, number, content):
        with writer._log.store.create(writer._log.segment_path(number), "log") as file:
            file.write(content)

    return mock.patch.object(LogWriter, "_store", store)


def position_not_read_from_the_log():
    return mock.patch.object(LogWriter, "shards", side_effect=dict)


def base_dated_by_its_start():
    return _with_changed_bases(
        lambda base, span: (
            base if _is_folded(base, span) else replace(base, ended=int(base.backup[:14]) // 1000)
        )
    )


def folded_base_dated_too_early():
    return _with_changed_bases(
        lambda base, span: replace(base, ended=base.ended - 10) if _is_folded(base, span) else base
    )


def log_sorted_by_time():
    return _with_changed_log(lambda events, at: sorted(events, key=lambda event: event.time))


def restore_stops_at_a_later_record():
    return _with_changed_log(lambda events, at: itertools.takewhile(lambda e: e.time <= at, events))


def segments_chosen_by_upload_time():
    """The horizon is a settle time behind a segment's upload."""

    def uploaded_by(segments, span, last):
        settle = recording.settle_seconds(0)
        return (one for one in segments if not last or one.header.span.horizon + settle <= last)

    return mock.patch("dynaferry.connectors.continuous.restoring.segments_up_to", uploaded_by)


def horizon_not_settled():
    return mock.patch.object(recording, "settle_seconds", return_value=0)


def horizon_ignores_unlisted_children():
    def read_up_to(follower):
        times = [follower._time_of(follower._shards[id]) for id in follower.unfinished()]
        return min([follower._listed_at or 0, *times])

    return mock.patch.object(Follower, "read_up_to", read_up_to)


def empty_pages_counted_across_a_pause():
    return mock.patch.object(Follower, "_time_before_any_pause", lambda follower, times: times[-1])


def machine_clock_trusted():
    return patches.constants(_CLOCKS_AGREE_SECONDS=float("inf"))


def late_changes_not_counted():
    add = LogWriter._add

    def add_in_silence(writer, events):
        add(writer, events)
        writer.span.late = 0

    return mock.patch.object(LogWriter, "_add", add_in_silence)


def log_filtered_by_new_image():
    one = ChangeShaper._one

    def only_if_it_matches(shaper, event):
        shaped = one(shaper, event)
        return None if shaped and event.new and not shaped.new else shaped

    return mock.patch.object(ChangeShaper, "_one", only_if_it_matches)


def pack_filter_misses_keys():
    return mock.patch.object(Pack, "may_have", return_value=False)


def retention_keeps_no_base_before_the_window():
    remove = upkeep.remove_expired
    return mock.patch.object(upkeep, "remove_expired", lambda backup, old: remove(backup, old + 60))


def log_removed_before_its_base():
    remove = upkeep.remove_expired

    def remove_log_first(backup, oldest):
        with mock.patch.object(backup.store, "remove") as removals:
            kept = remove(backup, oldest)
        for call in reversed(removals.call_args_list):
            backup.store.remove(*call.args)
        return kept

    return mock.patch.object(upkeep, "remove_expired", remove_log_first)


def trimmed_records_skipped():
    iterator = Follower._iterator

    async def from_what_is_left(follower, shard):
        shard.seen = None
        return await iterator(follower, shard)

    return mock.patch.multiple(
        Follower, _iterator=from_what_is_left, _needs_none_expired=lambda follower, shard: True
    )


def lost_stream_not_noticed():
    return mock.patch.object(recording.Recorder, "_loss_of_stream", return_value=None)


def _is_folded(base, span):
    """A scanned base ends a settle time after the present, and so after the newest change."""
    return base.ended <= max(span.newest, span.horizon)


def _with_changed_bases(change):
    record = BaseMaker._record

    async def record_changed(maker, base):
        await record(maker, change(base, maker.recorder.writer.span))

    return mock.patch.object(BaseMaker, "_record", record_changed)


def _with_changed_log(change):
    """`change` gets all the changes after the base, and the second that is being restored."""

    def changes(restore, store):
        at = restore.at or float("inf")
        everything = Restore(**vars(restore) | {"at": None})
        events = [event for block in unchanged(everything, store) for event in block]
        yield [event for event in change(events, at) if event.time <= at]

    unchanged = Restore.changes
    return mock.patch.object(Restore, "changes", changes)


PLANTS = (
    segments_overwritten,
    position_not_read_from_the_log,
    base_dated_by_its_start,
    folded_base_dated_too_early,
    log_sorted_by_time,
    restore_stops_at_a_later_record,
    segments_chosen_by_upload_time,
    horizon_not_settled,
    horizon_ignores_unlisted_children,
    empty_pages_counted_across_a_pause,
    machine_clock_trusted,
    late_changes_not_counted,
    log_filtered_by_new_image,
    pack_filter_misses_keys,
    retention_keeps_no_base_before_the_window,
    log_removed_before_its_base,
    trimmed_records_skipped,
    lost_stream_not_noticed,
)
