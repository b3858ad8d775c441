"""What a job will take in units, time and money."""

import math
from collections import Counter
from typing import Any

import msgspec

from dynaferry.aws.tables import NEW_TABLE_THROUGHPUT, Table
from dynaferry.connectors.source import SourceInfo
from dynaferry.model.changes import Change
from dynaferry.model.limits import item_size
from dynaferry.model.results import Estimate
from dynaferry.model.shaper import without_empty
from dynaferry.model.updates import without_removed
from dynaferry.model.values import Item
from dynaferry.model.write_mode import Mode
from dynaferry.model.writes import Operation
from dynaferry.runtime.ratelimit.job_limits import TableLimit

# The prices are in US dollars, for us-east-1 and the Standard table class.
PRICES_OF = "December 2026"
_PER_UNIT = {"Write": 0.625e-6, "Read": 0.125e-6}
_PER_UNIT_HOUR = {"Write": 0.00065, "Read": 0.00013}
_EXPORT_PER_GB, _IMPORT_PER_GB, _BULK_PUT_PER_GB = 0.10, 0.15, 0.10

# One partition takes this many write units each second.
_PARTITION_WRITES = 1000
_WORTH_SAYING_DOLLARS = 1.0
# One process compares this much each second, as measured by `make bench`.
_COMPARED_ITEMS, _COMPARED_BYTES = 25_000, 8 << 20
_DRAIN_SECONDS = 2


class Load:
    """Adds up write units by resource.

    An item that has not been read counts as new to the table.
    """

    def __init__(self, table: Table | None, mode: Mode, reads_first: bool = False) -> None:
        self.table, self.mode, self.reads_first = table, mode, reads_first
        self.items = self.bytes = 0
        # This is known if all of a source table has been read.
        self.scanned_bytes: float | None = None
        self.units: Counter[str] = Counter()
        self._indexes = [
            (f"index:{index['IndexName']}" if kind == "Global" else "table", index)
            for kind in ("Global", "Local")
            for index in (table.description.get(f"{kind}SecondaryIndexes", ()) if table else ())
        ]

    def add(self, operation: Operation, encoded: bytes) -> None:
        item: Item = msgspec.json.decode(encoded)
        if operation is Operation.DELETE:
            self._add_item(item_size(item))
        else:
            self.add_change(Change(None, without_removed(item)))

    def add_change(self, change: Change) -> None:
        before, after = change.before or {}, change.after or {}
        self._add_item(max(item_size(before), item_size(after)))
        for resource, index in self._indexes:
            keys = [key["AttributeName"] for key in index["KeySchema"]]
            old, new = (self._entry(item, index, keys) for item in (before, after))
            if old != new:
                units = [math.ceil(item_size(entry) / 1024) for entry in (old, new)]
                moved = any(old.get(name) != new.get(name) for name in keys)
                self.units[resource] += sum(units) if moved else max(units)

    def _add_item(self, size: int) -> None:
        self.items += 1
        self.bytes += size
        if self.table:
            self.units["table"] += math.ceil(size / 1024) * (2 if self.mode.exactly_once else 1)

    def _entry(self, item: Item, index: dict[str, Any], keys: list[str]) -> Item:
        """Return the attributes of the item that the index holds."""
        projection = index["Projection"]
        if not all(name in item for name in keys):
            return {}
        if self.table is None or projection["ProjectionType"] == "ALL":
            return item
        kept = {*keys, *self.table.keys.names, *projection.get("NonKeyAttributes", ())}
        return {name: item[name] for name in kept & item.keys()}


def estimate(
    load: Load,
    scale: float,
    table_limits: list[TableLimit],
    hottest: list[tuple[str, int]],
    info: SourceInfo,
    new: bool,
    raised: int | None,
) -> Estimate:
    """Estimate a job's units, time and cost. Each item in the load stands for `scale` items."""
    writes = {resource: units * scale for resource, units in load.units.items()}
    stored = (
        max(info.table.description.get("TableSizeBytes", 0), load.bytes * scale)
        if info.table
        else 0
    )
    if load.scanned_bytes is not None:
        stored = load.scanned_bytes
    reads = math.ceil(stored / 4096) + (load.items * scale if load.reads_first else 0)
    units = {
        "Write": writes | {"total": sum(writes.values())},
        "Read": {"total": reads},
    }
    seconds, dollars, advice = 0.0, {}, []
    for table_limit in table_limits:
        needed = units[table_limit.kind]
        seconds = max(
            seconds, _seconds(table_limit, needed, raised if table_limit.kind == "Write" else None)
        )
        provisioned = table_limit.table.provisioned(table_limit.kind)
        dollars[table_limit.kind] = needed["total"] * (
            _PER_UNIT_HOUR[table_limit.kind] / 3600 if provisioned else _PER_UNIT[table_limit.kind]
        )
        if (
            not provisioned
            and table_limit.kind == "Write"
            and table_limit.limit is None
            and seconds > 1800
        ):
            advice.append(
                f"Pre-warming {table_limit.table} (warm throughput) to 40,000 writes a second "
                f"would bring this to about {needed['table'] / 40_000 / 60:,.0f} minutes. It "
                "cannot be undone."
            )
    regions = load.table.regions if load.table else 1
    if regions > 1 and "Write" in dollars:
        dollars["Write"] *= regions
        advice.append(
            f"The write units and their cost are for all {regions} of the table's Regions."
        )
    # A sample comes from one partition, so its hot keys say little about the rest.
    if hottest and load.table and scale == 1:
        floor = hottest[0][1] * writes["table"] / load.items / _PARTITION_WRITES
        if floor > max(seconds, 10):
            advice.append(
                f"The hottest key sets the time: one partition takes {_PARTITION_WRITES:,} units "
                "a second."
            )
        seconds = max(seconds, floor)
    if load.reads_first and "Read" not in dollars:
        dollars["Read"] = reads * _PER_UNIT["Read"]
    gigabytes = load.bytes * scale / 2**30
    only_puts = load.mode.name == "replace" and load.mode.unconditional and not load.reads_first
    # Bulk put takes no global table.
    if only_puts and regions == 1:
        server_side = (
            gigabytes * _IMPORT_PER_GB
            if new
            else max(gigabytes, load.items * scale / 2**20) * _BULK_PUT_PER_GB
        )
        if dollars.get("Write", 0) > max(_WORTH_SAYING_DOLLARS, 2 * server_side):
            command = "dynaferry import" if new else "dynaferry import --bulk-put"
            advice.append(
                f"`{command}` from S3 would cost about ${server_side:,.2f} and use no write "
                "capacity."
            )
    if (
        "Read" in dollars
        and load.mode.name != "edit"
        and stored > 2**30
        and (reading := _seconds(table_limits[-1], units["Read"], None)) > 3600
        and reading >= seconds
    ):
        advice.append(
            "--via-export would use no read capacity and be faster, for about "
            f"${stored / 2**30 * _EXPORT_PER_GB:,.2f}."
        )
    return Estimate(
        items=round(load.items * scale),
        from_sample=info.table is not None and load.scanned_bytes is None,
        read_units=round(units["Read"]["total"]) if "Read" in dollars else 0,
        write_units=round(units["Write"]["total"] * regions),
        seconds=round(seconds, 1) if table_limits else None,
        dollars=round(sum(dollars.values()), 6),
        prices_of=PRICES_OF,
        hottest_keys=hottest,
        first_items=[],
        advice=advice,
    )


def _seconds(table_limit: TableLimit, needed: dict[str, float], raised: int | None) -> float:
    warm = (
        table_limit.table.description.get("WarmThroughput", {}).get(
            f"{table_limit.kind}UnitsPerSecond"
        )
        or NEW_TABLE_THROUGHPUT[table_limit.kind]
    )
    capacity = {name: max(units, raised or 0) for name, units in table_limit.capacity().items()}
    allowance = table_limit.limiter.allowance
    if allowance.credit:
        return 0
    rates = [
        *(capacity or {"table" if table_limit.kind == "Write" else "total": warm}).items(),
        *allowance.limits.items(),
    ]
    return max(needed.get(resource, 0) / rate for resource, rate in rates)


def comparison_seconds(
    info: SourceInfo, items: int, reads: list[TableLimit], workers: int
) -> float:
    """Estimate how long it takes to compare a table with its copy, reading both at once."""
    assert info.table is not None
    sizes = [
        item_size(without_empty(cells))
        for batch in info.evidence.samples
        for cells in batch.cells()
    ]
    stored = max(
        info.table.description.get("TableSizeBytes", 0), items * sum(sizes) / max(1, len(sizes))
    )
    reading = [_seconds(limit, {"total": stored / 4096}, None) for limit in reads]
    working = max(items / _COMPARED_ITEMS, stored / _COMPARED_BYTES) / workers
    return _DRAIN_SECONDS + max(working, *reading)
