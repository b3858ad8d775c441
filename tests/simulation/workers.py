"""Stand-ins for worker processes, which answer on the virtual clock and may be lost."""

import asyncio
import pickle
import random
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

from dynaferry.engine.pipeline import shared_encoding, worker
from dynaferry.runtime import runtime
from dynaferry.runtime.workers import crew
from dynaferry.runtime.workers.handle import WorkerLostError
from simulation.network import Network, Session


def _sent(value):
    return pickle.loads(pickle.dumps(value))


class _Answer(Future):
    """It comes when its time does, or as soon as some code blocks for it."""

    def __init__(self, outcome):
        super().__init__()
        self.set_running_or_notify_cancel()
        self._outcome = outcome

    def arrive(self):
        if not self.done():
            try:
                self.set_result(self._outcome())
            except Exception as error:
                self.set_exception(error)

    def result(self, timeout=None):
        self.arrive()
        return super().result()


class CrewWorker:
    """Computes in this process, on copies of what it is sent. Its answers overtake each other."""

    def __init__(self, world, chance, kind):
        self._world, self._chance, self._instance = world, chance, kind()
        self._lost = False
        world.log("a worker starts")

    def submit(self, *call):
        if not self._lost and self._world.faults.strikes("lost-worker"):
            self._world.log("a worker is lost")
            self._lost = True
        result = None if self._lost else _sent(self._instance.call(*_sent(call)))

        def outcome():
            if self._lost:
                raise WorkerLostError
            return result

        answer, delay = _Answer(outcome), self._chance.choice([0, 0.001, 0.02, 0.3])
        with suppress(RuntimeError):
            if delay:
                asyncio.get_running_loop().call_later(delay, answer.arrive)
                return answer
        answer.arrive()
        return answer

    def stop(self):
        self._lost = True


class PoolWorker:
    """A worker of `--workers`, which sends requests of its own until it is lost or stopped."""

    def __init__(self, world, chance, host):
        self._world, self._chance = world, chance
        # The world's process is whichever sent the last request, which may be another worker.
        self._coordinator = getattr(world.process, "_coordinator", world.process)
        self._objects, self._lost = {}, False

    def __getattr__(self, name):
        """To its network, the worker is the job's process, except that it may die sooner."""
        return getattr(self._coordinator, name)

    @property
    def dead(self):
        return self._lost or self._coordinator.dead

    async def call(self, method, number, kind, lent, *arguments):
        await asyncio.sleep(self._chance.choice([0, 0.001, 0.02]))
        if not self._lost and self._world.faults.strikes("lost-worker", 0.1):
            self._world.log("a worker is lost")
            self.stop()
        if self._lost:
            raise WorkerLostError
        if number not in self._objects:
            with mock.patch.object(worker, "Runtime", self._runtime):
                self._objects[number] = kind()
        return _sent(await getattr(self._objects[number], method)(*_sent(arguments)))

    def stop(self):
        self._lost = True

    def _runtime(self):
        network = Network(self._world, self)
        self._coordinator.networks.append(network)
        return runtime.Runtime(
            open_transport=lambda url, session: network,
            open_session=partial(Session, self._world, self, network),
        )


@contextmanager
def standing_in(world, seed):
    """Give jobs workers at random moments, so that each run seems to be on another machine."""
    chance = random.Random(f"{seed} workers")

    def workers_for(load, most):
        grows = "workers" in world.faults and load.workers < 3 and chance.random() < 0.5
        return load.workers + grows

    with (
        mock.patch.object(shared_encoding, "can_afford_double_work", return_value=True),
        mock.patch.object(runtime, "ProcessWorker", partial(PoolWorker, world, chance)),
        mock.patch.multiple(
            crew,
            ProcessWorker=partial(CrewWorker, world, chance),
            workers_for=workers_for,
            is_worth_sending=lambda work, sending: "workers" in world.faults,
            _MEASURED_SECONDS=0,
        ),
    ):
        yield
