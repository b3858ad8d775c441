"""A table follows a continuous backup beside a writing application, and is then cut over."""

import asyncio
from dataclasses import replace

from dynaferry.base.concurrency import alongside, until
from dynaferry.base.errors import DynaferryError, RefusedError
from dynaferry.base.options import Follow, Job
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_items, require
from simulation.data import create_table, fill
from simulation.scenarios import common
from simulation.scenarios.shapes import draw_shape
from simulation.scenarios.sync import _disturb_stream
from simulation.world import CONNECTION

_NOT_READY = ("cannot restore any", "holds no continuous backup", "has no log", "There is no file")


def follow_a_backup(world):
    _Following(world).run()


class _Following:
    """The user and the applications. One process keeps the backup and follows it."""

    def __init__(self, world):
        self.world, chance = world, world.chance
        self.source, keys, self.writer = common.draw_source(world, stream_view="NEW_AND_OLD_IMAGES")
        self.shape = draw_shape(chance, keys, has_old_images=True)
        self.target = create_table(world, "target", self.shape.keys)
        if chance.random() < 0.7:
            fill(world, self.target, self.shape.own_keys, common.OWN_NUMBERS[::3])
        self.own_items = Application(world, self.target, self.shape.own_keys, ()).items
        self.backup = JobSpec(
            command="sync", source="ddb://source", target="backups/", connection=CONNECTION
        )
        self.spec = replace(
            self.backup, source="backups/", target="ddb://target", shape=self.shape.options
        )
        # The backup is restarted once, while the application writes, which leaves a gap.
        self.wants_gap = chance.random() < 0.4
        self.must_restart = False
        self.rounds = chance.choice([1, 2, 3])

    def run(self):
        _disturb_stream(self.world, self.source)
        self.world.log(f"job: {self.spec}")
        self.writer.start()
        self.world.repeat(self._command)
        expected = dict(self.own_items)
        for item in map(self.shape.of, self.writer.items.values()):
            expected[self.shape.keys.of(item)] = item
        check_items(self.target.items, expected, "Exact, Ordered or Resumable")
        check_items(self.source.items, self.writer.items, "Harmless")

    async def _command(self, process):
        try:
            await alongside(self._write_for_a_while(), self._keep(process), self._follow(process))
            restarts, self.wants_gap = self.wants_gap, False
            if restarts:
                self.writer.start()
                await until(lambda: not self.writer.running, every=0.2)
            await alongside(self._cut_over(process), self._keep(process, restarts))
        except RefusedError as error:
            # The job says this if it was stopped between the switch and its result.
            if "was cut over" not in str(error):
                raise
        if process.dead:
            await asyncio.Future()

    async def _write_for_a_while(self):
        while self.rounds:
            await asyncio.sleep(30)
            self.rounds -= 1
            if not self.writer.running:
                self.writer.start()
        await until(lambda: not self.writer.running, every=0.2)

    def _keep(self, process, restarts=False):
        return process.run_job(replace(self.backup, job=Job(restart=restarts)))

    async def _cut_over(self, process):
        # A change in the same second or the next would count as one from after the request.
        await asyncio.sleep(2)
        result = await self._follow(process, Follow(cutover=True))
        require(result.safe, "Resumable", f"the writers have stopped, yet: {result.reason}")

    async def _follow(self, process, follow=Follow()):
        """Run the job, and do as its errors say."""
        while True:
            job = Job(restart=self.must_restart, max_deletes=1000)
            try:
                return await process.run_job(replace(self.spec, follow=follow, job=job))
            except DynaferryError as error:
                self.world.log(f"the follower says: {error}")
                if "start over with --restart" in str(error) and "has a gap" in str(error):
                    self.must_restart = True
                elif not any(words in str(error) for words in _NOT_READY):
                    raise
            await asyncio.sleep(10)
