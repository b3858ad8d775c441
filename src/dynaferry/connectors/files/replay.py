"""Files of change records as a source. All are read, and put in order, before any is given out."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any, TypeVar

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.files.change_order import ChangeOrder
from dynaferry.connectors.source import BlockingSource, Source, SourceRequest
from dynaferry.formats.json.change_records import ChangeRecords
from dynaferry.model.batches import Batch, ChangeEvents, Omissions, Position

T = TypeVar("T")


@asynccontextmanager
async def in_order(
    files: Source, request: SourceRequest, reporter: Reporter
) -> AsyncIterator[Source]:
    """Yield a source that replays the files' change records, or the files if they hold none."""
    if not _has_changes(files.info.evidence.samples):
        yield files
        return
    replay = Replay(files)
    try:
        await replay.prepare(request, reporter)
        yield replay
    finally:
        replay.discard()


def refuse_late_changes(samples: list[Batch], batch: Batch) -> None:
    """Refuse change records in a later file, if the sampled files held items."""
    if isinstance(batch, ChangeRecords) and samples and not _has_changes(samples):
        raise _mixed_records_error(
            f"{batch.origin} holds change records, and earlier files hold items"
        )


def refuse_unread_changes(samples: list[Batch], ignored: list[str], folder: str) -> None:
    """Refuse change records if some files beside them were ignored for their ending.

    Firehose gives its files no ending, and a replay that left one out would miss its deletes.
    """
    if ignored and _has_changes(samples):
        raise DynaferryError(
            f"{folder} holds change records, and {ignored[0]} may hold more. Name the files to "
            f"read with a pattern: '{folder.rstrip('/')}/**/*' takes them all."
        )


class Replay(BlockingSource):
    """Gives the changes in order. A position is a count of them."""

    def __init__(self, files: Source) -> None:
        self._files = files
        self._order = ChangeOrder(files.info.name)
        # After Ctrl-C, a thread may be using the database when it is to be closed.
        self._lock = threading.Lock()
        self._omissions = Omissions()
        self._count = 0

    async def prepare(self, request: SourceRequest, reporter: Reporter) -> None:
        info, order = self._files.info, self._order
        async with aclosing(self._files.read("all", None)) as batches:
            async for batch in batches:
                self._omissions += batch.omissions or Omissions()
                if isinstance(batch, ChangeRecords):
                    await asyncio.to_thread(self._locked, order.add, batch)
                elif batch.count:
                    raise _mixed_records_error(
                        f"{batch.origin} holds items, and other files hold change records"
                    )
                reporter.progress(Progress("Putting the changes in order", order.added))
        if request.read.table and not order.added:
            raise DynaferryError(
                f"{info.name} has no changes of the table {quoted(request.read.table)}. Correct "
                "--table."
            )
        self._count = await asyncio.to_thread(self._locked, order.sort, request.final_state)
        self._omissions += Omissions(rows=order.added - self._count)
        if request.final_state:
            reporter.note("Only the items that these changes leave are read.")
        first = await self.first_batch()
        self.info = replace(
            info,
            identity=replace(
                info.identity,
                # A position in the files is not one in the replay.
                fingerprint=[info.identity.fingerprint, "replay"],
            ),
            coverage=replace(info.coverage, partial=True),
            evidence=replace(info.evidence, samples=[first], fully_sampled=first.last),
            size=self._count,
            estimated_items=self._count,
        )

    async def confirm(self) -> None:
        await self._files.confirm()

    def batches(self, after: Position) -> Generator[Batch, None, None]:
        seen = after or 0
        if after is None and not self._count:
            yield ChangeEvents(records=[], position=0, last=True, omissions=self._omissions)
        while page := self._locked(self._order.page, seen):
            for origin, group in groupby(page, lambda record: record[0]):
                _, lines, records = zip(*group, strict=True)
                yield ChangeEvents.of(
                    records,
                    origin=origin,
                    lines=lines,
                    position=seen + len(records),
                    progress=len(records),
                    last=seen + len(records) == self._count,
                    omissions=None if seen else self._omissions,
                )
                seen += len(records)

    def discard(self) -> None:
        self.close()
        self._order.interrupt()
        self._locked(self._order.close)

    def _locked(self, work: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            return work(*arguments)


def _has_changes(samples: list[Batch]) -> bool:
    return any(isinstance(sample, ChangeRecords) for sample in samples)


def _mixed_records_error(what: str) -> DynaferryError:
    return DynaferryError(
        f"{what}. Items and changes have no common order: load the items first, and then the "
        "changes by themselves."
    )
