"""A live sync into a database, whose runs lose their state and take the job from each other."""

import asyncio
import itertools
import random
from dataclasses import replace
from unittest import mock

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Follow, Job, Write
from dynaferry.commands.sync.cutover import attempt
from dynaferry.spec.job import JobSpec
from simulation import sql
from simulation.checks import check_equal, check_items, require
from simulation.scenarios import common
from simulation.scenarios.shapes import draw_shape
from simulation.scenarios.sync import _disturb_stream
from simulation.world import CONNECTION

_TRIES = 3


def sync_into_a_database(world):
    _DatabaseSync(world).run()


class _DatabaseSync:
    """The application, and a scheduler that runs the job with one state folder or another."""

    def __init__(self, world):
        self.world, chance = world, world.chance
        view = chance.choice([None, "NEW_AND_OLD_IMAGES", "NEW_IMAGE", "KEYS_ONLY"])
        self.source, keys, self.writer = common.draw_source(world, stream_view=view)
        self.shape = draw_shape(chance, keys, has_old_images=view in (None, "NEW_AND_OLD_IMAGES"))
        entity = chance.choice([{}, {"touched": "touched IS NOT MISSING"}])
        self.tables = [*entity, "rest"]
        key, sort_key, *_ = (
            *(f"{name}:{kind}" for name, kind in self.shape.keys.types.items()),
            None,
        )
        self.spec = JobSpec(
            command="sync",
            source="ddb://source",
            target=sql.URL,
            connection=CONNECTION,
            read=common.draw_read(chance),
            shape=self.shape.options,
            write=Write(create=True, key=key, sort_key=sort_key, entity=entity, to_table="rest"),
            follow=Follow(enable_stream=view is None, verify=chance.random() < 0.5),
            job=Job(max_deletes=1000),
        )
        self.closes_stream = chance.random() < 0.25
        # Each round follows the table for a while, and some have a second runner or start over.
        kinds = ["alone", "alone", "second runner", "second runner", "restart"]
        self.rounds = [chance.choice(kinds) for _ in range(chance.randint(1, 4))]
        self.chance, self.folders = random.Random(chance.random()), [None]

    def run(self):
        world = self.world
        _disturb_stream(world, self.source)
        world.log(f"job: {self.spec}")
        self.writer.start()
        with (
            sql.database_server(world),
            mock.patch.object(attempt, "_LOCAL_SETTLE_SECONDS", attempt.SETTLE_SECONDS),
        ):
            world.repeat(self._command, alone=True)
            world.faults.suspended = True
            retry = world.run_once(self._retry_with_no_state, alone=True)
        require("was cut over" in str(retry.error), "Safe to retry", f"a retry gives {retry.error}")
        keys = self.shape.keys
        expected = {keys.of(item): item for item in map(self.shape.of, self.writer.items.values())}
        check_items(sql.stored_items(self.tables, keys), expected)
        check_items(self.source.items, self.writer.items, "Harmless")
        check_positions(sql.committed_positions(), self.source)

    async def _command(self, process):
        try:
            while self.rounds:
                await self._follow(process, self.rounds[0])
                del self.rounds[0]
            await self._cut_over(process)
        except DynaferryError as error:
            # The job says this if it was stopped between the switch and its result.
            if "was cut over" not in str(error):
                raise
        if process.dead:
            await asyncio.Future()

    async def _follow(self, process, kind):
        if not self.writer.running:
            self.writer.start()
        if kind == "restart":
            self.world.log("no job runs for a while, and the next starts over")
            await asyncio.sleep(5)
        state = self._some_state()
        runs = [self._start(process, state, restart=kind == "restart")]
        try:
            await asyncio.wait(runs, timeout=self.chance.uniform(0, 15))
            if kind == "second runner":
                runs.append(self._start(process, self._some_state(but=state)))
                await asyncio.wait(runs, timeout=self.chance.uniform(1, 15))
            errors = [run.exception() for run in runs if run.done()]
            fenced = [error for error in errors if "Another run has taken over" in str(error)]
            require(len(fenced) < len(runs), "One runner", "every run has been fenced")
            for error in (error for error in errors if error not in fenced):
                raise error
        finally:
            for run in runs:
                run.cancel()
            await asyncio.gather(*runs, return_exceptions=True)

    async def _cut_over(self, process):
        while self.writer.running:
            await asyncio.sleep(0.2)
        follow = replace(self.spec.follow, cutover=True, close_stream=self.closes_stream)
        for _ in range(_TRIES):
            result = await self._start(process, self._some_state(), follow=follow)
            if result.safe or "still arriving" not in result.reason:
                break
        require(result.safe, "Resumable", f"the writers have stopped, yet: {result.reason}")

    async def _retry_with_no_state(self, process):
        follow = replace(self.spec.follow, cutover=True, overwrite=True)
        return await self._start(process, self._new_state(), follow=follow)

    def _start(self, process, state, follow=None, restart=False):
        self.world.log(f"a run starts, with the state {state}")
        job = replace(self.spec.job, state=state, restart=restart)
        spec = replace(self.spec, job=job, follow=follow or self.spec.follow)
        return asyncio.create_task(process.run_job(spec))

    def _some_state(self, but=""):
        """Return the last state, an older one, or a new one. `None` is the schedule's own."""
        known = [one for one in self.folders if one != but]
        if not known or self.chance.random() < 0.3:
            return self._new_state()
        return self.chance.choice([known[-1], self.chance.choice(known)])

    def _new_state(self):
        self.folders.append(str(self.world.root / f"state-{len(self.folders)}"))
        return self.folders[-1]


def check_positions(positions, source):
    """Check that parents end before their children begin, and each change is counted once."""
    for position in positions:
        shards = {one["id"]: one for one in position["documents"]["follow"]["shards"]}
        for shard in (one for one in shards.values() if one["sequence"] or one["finished"]):
            parent = shards.get(shard["parent"], {"finished": True})
            require(parent["finished"], "Ordered", f"{shard} is ahead of its parent")
    for before, after in itertools.pairwise(positions):
        first, second = (one["documents"]["follow"]["migration"] for one in (before, after))
        if first["backfilled"] and first["replays_from"] == second["replays_from"]:
            counted = after["checkpoint"]["counts"]["read"] - before["checkpoint"]["counts"]["read"]
            passed = _changes_up_to(after, source) - _changes_up_to(before, source)
            check_equal(counted, passed, "Accounted for", "the changes that a commit counts")


def _changes_up_to(position, source):
    return sum(
        int(record["dynamodb"]["SequenceNumber"]) <= int(shard["sequence"] or 0)
        for shard in position["documents"]["follow"]["shards"]
        for _, record in source.stream.shards[shard["id"]].records
    )
