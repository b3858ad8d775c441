"""The person or scheduler who gives a command again, from wherever it happens to run next."""

import itertools
import os
import random
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from dynaferry.api import jobs
from dynaferry.base.errors import RefusedError
from dynaferry.state.lasting import declare_lasting
from simulation.checks import require
from simulation.world import CONNECTION

PROMISE = "Safe to retry"
# Every write that is on its way has landed after this long.
_LANDING_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How one run ended. With no result and no error, it was killed or interrupted."""

    result: Any
    error: Exception | None
    wrote: bool
    # A fault struck it, which is a cause for any error.
    disturbed: bool

    def says(self, phrase):
        return self.error is not None and phrase in str(self.error)

    @property
    def refused(self):
        return isinstance(self.error, RefusedError)

    def require_cause(self, has_cause=False):
        """An error needs a fault, or else a cause that the scenario's model knows."""
        holds = self.error is None or self.disturbed or has_cause
        require(holds, PROMISE, f"with no need, the job fails: {self.error}")


class Operator:
    """Runs one command at a time. Its `home` is the state folder that outlives the runs."""

    def __init__(self, world):
        self._world, self._numbers = world, itertools.count(1)
        self.chance = random.Random(world.chance.random())
        self.home = self.empty_folder()

    def empty_folder(self):
        return self._world.state_location(f"state-{next(self._numbers)}")

    def declare_home_lasting(self):
        self._world.log("the operator runs `jobs init`")
        with _environment(self.home, {}):
            self._world.in_state(declare_lasting)

    def forget(self, id):
        self._world.log(f"the operator runs `jobs forget {id}`")
        with _environment(self.home, {}):
            self._world.in_state(partial(jobs._forget, id))

    def checked_out_again(self, path):
        """Copy the file or folder to a new place, as a retry's checkout does. Return its path."""
        copy = Path(f"try-{next(self._numbers)}", path)
        copy.parent.mkdir(parents=True)
        (shutil.copytree if Path(path).is_dir() else shutil.copyfile)(path, copy)
        for file in filter(Path.is_file, (copy, *copy.rglob("*"))):
            os.utime(file, (self._world.clock.time(),) * 2)
        return f"{copy}/" if copy.is_dir() else str(copy)

    def run(self, spec, **how):
        self._world.log(f"job: {spec}")
        spec = replace(spec, connection=CONNECTION)
        return self.give(lambda process: process.run_job(spec), **how)

    def give(self, command, *, folder=None, variables=None, calm=False):
        """Run `command(process)` once. Faults strike in most runs, but never in a `calm` one."""
        world, folder = self._world, folder or self.home
        world.log(f"the operator uses {Path(folder).name}, with the variables {variables or {}}")
        world.faults.suspended = calm or self.chance.random() < 0.3
        with _environment(folder, variables or {}):
            process = world.run_once(command)
        world.may_have_resent |= not process.succeeded
        world.clock.sleep(world.downtime())
        return Outcome(
            result=process.result,
            error=process.error,
            wrote=process.writes > 0,
            disturbed=process.disturbed,
        )

    def wait_for_late_writes(self):
        self._world.clock.sleep(_LANDING_SECONDS)


def _environment(folder, variables):
    return mock.patch.dict(os.environ, variables, DYNAFERRY_STATE_DIR=folder)
