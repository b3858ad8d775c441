"""Drives a sink through its contract, in a process that dies at a chosen step."""

import asyncio
import os
import sys
from contextlib import closing
from itertools import count

from dynaferry.aws.http import HttpTransport
from dynaferry.base.options import Connection, Format
from dynaferry.connectors.dynamodb.senders import sender_for
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.exports import sink as backups
from dynaferry.connectors.files.sink import FileSink
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.formats.writing import Output
from dynaferry.model.batches import Items
from dynaferry.model.writes import Ack
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import table_address
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import locked_job
from dynaferry.state.journal import Journal

KILLED = 9


async def table_sink(mode, target, runtime, job):
    table = await runtime.table(table_address(target, Connection()))
    sink = TableSink(table, sender_for(table, mode, Journal(job)), RateLimiter(), runtime.reporter)
    return sink, Plan(keys=table.keys, mode=mode)


async def file_sink(format, target, runtime, job):
    output = Output(name=target, format=Format())
    return FileSink(runtime.store(target, Connection()), format, output, job), Plan()


async def backup_sink(target, runtime, job):
    # So that every batch fills a data file.
    backups.FILE_BYTES = 1
    store, output = runtime.store(target, Connection()), Output(name=target, format=Format())
    return backups.BackupSink(store, "jsonl", output, job, None), Plan()


def drive(open_sink, target, batches, environment, fatal_step):
    """A step is a call of the sink, a change to a file, or a request or its reply."""
    os.environ.update(environment)
    steps = count(1)

    def step():
        if next(steps) == fatal_step:
            os._exit(KILLED)

    asyncio.run(_run(open_sink, target, batches, step))


async def _run(open_sink, target, batches, step):
    def on_event(event, arguments):
        writing = event == "open" and "w" in (arguments[1] or "")
        if writing or event in ("os.rename", "os.remove", "http.client.send"):
            step()

    class Transport(HttpTransport):
        async def __call__(self, headers, body):
            reply = await super().__call__(headers, body)
            step()
            return reply

    async with Runtime(open_transport=Transport) as runtime:
        with locked_job("job", "a sink") as job, closing(Checkpointer(job)) as checkpointer:
            rerun, job.record.started = job.record.started, True
            job.save()
            sink, plan = await open_sink(target, runtime, job)
            if rerun:
                await sink.recover(0)
            sys.addaudithook(on_event)
            for number in range(checkpointer.part("all").position or 0, len(batches)):
                writes = Encoder(plan).encode(Items(records=batches[number]))
                outcome = await (await sink.write(writes))
                step()
                ack = Ack(part="all", position=number + 1, journal_rows=outcome.journal_rows)
                checkpointer.record(ack)
                # Not after every batch, so that a resume repeats some that were acknowledged.
                if number != 1:
                    checkpointer.save(sink.checkpoint())
                    step()
            await sink.commit()
            step()
            await sink.close()
