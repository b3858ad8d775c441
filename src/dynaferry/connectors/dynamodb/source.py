"""A table as a source: a parallel scan, queries, or reads by key."""

import asyncio
import json
import math
import random
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dynaferry.aws.client import on_one_line
from dynaferry.aws.definitions import Definition
from dynaferry.aws.errors import ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.connectors.dynamodb.key_conditions import KeyConditions
from dynaferry.connectors.dynamodb.listed_keys import ListedKeys, numbers_in
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.source import (
    Coverage,
    Origin,
    Parts,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
)
from dynaferry.model.batches import BATCH_RECORDS, Batch, Position, RawItems
from dynaferry.model.conditions import Condition
from dynaferry.model.keys import Key
from dynaferry.model.values import Item
from dynaferry.runtime.ratelimit.limiter import RateLimiter, consumed_units
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.commands import EXPRESSIONS

_SAMPLE_ITEMS = 100
_MOST_AT_ONCE = 64
_SHORT_PAGE = 250
_KEYS_IN_A_REQUEST = 100
_EXPORT_OPTIONS = frozenset({*EXPRESSIONS, "via_export", "from_connection"})
_SCAN_OPTIONS = frozenset({"index", "eventually_consistent", "segments", "max_rcu", "raise_rcu"})
_COUNTED_AT_ONCE = 1000


class _Page(msgspec.Struct, rename="pascal"):
    items: list[msgspec.Raw] = []
    scanned_count: int = 0
    last_evaluated_key: dict[str, Any] | None = None
    consumed_capacity: Any = None


_decode_page = msgspec.json.Decoder(_Page).decode


@asynccontextmanager
async def open_table_source(
    request: SourceRequest, runtime: Runtime, reporter: Reporter
) -> AsyncIterator["TableSource"]:
    table = await runtime.table(request.address.table())
    # This may go through a file of a million keys.
    source = await asyncio.to_thread(
        TableSource,
        table,
        request.read,
        reporter,
        request.workers,
        request.where,
        request.for_editing,
        request.fills_table,
    )
    with closing(source):
        if request.inspect:
            await source.take_sample()
        yield source


def expression_parameters(read: Read) -> dict[str, Any]:
    """Return the filter, the key condition and their placeholders, as request parameters."""
    parameters: dict[str, Any] = {
        "FilterExpression": read.filter_expression,
        "KeyConditionExpression": read.key_condition_expression,
    }
    for name, text in (
        ("Names", read.expression_attribute_names),
        ("Values", read.expression_attribute_values),
    ):
        try:
            if text and text.startswith("file://"):
                text = Path(text.removeprefix("file://")).read_text(encoding="utf-8-sig")
            parameters[f"ExpressionAttribute{name}"] = dict(json.loads(text or "{}"))
        except (ValueError, TypeError):
            example = '{"#s": "status"}' if name == "Names" else '{":s": {"S": "open"}}'
            raise DynaferryError(
                f"--expression-attribute-{name.lower()} must be JSON like '{example}'."
            ) from None
    return {name: value for name, value in parameters.items() if value}


def segments_for(size_bytes: int, workers: int) -> int:
    """Return enough segments to keep several partitions busy, or about one for each gigabyte."""
    return min(1_000_000, max(4 * workers, min(16, size_bytes >> 22), size_bytes >> 30))


class TableSource:
    """Reads a table. A part is a scan segment, a query, or some of the keys in a file.

    Its name says which, so a resumed job can read the parts that it began with.
    """

    def __init__(
        self,
        table: Table,
        read: Read,
        reporter: Reporter,
        workers: int = 1,
        where: Condition | None = None,
        for_editing: bool = False,
        fills_table: bool = False,
    ) -> None:
        self.limiter: RateLimiter = RateLimiter()
        self._reporter = UniqueNotes(reporter)
        self._table = table
        self._page_items = min(BATCH_RECORDS, _SHORT_PAGE) if for_editing else BATCH_RECORDS
        self._rereads = bool(for_editing and read.index)
        self._request: dict[str, Any] = {
            "TableName": table.reference,
            **expression_parameters(read),
        }
        described = table.description
        is_global = projected = False
        if read.index:
            described, is_global = index_of(table, read.index)
            self._request["IndexName"] = read.index
            projected = described["Projection"]["ProjectionType"] != "ALL" and not for_editing
            if projected:
                reporter.note(
                    f"The index {read.index} holds only some attributes, and only those are read."
                )
        self._conditions: KeyConditions | None = None
        self._queries: dict[str, Item] = {}
        self._listed: ListedKeys | None = None
        if where and not (read.via_export or expression_parameters(read)):
            self._conditions = KeyConditions.of(where, described, table.keys)
            partitions = self._conditions.partitions()
            self._queries = {f"query {number}": key for number, key in enumerate(partitions)}
            if in_file := self._conditions.keys_in_file():
                self._listed = ListedKeys(in_file)
        listed_names = self._listed.schema.names if self._listed else None
        self._gets = listed_names == table.keys.names and not read.index
        self._scans = not read.key_condition_expression and bool(
            read.segments or not (self._queries or self._listed)
        )
        identity = [table.id, self._request.copy()]
        self._request["ConsistentRead"] = not (read.eventually_consistent or is_global)
        size = described.get("IndexSizeBytes" if read.index else "TableSizeBytes", 0)
        if read.segments is not None and not 1 <= read.segments <= 1_000_000:
            raise DynaferryError("--segments must be from 1 to 1,000,000.")
        segments, spare = read.segments or segments_for(size, workers), 0
        # A segment keeps one partition of the target busy, and a small table may have many.
        if fills_table and self._scans and workers == 1 and not read.segments:
            spare = max(0, min(_MOST_AT_ONCE, size >> 20) - segments)
        parts = self.parts(segments + spare)
        items = described.get("ItemCount") if self._scans else None
        if self._listed and self._gets and not self._scans:
            items = self._listed.count
        better_index = None
        if self._conditions and self._scans and not (read.index or read.segments):
            better_index = _index_for(self._conditions.where, table)
        self.info = SourceInfo(
            name=str(table),
            identity=SourceIdentity(location=table.location, records=identity),
            parts=Parts(
                reopen=SourceRequest(
                    address=Address("table", f"ddb://{table.reference}", table.address.connection),
                    read=read,
                    where=where,
                    for_editing=for_editing,
                    inspect=False,
                ),
                stages=[parts],
                ordered=False,
                at_once=segments if spare else _MOST_AT_ONCE,
                spare=spare,
            ),
            options=_EXPORT_OPTIONS if read.via_export else _EXPORT_OPTIONS | _SCAN_OPTIONS,
            coverage=Coverage(
                partial=bool(read.index or read.filter_expression or not self._scans),
                projected=projected,
            ),
            size=items,
            estimated_items=items,
            keys=table.keys,
            origin=Origin(definition=Definition(table.description), table_arn=table.arn),
            table=table,
            index=read.index,
            better_index=better_index,
        )

    def parts(self, segments: int) -> list[str]:
        """Name the parts in which the source is read. A scan gets this many segments."""
        if self._scans:
            parts = [f"{segment}/{segments}" for segment in range(segments)]
        elif self._listed:
            parts = self._listed.parts(_KEYS_IN_A_REQUEST if self._gets else 1)
        else:
            parts = list(self._queries) or ["0/1"]
        # Neighbouring segments share a partition, so those that run together should be far apart.
        random.Random(0).shuffle(parts)
        return parts

    async def take_sample(self) -> None:
        """Read a sample, which also checks the permission and the expressions before any write."""
        first, *others = [""] if self._scans else sorted(self.parts(1))
        sample = await self.read_page(first, None, _SAMPLE_ITEMS)
        is_all = sample.position is True and not others
        evidence = replace(self.info.evidence, samples=[sample], fully_sampled=is_all)
        self.info = replace(self.info, evidence=evidence)

    async def first_items(self, fewest: int) -> list[Item]:
        """Read at least this many items, if there are enough.

        A page can be short, or even empty.
        """
        items, after = list[Item](), dict[str, Any]()
        while True:
            page = await self._page(self._request | after, fewest)
            items += map(msgspec.json.decode, page.items)
            if len(items) >= fewest or page.last_evaluated_key is None:
                return items
            after = {"ExclusiveStartKey": page.last_evaluated_key}

    async def count(self, enough: float = math.inf) -> int:
        """Count the items, until there are `enough`. The table's own count is hours old."""
        count, parts = 0, iter(self.info.parts.stages[0])

        async def keep_counting() -> None:
            nonlocal count
            for part in parts:
                after = None
                while after is not True and count < enough:
                    page = await self.read_page(
                        part, after, int(min(enough - count, _COUNTED_AT_ONCE))
                    )
                    count, after = count + page.count, page.position

        await all_of(*(keep_counting() for _ in range(16 if enough > _COUNTED_AT_ONCE else 1)))
        return count

    async def is_empty(self) -> bool:
        return not await self.first_items(1)

    async def confirm(self) -> None:
        await self._table.confirm()

    async def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        position = after
        while position is not True:
            batch = await self.read_page(part, position, self._page_items)
            position = batch.position
            yield batch

    async def read_page(self, part: str, after: Position, most: int) -> RawItems:
        """Read one page. Its position says where to go on, and is True after the last page."""
        if (numbers := numbers_in(part)) is not None:
            return await self._read_listed(numbers, after, most)
        request = dict(self._request)
        if self._conditions and part in self._queries:
            request |= self._conditions.query(self._queries[part])
        elif part and "KeyConditionExpression" not in request:
            request["Segment"], request["TotalSegments"] = map(int, part.split("/"))
        return await self._batch(request, after, most)

    def close(self) -> None:
        if self._listed:
            self._listed.close()

    async def _read_listed(self, numbers: range, after: Position, most: int) -> RawItems:
        """Read keys of the file. A position is a key's number, and a place in that key's query."""
        assert self._listed is not None
        assert self._conditions is not None
        number, within = after or (numbers.start, None)
        wanted = min(most, _KEYS_IN_A_REQUEST) if self._gets else 1
        keys = self._listed.between(number, min(numbers.stop, number + wanted))
        if self._gets or not keys:
            items = await self._get(keys)
            batch = RawItems(
                records=items, position=True, origin=self.info.name, progress=len(keys)
            )
        else:
            query = self._conditions.query(self._listed.schema.key_item(keys[0]))
            batch = await self._batch(self._request | query, within, most)
        if batch.position is not True:
            batch.position = [number, batch.position]
        elif number + len(keys) < numbers.stop:
            batch.position = [number + len(keys), None]
        return batch

    async def _get(self, keys: list[Key]) -> list[bytes]:
        consistent = self._rereads or self._request["ConsistentRead"]
        found = await PacedReads(self._table, self.limiter, consistent=consistent).get(keys)
        return [msgspec.json.encode(found[key]) for key in dict.fromkeys(keys) if key in found]

    async def _batch(self, request: dict[str, Any], after: Position, most: int) -> RawItems:
        page = await self._page(request | ({"ExclusiveStartKey": after} if after else {}), most)
        items = list(map(bytes, page.items))
        if self._rereads:
            key_of = self._table.keys.key
            items = await self._get([key_of(msgspec.json.decode(item)) for item in items])
        return RawItems(
            records=items,
            position=page.last_evaluated_key or True,
            origin=self.info.name,
            progress=page.scanned_count,
        )

    async def _page(self, request: dict[str, Any], most: int) -> _Page:
        await self.limiter.acquire()
        limit = self.limiter.batch_size(most)
        reservation = self.limiter.reserve(limit)

        def throttled(error: ThrottledError) -> None:
            for reason in error.reasons or ["the table or a partition is at its limit"]:
                self._reporter.note(f"{self._table} is throttling reads: {reason}. Slowing down.")
                # A hot partition should slow only its own segment, which the client's back-off
                # does.
                if not reason.startswith("one partition"):
                    self.limiter.record_refusal(reservation)

        body = msgspec.json.encode(request | {"Limit": limit, "ReturnConsumedCapacity": "TOTAL"})
        operation = "Query" if "KeyConditionExpression" in request else "Scan"
        reply = await self._table.client.send(
            operation, self.info.name, body, on_throttle=throttled
        )
        page = _decode_page(on_one_line(reply))
        estimate = math.ceil(len(reply) / 4096) / (1 if request["ConsistentRead"] else 2)
        self.limiter.record(
            reservation,
            page.scanned_count,
            0,
            consumed_units(page.consumed_capacity, estimate),
        )
        return page


def _index_for(where: Condition, table: Table) -> str | None:
    """Name a global index whose partition key the condition fixes."""
    for index in table.description.get("GlobalSecondaryIndexes", ()):
        conditions = KeyConditions.of(where, index, table.keys)
        is_ready = index.get("IndexStatus", "ACTIVE") == "ACTIVE"
        if is_ready and (conditions.partitions() or conditions.keys_in_file()):
            return str(index["IndexName"])
    return None


def index_of(table: Table, name: str) -> tuple[dict[str, Any], bool]:
    """Return the index's description, and whether it is global."""
    indexes = {
        index["IndexName"]: (index, kind == "Global")
        for kind in ("Global", "Local")
        for index in table.description.get(f"{kind}SecondaryIndexes", ())
    }
    if name not in indexes:
        raise DynaferryError(
            f"{table} has no index {quoted(name)}. Its indexes: {', '.join(indexes) or 'none'}."
        )
    return indexes[name]
