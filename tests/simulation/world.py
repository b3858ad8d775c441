"""Everything in one schedule: the service, the folders, the faults, and a user who resumes."""

import copy
import itertools
import os
import random
import re
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.state.finished import finished_jobs
from dynaferry.state.jobs import all_jobs
from dynaferry.state.lasting import declare_lasting
from simulation.checks import BrokenPromiseError, check_equal, require
from simulation.clock import Clock
from simulation.dynamodb.service import Service
from simulation.dynamodb.tables import REGION
from simulation.network import ENDPOINT
from simulation.process import Process

CONNECTION = Connection(region=REGION, endpoint_url=ENDPOINT)
_DISTURBED_RUNS = 8
_SETTLE_SECONDS = 10


class World:
    is_portable = False

    def __init__(self, seed, root, faults):
        self.root, self.work, self.faults = root, root / "work", faults
        # The scenario has a generator of its own, so that its data stays as the product changes.
        self.chance = random.Random(f"{seed} scenario")
        self.timing = random.Random(f"{seed} timing")
        self.clock = Clock()
        self.service = Service(self.clock, random.Random(f"{seed} service"))
        self.latency = self.chance.choice([0.01, 0.1, 0.3])
        self.batch_records = self.chance.choice([2, 3, 7, 20])
        self.window = self.chance.choice([10, 30, 1000])
        self.scalable_targets = {}
        # Each is called with every request of a job that succeeds: operation, request and reply.
        self.observers = []
        self.process = None
        self.writes = 0
        self.steps = Counter()
        # Whether a job may have sent a write again that had been applied.
        self.may_have_resent = False
        self.lines = []

    def log(self, line):
        line = re.sub(r" at 0x\w+", "", line) if line.startswith("job") else line
        line = line.replace(f"process {os.getpid()}", "process N")
        self.lines.append(f"{self.clock.now:9.3f} {line}".replace(str(self.root), ""))

    def state_location(self, name):
        return str(self.root / name)

    def running(self):
        """Return the block within which the scenario runs."""
        return nullcontext()

    def in_state(self, work):
        """Call a function of the product that uses the state."""
        return work()

    def complete(self, spec, has_output=None, after_each_run=None):
        """Run the job, and resume it until it has finished. Returns its result.

        That is `None` if it was stopped after removing its state, which counts as finished if it
        `has_output`: by default, if it has written to a table or left new rejects.
        """
        self.log(f"job: {spec}")
        if not self.is_portable:
            declare_lasting()
        spec, writes = replace(spec, connection=CONNECTION), self.writes
        rejects = _rejects_files()

        def has_finished():
            nonlocal spec
            if after_each_run:
                after_each_run()
            spec = replace(spec, job=replace(spec.job, resume=True))
            if has_output:
                wrote = has_output()
            else:
                wrote = self.writes > writes or _rejects_files() > rejects
            return wrote and not (self.job_states() or self.is_claimed())

        result = self.repeat(lambda process: process.run_job(spec), has_finished)
        if result is not None:
            check_equal(self.job_states(), [], "Resumable", "the state that a finished job leaves")
        return result

    def abandon(self, spec, after_writes):
        """Run the job once, and kill it as it gets to that many writes. It is never resumed."""
        self.log(f"job: {spec}")
        spec, last = replace(spec, connection=CONNECTION), self.writes + after_writes

        def kill(operation, request, reply):
            if self.writes >= last:
                self.process.kill("for good")

        self.observers.append(kill)
        process = self._run(lambda process: process.run_job(spec), alone=True)
        self.observers.remove(kill)
        self.may_have_resent |= not process.succeeded
        self.clock.sleep(self.downtime())

    def repeat(self, command, has_finished=lambda: False, alone=False):
        """Run the command in one process after another, until it succeeds."""
        capacity = self.capacity()
        for run in itertools.count():
            self.faults.suspended = run >= _DISTURBED_RUNS
            process = self._run(command, alone)
            if process.succeeded or has_finished():
                break
            self.may_have_resent = True
            self.clock.sleep(self.downtime())
        self.clock.sleep(_SETTLE_SECONDS)
        after = self.capacity()
        after = {name: after[name] for name in capacity}
        check_equal(after, capacity, "Harmless", "capacity and auto scaling after the job")
        return process.result

    def _run(self, command, alone=False):
        process = self.run_once(command, alone)
        has_cause = process.error is None or process.disturbed
        require(has_cause, "Resumable", f"with no fault, the job fails: {process.error}")
        return process

    def run_once(self, command, alone=False):
        """Run the command in a new process, and return that. It may fail, but must not crash.

        A command that runs `alone` gets no second runner.
        """
        self.log("the command starts")
        process = self.process = Process(self)
        process.run(command)
        if process.succeeded:
            self.log(f"it returns {process.result}")
        elif process.error:
            self.log(f"it fails: {process.error!r}")
            check_is_no_crash(process.error)
        return process

    def downtime(self):
        if "long-downtime" in self.faults and self.timing.random() < 0.2:
            return self.timing.uniform(280, 700)
        return self.timing.choice([0.05, 0.5, 5])

    def job_states(self):
        return [job.id for job in all_jobs() if (job.files() / "state.db").exists()]

    def has_finished_record(self):
        return bool(finished_jobs())

    def is_claimed(self):
        """Whether the last run was killed while it held a job of which it had saved nothing."""
        return False

    def capacity(self):
        capacity = {name: table.capacity for name, table in self.service.tables.items()}
        return copy.deepcopy(capacity | self.scalable_targets)


def _rejects_files():
    return set(Path().glob("*rejects.jsonl"))


def check_is_no_crash(error):
    if isinstance(error, BrokenPromiseError):
        raise error
    if not isinstance(error, DynaferryError) or "Unexpected" in str(error):
        trace = "".join(traceback.format_exception(error))
        raise BrokenPromiseError("Resumable", f"the job crashes with {error!r}\n{trace}")
