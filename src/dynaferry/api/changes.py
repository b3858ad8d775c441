"""The `changes` call, which gives the changes in a table's stream or its backup to Python."""

import os
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from datetime import UTC, datetime

from dynaferry.api.reading.stream import JobStream, blocks_of
from dynaferry.base.async_calls import CallThread
from dynaferry.base.forks import library_call
from dynaferry.base.options import Connection, Period, Read, Shape
from dynaferry.base.redaction import Redactor
from dynaferry.base.reporting import Reporter
from dynaferry.commands.changes.records import decode_record
from dynaferry.model.results import ItemChange
from dynaferry.model.values import item_to_plain
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import time_text


class Changes:
    """An iterator of `ItemChange`, for `for` or `async for`. It reads nothing until it is used."""

    def __init__(self, spec: JobSpec, reporter: Reporter) -> None:
        # This gives the same changes in blocks, as the stream's own JSON.
        self.stream = JobStream(spec, True, reporter, Redactor([]), on_end=lambda count: None)
        self._changes = _changes_in(self.stream)

    def __iter__(self) -> Generator[ItemChange, None, None]:
        return self._changes

    def __next__(self) -> ItemChange:
        return next(self._changes)

    async def __aiter__(self) -> AsyncGenerator[ItemChange, None]:
        thread = CallThread()
        try:
            while records := await thread.call(self.stream.next_block):
                for record in records:
                    yield _change_in(record)
        finally:
            await thread.close()

    def close(self) -> None:
        """Stop reading. It may be called from another thread, to end a loop that follows."""
        self.stream.close()


@library_call()
def changes(
    table: str | os.PathLike[str],
    *,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    follow: bool = False,
    where: str | None = None,
    read: Read = Read(),
    connection: Connection = Connection(),
    reporter: Reporter = Reporter(),
) -> Changes:
    """Return the changes that the stream of `table` holds, with each item's changes in order.

    `table` may also be the folder of a continuous backup. If that holds several tables, choose one
    with `read=Read(table=NAME)`.

    `since` and `until` are times, or ages such as "10m". With `follow=True` the iterator waits for
    new changes, and does not end. `where` takes the changes whose item matches before or after.

    An error is a `RefusedError` before the first change, and a `StoppedError` after it.
    """
    spec = JobSpec(
        command="changes",
        source=table,
        target="",
        connection=connection,
        period=Period(since=time_text(since), until=time_text(until), follow=follow),
        read=read,
        shape=Shape(where=where),
    )
    return Changes(spec, reporter)


def _changes_in(stream: JobStream) -> Generator[ItemChange, None, None]:
    with closing(blocks_of(stream)) as blocks:
        for records in blocks:
            yield from map(_change_in, records)


def _change_in(encoded: bytes) -> ItemChange:
    change = decode_record(encoded)
    return ItemChange(
        time=datetime.fromtimestamp(change.time, UTC),
        event=change.event,
        key=item_to_plain(change.key),
        old=change.old and item_to_plain(change.old),
        new=change.new and item_to_plain(change.new),
        expired=change.expired,
        sequence=change.sequence,
    )
