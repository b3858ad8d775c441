"""A continuous backup that a scheduler keeps running, and restores from it meanwhile."""

import itertools
import random
import shutil
import time
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

from dynaferry.base.options import Follow, Job, Read, Rewind, Shape, Write
from dynaferry.commands.continuous_backup import steps
from dynaferry.connectors.continuous.restoring import choose_restore
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from simulation import disk, patches
from simulation.checks import check_items, require
from simulation.containers import Container
from simulation.continuous.auditor import Auditor
from simulation.continuous.live_table import LiveTable
from simulation.continuous.shapes import draw_shape
from simulation.scenarios import common
from simulation.world import CONNECTION, check_is_no_crash

_HOUR, _DAY = 3600, 86_400
# Once the faults stop, the backup has this long to reach the present. Its settle time may have
# grown to twice as long as the faults have hidden a record.
_RECOVERY_SECONDS = 1500
_JOB_SECONDS = 600
_DISTURBED_RUNS = 3
# A restore may find that retention has removed what it began with.
_OUTRUN = ("has been removed since", "oldest base is later", "is missing", "changed or removed")


def keep_a_backup(world):
    scheduler, threads = _Scheduler(world), world.threads
    small = patches.constants(
        _FEWEST_IN_A_PACK=3,
        _UPKEEP_SECONDS=40,
        _FEWEST_CHANGES_TO_FOLD=world.chance.choice([10, 10**6]),
        for_each=lambda store, call, values: list(map(call, values)),
    )
    with ExitStack() as stack:
        stack.enter_context(small)
        stack.enter_context(mock.patch.object(steps, "TICK_SECONDS", 20))
        stack.enter_context(mock.patch.object(time, "time", scheduler.machine_time))
        stack.enter_context(
            disk.watching(lambda kind: threads.process and threads.process.step(kind))
        )
        stack.callback(scheduler.kill_all)
        scheduler.run()


class _Scheduler:
    """Starts the backup whenever none runs, and a second one when it loses sight of the first."""

    def __init__(self, world):
        self._world, self._chance = world, random.Random(world.chance.random())
        chance, self._numbers = self._chance, itertools.count(1)
        # The machine's clock is this far ahead of the service's.
        self._ahead = world.chance.choice([0, 0, 0, 0, 600, -600])
        self._live = LiveTable(world)
        # A record that is overdue when a gap begins is lost, so a schedule has one or the other.
        self._has_gaps = chance.random() < 0.75
        self._live.has_overdue_records = not self._has_gaps
        shape, shape_of = draw_shape(chance, self._live.keys)
        self._window = chance.choice([None, 60, 200])
        self._target = chance.choice(["s3://ops/backups/", *["backups/"] * 2])
        self._spec = JobSpec(
            command="sync",
            source="ddb://shop",
            target=self._target,
            connection=CONNECTION,
            read=common.draw_read(chance),
            shape=shape,
            follow=Follow(enable_stream=True, keep_days=self._window and self._window / _DAY),
        )
        folder = self._target if "://" in self._target else f"{world.work}/{self._target}"
        folder += "continuous/shop"
        self._auditor = Auditor(world, self._live, folder, shape_of, self._window)
        self._state = self._new_state()
        # For each process that has not been looked at since its end, this has the number of causes
        # for an error that there had been at its start.
        self._processes = {}
        self._runners, self._upheavals = [], 0

    def run(self):
        world, chance, live = self._world, self._chance, self._live
        world.log(f"job: {self._spec}; the machine's clock is {self._ahead} s ahead")
        events = [self._lose_state, self._start_second_runner, self._restore, self._restore]
        if self._has_gaps:
            events += [self._be_down, live.switch_stream_off, live.recreate]
        live.start()
        for _ in range(chance.randint(2, 3)):
            world.faults.suspended = chance.random() < 0.3
            self._keep_running(chance.uniform(20, 160))
            self._upheavals += 1
            chance.choice(events)()
        self._keep_running(chance.uniform(0, 60))
        self._recover()
        self._auditor.check_every_second()
        self._check_late_changes_are_reported()
        world.faults.suspended = False
        if chance.random() < 0.3:
            self._restore()
        if self._spec.shape == Shape() and chance.random() < 0.7:
            self._rewind()

    def machine_time(self):
        return self._world.clock.time() + self._ahead

    def kill_all(self):
        for process in self._processes:
            process.kill("for good")
        self._world.threads.wait(until=lambda: all(p.has_ended for p in self._processes))

    def _recover(self):
        """Stop the faults and the application, and wait until the backup offers the present."""
        world, auditor = self._world, self._auditor
        world.log("the faults stop")
        world.faults.suspended = True
        self._live.stop()
        # A base ends by the later of the two clocks.
        deadline = world.clock.now + _RECOVERY_SECONDS + max(self._ahead, 0)
        present = world.clock.time() + (120 if self._live.overdue else 3)

        def has_recovered():
            return len(self._runners) == 1 and any(last >= present for _, last in auditor.periods)

        while not has_recovered():
            state = f"{len(self._runners)} runners offer {auditor.periods}"
            require(world.clock.now < deadline, "Progress", f"long after the faults, {state}")
            self._keep_running(20)

    def _keep_running(self, seconds, until=lambda: False):
        world, end = self._world, self._world.clock.now + seconds
        while world.clock.now < end and not until():
            if not self._runners:
                world.threads.wait(world.timing.choice([0.05, 0.5, 5, 20]))
                self._start_runner(self._state)
            world.threads.wait(
                min(end - world.clock.now, self._chance.uniform(5, 40)),
                until=lambda: until() or any(runner.has_ended for runner in self._runners),
            )
            self._collect()
            self._auditor.check_some_seconds()

    def _start(self, spec, name, on_stall=lambda: None):
        process = Container(self._world, f"{name}-{next(self._numbers)}", on_stall)
        self._world.log(f"{process} starts, with its state in {spec.job.state}")
        self._processes[process] = self._causes()
        process.start(lambda process: process.run_job(spec))
        return process

    def _start_runner(self, state):
        def on_stall():
            self._world.clock.call_later(self._world.timing.uniform(0, 20), replace_it)

        def replace_it():
            if not runner.dead:
                self._start_second_runner()

        runner = self._start(replace(self._spec, job=Job(state=state)), "runner", on_stall)
        self._runners.append(runner)

    def _start_second_runner(self):
        """With a state of its own, nothing but the log keeps it apart from the first."""
        if len(self._runners) == 1:
            self._state = self._new_state()
            self._start_runner(self._state)
            self._upheavals += 1

    def _collect(self):
        """Look at the processes that have ended. An error needs a cause."""
        for process in [process for process in self._processes if process.has_ended]:
            has_cause = self._causes() > self._processes.pop(process)
            if process.error:
                self._world.log(f"{process} fails: {process.error!r}")
                check_is_no_crash(process.error)
            if process in self._runners:
                self._runners.remove(process)
                has_cause |= bool(self._runners) or not process.error
                require(has_cause, "Resumable", f"with no fault, it fails: {process.error}")

    def _causes(self):
        return self._world.faults.struck.total() + self._upheavals

    def _new_state(self):
        name = f"state-{next(self._numbers)}"
        return f"s3://ops/{name}" if "state-on-s3" in self._world.faults else name

    def _stop_runners(self):
        self.kill_all()
        self._collect()

    def _lose_state(self):
        self._stop_runners()
        self._world.log("the state is lost")
        shutil.rmtree(self._world.work / self._state, ignore_errors=True)
        self._state = self._new_state()

    def _be_down(self):
        """The longest downtime outlasts the stream's records."""
        self._stop_runners()
        self._world.threads.wait(20)
        self._live.stop()
        seconds = self._chance.choice([_HOUR, 25 * _HOUR, 25 * _HOUR])
        self._world.log(f"nothing runs for {seconds} s")
        self._world.threads.wait(seconds)
        self._live.start()

    def _restore(self):
        """Restore one second with a whole `copy`."""
        auditor = self._auditor
        if not auditor.periods:
            return
        second = self._chance.randint(*self._chance.choice(auditor.periods))
        table = f"restored-{next(self._numbers)}"
        # A backup whose key is renamed holds no definition of a table.
        names = [":".join(pair) for pair in auditor.backup.spans[-1].key if self._spec.shape.rename]
        keys = dict(zip(("key", "sort_key"), names, strict=False))
        spec = JobSpec(
            command="copy",
            source=self._target,
            target=f"ddb://{table}",
            read=Read(at=shown_time(second)),
            write=Write(create=True, batch_size=2, **keys),
        )
        if self._complete(spec) and not auditor.may_lack_a_change(second):
            items = self._world.service.tables[table].items
            check_items(items, auditor.expected(second), f"Exact in a copy at {second}")

    def _rewind(self):
        """Reverse some of the logged changes in the table, whose application has stopped."""
        first, last, _ = self._auditor.backup.logged()[-1]
        at, until = sorted(self._chance.sample(range(first - 1, last + 1), 2))
        rewind = Rewind(at=shown_time(at), until=shown_time(until))
        expected = self._live.rewound(at, until)
        # The backup's own checks would take the rewind's writes for errors.
        self._stop_runners()
        # A rewind refuses a time that is in the future by the machine's clock.
        self._world.threads.wait(max(0, -self._ahead))
        spec = JobSpec(command="rewind", source=self._target, target="ddb://shop", rewind=rewind)
        self._complete(spec, beside_the_backup=False)
        for key, allowed in expected.items():
            item = self._live.table.items.get(key)
            require(item in allowed, "Rewound", f"{key} is {item}, and not one of {allowed}")

    def _complete(self, spec, beside_the_backup=True):
        """Resume the job until it has finished. Return False if retention has outrun it."""
        world, was_calm = self._world, self._world.faults.suspended
        spec = replace(spec, connection=CONNECTION, job=Job(state=self._new_state(), resume=True))
        wait = self._keep_running if beside_the_backup else world.threads.wait
        for run in range(_DISTURBED_RUNS + 2):
            world.faults.suspended = was_calm or run >= _DISTURBED_RUNS
            if world.faults.suspended:
                wait(max(0, world.s3.down_until - world.clock.now))
            process = self._start(spec, spec.command)
            wait(_JOB_SECONDS, until=lambda process=process: process.has_ended)
            process.kill("as it takes too long")
            world.threads.wait(until=lambda process=process: process.has_ended)
            self._collect()
            is_outrun = any(words in str(process.error) for words in _OUTRUN)
            is_outrun &= bool(self._window and beside_the_backup)
            if process.succeeded or is_outrun:
                break
        world.faults.suspended = was_calm
        require(process.succeeded or is_outrun, "Restorable", f"{process} fails: {process.error}")
        return process.succeeded

    def _check_late_changes_are_reported(self):
        if self._auditor.has_missed_a_change:
            notes = choose_restore(self._auditor.backup, None).notes()
            is_reported = any("after the settle time" in note for note in notes)
            require(is_reported, "Reported", "a restore lacked a late change, and nothing says so")
