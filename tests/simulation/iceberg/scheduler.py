"""A scheduler that runs a job again and again, beside itself, and with one state or another."""

import math
import random
from contextlib import contextmanager
from dataclasses import replace

from simulation import disk
from simulation.checks import require
from simulation.containers import Container
from simulation.world import check_is_no_crash

_DISTURBED_TRIES = 6
_MOST_SECONDS = 900


class Scheduler:
    def __init__(self, world, catalog, auditor):
        self._world, self._catalog, self._auditor = world, catalog, auditor
        self._chance = random.Random(world.chance.random())
        self._runs, self._states, self._state_count = [], [], 0
        # For each run that is not yet judged, this has its state and the faults before it.
        self._open = {}

    @contextmanager
    def running(self):
        threads = self._world.threads
        with disk.watching(lambda kind: threads.process and threads.process.step(kind)):
            try:
                yield
            finally:
                self._stop(self._runs)

    def lose_states(self):
        self._states = []

    def complete(self, spec, on_success, is_done=lambda: True):
        """Run the job until a run succeeds. `on_success` gets the result of each that does."""
        for number in range(_DISTURBED_TRIES + 4):
            self._world.faults.suspended = number >= _DISTURBED_TRIES
            runs = self.attempt(spec, _MOST_SECONDS, alone=number >= _DISTURBED_TRIES)
            for run in (run for run in runs if run.succeeded):
                on_success(run.result)
            if any(run.succeeded for run in runs) and is_done():
                self._world.faults.suspended = False
                return
            spec = replace(spec, job=replace(spec.job, resume=spec.command == "copy"))
        require(False, "Resumable", "with no fault, the job does not finish")

    def attempt(self, spec, seconds, alone=False):
        """Run the job for at most so long, and perhaps a second time beside it. Return the runs."""
        world, chance, runs = self._world, self._chance, []
        runs.append(first := self._start(spec))

        def is_stalled():
            return first.frozen_until > world.clock.now

        if not alone:
            eager = chance.random() < 0.35
            delay = chance.uniform(0, chance.choice([0.1, 1, 10])) if eager else seconds
            world.threads.wait(delay, until=lambda: first.has_ended or is_stalled())
            if not first.has_ended and (eager or is_stalled()):
                runs.append(self._start(spec))
        if alone or runs[1:]:
            # A stalled run is left to wake, since it can do harm only then.
            seconds += max(0, first.frozen_until - world.clock.now)
            world.threads.wait(seconds, until=lambda: all(run.has_ended for run in runs))
        self._stop(runs)
        world.threads.wait(world.timing.choice([0.05, 0.5, 5]))
        return runs

    def _start(self, spec):
        world, state = self._world, self._some_state()
        run = Container(world, f"run {len(self._runs) + 1}")
        world.log(f"{run} starts, with the state {state}")
        self._runs.append(run)
        self._open[run] = state, world.faults.struck.total()
        spec = replace(spec, job=replace(spec.job, state=state))

        async def command(process):
            try:
                return await process.run_job(spec)
            except Exception as error:
                # Who has the table may change later.
                self._judge(run, error)
                raise

        run.start(command)
        return run

    def _some_state(self):
        """Return the last state that no run is using, an older one, or a new one."""
        used = [state for state, _ in self._open.values()]
        free = [state for state in self._states if state not in used]
        if free and self._chance.random() < 0.75:
            return self._chance.choice([free[-1], self._chance.choice(free)])
        self._state_count += 1
        self._states.append(str(self._world.work / f"state-{self._state_count}"))
        return self._states[-1]

    def _stop(self, runs):
        for run in runs:
            run.kill("as its time is up")
        if not all(run.has_ended for run in runs):
            self._world.threads.wait(math.inf, until=lambda: all(run.has_ended for run in runs))
        for run in (run for run in runs if self._open.pop(run, None)):
            if run.succeeded:
                self._world.log(f"{run} returns {run.result}")

    def _judge(self, run, error):
        """An error needs a cause. No fault of the catalog is one, as the job must outlast those."""
        if run.dead:
            return
        self._world.log(f"{run} fails: {error!r}")
        try:
            check_is_no_crash(error)
            require(self._has_cause(run, str(error)), "Resumable", f"with no need: {error}")
        except Exception as broken:
            self._world.threads.fail(broken)

    def _has_cause(self, run, said):
        if "Another run has" in said:
            return self._auditor.writer is not run
        if "Give --resume" in said:
            return len(self._runs) > 1
        if "connection is lost" in said:
            # A catalog that has never answered is taken to be mistyped.
            return run not in self._catalog.has_answered
        if "iceberg://" in said.partition(". ")[0] or "lake/" in said:
            return False
        return self._world.faults.struck.total() > self._open[run][1]
