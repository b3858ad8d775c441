"""Copies, chains of exports and a live sync into an Iceberg table."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from dynaferry.base.options import Follow, Format, Read, Write
from dynaferry.commands.sync.cutover import attempt
from dynaferry.spec.job import JobSpec
from simulation.application import Application
from simulation.checks import check_counts, check_items, check_versions, require
from simulation.data import ALL_TYPES, Keys, create_table, draw_size, draw_value, put
from simulation.iceberg.auditor import Auditor
from simulation.iceberg.catalog import LANDING_SECONDS, URL, Catalog
from simulation.iceberg.engine import Engine
from simulation.iceberg.files import Files
from simulation.iceberg.scheduler import Scheduler
from simulation.scenarios import common
from simulation.scenarios.database import check_positions
from simulation.scenarios.shapes import draw_shape
from simulation.scenarios.sync import _disturb_stream
from simulation.world import CONNECTION
from support.exports import HOUR, change, write_export


def copy_again_and_again(world):
    lake = _Lake(world)
    with lake.running():
        for _ in range(world.chance.randint(2, 3)):
            lake.copy()


def apply_exports(world):
    lake, chance, states = _Lake(world), world.chance, {}
    spec = replace(lake.spec, source="exports/", read=Read())

    def export(since):
        before, at = dict(lake.writer.items), (since or 1_700_000_000) + HOUR
        lake.let_application_write()
        after = lake.writer.items
        changes = [
            change({name: (new or old)[name] for name in lake.keys.types}, new, old)
            for key in before | after
            if (old := before.get(key)) != (new := after.get(key))
        ]
        write_export("exports", changes if since else list(after.values()), at, since)
        states[at] = lake.expected()
        return at

    def check_rows(items, record):
        check_items(items, states[record.exported.until.timestamp()])

    def check_result(summary):
        check_counts(summary, skipped=0, rejected=0, ok=True)
        check_items(lake.auditor.items, states[at])

    lake.check_rows, at = check_rows, None
    with lake.running():
        for _ in range(chance.randint(2, 3)):
            for _ in range(chance.randint(1, 2)):
                at = export(at)
            lake.complete(spec, check_result)


def sync_into_iceberg(world):
    chance = world.chance
    view = chance.choice([None, "NEW_AND_OLD_IMAGES", "NEW_IMAGE", "KEYS_ONLY"])
    lake = _Lake(world, view)
    follow = Follow(enable_stream=view is None, commit_every=chance.choice([1, 3, 60]))
    spec = replace(lake.spec, command="sync", follow=follow)
    rounds = [(chance.uniform(0, 15), chance.random() < 0.15) for _ in range(chance.randint(1, 4))]
    verdicts = []

    def check_result(result):
        verdicts.append(result.safe)
        require(result.safe or "still arriving" in result.reason, "Resumable", result.reason)

    with (
        lake.running(),
        mock.patch.object(attempt, "_LOCAL_SETTLE_SECONDS", attempt.SETTLE_SECONDS),
    ):
        if chance.random() < 0.25:
            lake.copy()
        lake.auditor.positions.clear()
        _disturb_stream(world, lake.source)
        world.log(f"job: {spec}")
        for seconds, restart in rounds:
            if not lake.writer.running:
                lake.writer.start()
            lake.scheduler.attempt(replace(spec, job=replace(spec.job, restart=restart)), seconds)
        lake.wait_for_application()
        spec = replace(spec, follow=replace(follow, cutover=True))
        lake.scheduler.complete(spec, check_result, lambda: any(verdicts))
    check_positions(lake.auditor.positions, lake.source)


class _Lake:
    """A source table and its application, and an Iceberg table with all that is around it."""

    def __init__(self, world, view=None):
        self.world, chance = world, world.chance
        self.keys, size = Keys(chance), draw_size(chance)
        self.source = create_table(world, "source", self.keys, stream_view=view)
        # Each attribute begins with one type. The application then adds others, and other types.
        types = {name: [chance.choice(ALL_TYPES)] for name in ("name", "size")}
        for number in range(size):
            values = {name: draw_value(chance, kind) for name, kind in types.items()}
            put(self.source, self.keys.item(number) | values)
        self.writer = Application(world, self.source, self.keys, range(size // 2 or 1, size + 5))
        self.shape = draw_shape(chance, self.keys, view in (None, "NEW_AND_OLD_IMAGES"))
        key, sort_key, *_ = (*(":".join(one) for one in self.shape.keys.types.items()), None)
        is_partitioned = "part" in self.keys.types and chance.random() < 0.5
        self.spec = JobSpec(
            command="copy",
            source="ddb://source",
            target=URL,
            connection=CONNECTION,
            read=common.draw_read(chance),
            shape=self.shape.options,
            format=Format(partition_by=["part"] * is_partitioned),
            write=Write(create=True, key=key, sort_key=sort_key),
        )
        self.catalog, files = Catalog(world), Files()
        self.auditor = Auditor(
            world, self.catalog, files, self.shape.keys, lambda *commit: self.check_rows(*commit)
        )
        Engine(world, self.catalog, files)
        self.scheduler = Scheduler(world, self.catalog, self.auditor)

    @contextmanager
    def running(self):
        """At the end of the block, the table must have exactly the source's items."""
        with self.catalog.serving(), self.scheduler.running():
            yield
            self.world.threads.wait(LANDING_SECONDS)
            check_items(self.auditor.final_items(), self.expected())
        check_items(self.source.items, self.writer.items, "Harmless")

    def expected(self):
        items = map(self.shape.of, self.writer.items.values())
        return {self.shape.keys.of(item): item for item in items}

    def check_rows(self, items, record):
        """A scan is no snapshot, so a row may be any item that its key has had."""
        versions = {key: [None] for key in items}
        for item in (item for some in self.writer.versions.values() for item in some if item):
            shaped = self.shape.of(item)
            versions.get(self.shape.keys.of(shaped), []).append(shaped)
        check_versions(items, versions)

    def let_application_write(self):
        self.writer.start()
        self.wait_for_application()

    def wait_for_application(self):
        self.world.threads.wait(until=lambda: not self.writer.running)

    def copy(self):
        if self.auditor.record:
            self.let_application_write()

        def check_result(summary):
            check_items(self.auditor.items, self.expected())
            check_counts(summary, read=len(self.source.items), skipped=0, rejected=0, ok=True)

        self.complete(replace(self.spec, verify=self.world.chance.random() < 0.3), check_result)

    def complete(self, spec, check_result):
        """Run a copy until it has succeeded, and no later run of it is left unfinished."""

        def is_done():
            self.world.threads.wait(LANDING_SECONDS)
            return self.auditor.record.finished

        self.world.log(f"job: {spec}")
        self.scheduler.complete(spec, check_result, is_done)
        # A state with a stopped run would rightly resume that, and not begin the next copy.
        self.scheduler.lose_states()
