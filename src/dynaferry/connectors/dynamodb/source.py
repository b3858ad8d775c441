"""A table as a source: a parallel scan, or a query."""

import json
import math
import random
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dynaferry.aws.client import on_one_line
from dynaferry.aws.definitions import Definition
from dynaferry.aws.errors import ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read
from dynaferry.base.reporting import Reporter, UniqueNotes
from dynaferry.connectors.dynamodb.key_conditions import queries_for
from dynaferry.connectors.source import (
    Coverage,
    Origin,
    Parts,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
)
from dynaferry.model.batches import BATCH_RECORDS, Batch, Position, RawItems
from dynaferry.model.values import Item
from dynaferry.model.where import parse_where
from dynaferry.runtime.ratelimit.limiter import RateLimiter, consumed_units
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.commands import EXPRESSIONS

_SAMPLE_ITEMS = 100
_MOST_AT_ONCE = 64
_SHORT_PAGE = 250
_EXPORT_OPTIONS = frozenset({*EXPRESSIONS, "via_export", "from_connection"})
_SCAN_OPTIONS = frozenset({"index", "eventually_consistent", "segments", "max_rcu", "raise_rcu"})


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
    source = TableSource(
        table, request.read, reporter, request.workers, request.where, request.short_pages
    )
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
    """Reads a table. A part is a scan segment or a query, and a position is a key in it."""

    def __init__(
        self,
        table: Table,
        read: Read,
        reporter: Reporter,
        workers: int = 1,
        where: str | None = None,
        short_pages: bool = False,
    ) -> None:
        self.limiter: RateLimiter = RateLimiter()
        self._reporter = UniqueNotes(reporter)
        self._table = table
        self._page_items = min(BATCH_RECORDS, _SHORT_PAGE) if short_pages else BATCH_RECORDS
        narrowed = read.index or read.segments or read.via_export or expression_parameters(read)
        queries = queries_for(parse_where(where), table.keys) if where and not narrowed else []
        self._queries = {f"query {number}": query for number, query in enumerate(queries)}
        self._operation = "Query" if read.key_condition_expression or queries else "Scan"
        self._request: dict[str, Any] = {
            "TableName": table.reference,
            **expression_parameters(read),
        }
        described = table.description
        is_global = projected = False
        if read.index:
            described, is_global = _index(table, read.index)
            self._request["IndexName"] = read.index
            projected = described["Projection"]["ProjectionType"] != "ALL"
            if projected:
                reporter.note(
                    f"The index {read.index} holds only some attributes, and only those are read."
                )
        identity = [table.id, self._request.copy()]
        self._request["ConsistentRead"] = not (read.eventually_consistent or is_global)
        size = described.get("IndexSizeBytes" if read.index else "TableSizeBytes", 0)
        if read.segments is not None and not 1 <= read.segments <= 1_000_000:
            raise DynaferryError("--segments must be from 1 to 1,000,000.")
        parts = self.parts(read.segments or segments_for(size, workers))
        items = described.get("ItemCount") if self._operation == "Scan" else None
        self.info = SourceInfo(
            name=str(table),
            identity=SourceIdentity(location=table.location, records=identity),
            parts=Parts(
                reopen=SourceRequest(
                    address=Address("table", f"ddb://{table.reference}", table.address.connection),
                    read=read,
                    where=where,
                    short_pages=short_pages,
                    inspect=False,
                ),
                stages=[parts],
                ordered=False,
                at_once=_MOST_AT_ONCE,
            ),
            options=_EXPORT_OPTIONS if read.via_export else _EXPORT_OPTIONS | _SCAN_OPTIONS,
            coverage=Coverage(
                partial=bool(read.index or read.filter_expression or self._operation == "Query"),
                projected=projected,
            ),
            size=items,
            estimated_items=items,
            keys=table.keys,
            origin=Origin(definition=Definition(table.description), table_arn=table.arn),
            table=table,
            index=read.index,
        )

    def parts(self, segments: int) -> list[str]:
        """Name the source's queries, or else this many segments of a scan."""
        total = 1 if self._operation == "Query" else segments
        parts = list(self._queries) or [f"{segment}/{total}" for segment in range(total)]
        # Neighbouring segments share a partition, so those that run together should be far apart.
        random.Random(0).shuffle(parts)
        return parts

    async def take_sample(self) -> None:
        """Read a sample, which also checks the permission and the expressions before any write."""
        page = await self._page(self._request | self._queries.get("query 0", {}), _SAMPLE_ITEMS)
        self.info = replace(
            self.info,
            evidence=replace(
                self.info.evidence,
                samples=[self._batch(page)],
                fully_sampled=page.last_evaluated_key is None and len(self._queries) < 2,
            ),
        )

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
        """Read one page. Its position is the key to continue from, or True after the last page."""
        request = self._request | self._queries.get(part, {})
        if self._operation == "Scan":
            request["Segment"], request["TotalSegments"] = map(int, part.split("/"))
        if after:
            request["ExclusiveStartKey"] = after
        return self._batch(await self._page(request, most))

    def _batch(self, page: _Page) -> RawItems:
        return RawItems(
            records=list(map(bytes, page.items)),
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
        reply = await self._table.client.send(
            self._operation, self.info.name, body, on_throttle=throttled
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


def _index(table: Table, name: str) -> tuple[dict[str, Any], bool]:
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
