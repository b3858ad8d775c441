"""The steps of `read`, which runs the pipeline into a sink that hands items to the caller."""

import json
from bisect import bisect_left
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import PurePath

from dynaferry.base.concurrency import on_callers_thread
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.base.wording import counted
from dynaferry.connectors.sink import ImmediateSink
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.pipeline.transfer import Transfer, summary_of
from dynaferry.engine.runner.sources import (
    inferred_shape,
    open_checked_source,
    read_limits,
    source_request,
)
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Summary
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import plain_json
from dynaferry.model.writes import Outcome, WriteBatch
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.spec.identity import JobIdentity
from dynaferry.spec.job import Receiver
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import temporary_id


class CallerSink(ImmediateSink):
    """Hands each batch to the caller's thread, and waits until that thread takes it."""

    def __init__(self, receiver: Receiver, info: SourceInfo) -> None:
        self._receiver, self._info = receiver, info
        self.given = 0

    async def store(self, writes: WriteBatch) -> Outcome:
        items = writes.items
        bad = min(writes.rejected, default=None) if self._receiver.strict else None
        if bad is not None:
            items = items[: bisect_left(writes.owners, bad)]
        if items:
            await on_callers_thread(partial(self._give, items))
        if bad is not None:
            place = self._place(writes, bad)
            raise DynaferryError(
                f"{place}: {writes.rejected[bad]}. {self._receiver.bad_record_advice}"
            )
        return Outcome()

    def _give(self, items: list[bytes]) -> None:
        self._receiver.receive(items)
        self.given += len(items)

    def _place(self, writes: WriteBatch, index: int) -> str:
        batch, keys = writes.batch, self._info.keys
        origin = batch.origin or self._info.name
        if batch.lines:
            return f"{origin}, line {batch.lines[index]}"
        record = batch.in_order()[index]
        if keys and isinstance(record, bytes):
            item = json.loads(record)
            return f"{origin}, item {plain_json({'M': {name: item[name] for name in keys.names}})}"
        return f"A record of {origin}"


class ReadSource(Steps[Summary]):
    """Gives the shaped items of any source to the caller. It is never resumed."""

    how_to_start_over = "Discard them, and read again."

    async def plan(self) -> None:
        spec = self.spec
        assert spec.receiver is not None
        self._receiver = spec.receiver
        request, needs_numbers = source_request(spec), self._receiver.needs_numbers
        twice = request.twice or (needs_numbers and spec.source_address.is_path)
        request = replace(request, final_state=True, twice=twice)
        self.source = await open_checked_source(self, request, ())
        self._receiver.check_source(_short_name(self.source.info))
        infers = spec.shape.infer or (needs_numbers and "infer" in self.source.info.options)
        shape = replace(spec.shape, infer=infers)
        shape = await inferred_shape(self.source, shape, None, self.reporter)
        self._plan = await Survey.of(self).plan(shape, Write(), None, "")
        self._receiver.key_types = _key_types(self.source.info, shape)
        self._sink = CallerSink(self._receiver, self.source.info)

    async def identify(self) -> JobIdentity:
        return JobIdentity(id=temporary_id(), title=f"{self.spec.command} {self.source.info.name}")

    def limits(self) -> list[TableLimit]:
        return read_limits(self.source, self.spec.pace)

    async def move(self, limits: JobLimits) -> None:
        with closing(Checkpointer(self.state)) as checkpointer:
            await Transfer(
                source=self.source,
                plan=self._plan,
                sink=self._sink,
                job=self.state,
                checkpointer=checkpointer,
                limits=limits,
                runtime=self.runtime,
                reporter=self.reporter,
                phase="Reading",
                pace=self.spec.pace,
            ).run()
            self._summary = summary_of(checkpointer, self.source.info, self._plan)

    async def commit(self) -> None:
        await self.source.confirm()
        if self._summary.unmatched and self._receiver.strict:
            raise DynaferryError(
                f"No record of {self.source.info.name} has "
                f"{', '.join(map(quoted, self._summary.unmatched))}, which select, drop or mask "
                f"names. {self._receiver.unmatched_advice}"
            )

    async def result(self, limits: JobLimits) -> Summary:
        if rejected := self._summary.rejected:
            self.reporter.note(f"Ignored {counted(rejected, 'bad record')}: see `summary`.")
        return self._summary

    @property
    def touched(self) -> bool:
        return self._sink.given > 0

    def how_far(self) -> str:
        return f"The read stopped after {counted(self._sink.given, 'item')}."

    def how_to_go_on(self) -> str:
        return "Another read would begin at the start."


def _short_name(info: SourceInfo) -> str:
    if info.origin.table_arn:
        return info.origin.table_arn.rpartition("/")[2]
    return PurePath(info.name).name.partition(".")[0]


def _key_types(info: SourceInfo, shape: Shape) -> dict[str, str]:
    shaper = Shaper(shape, None)
    primary = info.keys.primary if info.keys else ()
    types = {shaper.renames.get(key.name, (key.name,))[0]: key.type for key in primary}
    return {name: kind for name, kind in types.items() if shaper.keeps(name)}
