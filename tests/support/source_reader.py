"""Reads a source through its contract. It can run in a process of its own."""

import json
import os
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass

from dynaferry.commands.undo.history import History
from dynaferry.commands.undo.source import ReversalSource
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.registry import open_source
from dynaferry.formats.undo_log import LocalLogFile
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import with_runtime
from dynaferry.spec.addresses import Address


@dataclass
class UndoLogOpener:
    """Opens an undo log as `undo` does."""

    path: str
    table: str

    @asynccontextmanager
    async def open_source(self, request, runtime, reporter):
        table = await runtime.table(Address.parse(self.table).table())
        with closing(History(table.keys)) as history:
            log = LocalLogFile(self.path)
            history.load(log)
            reads = PacedReads(table, RateLimiter())
            yield ReversalSource(self.path, history, reads)


def contents(batch):
    return [repr(record) for record in batch.in_order()]


async def read_part(source, part, after):
    """Each batch's position, as a checkpoint would give it back, and its records."""
    async with aclosing(source.read(part, after)) as batches:
        return [(json.loads(json.dumps(b.position)), contents(b)) async for b in batches]


def with_source(request, work):
    async def main(runtime):
        async with open_source(request, runtime, runtime.reporter) as source:
            return await work(source)

    return with_runtime(main)


def read_after_each(request, starts, environment):
    """The records after each (part, position), from a source that is opened for that alone."""
    os.environ.update(environment)

    def rest(part, position):
        batches = with_source(request, lambda source: read_part(source, part, position))
        return [record for _, records in batches for record in records]

    return [rest(part, position) for part, position in starts]
