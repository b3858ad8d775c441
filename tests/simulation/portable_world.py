"""The world of a schedule whose state is on S3, where a job may get a second runner."""

import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from dynaferry.state.opening import using_state
from dynaferry.state.store import TEMPORARY
from simulation import disk
from simulation.containers import Container
from simulation.network import Network, Session
from simulation.s3 import S3, check_protocol
from simulation.threads import Threads, taking_turns
from simulation.world import CONNECTION, World, check_is_no_crash

_MOST_SECONDS_OF_A_SECOND_RUNNER = 600


class PortableWorld(World):
    """The work folder outlasts a kill, though with new times. The user's state folder does not."""

    is_portable = True

    def __init__(self, seed, root, faults):
        super().__init__(seed, root, faults)
        self.threads, self.s3 = Threads(self.clock), S3(self.clock)
        self.s3_latency = self.timing.choice([0.01, 0.05, 0.2])
        self.s3.watchers += [partial(check_protocol, self.clock), self._stop_late_runners]
        self._runners, self._downloaded = [], []
        self._has_ended_a_job = self._has_finished_record = False
        self._job_head = None

    def state_location(self, name):
        return f"s3://ops/{name}"

    @contextmanager
    def running(self):
        home = str(self.root / "home")
        with (
            taking_turns(self.threads),
            mock.patch("dynaferry.state.local_store.user_state_dir", return_value=home),
        ):
            yield

    def in_state(self, work):
        """Call a function of the product with the state open, and with no faults."""

        async def command(process):
            session = Session(self, process, Network(self, process), CONNECTION, None)
            async with using_state(None, lambda: session, process):
                return work()

        suspended, self.faults.suspended = self.faults.suspended, True
        process = self.run_once(command)
        self.faults.suspended = suspended
        if process.error:
            raise process.error
        return process.result

    def run_once(self, command, alone=False):
        """Run the command, and perhaps its job a second time beside it. Return the one that won."""
        if self.faults.suspended:
            self.clock.sleep(max(0, self.s3.down_until - self.clock.now))
        self.log("the command starts")
        struck = self.faults.struck.total()
        self._has_ended_a_job = self._has_finished_record = False
        self._job_head = None

        def add_runner(within):
            if not alone:
                self.clock.call_later(self.timing.uniform(0, within), partial(self._join, first))

        first = self.process = Container(self, "first", on_stall=partial(add_runner, 20))
        runners = self._runners = [first]
        if self.faults.strikes("second-runner", weight=6):
            add_runner(within=self.timing.choice([0.01, 1, 10]))
        with disk.watching(lambda kind: self.threads.process and self.threads.process.step(kind)):
            first.start(command)
            self.threads.wait(until=lambda: first.has_ended)
            for second in runners[1:]:
                self._let_end(second)
        for runner in runners:
            self._report(runner)
        if any(runner.was_killed for runner in runners):
            self._replace_disk()
        self._download_logs()
        winner = self.process = self._winner(*runners)
        winner.disturbed = self.faults.struck.total() > struck
        return winner

    def with_logs(self, spec):
        """Return the job with its rejects and its undo log on S3."""

        def url(path):
            return path and f"s3://ops/logs/{Path(path).name}"

        job = replace(spec.job, rejects=url(spec.job.rejects), undo_log=url(spec.job.undo_log))
        if spec.command == "undo":
            spec = replace(spec, source=url(spec.source), target=url(spec.target))
        return replace(spec, job=job)

    def job_states(self):
        prefix = os.environ["DYNAFERRY_STATE_DIR"].removeprefix("s3://ops/") + "/heads/"
        return [
            key
            for key, stored in self.s3.objects.items()
            if key.startswith(prefix) and not key.startswith(prefix + TEMPORARY)
            if json.loads(stored.body).get("content")
        ]

    def has_finished_record(self):
        return any("/finished/" in key for key in self.s3.objects)

    def is_claimed(self):
        head = self.s3.objects.get(self._job_head)
        return bool(head and json.loads(head.body).get("held"))

    def _join(self, first):
        """Start the first runner's job again, as a scheduler does that has lost sight of it."""
        spec = first.specs[-1] if first.specs else None
        # Two comparisons may run side by side, as neither has anything to resume.
        if first.dead or spec is None or spec.command == "verify" or self._runners[1:]:
            return
        if self._has_ended_a_job and not self._has_finished_record:
            return
        self.log("a second runner starts")
        self.may_have_resent = True
        self._runners.append(second := Container(self, "second"))
        spec = replace(spec, job=replace(spec.job, resume=True))
        second.start(lambda process: process.run_job(spec))

    def _let_end(self, second):
        follows = second.specs and second.specs[0].command == "sync"
        seconds = self.timing.uniform(0, 10) if follows else _MOST_SECONDS_OF_A_SECOND_RUNNER
        self.threads.wait(seconds, until=lambda: second.has_ended)
        second.kill("as the first has ended")
        self.threads.wait(until=lambda: second.has_ended)

    def _stop_late_runners(self, key, old, body):
        """A runner that claimed the job after its end would rightly begin it anew."""
        self._has_finished_record |= "/finished/" in key
        if "/heads/" in key and body:
            head = json.loads(body)
            # The heads that follow the job's own may be those of its tables.
            self._job_head = self._job_head or key
            self._has_ended_a_job |= key == self._job_head and not (
                head.get("held") or head.get("content")
            )
        if self._has_ended_a_job and not self._has_finished_record:
            for runner in self._runners:
                if not runner.has_claimed:
                    runner.kill("as it comes too late")

    def _winner(self, first, second=None):
        if second is None:
            return first
        first.networks += second.networks
        # The command of a migration does more than run one job.
        is_one_job = len(first.specs) == 1 and first.specs[0].command != "sync"
        if is_one_job and second.succeeded and not first.succeeded:
            second.networks = first.networks
            return second
        return first

    def _report(self, runner):
        if runner.succeeded:
            self.log(f"{runner} returns {runner.result}")
        elif runner.error:
            self.log(f"{runner} fails: {runner.error!r}")
            check_is_no_crash(runner.error)

    def _download_logs(self):
        """Copy the rejects and the undo logs from S3 to where the scenarios look for them."""
        files = {}
        for key, stored in sorted(self.s3.objects.items()):
            name, is_part, place = key.partition(".parts/")
            if is_part and name in files and int(place.partition("/")[2]) == len(files[name]):
                files[name] += stored.body.partition(b"\n")[2]
            elif not is_part and (key.startswith("logs/") or "/rejects/" in key):
                files[key] = stored.body
        for path in self._downloaded:
            path.unlink(missing_ok=True)
        self._downloaded = [self.work / Path(key).name for key in files]
        for path, content in zip(self._downloaded, files.values(), strict=True):
            path.write_bytes(content)

    def _replace_disk(self):
        shutil.rmtree(self.root / "home", ignore_errors=True)
        for path in filter(os.path.isfile, self.work.rglob("*")):
            os.utime(path, (self.clock.time(),) * 2)
