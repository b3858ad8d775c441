"""A live migration: backfill, follow the stream, stop the writers, cut over and perhaps go back."""

import asyncio
import copy
from dataclasses import replace
from unittest import mock

from dynaferry.base.errors import RefusedError
from dynaferry.base.options import Follow
from dynaferry.commands.sync.cutover import attempt
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_items, require
from simulation.data import create_table, fill
from simulation.scenarios import common
from simulation.scenarios.shapes import MovedApplication, draw_shape
from simulation.world import CONNECTION

_TRIES = 3


def sync_and_cut_over(world):
    _Migration(world).run()


def verify_and_cut_over(world):
    _Migration(world, verify=True).run()


def cut_over_and_roll_back(world):
    _Migration(world, reversible=True).run()


class _Migration:
    """The user and both applications. They outlast the job's process."""

    def __init__(self, world, **follow):
        self.world, chance = world, world.chance
        view = chance.choice([None, "NEW_AND_OLD_IMAGES", "NEW_IMAGE", "KEYS_ONLY"])
        self.source, keys, self.writer = common.draw_source(world, stream_view=view)
        self.shape = draw_shape(chance, keys, has_old_images=view in (None, "NEW_AND_OLD_IMAGES"))
        self.target = create_table(world, "target", self.shape.keys)
        has_own = chance.random() < 0.7
        if has_own:
            fill(world, self.target, self.shape.own_keys, common.OWN_NUMBERS[::3])
        self.neighbour = Application(world, self.target, self.shape.own_keys, common.OWN_NUMBERS)
        if has_own:
            self.neighbour.start()
        if follow.get("reversible"):
            follow["reverse_transform"] = self.shape.reverse_transform(has_own)
        self.writer.start()
        self.successor = None
        self.spec = JobSpec(
            command="sync",
            source="ddb://source",
            target="ddb://target",
            connection=CONNECTION,
            read=common.draw_read(chance),
            shape=self.shape.options,
            follow=Follow(enable_stream=view is None or "reversible" in follow, **follow),
        )
        self.asks_running_job = {way: chance.random() < 0.6 for way in ("cutover", "rollback")}
        self.closes_stream = {way: chance.random() < 0.25 for way in ("cutover", "rollback")}
        # The writers are still at work once the job is ready for the switch.
        self.writes_to_the_last = {way for way in ("cutover", "rollback") if chance.random() < 0.6}
        self.following = None

    def run(self):
        world = self.world
        _disturb_stream(world, self.source)
        world.log(f"job: {self.spec}")
        # The simulated service is on loopback, yet its stream can be as late as the real one.
        with mock.patch.object(attempt, "_LOCAL_SETTLE_SECONDS", attempt.SETTLE_SECONDS):
            world.repeat(self._command)
        live = self.successor or self.writer
        self._check_tables(live.items, "Exact, Ordered or Resumable")

    async def _command(self, process):
        self.following = None
        try:
            if self.successor is None:
                await self._switch(process, "cutover", self.writer, over="was cut over")
                if not self.spec.follow.reversible:
                    return
                self._check_tables(self.writer.items, "Exact at the cut-over")
                self.world.log("the application moves to the new table")
                self.successor = MovedApplication(self.world, self.writer, self.target, self.shape)
                self.successor.start()
                _disturb_stream(self.world, self.target)
            await self._switch(process, "rollback", self.successor, over="was rolled back")
        finally:
            await self._stop_following()

    async def _switch(self, process, way, writer, over):
        """`over` is what the job says if it was stopped between the switch and its result."""
        follow = replace(self.spec.follow, close_stream=self.closes_stream[way], **{way: True})
        try:
            await self._follow(process, way, writer)
            self.writes_to_the_last.discard(way)
            for _ in range(_TRIES):
                result = await self._ask(process, replace(self.spec, follow=follow))
                if result.safe or "still arriving" not in result.reason:
                    break
            require(result.safe, "Resumable", f"the writers have stopped, yet: {result.reason}")
        except RefusedError as error:
            if over not in str(error):
                raise
        if process.dead:
            await asyncio.Future()

    async def _follow(self, process, way, writer):
        if not (writer.running or self.asks_running_job[way]):
            await self._stop_following()
            return
        if self.following is None or self.following.done():
            process.last_progress = None
            self.following = asyncio.create_task(process.run_job(self.spec))
        while not self.following.done():
            progress = process.last_progress
            if way in self.writes_to_the_last and progress and self._is_ready(progress):
                self.writes_to_the_last.remove(way)
                if not writer.running:
                    writer.start()
            if progress and not (writer.running or way in self.writes_to_the_last):
                break
            await asyncio.sleep(0.2)
        if self.following.done():
            try:
                self.following.result()
            except RefusedError as error:
                if "is off now" not in str(error):
                    raise
            self.following = None
        elif not self.asks_running_job[way]:
            await self._stop_following()

    def _is_ready(self, progress):
        follow = self.spec.follow
        waits_for = "verified" if follow.verify or follow.reversible else ""
        return progress.phase.startswith("Following") and waits_for in progress.detail

    async def _ask(self, process, spec):
        try:
            return await process.run_job(spec)
        finally:
            if self.following and self.following.done() and not self.following.cancelled():
                self.following.result()

    async def _stop_following(self):
        if self.following:
            self.following.cancel()
            await asyncio.wait([self.following])
            self.following = None

    def _check_tables(self, items, promise):
        expected = copy.copy(self.neighbour.items)
        for item in map(self.shape.of, items.values()):
            expected[self.shape.keys.of(item)] = item
        check_items(self.target.items, expected, promise)
        check_items(self.source.items, items, promise if self.successor else "Harmless")


def _disturb_stream(world, table):
    chance, faults = world.timing, world.faults

    def configure():
        if table.stream is None:
            world.clock.call_later(0.1, configure)
            return
        table.stream.lists_parents_first = "child-before-parent" not in faults
        if "late-records" in faults:
            table.stream.most_delay = 10
        if "many-empty-pages" in faults:
            table.stream.most_empty_pages = 20
        for _ in range(chance.randint(1, 5) if "shard-splits" in faults else 0):
            world.clock.call_later(chance.uniform(0, 15), reshard)

    def reshard():
        listed_after = [chance.choice([0, 0, 2])] * chance.choice([1, 2])
        if "uneven-children" in faults:
            listed_after[1:] = [listed_after[0] + chance.uniform(1, 15)]
        world.log(f"a shard closes, and its children are listed after {listed_after} s")
        table.stream.reshard(listed_after)

    configure()
