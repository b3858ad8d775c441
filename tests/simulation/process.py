"""One run of a command, which may be killed or interrupted at any step."""

import asyncio
import functools
import gc
import math

from dynaferry.base.errors import RefusedError
from dynaferry.base.reporting import Reporter
from dynaferry.commands.registry import run_job
from dynaferry.runtime.runtime import Runtime
from simulation import disk
from simulation.checks import require
from simulation.clock import VirtualLoop
from simulation.network import Network, Session

_STEP_WEIGHTS = {"kill": 0.25, "interrupt": 0.05}


class Process(Reporter):
    """A step is a request, a reply, or a change to a file or database.

    At a kill the folders are saved and the network is cut. The job is then unwound, and whatever
    that does to the folders is undone.
    """

    def __init__(self, world):
        self.dead = self.interrupted = self.succeeded = False
        self.result = self.error = None
        self.last_progress = None
        # Whether a fault struck while it ran.
        self.disturbed = False
        self.networks = []
        self._world = world
        self._loop = self._new_loop()
        self._main = self._saved = None
        self._callback_errors = []

    @property
    def writes(self):
        """How many of its requests have written to a table so far."""
        return sum(network.writes for network in self.networks)

    def note(self, message):
        if not self.dead:
            self._world.log(f"note: {message}")

    def progress(self, progress):
        self.last_progress = progress

    async def run_job(self, spec):
        network = Network(self._world, self)
        self.networks.append(network)
        async with Runtime(
            self,
            open_transport=lambda url, session: network,
            open_session=functools.partial(Session, self._world, self, network),
        ) as runtime:
            try:
                return await run_job(spec, runtime)
            except RefusedError as error:
                require(not network.writes, "Harmless", f"the job wrote, and then said: {error}")
                raise

    def run(self, command):
        """Run `command(self)` until it ends or is killed."""
        struck = self._world.faults.struck.total()
        with disk.watching(self.step):
            self._main = self._loop.create_task(command(self))
            self._main.add_done_callback(self._on_exit)
            try:
                self._loop.run_forever()
            finally:
                self.dead = True
                self._loop.unwind()
                # Generators that were left suspended clean up when they are collected.
                gc.collect(0)
        self.disturbed = self._world.faults.struck.total() > struck
        if self._saved is not None:
            disk.restore(self._world.root, self._saved)
        require(not self._callback_errors, "Resumable", f"callbacks fail: {self._callback_errors}")

    def step(self, kind):
        if self.dead:
            return
        world = self._world
        world.steps[kind] += 1
        # The rarer a kind of step, the likelier a kill at it, or few would fall in a clean-up.
        rarity = 1 / math.sqrt(world.steps[kind])
        if world.faults.strikes("kill", _STEP_WEIGHTS["kill"] * rarity):
            self.kill(f"before {kind}")
        elif not self.interrupted and world.faults.strikes(
            "interrupt", _STEP_WEIGHTS["interrupt"] * rarity
        ):
            world.log(f"Ctrl-C before {kind}")
            self.interrupted = True
            self._loop.call_soon(self._main.cancel)

    def connect_to_s3(self):
        return None

    def lateness(self, most):
        """Return how many seconds longer than usual the request that it sends now will take."""
        return 0

    def kill(self, when):
        if not self.dead:
            self._world.log(f"kill -9 {when}")
            self.dead = True
            self._saved = disk.snapshot(self._world.root)
            self._loop.freeze()

    def _new_loop(self):
        loop = VirtualLoop(self._world.clock, self._world.timing)
        loop.set_exception_handler(self._on_unhandled_error)
        return loop

    def _on_exit(self, main):
        if self.dead:
            return
        self.dead = True
        self._loop.freeze()
        if main.cancelled():
            if not self.interrupted:
                self.error = asyncio.CancelledError("though nobody interrupted it")
        elif main.exception():
            self.error = main.exception()
        else:
            self.succeeded, self.result = True, main.result()

    def _on_unhandled_error(self, loop, context):
        if not self.dead and "handle" in context:
            self._callback_errors.append(context["exception"])
