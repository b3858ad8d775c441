"""The operations, from a decoded request to a decoded reply."""

import math
import re
from collections import Counter

from simulation.dynamodb import statements
from simulation.dynamodb.errors import ServiceError, invalid
from simulation.dynamodb.pages import read_index_page, read_page, read_units
from simulation.dynamodb.tables import Table
from simulation.dynamodb.transactions import Transactions
from simulation.dynamodb.values import item_size, unpack
from simulation.dynamodb.writes import Write, check_distinct

SINGLE_WRITES = ("PutItem", "UpdateItem", "DeleteItem")
WRITES = (*SINGLE_WRITES, "BatchWriteItem", "BatchExecuteStatement", "TransactWriteItems")
READS = ("GetItem", "BatchGetItem", "Scan", "Query")
# Ignoring one of these would give a wrong answer that looks right.
_NOT_IMPLEMENTED = {"ProjectionExpression", "Select", "ShardFilter", "Expected"}


class Service:
    def __init__(self, clock, chance):
        self.tables = {}
        # These can still be read, by their ARNs, though no table has them any more.
        self.retired_streams = {}
        self._clock, self._chance = clock, chance
        self._transactions = Transactions(clock, self._active_table)
        self._partly = False

    def call(self, operation, request, partly=False):
        """`partly` leaves some of a batch unprocessed, or cuts a page short.

        For a batch of statements, it is the code of the error that some of them get.
        """
        method = getattr(self, "_do" + re.sub("[A-Z]", r"_\g<0>", operation).lower(), None)
        if method is None or not _NOT_IMPLEMENTED.isdisjoint(request):
            raise NotImplementedError(f"{operation} with {', '.join(request)}")
        self._partly = partly
        return method(request)

    def _table(self, reference):
        name = reference.rpartition("/")[2]
        if name not in self.tables:
            raise ServiceError("ResourceNotFoundException", "Requested resource not found")
        return self.tables[name]

    def _active_table(self, reference):
        table = self._table(reference)
        if table.status == "CREATING":
            raise ServiceError("ResourceNotFoundException", "Requested resource not found")
        return table

    def _stream(self, arn):
        retired = self.retired_streams.get(arn.split()[0])
        return retired or self._table(arn.partition("/stream/")[0]).stream

    def _do_create_table(self, request):
        if request["TableName"] in self.tables:
            raise ServiceError("ResourceInUseException", "Table already exists")
        table = self.tables[request["TableName"]] = Table(request, self._clock, self._chance)
        table.settle(table.capacity)
        return {"TableDescription": table.describe()}

    def _do_list_tables(self, request):
        names = sorted(n for n in self.tables if n > request.get("ExclusiveStartTableName", ""))
        more = {"LastEvaluatedTableName": names[1]} if names[2:] else {}
        return {"TableNames": names[:2]} | more

    def _do_describe_table(self, request):
        return {"Table": self._table(request["TableName"]).describe()}

    def _do_update_table(self, request):
        table = self._table(request["TableName"])
        table.update(request)
        return {"TableDescription": table.describe()}

    def _do_describe_time_to_live(self, request):
        name = self._table(request["TableName"]).time_to_live
        if name is None:
            return {"TimeToLiveDescription": {"TimeToLiveStatus": "DISABLED"}}
        return {"TimeToLiveDescription": {"TimeToLiveStatus": "ENABLED", "AttributeName": name}}

    def _do_update_time_to_live(self, request):
        table = self._active_table(request["TableName"])
        specification = request["TimeToLiveSpecification"]
        if specification["Enabled"] == bool(table.time_to_live):
            state = "enabled" if table.time_to_live else "disabled"
            raise invalid(f"TimeToLive is already {state}")
        table.time_to_live = specification["AttributeName"] if specification["Enabled"] else None
        return {"TimeToLiveSpecification": specification}

    def _do_list_tags_of_resource(self, request):
        return {"Tags": self._table(request["ResourceArn"]).tags}

    def _do_get_item(self, request):
        table = self._active_table(request["TableName"])
        item = table.read(table.checked_key(request["Key"]), request.get("ConsistentRead"))
        return {"Item": item} if item else {}

    def _do_batch_get_item(self, request):
        wanted = request["RequestItems"]
        if not 1 <= sum(len(part["Keys"]) for part in wanted.values()) <= 100:
            raise invalid("Too many items requested for the BatchGetItem call, or none")
        reply, units = {"Responses": {}, "UnprocessedKeys": {}}, Counter()
        for reference, part in wanted.items():
            table, consistent = self._active_table(reference), part.get("ConsistentRead")
            keys = [table.checked_key(key) for key in part["Keys"]]
            if len(set(keys)) != len(keys):
                raise invalid("Provided list of item keys contains duplicates")
            processed, left = self._split(keys)
            items = [table.read(key, consistent) for key in processed]
            units[table] = sum(read_units(item_size(item or {}), consistent) for item in items)
            reply["Responses"][reference] = [item for item in items if item]
            if left:
                reply["UnprocessedKeys"][reference] = part | {"Keys": [*map(table.key_item, left)]}
        return reply | _consumed(request, units)

    def _do_scan(self, request):
        table = self._active_table(request["TableName"])
        read = read_index_page if "IndexName" in request else read_page
        page, units = read(table, request, 1 if self._partly else request.get("Limit", math.inf))
        return page | _consumed_by_one(request, table, units)

    def _do_query(self, request):
        if "KeyConditionExpression" not in request:
            raise invalid("The KeyConditionExpression parameter must be specified")
        return self._do_scan(request)

    def _do_put_item(self, request):
        return self._write_one("Put", request)

    def _do_update_item(self, request):
        return self._write_one("Update", request)

    def _do_delete_item(self, request):
        return self._write_one("Delete", request)

    def _write_one(self, kind, request):
        write = Write(self._active_table(request["TableName"]), kind, request)
        write.prepare()
        units = write.commit()
        return write.returned() | _consumed_by_one(request, write.table, units)

    def _do_batch_write_item(self, request):
        entries = {}
        for reference, part in request["RequestItems"].items():
            for entry in part:
                kind, content = unpack(entry)
                write = Write(self._active_table(reference), kind.removesuffix("Request"), content)
                entries[write] = reference, entry
        if not 1 <= len(entries) <= 25:
            raise invalid("A batch has from 1 to 25 requests")
        check_distinct(entries, "Provided list of item keys contains duplicates")
        processed, left = self._split(list(entries))
        units, unprocessed = Counter(), {}
        for write in processed:
            write.prepare()
            units[write.table] += write.commit()
        for write in left:
            reference, entry = entries[write]
            unprocessed.setdefault(reference, []).append(entry)
        return {"UnprocessedItems": unprocessed} | _consumed(request, units)

    def _do_batch_execute_statement(self, request):
        entries = request["Statements"]
        if not 1 <= len(entries) <= 25 or any(len(one["Statement"]) > 8192 for one in entries):
            raise invalid("A batch has from 1 to 25 statements, of at most 8,192 characters")
        first, rest = self._split(list(range(len(entries))))
        responses, units = {}, Counter()
        for at in first + rest:
            fails = self._partly and at in first
            may_apply = self._partly == "InternalServerError" and self._chance.random() < 0.5
            if may_apply or not fails:
                responses[at], used = statements.execute(entries[at], self._active_table)
                units.update(used)
            if fails:
                responses[at] = {"Error": {"Code": self._partly}}
        return {"Responses": [responses[at] for at in sorted(responses)]} | _consumed(
            request, units
        )

    def _do_transact_write_items(self, request):
        units = Counter()
        for write in self._transactions.write(request):
            units[write.table] += 2 * write.commit()
        return _consumed(request, units)

    def _do_describe_stream(self, request):
        return self._stream(request["StreamArn"]).describe(request)

    def _do_get_shard_iterator(self, request):
        return self._stream(request["StreamArn"]).iterator(request)

    def _do_get_records(self, request):
        return self._stream(request["ShardIterator"]).read(request, self._partly)

    def _split(self, entries):
        """Those that are processed, which are at least one and in no set order, and the rest."""
        self._chance.shuffle(entries)
        count = self._chance.randint(1, len(entries)) if self._partly else len(entries)
        return entries[:count], entries[count:]


def _consumed(request, units_by_table):
    wanted = request.get("ReturnConsumedCapacity", "NONE")
    if wanted == "NONE":
        return {}
    costs = []
    for table, units in units_by_table.items():
        cost = {"TableName": table.name, "CapacityUnits": units}
        if wanted == "INDEXES":
            cost["Table"] = {"CapacityUnits": units}
        costs.append(cost)
    return {"ConsumedCapacity": costs}


def _consumed_by_one(request, table, units):
    return {name: costs[0] for name, costs in _consumed(request, {table: units}).items()}
