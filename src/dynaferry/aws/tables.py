"""A table that exists: its description, and the calls made on it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from dynaferry.aws.client import DynamoDB, backoff
from dynaferry.aws.errors import AwsError
from dynaferry.base.errors import ChangedError, DynaferryError
from dynaferry.model.descriptions import DeletingTableError, is_changing, usable
from dynaferry.model.expiry import TTL_UNAVAILABLE, time_to_live_in
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.values import Item
from dynaferry.spec.addresses import TableAddress

Description = dict[str, Any]
# These are units a second by resource: "table", "index:NAME", or "total" for all together.
Units = dict[str, float]
# A new on-demand table has this warm throughput, in units a second.
NEW_TABLE_THROUGHPUT = {"Write": 4000, "Read": 12_000}


class MissingTableError(DynaferryError):
    """There is no table of that name."""


class Table:
    """A table's description, and the client through which it is reached."""

    def __init__(self, client: DynamoDB, reference: str, description: Description) -> None:
        self.client = client
        # This is the name or ARN to put in requests.
        self.reference = reference
        self.description = description
        self.name: str = description["TableName"]
        self.keys = KeySchema.of(description)

    def __str__(self) -> str:
        return f"ddb://{self.name}"

    @property
    def address(self) -> TableAddress:
        return TableAddress(self.reference, self.client.session.connection)

    @property
    def arn(self) -> str:
        return str(self.description["TableArn"])

    @property
    def location(self) -> list[str]:
        """The table's endpoint and ARN, which stay the same if it is re-created under its name."""
        return [self.client.endpoint_name, self.arn]

    @property
    def id(self) -> str:
        """The table's unique id, which changes if it is re-created under the same name."""
        return str(
            self.description.get("TableId") or f"{self.arn}@{self.description['CreationDateTime']}"
        )

    @property
    def regions(self) -> int:
        """The number of Regions with a replica.

        AWS may leave the table's own Region out of its list.
        """
        listed = {replica.get("RegionName") for replica in self.description.get("Replicas") or ()}
        return len(listed | {self.client.region})

    @property
    def has_transactions(self) -> bool:
        return self.description.get("MultiRegionConsistency") != "STRONG"

    def provisioned(self, kind: str) -> Units:
        """Return the "Read" or "Write" capacity of the table and its global indexes.

        The result is empty for an on-demand table.
        """
        if on_demand(self.description):
            return {}
        holders = {"table": self.description} | {
            f"index:{index['IndexName']}": index
            for index in self.description.get("GlobalSecondaryIndexes", ())
        }
        return {
            name: held["ProvisionedThroughput"][f"{kind}CapacityUnits"]
            for name, held in holders.items()
        }

    async def call(self, operation: str, **request: Any) -> dict[str, Any]:
        return await self.client.call(
            operation, str(self), {"TableName": self.reference, **request}
        )

    async def wait_until(self, settled: Callable[[Description], bool] = lambda _: True) -> None:
        """Describe the table again until nothing in it is changing, and `settled` agrees."""
        for attempt in range(2000):
            described = (await self.call("DescribeTable"))["Table"]
            self.description = usable(described)
            if not is_changing(described) and settled(self.description):
                return
            await asyncio.sleep(backoff(attempt, 0.05, 3))
        raise DynaferryError(
            f"{self} has been changing for over an hour. Run this again once it is active."
        )

    async def confirm(self) -> Description:
        """Return a new description. Raise `ChangedError` if the table was deleted or re-created."""
        with suppress(MissingTableError, DeletingTableError):
            if (now := await describe_without_ttl(self.client, self.reference)).id == self.id:
                return now.description
        raise ChangedError(f"{self} was deleted or re-created while the job ran.")

    async def time_to_live(self) -> str | None:
        """Return the TTL attribute, if TTL is on."""
        return time_to_live_in(await self.call("DescribeTimeToLive"))

    def use_ttl_attribute(self, attribute: str | None) -> None:
        """Use this as the TTL attribute when items are shaped for the table."""
        self.keys = replace(self.keys, time_to_live=attribute)

    async def get(self, keys: Sequence[Key], consistent: bool = True) -> dict[Key, Item]:
        """Read items by key. A key that is not in the result is not in the table."""
        found: dict[Key, Item] = {}
        distinct = list(dict.fromkeys(keys))
        for start in range(0, len(distinct), 100):
            left, stalls = [self.keys.key_item(key) for key in distinct[start : start + 100]], 0
            while left:
                wanted = {"Keys": left, "ConsistentRead": consistent}
                request = {"RequestItems": {self.reference: wanted}}
                reply = await self.client.call("BatchGetItem", str(self), request)
                for items in reply.get("Responses", {}).values():
                    found.update((self.keys.key(item), item) for item in items)
                before = len(left)
                left = [
                    k
                    for rest in (reply.get("UnprocessedKeys") or {}).values()
                    for k in rest["Keys"]
                ]
                stalls = stalls + 1 if len(left) == before else 0
                if stalls * 2.5 > max(self.client.retry_timeout, 25):
                    raise DynaferryError(
                        f"{self} keeps leaving reads unprocessed. Give it more read capacity.",
                        code="throttled",
                    )
                if left:
                    await asyncio.sleep(backoff(stalls))
        return found


def on_demand(description: Description) -> bool:
    mode = description.get("BillingModeSummary", {}).get("BillingMode")
    return mode == "PAY_PER_REQUEST" or not description.get("ProvisionedThroughput", {}).get(
        "WriteCapacityUnits"
    )


async def table_names(client: DynamoDB, pattern: str) -> list[str]:
    """Return the sorted names of the account's tables in the region that match the pattern."""
    names, page = list[str](), dict[str, str]()
    while True:
        reply = await client.call("ListTables", f"the tables in {client.region}", page)
        names += (name for name in reply["TableNames"] if fnmatchcase(name, pattern))
        if not reply.get("LastEvaluatedTableName"):
            return sorted(names)
        page = {"ExclusiveStartTableName": reply["LastEvaluatedTableName"]}


async def describe(client: DynamoDB, reference: str) -> Table:
    """Describe a table, and add its TTL attribute to its `keys` if that may be read."""
    table = await describe_without_ttl(client, reference)
    # A table that is still being made has no TTL, and may deny that it exists.
    if table.description.get("TableStatus") != "CREATING":
        try:
            table.use_ttl_attribute(await table.time_to_live())
        except AwsError as error:
            if not error.denied and error.code not in TTL_UNAVAILABLE:
                raise
    return table


async def describe_without_ttl(client: DynamoDB, reference: str) -> Table:
    """Describe a table without reading its TTL setting."""
    where = f"ddb://{reference.rpartition('/')[2]}"
    try:
        reply = await client.call("DescribeTable", where, {"TableName": reference})
    except AwsError as error:
        if error.code != "ResourceNotFoundException":
            raise
        raise MissingTableError(
            f"There is no table {where} in {client.region} at {client.url}. Check its name, "
            "--region and --profile."
        ) from None
    except ValueError:
        raise DynaferryError(
            f"{client.url} does not answer as DynamoDB does. Check --endpoint-url."
        ) from None
    return Table(client, reference, usable(reply["Table"]))
