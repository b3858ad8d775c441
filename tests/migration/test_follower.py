"""The real follower and spool, against a fake stream, over many seeded schedules."""

import asyncio
import json
import random
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import pytest

from dynaferry.base.concurrency import alongside
from dynaferry.connectors.dynamodb.streams import spool as spools
from dynaferry.connectors.dynamodb.streams.follower import Follower, GapError
from dynaferry.connectors.dynamodb.streams.replay import replay
from support.fake_stream import FakeStream, VirtualTimeLoop


@pytest.fixture(autouse=True)
def _no_fsync(monkeypatch):
    open_database = spools.open_database

    def open_without_fsync(path, schema):
        database = open_database(path, schema)
        database.execute("PRAGMA synchronous = OFF")
        return database

    monkeypatch.setattr(spools, "open_database", open_without_fsync)


def simulate(scenario, seed=0):
    async def main():
        Path("spool.db").unlink(missing_ok=True)
        with closing(spools.StreamSpool(Path("spool.db"))) as spool:
            stream = FakeStream(random.Random(seed))
            async with asyncio.timeout(9 * 86400):
                return await scenario(
                    stream, spool, lambda: Follower(stream, "arn", spool, stream.now)
                )

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(main())


async def replayed(spool):
    table, left = {}, spool.records
    batches = replay(spool, 0)
    while left:
        for event in (await anext(batches)).records:
            table[json.loads(event.keys)["id"]["N"]] = event.new and json.loads(event.new)
            left -= 1
    return {key: item for key, item in table.items() if item}


def busy_table(outage_hours):
    async def scenario(stream, spool, new_follower):
        async def application():
            for _ in range(20):
                stream.chance.choices([stream.change, stream.reshard], [5, 1])[0]()
                await asyncio.sleep(stream.chance.random() / 4)

        # Each follower is killed in mid-air, and the next goes on from the spool.
        follower = new_follower()
        await alongside(follower.quiet(), follower.run())
        for _ in range(3):
            await alongside(application(), new_follower().run())
            if outage := stream.chance.choice(outage_hours):
                await application()
                await asyncio.sleep(outage * 3600)
                stream.trim()
        follower = new_follower()
        await alongside(asyncio.sleep(2), follower.run())
        follower = new_follower()
        await alongside(follower.quiet(), follower.run())
        made = sum(len(shard.records) for shard in stream.shards.values())
        return await replayed(spool) == stream.table and spool.records == made

    return scenario


def test_every_change_is_spooled_once_and_in_order_for_its_key():
    assert [seed for seed in range(300) if not simulate(busy_table([0]), seed)] == []


def test_the_simulation_fails_when_children_may_go_before_parents(monkeypatch):
    monkeypatch.setattr(Follower, "_may_start", lambda self, shard: True)
    assert sum(not simulate(busy_table([0]), seed) for seed in range(30)) >= 5


def test_trimming_ends_in_a_gap_error_or_an_exact_result():
    outcomes = []
    for seed in range(150):
        with suppress(GapError):
            outcomes.append(simulate(busy_table([0, 0, 1, 9, 25]), seed))
    assert all(outcomes)
    assert 10 < len(outcomes) < 140


def test_a_child_is_read_when_its_parent_expired_before_the_job():
    async def scenario(stream, spool, new_follower):
        stream.reshard()
        await asyncio.sleep(25 * 3600)
        stream.trim()
        while not stream.table:
            stream.change()
        follower = new_follower()
        await alongside(follower.quiet(), follower.run())
        assert await replayed(spool) == stream.table
        assert all(later - earlier >= 0.1 for earlier, later in pairwise(stream.listings))

    simulate(scenario)


@pytest.mark.parametrize("hours_old", [0, 25])
def test_a_drain_ends_when_parents_are_listed_after_their_child(hours_old):
    async def scenario(stream, spool, new_follower):
        await asyncio.sleep(hours_old * 3600)
        stream.reshard()
        parents = {shard.parent for shard in stream.shards.values()}
        for shard in stream.shards.values():
            shard.listed_from = stream.now() + (5 if shard.id in parents else 0)
        while not stream.table:
            stream.change()
        follower = new_follower()

        async def drain():
            await asyncio.sleep(30)
            await asyncio.wait_for(follower.quiet(), 60)

        await alongside(drain(), follower.run())
        assert await replayed(spool) == stream.table

    simulate(scenario)


def test_an_idle_shard_that_went_unread_for_a_day_is_a_gap():
    async def scenario(stream, spool, new_follower):
        follower = new_follower()
        await alongside(follower.quiet(), follower.run())
        stream.change()
        await asyncio.sleep(25 * 3600)
        stream.trim()
        await new_follower().run()

    with pytest.raises(GapError, match="went unread"):
        simulate(scenario)


def test_old_records_are_ignored_and_may_expire_meanwhile():
    async def scenario(stream, spool, _):
        for _ in range(200):
            stream.change()
        await asyncio.sleep(24 * 3600 - 2)
        follower = Follower(stream, "arn", spool, stream.now, since=stream.now() - 60)
        stream.change()

        async def trim_while_it_reads():
            await asyncio.sleep(3)
            stream.trim()
            await follower.quiet()

        (shard,) = stream.shards.values()
        shard.slowness = 1
        await alongside(trim_while_it_reads(), follower.run())
        return spool.records

    assert [simulate(scenario, seed) for seed in range(5)] == [1] * 5


def test_a_part_full_page_does_not_hide_the_lag():
    async def scenario(stream, spool, new_follower):
        for _ in range(200):
            stream.change()
        await asyncio.sleep(600)
        follower = new_follower()

        async def lag_at_the_first_page():
            await spool.grown.wait()
            return stream.now() - follower.behind_since()

        return await alongside(lag_at_the_first_page(), follower.run())

    assert simulate(scenario) >= 600
