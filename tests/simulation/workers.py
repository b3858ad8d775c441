"""Stand-ins for worker processes, which answer on the virtual clock and may be lost."""

import asyncio
import pickle
import random
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

from dynaferry.runtime.workers import crew
from dynaferry.runtime.workers.handle import WorkerLostError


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


@contextmanager
def standing_in(world, seed):
    """Give jobs workers at random moments, so that each run seems to be on another machine."""
    chance = random.Random(f"{seed} workers")

    def workers_for(load, most):
        grows = "workers" in world.faults and load.workers < 3 and chance.random() < 0.5
        return load.workers + grows

    with mock.patch.multiple(
        crew,
        ProcessWorker=partial(CrewWorker, world, chance),
        workers_for=workers_for,
        is_worth_sending=lambda work, sending: "workers" in world.faults,
        _MEASURED_SECONDS=0,
    ):
        yield
