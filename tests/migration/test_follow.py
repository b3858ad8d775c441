"""Following a table's stream into a target that is not a table."""

import json
from contextlib import closing

from dynaferry import Read
from dynaferry.base.concurrency import until
from dynaferry.commands.sync.follow import ContinuousCopy, StreamChanges
from dynaferry.connectors.dynamodb.source import TableSource
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.writes import Operation, Outcome
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import with_runtime
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import locked_job, temporary_id
from support.db import bag, item
from support.stream_source import stream_of


class MemorySink(ImmediateSink):
    def __init__(self, before_first_write):
        self.items, self.before_first_write = {}, before_first_write

    async def store(self, writes):
        if not self.touched:
            self.touched = True
            self.before_first_write()
        for operation, key, body in zip(writes.operations, writes.keys, writes.items, strict=True):
            if operation is Operation.DELETE:
                self.items.pop(key, None)
            else:
                self.items[key] = json.loads(bytes(body))
        return Outcome()


def test_a_sink_in_memory_gets_the_backfill_and_then_every_change(db):
    table = db.create(items=[item(id, v=1) for id in "abc"], stream="NEW_AND_OLD_IMAGES")

    def change_scanned_items():
        table.call("DeleteItem", Key=item("a"))
        table.put(item("b", v=2))

    sink = MemorySink(change_scanned_items)

    async def add_one_more_item(replay):
        table.put(item("d", v=1))
        await until(lambda: ("d",) in sink.items)

    async def follow(runtime):
        async with stream_of(table, runtime) as stream:
            with locked_job(temporary_id(), "follow") as job, closing(Checkpointer(job)) as saved:
                backfill = Transfer(
                    source=TableSource(stream.table, Read(segments=1), runtime.reporter),
                    plan=Plan(keys=stream.table.keys, ordered=False),
                    sink=sink,
                    job=job,
                    checkpointer=saved,
                    limits=JobLimits(),
                    runtime=runtime,
                    reporter=runtime.reporter,
                )
                copy = ContinuousCopy(changes=StreamChanges(stream), backfill=backfill)
                await copy.run(stop=add_one_more_item)

    with_runtime(follow)
    assert bag(sink.items.values()) == bag([item("b", v=2), item("c", v=1), item("d", v=1)])
