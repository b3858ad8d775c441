"""Running a whole job against the benchmarks' server, in this process and on a virtual clock."""

import asyncio
import gc
import math
import os
import random
import tempfile
from functools import partial
from types import SimpleNamespace
from unittest import mock

import msgspec
from simulation import clock, patches
from simulation.network import Session

from bench.server import Service
from dynaferry.aws.transport import Reply
from dynaferry.commands.registry import run_job
from dynaferry.runtime.runtime import Runtime


class _Transport:
    """Each way takes half the latency, give or take a fifth."""

    def __init__(self, service, chance):
        self._service, self._chance = service, chance

    async def __call__(self, headers, body):
        await self._travel()
        answer = getattr(self._service, dict(headers)["x-amz-target"].partition(".")[2])(body)
        await self._travel()
        if isinstance(answer, bytes):
            return Reply(200, answer)
        return Reply(400 if "__type" in answer else 200, msgspec.json.encode(answer))

    async def close(self):
        pass

    async def _travel(self):
        await asyncio.sleep(self._service.latency * self._chance.uniform(0.4, 0.6))


def run_in_virtual_time(spec, folder, seed=0, **server):
    """Returns the server's stats. The job's own work takes no time."""
    time, chance = clock.Clock(), random.Random(seed)

    async def run():
        service = Service(**server)
        async with Runtime(
            open_transport=lambda url, session: _Transport(service, chance),
            open_session=partial(Session, None, None, None),
        ) as runtime:
            await run_job(spec, runtime)
        return service.Stats(None)

    patches.import_product()
    prompt_threads = SimpleNamespace(choice=min, random=chance.random)
    with (
        tempfile.TemporaryDirectory(dir=folder) as state,
        mock.patch.dict(os.environ, DYNAFERRY_STATE_DIR=state),
        mock.patch.object(clock, "_MOST_TURNS", math.inf),
        patches.repeatable(time, chance, folder),
    ):
        loop = clock.VirtualLoop(time, prompt_threads)
        # The collector would take a third of the time.
        gc.disable()
        try:
            return loop.run_until_complete(run())
        finally:
            loop.unwind()
            gc.enable()
