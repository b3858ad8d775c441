"""Processes whose state is on S3. They can be frozen, and two of them can run at once."""

import asyncio
import gc
import math
from contextlib import suppress
from functools import partial

from dynaferry.base.concurrency import is_cancelled
from simulation import disk
from simulation.checks import require
from simulation.process import Process
from simulation.s3 import S3Connection
from simulation.threads import SharingLoop

_STALL_WEIGHT = 0.08


class Container(Process):
    """A process in which each job has a thread and an event loop, as it has in the product."""

    def __init__(self, world, name, on_stall=lambda: None):
        self.name, self._on_stall = name, on_stall
        self.frozen_until = 0
        self.has_claimed = self.was_killed = False
        self.specs = []
        self._threads = 0
        super().__init__(world)

    def __str__(self):
        return self.name

    @property
    def has_ended(self):
        return not self._threads

    def start(self, command):
        self._main = self._loop.create_task(command(self))
        self._main.add_done_callback(self._on_exit)
        self.start_thread(partial(self._serve, self._loop))

    def start_thread(self, function):
        def run():
            try:
                function()
            finally:
                self._threads -= 1
                if self.has_ended:
                    self._clear_away()

        self._threads += 1
        self._world.threads.start(self, run)

    async def run_job(self, spec):
        spec = self._world.with_logs(spec)
        self.specs.append(spec)
        loop, cancels, ended = self._new_loop(), [], asyncio.Event()

        async def main():
            is_cancelled.set(lambda: bool(cancels))
            return await Process.run_job(self, spec)

        def run():
            self._serve(loop)
            if not (self.dead or self._loop.is_closed()):
                ended.set()

        job = loop.create_task(main())
        job.add_done_callback(lambda _: loop.freeze())
        self.start_thread(run)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            if self.dead:
                raise
            cancels.append(True)
            job.cancel()
            await ended.wait()
        return job.result()

    def connect_to_s3(self):
        return S3Connection(self._world, self)

    def step(self, kind):
        super().step(kind)
        if self.dead or self.frozen_until > self._world.clock.now:
            return
        world = self._world
        if world.faults.strikes("stall", _STALL_WEIGHT / math.sqrt(world.steps[kind])):
            self.frozen_until = world.clock.now + world.timing.uniform(30, 120)
            world.log(f"{self} is frozen before {kind}, until {self.frozen_until:.3f}")
            self._on_stall()
            # Nothing can guard against a freeze between the check and the request. So a request
            # that is about to be sent still leaves, and the freeze begins with the next wait.
            if not kind.startswith("send"):
                with suppress(asyncio.CancelledError):
                    world.threads.wait(0)

    def lateness(self, most):
        is_frozen = self.frozen_until > self._world.clock.now
        return self._world.timing.uniform(0, most) if is_frozen else 0

    def kill(self, when):
        if not self.dead:
            self._world.log(f"kill -9 {self} {when}")
            self.dead = self.was_killed = True
            self._saved = disk.snapshot(self._world.work)

    def _new_loop(self):
        loop = SharingLoop(self._world.threads, self._world.timing, self)
        loop.set_exception_handler(self._on_unhandled_error)
        return loop

    def _serve(self, loop):
        try:
            loop.run_forever()
        finally:
            loop.unwind()

    def _clear_away(self):
        # Generators that were left suspended clean up when they are collected.
        gc.collect(0)
        if self._saved is not None:
            disk.restore(self._world.work, self._saved)
        require(not self._callback_errors, "Resumable", f"callbacks fail: {self._callback_errors}")
