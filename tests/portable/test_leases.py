"""The rules that keep two runs apart, each forced on an S3 in memory with a virtual clock."""

import asyncio
import random
from contextlib import suppress
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
from botocore.exceptions import ConnectionClosedError
from simulation.clock import Clock
from simulation.s3 import S3, refusal

from dynaferry.aws.storage import s3_client
from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.commands.sync.cutover.requests import _answer_to
from dynaferry.state.append_file import AppendFile
from dynaferry.state.jobs import JobFiles
from dynaferry.state.locks import only_writer_of
from dynaferry.state.portable import bucket, leases, replica, store
from dynaferry.state.portable.bucket import Bucket
from dynaferry.state.portable.leases import LeaseLostError
from dynaferry.state.portable.store import S3StateStore
from dynaferry.state.shared_files import write_shared
from dynaferry.state.store import chosen_store

HEAD = "state/heads/job.json"
# A commit of this many random bytes needs a segment.
LARGE = 3000


class Run:
    """One process with its own disk, and its session. A test can step into its requests."""

    connection = Connection()

    def __init__(self, s3, folder):
        self._s3, self._steps = s3, []
        folder.mkdir()
        self.store = S3StateStore(Bucket("s3://ops/state", self), folder, Reporter())

    def at(self, operation, key, step):
        """Call `step(land)` in place of the next such request. `land` lets it reach S3."""
        self._steps.append((operation, key, step))

    def pause_before(self, operation, key, meanwhile):
        def step(land):
            meanwhile()
            return land()

        self.at(operation, key, step)

    def pause_after(self, operation, key, meanwhile):
        def step(land):
            reply = land()
            meanwhile()
            return reply

        self.at(operation, key, step)

    def claim(self):
        self.job = self.store.claim("job")
        if self.job:
            self.job.folder.mkdir(exist_ok=True)
        return self.job

    def commit(self, position):
        path = self.job.folder / "position"
        path.unlink(missing_ok=True)
        self.job.replica.capture()
        path.write_bytes(position)
        self.job.flush()

    def keys(self):
        return None

    def client(self, service):
        names = ("get_object", "put_object", "list_objects_v2", "delete_objects")
        return SimpleNamespace(**{name: partial(self._send, name) for name in names})

    def _send(self, operation, Bucket, **request):
        key, land = request.get("Key", ""), partial(getattr(self._s3, operation), **request)
        for step in self._steps:
            if step[0] == operation and step[1] in key:
                self._steps.remove(step)
                return step[2](land)
        return land()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    # The monotonic clock of some systems stands still while the machine sleeps.
    clock.asleep = 0
    time = SimpleNamespace(
        time=clock.time, monotonic=lambda: clock.now - clock.asleep, sleep=clock.sleep
    )
    for module in (bucket, leases, store):
        monkeypatch.setattr(module, "time", time)
    return clock


@pytest.fixture
def s3(clock, monkeypatch):
    monkeypatch.setattr(s3_client, "backoff", lambda *_: 0)
    monkeypatch.setattr(replica, "_MOST_TAIL_BYTES", 1000)
    monkeypatch.setattr(replica, "_MOST_CARRIED_BYTES", 1000)
    return S3(clock)


@pytest.fixture
def new_run(s3, tmp_path):
    numbers = count()
    return lambda: Run(s3, tmp_path / f"disk-{next(numbers)}")


@pytest.fixture
def first(new_run):
    run = new_run()
    run.claim()
    return run


@pytest.fixture
def second(new_run):
    return new_run()


@pytest.fixture
def position(new_run):
    """Return the position from which a later run would go on."""
    return lambda: (new_run().store.files_of("job") / "position").read_bytes()


def take_over(run, position):
    run.claim()
    run.commit(position)


def lose_reply(land):
    land()
    raise ConnectionClosedError(endpoint_url="s3")


def fail(land):
    raise DynaferryError("S3 is down.")


def keep_renewing(clock, run):
    def renew():
        run.store.leases.renew()
        clock.call_later(10, renew)

    clock.call_later(10, renew)


def test_a_stalled_owner_cannot_move_the_position_back(first, second, position):
    take_over(second, b"9")

    with pytest.raises(LeaseLostError):
        first.commit(b"1")

    assert position() == b"9"


def test_only_one_of_two_runs_that_find_no_head_gets_the_job(clock, new_run, second):
    slow = new_run()
    slow.pause_before("put_object", HEAD, second.claim)
    keep_renewing(clock, second)

    assert slow.claim() is None
    assert second.job


def test_a_renewal_that_changes_nothing_else_is_seen(clock, first, second):
    keep_renewing(clock, first)

    assert second.claim() is None
    assert second.store.is_alive("job")


def test_an_owner_goes_on_after_a_lost_reply_and_after_its_own_late_write(first, position):
    first.at("put_object", HEAD, lose_reply)
    first.commit(b"1")
    assert position() == b"1"

    def hold_back(land):
        first.pause_before("put_object", HEAD, land)
        raise DynaferryError("S3 is down.")

    first.at("put_object", HEAD, hold_back)
    with pytest.raises(DynaferryError, match="down"):
        first.commit(b"2")
    first.commit(b"3")
    assert position() == b"3"


def test_a_stalled_owner_overwrites_no_segment_of_its_successor(first, second, position):
    newer = random.randbytes(LARGE)
    first.pause_before("put_object", "segments", partial(take_over, second, newer))

    with pytest.raises(LeaseLostError):
        first.commit(random.randbytes(LARGE))

    assert position() == newer


def test_a_head_names_no_segment_before_that_is_uploaded(first, position):
    first.commit(b"1")
    first.at("put_object", "segments", fail)
    with pytest.raises(DynaferryError, match="down"):
        first.commit(random.randbytes(LARGE))

    assert position() == b"1"


@pytest.mark.parametrize("when", ["before it lists", "before it releases", "after it releases"])
def test_an_owner_that_stalls_as_it_ends_removes_nothing_of_its_successor(
    first, second, position, when
):
    newer = random.randbytes(LARGE)
    first.commit(random.randbytes(LARGE))
    meanwhile = partial(take_over, second, newer)
    if when == "after it releases":
        first.pause_after("put_object", HEAD, meanwhile)
    else:
        first.pause_before("list_objects_v2" if "lists" in when else "put_object", "", meanwhile)

    with suppress(LeaseLostError):
        first.job.release(keep=False)

    assert position() == newer


def test_old_segments_stay_unless_the_head_that_drops_them_is_committed(
    first, second, position, monkeypatch
):
    kept = random.randbytes(LARGE)
    first.commit(kept)
    monkeypatch.setattr(replica, "_SPARE_COST", 0)
    first.job.replica.capture(tidy=True)
    first.pause_before("put_object", HEAD, second.claim)

    with pytest.raises(LeaseLostError):
        first.job.release(keep=True)
    # A thread may still be on its way to commit the same.
    first.job.replica.commit()

    assert position() == kept


def test_a_lease_is_timed_from_when_its_renewal_was_sent(clock, first, second):
    first.pause_after("put_object", HEAD, second.claim)
    first.commit(b"1")

    with pytest.raises(LeaseLostError):
        asyncio.run(first.store.before_request())


def test_a_lease_lapses_while_the_machine_sleeps_and_can_then_be_renewed(clock, first):
    clock.sleep(29)
    assert first.store.leases.in_force
    clock.sleep(1)
    clock.asleep = 30
    assert not first.store.leases.in_force

    asyncio.run(first.store.before_request())
    assert first.store.leases.in_force


@pytest.mark.parametrize("failure", ["no reply", "RequestTimeTooSkewed"])
def test_the_lease_is_checked_before_a_retry(s3, first, second, failure):
    def fail_after_a_takeover(land):
        second.claim()
        if failure == "no reply":
            raise ConnectionClosedError(endpoint_url="s3")
        raise refusal(403, failure)

    first.at("put_object", "shared", fail_after_a_takeover)

    with pytest.raises(LeaseLostError):
        first.store.change("shared", lambda path: path.write_text("stale"))
    assert "state/shared" not in s3.objects


def test_a_run_that_has_lost_its_job_does_not_get_its_local_files(first, second, tmp_path):
    async def open_undo_log():
        write_guard.set(first.store)
        with only_writer_of(str(tmp_path / "job.undo")):
            pass

    second.claim()

    with pytest.raises(LeaseLostError):
        asyncio.run(open_undo_log())


def test_a_takeover_waits_45_seconds_whatever_the_dates_say_and_a_release_none(
    clock, first, second, new_run
):
    first.store.try_lock("capacity")
    clock.sleep(3600)
    began = clock.now

    assert second.claim()
    assert 45 <= clock.now - began < 47
    # The same wait serves for the other leases of a killed run.
    assert second.store.try_lock("capacity")
    assert clock.now - began < 52

    second.job.release(keep=True)
    began = clock.now
    assert new_run().claim()
    assert clock.now == began


def test_a_lease_that_lapsed_does_not_free_the_others_of_its_run(clock, first, second):
    lock = first.store.try_lock("capacity")
    first.at("put_object", "capacity", fail)
    lock.release()
    keep_renewing(clock, first)

    assert second.store.try_lock("capacity")
    assert second.claim() is None


def test_a_run_goes_on_if_a_lock_is_taken_before_it_hears_of_its_release(first, second):
    def lose_reply_and_lock(land):
        land()
        second.store.try_lock("capacity")
        raise ConnectionClosedError(endpoint_url="s3")

    lock = first.store.try_lock("capacity")
    first.at("put_object", "capacity", lose_reply_and_lock)
    lock.release()

    assert first.store.leases.in_force


def test_a_killed_job_is_found_not_to_be_alive_and_is_then_taken_at_once(clock, first, second):
    assert second.store.is_running("job")
    assert not second.store.is_alive("job")

    began = clock.now
    assert second.claim()
    assert clock.now == began


def test_a_long_download_keeps_the_lease(clock, first, second, monkeypatch):
    for _ in range(4):
        first.commit(random.randbytes(LARGE))
    first.job.release(keep=True)
    apply = replica.patches.apply
    monkeypatch.setattr(replica.patches, "apply", lambda *call: (clock.sleep(12), apply(*call)))

    second.claim()

    assert second.store.leases.in_force


def test_a_write_waits_for_what_another_thread_syncs_during_a_checkpoint(first, new_run):
    async def sync_and_write():
        chosen_store.set(first.store)
        keys = AppendFile(first.job.folder / "keys", 0)
        keys.append(b"key")
        with first.job.checkpointing():
            await asyncio.to_thread(keys.sync)
        keys.close()
        await first.store.before_write()

    asyncio.run(sync_and_write())

    assert (new_run().store.files_of("job") / "keys").read_bytes() == b"key"


def test_nothing_is_committed_on_top_of_a_capture_that_failed(first, position, monkeypatch):
    def fail_to_read(patches):
        raise OSError("Too many open files")

    first.commit(b"1")
    (first.job.folder / "position").write_bytes(b"22")
    with monkeypatch.context() as patch:
        patch.setattr(replica.patches, "encode", fail_to_read)
        with pytest.raises(OSError, match="Too many"):
            first.job.flush()

    with pytest.raises(DynaferryError, match="stays at its last commit"):
        first.job.flush()
    assert position() == b"1"


def test_a_job_is_forgotten_only_once_what_was_taken_over_from_it_is_committed(first, position):
    (first.job.folder / "position").write_bytes(b"inherited")
    first.job.flush_before_writes()

    first.store.forget("other")

    assert position() == b"inherited"


def test_a_run_that_stalled_before_its_claim_cannot_claim_a_job_that_has_finished(new_run, second):
    def run_whole_job():
        second.claim().release(keep=False)

    slow = new_run()
    slow.pause_before("put_object", HEAD, run_whole_job)

    with pytest.raises(DynaferryError, match="ended while this one was waiting"):
        slow.claim()
    assert slow.store.job_ids() == []


def test_a_run_that_has_lost_a_job_of_many_tables_leaves_no_table_of_it_behind(first, second):
    table = first.store.claim("table")
    table.note_record(b'{"started": true, "parent": "job"}')
    second.claim().release(keep=False)

    with pytest.raises(LeaseLostError):
        table.release(keep=True)

    assert second.store.job_ids() == []


def test_what_was_read_ahead_is_not_used_once_it_is_old(clock, first, second):
    second.store.bucket.read_ahead("later")
    second.store.bucket._ahead["later"].result()
    first.store.change("later", lambda path: path.write_text("new"))
    clock.sleep(2)

    assert second.store.fetch("later").read_text() == "new"


def test_a_waiting_run_continues_a_stopped_job_and_does_not_repeat_a_finished_one(
    clock, first, second, new_run
):
    first.commit(b"1")
    clock.call_later(5, partial(first.job.release, keep=True))
    assert second.claim()

    clock.call_later(5, partial(second.job.release, keep=False))
    with pytest.raises(DynaferryError, match="ended while this one was waiting"):
        new_run().claim()


def test_a_request_from_another_machine_leaves_the_head_alone(s3, clock, first, second):
    head = s3.objects[HEAD]

    JobFiles("job", second.store).send_controls({"paused": True})

    assert s3.objects[HEAD] is head
    assert JobFiles("job", first.store).controls() == {"paused": True}


def test_a_cutover_is_asked_for_again_if_a_new_run_has_cleared_the_controls(first, second):
    async def ask():
        chosen_store.set(second.store)
        write_shared("jobs/job/answers.json", {"asked": {"notes": ["The earlier run began it."]}})
        asking = asyncio.create_task(_answer_to({"id": "asked"}, JobFiles("job"), Reporter()))
        await asyncio.sleep(0)
        asking.cancel()

    asyncio.run(ask())

    assert JobFiles("job", first.store).controls() == {"cutover": {"id": "asked"}}


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_a_store_that_ignores_a_condition_is_refused(s3, second, ignored):
    put = s3.put_object
    s3.put_object = lambda **request: put(**request | {ignored: None})

    with pytest.raises(DynaferryError, match="ignores the conditions"):
        second.claim()
