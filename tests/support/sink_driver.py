"""Drives a target and its sink through their contracts, in a process that dies at a chosen step."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, closing
from itertools import count

import msgspec

from dynaferry.aws.http import HttpTransport
from dynaferry.connectors.exports import sink as backups
from dynaferry.connectors.registry import open_source
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.sources import source_request
from dynaferry.engine.targets.registry import find_target
from dynaferry.model.batches import Items
from dynaferry.model.writes import Ack, Operation, WriteBatch
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import JobSpec
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import locked_job
from support.db import item

KILLED = 9
BATCHES = [[item("a", n=1), item("b", n=2)], [item("a", n=3)], [item("b", n=4), item("c", n=5)]]
# After the batches, a last one deletes this.
DELETED = item("b")
PIPED = "./piped"


def drive(address, options, environment, fatal_step):
    """A step is a call of the sink, a change to a file, or a request or its reply."""
    os.environ.update(environment)
    # Every batch then fills a data file.
    backups.FILE_BYTES = 1
    steps = count(1)

    def step():
        if next(steps) == fatal_step:
            os._exit(KILLED)

    if address == "-":
        os.dup2(os.open(PIPED, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stdout.fileno())
    spec = JobSpec(command="copy", source=BATCHES[0], target=address, **options)
    asyncio.run(_run(spec, step))


async def _run(spec, step):
    def on_event(event, arguments):
        writing = event == "open" and "w" in (arguments[1] or "")
        if writing or event in ("os.rename", "os.remove", "http.client.send"):
            step()

    class Transport(HttpTransport):
        async def __call__(self, headers, body):
            reply = await super().__call__(headers, body)
            if is_open:
                step()
            return reply

    is_open = False
    async with Runtime(open_transport=Transport) as runtime, AsyncExitStack() as resources:
        job = JobContext(spec, runtime, runtime.reporter, resources)
        target = await find_target(spec.target_address, job)
        async with open_source(source_request(spec), runtime, job.reporter) as source:
            await target.meet(source.info)
            plan = await target.plan(Survey(source, spec.pace, job.reporter), spec.shape)
        await target.create()
        with locked_job("job", "a sink") as state:
            target.review(state.record)
            rerun, state.record.started = state.record.started, True
            state.resumed = rerun
            state.save()
            sink = await target.open(state, plan)
            checkpointer = resources.enter_context(closing(Checkpointer(state)))
            target.use_totals(checkpointer)
            if rerun:
                await sink.recover(0)
            is_open = True
            sys.addaudithook(on_event)
            await _write_all(target, sink, plan, checkpointer, step)
            await target.commit(sink, checkpointer)
            step()
            await sink.close()


async def _write_all(target, sink, plan, checkpointer, step):
    batches = [Encoder(plan).encode(Items(records=records)) for records in BATCHES]
    delete = WriteBatch(
        batch=Items(records=[DELETED]),
        operations=[Operation.DELETE],
        keys=[plan.keys.key(DELETED) if plan.keys else ()],
        items=[msgspec.json.encode(DELETED)],
        owners=range(1),
    )
    done = checkpointer.part("all").position or 0
    for number, writes in enumerate([*batches, delete][done:], done):
        outcome = await (await sink.write(writes))
        assert bool(outcome.refused) == (writes is delete and not target.abilities.deletes)
        step()
        checkpointer.record(Ack(part="all", position=number + 1, journal_rows=outcome.journal_rows))
        # One batch is not saved, so that a resume repeats some that were acknowledged.
        if number != 1:
            checkpointer.save(sink.checkpoint())
            step()
            if hasattr(sink, "flush"):
                await sink.flush()
                step()
