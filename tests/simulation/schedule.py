"""Running one schedule: a scenario in a world of its own."""

import contextlib
import gc
import os
import random
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from dynaferry.connectors.dynamodb import statement_batches
from dynaferry.connectors.dynamodb.attempts import LAST_LANDING_SECONDS
from simulation import patches, workers
from simulation.checks import BrokenPromiseError
from simulation.faults import Faults
from simulation.planted import PLANTED
from simulation.portable_world import PortableWorld
from simulation.scenarios import SCENARIOS, WITH_THREADS
from simulation.world import World


@dataclass(frozen=True, kw_only=True)
class Schedule:
    seed: int
    job: str
    forced: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    planted: str | None = None

    def arguments(self):
        words = [f"--seed {self.seed} --job {self.job}"]
        words += [f"--with {name}" for name in self.forced]
        words += [f"--without {name}" for name in self.left_out]
        if self.planted:
            words.append(f"--plant {self.planted}")
        return " ".join(words)


@dataclass(frozen=True, kw_only=True)
class Report:
    schedule: Schedule
    failure: str | None
    struck: Counter
    log: list[str]


def run_schedule(schedule):
    faults, failure = Faults(schedule.seed, schedule.forced, schedule.left_out), None
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        has_threads = "state-on-s3" in faults or schedule.job in WITH_THREADS
        kind = PortableWorld if has_threads else World
        world = kind(schedule.seed, root, faults)
        _set_up(stack, world, schedule)
        try:
            SCENARIOS[schedule.job](world)
        except BrokenPromiseError as error:
            failure = str(error).replace(str(root), "")
        except Exception:
            failure = f"The simulation itself fails.\n{traceback.format_exc()}"
    return Report(schedule=schedule, failure=failure, struck=faults.struck, log=world.lines)


def _set_up(stack, world, schedule):
    # When the collector runs depends on earlier schedules, and it closes generators.
    gc.disable()
    stack.callback(gc.collect)
    stack.callback(gc.enable)
    world.work.mkdir()
    stack.enter_context(contextlib.chdir(world.work))
    stack.enter_context(
        mock.patch.dict(os.environ, DYNAFERRY_STATE_DIR=world.state_location("state"))
    )
    chance = random.Random(f"{schedule.seed} product")
    stack.enter_context(patches.repeatable(world.clock, chance, world.root))
    stack.enter_context(world.running())
    small = patches.constants(
        BATCH_RECORDS=world.batch_records,
        BLOCK_CHARACTERS=200,
        FILE_BYTES=3000,
        _BLOCK_BYTES=1000,
        _LOCAL_LANDING_SECONDS=LAST_LANDING_SECONDS,
        _WINDOW=world.window,
        _WIDE_WINDOW=2 * world.window,
    )
    stack.enter_context(small)
    stack.enter_context(workers.standing_in(world, schedule.seed))
    if "early-statements" in world.faults:
        # With little credit, a job goes back and forth between statements and single writes.
        credit = random.Random(f"{schedule.seed} credit").choice([1, 30, 100_000, 100_000])
        # Unlike an emulator's stream, the simulated one has the statements' changes.
        early = {"FIRST_CREDIT": credit, "view_type": lambda table: None}
        stack.enter_context(mock.patch.multiple(statement_batches, **early))
        # An undo or a rewind of a few items would otherwise have one in each part.
        stack.enter_context(mock.patch("dynaferry.commands.undo.source._PARTS", 2))
    if schedule.planted:
        stack.enter_context(PLANTED[schedule.planted]())
