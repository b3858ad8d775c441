"""A live migration whose operator repeats it, loses its state, and runs other jobs beside it."""

import asyncio
import re
from contextlib import asynccontextmanager
from dataclasses import replace

from dynaferry.base.options import Check, Follow, Job, Shape, Write
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import BrokenPromiseError, check_items, require
from simulation.data import Keys, create_table, fill, put
from simulation.operators import PROMISE, Operator
from simulation.scenarios.common import OWN_NUMBERS
from simulation.scenarios.shapes import MovedApplication, draw_shape
from simulation.world import CONNECTION

_MOST_SECONDS_OF_FOLLOWING = 60
_DISTURBED_CUTOVERS = 3
_CALM_CUTOVERS = 5
# The attribute by which the items of a second source are known.
_OTHER = "from the other source"
_SHARED_KEYS = "both write some of the same keys"


def meddle_with_a_migration(world):
    _Meddling(world).run()


class _Meddling:
    """The operator's moves before and after the cut-over, and what each may do to the tables."""

    def __init__(self, world):
        self.world, self.operator, chance = world, Operator(world), world.chance
        self.chance = self.operator.chance
        self.keys, size = Keys(chance), chance.choice([4, 8, 20])
        self.source = create_table(world, "source", self.keys, stream_view="NEW_AND_OLD_IMAGES")
        # The application never writes the items with these numbers.
        self.quiet_numbers = range(size // 2)
        fill(world, self.source, self.keys, range(size))
        # A copy refuses to rename an attribute that no item has.
        put(self.source, self.keys.item(0) | {"name": {"S": "first"}, "size": {"N": "1"}})
        self.application = Application(world, self.source, self.keys, range(size // 2, size + 3))
        self.shape = draw_shape(chance, self.keys, has_old_images=True)
        self.target = create_table(world, "target", self.shape.keys)
        if chance.random() < 0.5:
            fill(world, self.target, self.shape.own_keys, OWN_NUMBERS[::4])
        self.own_items = dict(self.target.items)
        self.sync = JobSpec(
            command="sync",
            source="ddb://source",
            target="ddb://target",
            connection=CONNECTION,
            shape=self.shape.options,
            follow=Follow(verify=chance.random() < 0.7),
            job=Job(job_id=chance.choice([None, None, "migration-1"])),
        )
        # The sync has written from the home folder, so other jobs there must know of it.
        self.is_on_record = False
        # Another job has written the target, which is a cause for a difference or a refusal.
        self.was_meddled_with = False

    def run(self):
        self.application.start()
        self._follow()
        if not self.is_on_record:
            self._follow(calm=True)
        moves = [self._follow, self._delete, self._copy, self._sync_another_source]
        for move in self.chance.sample(moves, self.chance.randint(0, 3)):
            move()
        if self.chance.random() < 0.25:
            self._lose_the_disk()
        self.application.stop()
        self._cut_over()

        self.world.log("the application moves to the new table")
        old_items = self.application.items
        self.application = MovedApplication(self.world, self.application, self.target, self.shape)
        self.application.start()
        self.world.clock.sleep(3)
        for _ in range(self.chance.randint(1, 3)):
            self._try_to_revert()
        self.operator.wait_for_late_writes()
        self._check_target("the live table")
        check_items(self.source.items, old_items, "Harmless")

    def _follow(self, calm=False):
        """Run the sync until it is ready for a cut-over, and then stop it."""

        async def command(process):
            async with _following(process, self.sync):
                pass

        self.world.log(f"job: {self.sync}")
        outcome = self.operator.give(command, calm=calm)
        self.is_on_record |= outcome.wrote
        meets_other_items = outcome.says("--overwrite") or outcome.says(_SHARED_KEYS)
        outcome.require_cause(self.was_meddled_with and meets_other_items)

    def _run_beside(self, spec):
        """Run another job, with the sync running or stopped."""
        if self.chance.random() < 0.6:
            return self.operator.run(spec)

        async def command(process):
            async with _following(process, self.sync):
                return await process.run_job(replace(spec, connection=CONNECTION))

        self.world.log(f"job, beside the running sync: {spec}")
        return self.operator.give(command)

    def _delete(self):
        kind, value = next(iter(self.keys.item(self.chance.choice([0, 3]))["id"].items()))
        where = f"id = {value}" if kind == "N" else f"id = '{value}'"
        spec = JobSpec(
            command="delete",
            source="ddb://target",
            target="ddb://target",
            shape=Shape(where=where),
            write=Write(mode="delete"),
        )
        self._run_beside(spec).require_cause(self.was_meddled_with)
        self.was_meddled_with = True

    def _copy(self):
        """Copy or repair from the old table to the new, perhaps with other shape options."""
        spec = self._draw_copy()
        if self.chance.random() < 0.5:
            self._run_beside(spec).require_cause(self.was_meddled_with)
            self.was_meddled_with = True
            return
        shape = replace(spec.shape, set={**spec.shape.set, "extra": "another shape"})
        outcome = self.operator.run(replace(spec, shape=shape))
        require(not outcome.wrote, PROMISE, "a job writes another shape than the migration's")
        outcome.require_cause(outcome.says("other shape options"))

    def _draw_copy(self):
        spec = JobSpec(
            command="copy", source="ddb://source", target="ddb://target", shape=self.shape.options
        )
        if self.chance.random() < 0.5:
            return replace(spec, job=Job(resume=True))
        return replace(spec, command="verify", check=Check(repair=True, one_way=True))

    def _sync_another_source(self):
        """Its items have keys of their own or, in some schedules, also the first source's."""
        table = create_table(self.world, "other", self.keys, stream_view="NEW_AND_OLD_IMAGES")
        overlaps = self.chance.random() < 0.5
        apart = [self.keys.item(number) | {_OTHER: {"BOOL": True}} for number in range(600, 603)]
        shared = [
            self.keys.item(number) | {_OTHER: {"BOOL": True}} for number in self.quiet_numbers
        ]
        for item in apart + shared * overlaps:
            put(table, item)

        def watch(key, old, new):
            replaces = old and new and _OTHER in new and _OTHER not in old
            require(not replaces, PROMISE, f"a second sync replaces {key}, which it did not write")

        self.target.watchers.append(watch)
        spec = replace(self.sync, source="ddb://other", follow=Follow(cutover=True), job=Job())
        outcome = self.operator.run(spec)
        outcome.require_cause(overlaps)
        self.operator.wait_for_late_writes()
        self.was_meddled_with = True
        self.own_items |= self._in_target(apart)
        if outcome.result and outcome.result.safe:
            items = table.items.values()
            check_items(self._in_target(items), self._shaped(items), f"{PROMISE}, at 'safe'")

    def _lose_the_disk(self):
        """Go on from an empty state folder, while the application goes on writing."""
        self.operator.wait_for_late_writes()
        # With none of the source's keys in the target, a sync cannot know that one has run.
        if self._in_target(map(self.keys.item, self.quiet_numbers)):
            self.operator.home, self.was_meddled_with = self.operator.empty_folder(), True
            self._follow()

    def _cut_over(self):
        """Give --cutover, and follow the advice, until the job says that it is safe to switch."""
        follow = replace(self.sync.follow, cutover=True)
        for attempt in range(_DISTURBED_CUTOVERS + _CALM_CUTOVERS):
            calm = attempt >= _DISTURBED_CUTOVERS
            outcome = self.operator.run(replace(self.sync, follow=follow), calm=calm)
            result = outcome.result
            if outcome.says("This migration was cut over") or (result and result.safe):
                self._check_target("at 'safe'")
                return
            if follow.overwrite and outcome.says("jobs init"):
                self.operator.declare_home_lasting()
            elif follow.overwrite and outcome.says("has another source"):
                self._give_up_the_other_source(re.search(r"forget (\w+)", str(outcome.error))[1])
            elif outcome.says("--overwrite"):
                outcome.require_cause(self.was_meddled_with and not follow.overwrite)
                follow = replace(follow, overwrite=True)
            elif outcome.says(_SHARED_KEYS):
                self._give_up_the_other_source(re.search(r"the job (\w+)", str(outcome.error))[1])
            elif result and "still arriving" not in result.reason:
                require(self.was_meddled_with, PROMISE, f"with no need: {result.reason}")
                self._repair()
                if "give --one-way" in result.reason:
                    follow = replace(follow, one_way=True)
            else:
                outcome.require_cause()
        raise BrokenPromiseError(PROMISE, f"the advice does not lead to a cut-over: {outcome}")

    def _repair(self):
        """Repair what differs, and delete by hand the extra items that are not the target's own."""
        check = Check(repair=True, one_way=True)
        spec = replace(self.sync, command="verify", check=check, follow=Follow(), job=Job())
        self.operator.run(spec, calm=True).require_cause()
        self._delete_by_hand(self.target.items.keys() - self._expected().keys())

    def _give_up_the_other_source(self, job):
        self.operator.forget(job)
        keys = {key for key, item in self.target.items.items() if _OTHER in item}
        self._delete_by_hand(keys)
        self.own_items = {key: item for key, item in self.own_items.items() if key not in keys}

    def _delete_by_hand(self, keys):
        for key in sorted(keys):
            self.world.log(f"the operator deletes {key}")
            self.target.store(key, None)

    def _try_to_revert(self):
        """Run a job that would bring the old table's items back. It must write nothing."""
        folder = None
        if self.chance.random() < 0.5:
            spec = self._draw_copy()
        else:
            spec = replace(self.sync, follow=replace(self.sync.follow, cutover=True))
            if self.chance.random() < 0.6:
                folder = self.operator.empty_folder()
        outcome = self.operator.run(spec, folder=folder)
        require(not outcome.wrote, PROMISE, f"after the cut-over, {spec.command} writes again")
        # Only the job with a name gives its result again.
        is_recorded = spec.job.job_id and folder is None
        require(is_recorded or outcome.result is None, PROMISE, f"it returns {outcome.result}")
        outcome.require_cause(outcome.refused)

    def _check_target(self, when):
        check_items(self.target.items, self._expected(), f"{PROMISE}, {when}")

    def _expected(self):
        return self.own_items | self._shaped(self.application.items.values())

    def _shaped(self, items):
        return {self.shape.keys.of(item): item for item in map(self.shape.of, items)}

    def _in_target(self, items):
        """Return what the target holds under the keys that these source items get there."""
        keys = self._shaped(items)
        return {key: item for key, item in self.target.items.items() if key in keys}


@asynccontextmanager
async def _following(process, spec):
    """Run the sync during the block, which starts once it is ready for a cut-over or has ended."""
    task = asyncio.create_task(process.run_job(spec))
    waits_for = "verified" if spec.follow.verify else ""
    try:
        for _ in range(_MOST_SECONDS_OF_FOLLOWING):
            await asyncio.wait([task], timeout=1)
            progress = process.last_progress
            is_ready = progress and progress.phase == "Following" and waits_for in progress.detail
            if task.done() or is_ready:
                break
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()
