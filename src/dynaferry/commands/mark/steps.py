"""Pushing a table's items through its stream by changing one attribute of each."""

import asyncio
import uuid
from dataclasses import replace
from functools import partial

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read, Shape
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.commands.lambda_sync.triggers import function_following
from dynaferry.connectors.dynamodb.attempts import Write
from dynaferry.connectors.dynamodb.conditional_sender import ConditionalSender
from dynaferry.connectors.dynamodb.item_writes import ItemWrite
from dynaferry.connectors.dynamodb.sink import TableSink
from dynaferry.connectors.dynamodb.source import (
    TableSource,
    expression_parameters,
)
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, stream_arn, view_type
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import read_limits, write_limit
from dynaferry.engine.runner.transfer_steps import TransferSteps
from dynaferry.model.marks import PREFIX
from dynaferry.model.results import Summary
from dynaferry.model.server_filter import ServerFilter, parenthesised
from dynaferry.model.shaper import without_empty
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.spec.identity import JobIdentity, digest_of

_OURS = "#dynaferry BETWEEN :dynaferry AND :dynaferry_end"
_BOUNDS = {":dynaferry": {"S": PREFIX}, ":dynaferry_end": {"S": PREFIX + "~"}}


class MarkItems(TransferSteps[Summary]):
    """Sets an attribute on a table's items, or removes it, and changes nothing else."""

    async def plan(self) -> None:
        spec, attribute, clear = self.spec, self.spec.mark.attribute, self.spec.mark.clear
        self.phase = "Clearing" if clear else "Marking"
        address = spec.source_address.table()
        self.target_table = self._table = table = await self.runtime.table(address)
        if not attribute or attribute in table.keys.types:
            raise DynaferryError(
                f"{quoted(attribute)} is a key of {table} or of an index. Choose another "
                "--attribute."
            )
        if not clear and view_type(table) is None:
            raise DynaferryError(
                f"The stream of {table} is off, so marks would go nowhere. "
                "Run `dynaferry lambda deploy` first."
            )
        if clear:
            await _refuse_if_clearing_would_copy(table)
        read = _with_filter(spec.read, _OURS, attribute) if clear else spec.read
        self.source = self._scan = TableSource(table, read, self.reporter)
        await self._scan.take_sample()
        self.encoding = Plan(shape=Shape(select=table.keys.names), keys=table.keys, ordered=False)

    async def identify(self) -> JobIdentity:
        mark = self.spec.mark
        return JobIdentity(
            id=digest_of("mark", self.source.info.identity.records, mark.attribute, mark.clear),
            title=f"mark {self._table}{' --clear' if mark.clear else ''}",
        )

    async def claim(self) -> None:
        table, record, mark = self._table, self.state.record, self.spec.mark
        # A write that changes nothing makes no stream record, so each job has a value of its own.
        self._value = None if mark.clear else record.mark or PREFIX + uuid.uuid4().hex
        sender = ConditionalSender(table, partial(_marking, mark.attribute, self._value))
        self._writes = write_limit(table, self.source.info, self.spec.pace)
        self.use_sink(TableSink(table, sender, self._writes.limiter, self.reporter), table.name)

    def limits(self) -> list[TableLimit]:
        return [self._writes, *read_limits(self.source, self.spec.pace)]

    async def run_transfer(self, transfer: Transfer) -> None:
        if self._value and self.state.record.mark is None:
            await _refuse_if_used(self._scan, self.spec.mark.attribute, self.reporter)
            self.state.record.mark = self._value
            self.state.save()
        await transfer.run()

    async def result(self, limits: JobLimits) -> Summary:
        return self.summary()


def _with_filter(read: Read, condition: str, attribute: str) -> Read:
    given = expression_parameters(read)
    names = given.get("ExpressionAttributeNames", {}) | {"#dynaferry": attribute}
    values = given.get("ExpressionAttributeValues", {}) | _BOUNDS
    if read.filter_expression:
        condition += f" AND {parenthesised(read.filter_expression)}"
    return replace(
        read,
        filter_expression=condition,
        expression_attribute_names=msgspec.json.encode(names).decode(),
        expression_attribute_values=msgspec.json.encode(values).decode(),
    )


async def _refuse_if_clearing_would_copy(table: Table) -> None:
    """Refuse to clear marks while the Lambda function would take that for a change to each item."""
    arn = stream_arn(table)
    # With both images, the function sees that only a mark was removed, and writes nothing.
    if arn is None or view_type(table) == BOTH_IMAGES:
        return
    if function := await asyncio.to_thread(function_following, table.client.session, arn):
        raise DynaferryError(
            f"The function {function} follows the stream of {table}, which does not carry both old "
            "and new images. It cannot tell a cleared mark from a change, and would copy every "
            "item over its target again. First run `dynaferry lambda remove`, or delete the "
            "function's stack."
        )


async def _refuse_if_used(source: TableSource, attribute: str, reporter: Reporter) -> None:
    table = source.info.table
    assert table is not None
    theirs = TableSource(
        table,
        _with_filter(Read(), f"attribute_exists(#dynaferry) AND NOT ({_OURS})", attribute),
        reporter,
    )
    theirs.limiter = source.limiter
    parts, scanned = iter(theirs.info.parts.stages[0]), 0

    async def keep_looking() -> None:
        nonlocal scanned
        for part in parts:
            async for batch in theirs.read(part, None):
                for item in batch.cells():
                    key = table.keys.show(table.keys.key(without_empty(item)))
                    raise DynaferryError(
                        f"The application uses {quoted(attribute)} in {table}, as on {key}. "
                        "Choose another --attribute."
                    )
                scanned += int(batch.progress)
                reporter.progress(Progress(f"Checking that {attribute} is free", scanned))

    await all_of(*(keep_looking() for _ in range(16)))


def _marking(attribute: str, value: str | None, write: Write) -> ItemWrite:
    """Describe the conditional update that sets or removes an item's mark.

    Putting the scanned item back instead would undo the application's writes.
    """
    condition = f"(attribute_not_exists(#dynaferry) OR {_OURS})" if value else _OURS
    return ItemWrite(
        "Update",
        msgspec.json.decode(write.item),
        sets={attribute: {"S": value}} if value else {},
        removes=[] if value else [attribute],
        exists=True,
        filter=ServerFilter(condition, {"#dynaferry": attribute}, _BOUNDS),
    )
