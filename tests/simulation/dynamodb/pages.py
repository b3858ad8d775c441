"""One page of a scan or a query."""

import math
from decimal import Decimal

from simulation.dynamodb.conditions import parse_condition
from simulation.dynamodb.errors import invalid
from simulation.dynamodb.expressions import Placeholders
from simulation.dynamodb.tables import partition_of, position_of
from simulation.dynamodb.values import item_size

_PAGE_BYTES = 1 << 20


def read_page(table, request, most):
    """The reply, with at most `most` items read, and its read units."""
    placeholders = Placeholders(request)
    selects = parse_condition(request.get("KeyConditionExpression"), placeholders)
    passes = parse_condition(request.get("FilterExpression"), placeholders)
    placeholders.check_all_used()
    if request.get("Limit", 1) < 1:
        raise invalid("Limit must be at least 1")
    consistent = request.get("ConsistentRead", False)
    keys = [key for key in _remaining_keys(table, request) if selects(table.key_item(key))]
    if "KeyConditionExpression" in request and len({key[0] for key in keys}) > 1:
        raise invalid("Query condition missed key schema element")
    page, read, size = {}, [], 0
    for key in keys:
        item = table.read(key, consistent)
        if item is None:
            continue
        read.append(item)
        size += item_size(item)
        # The service does not look ahead, so a full last page is followed by an empty one.
        if len(read) >= most or size >= _PAGE_BYTES:
            page["LastEvaluatedKey"] = table.key_item(key)
            break
    items = [item for item in read if passes(item)]
    page |= {"Items": items, "Count": len(items), "ScannedCount": len(read)}
    return page, read_units(size, consistent)


def read_index_page(table, request, most):
    """Query a global index that holds only keys, is sorted by a number, and lags."""
    indexes = table.describe()["GlobalSecondaryIndexes"]
    (index,) = (one for one in indexes if one["IndexName"] == request["IndexName"])
    names = [key["AttributeName"] for key in index["KeySchema"]]
    if request.get("ConsistentRead"):
        raise invalid("Consistent reads are not supported on global secondary indexes")
    placeholders = Placeholders(request)
    selects = parse_condition(request["KeyConditionExpression"], placeholders)
    placeholders.check_all_used()

    def place(entry):
        return Decimal(entry[names[1]]["N"]), position_of(table.key_of(entry))

    items = (table.read(key, consistent=False) or {} for key in table.keys_in_order())
    held = [*names, *table.key_names]
    entries = [{name: item[name] for name in held} for item in items if item.keys() >= {*held}]
    entries = sorted(filter(selects, entries), key=place)
    if start := request.get("ExclusiveStartKey"):
        entries = [entry for entry in entries if place(entry) > place(start)]
    page = {"LastEvaluatedKey": entries[most - 1]} if len(entries) >= most else {}
    entries = entries[:most]
    return page | {"Items": entries, "ScannedCount": len(entries)}, 0.5


def read_units(size, consistent):
    return math.ceil(max(size, 1) / 4096) / (1 if consistent else 2)


def _remaining_keys(table, request):
    segment, total = request.get("Segment", 0), request.get("TotalSegments", 1)
    if ("Segment" in request) != ("TotalSegments" in request) or not 0 <= segment < total:
        raise invalid("Segment must come with TotalSegments, and be less than it")

    def in_segment(key):
        return partition_of(key) * total >> 32 == segment

    keys = list(filter(in_segment, table.keys_in_order()))
    forward = request.get("ScanIndexForward", True)
    if not forward:
        keys.reverse()
    if "ExclusiveStartKey" not in request:
        return keys
    start = table.checked_key(request["ExclusiveStartKey"])
    if not in_segment(start):
        raise invalid("The provided starting key is outside the segment")
    after = position_of(start)
    if forward:
        return [key for key in keys if position_of(key) > after]
    return [key for key in keys if position_of(key) < after]
