"""Table definitions: reading one from a table, and creating a table from one."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from dynaferry.aws.client import DynamoDB, backoff
from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import (
    NEW_TABLE_THROUGHPUT,
    Description,
    MissingTableError,
    Table,
    describe_without_ttl,
    on_demand,
)
from dynaferry.base.errors import DynaferryError
from dynaferry.model.expiry import TTL_UNAVAILABLE
from dynaferry.model.keys import KeyAttribute, KeySchema

_NOT_CLONED = {
    "StreamSpecification": "the stream",
    "SSEDescription": "the KMS key",
    "Replicas": "replicas",
    "DeletionProtectionEnabled": "deletion protection",
    "VectorIndexes": "vector indexes",
}
_NEVER_READ = "point-in-time recovery, auto scaling and resource policies"


@dataclass
class Definition:
    """A table in the shape that `DescribeTable` gives, and what that call leaves out."""

    table: Description
    time_to_live: str | None = None
    tags: list[dict[str, str]] = field(default_factory=list)
    # This describes, in words, the settings that could not be read.
    unread: list[str] = field(default_factory=list)


async def definition_of(table: Table) -> Definition:
    """Read a table's definition.

    TTL and tags need their own permissions, and may be left unread.
    """
    definition = Definition(table.description)
    try:
        definition.time_to_live = await table.time_to_live()
    except AwsError as error:
        definition.unread.append(f"TTL ({error.action} failed: {error.code})")
    try:
        page: dict[str, Any] = {}
        while True:
            reply = await table.client.call(
                "ListTagsOfResource", str(table), {"ResourceArn": table.arn, **page}
            )
            definition.tags += [
                tag for tag in reply.get("Tags", ()) if not tag["Key"].startswith("aws:")
            ]
            if not reply.get("NextToken"):
                break
            page = {"NextToken": reply["NextToken"]}
    except AwsError as error:
        definition.unread.append(f"tags ({error.action} failed: {error.code})")
    return definition


def table_in(document: Any) -> Description | None:
    """Find the table in `create-table` input, in DynamoDB's description, or in a backup's."""
    match document:
        case {"Table": inner} | {"TableDescription": inner} | {"definition": {"table": inner}}:
            document = inner
    match document:
        case {"KeySchema": list(), "AttributeDefinitions": list()}:
            return dict(document)
    return None


def parse_definition(content: bytes, name: str) -> Definition:
    """Parse a definition from the content of the JSON file `name`."""
    try:
        document = json.loads(content)
        table = table_in(document)
        if table is None:
            raise DynaferryError(
                f"{name} has no KeySchema and AttributeDefinitions. Give --like the input of `aws "
                "dynamodb create-table`, the output of `describe-table`, or a table's name."
            )
        if "definition" in document:
            definition = msgspec.convert(document["definition"], Definition)
        else:
            definition = _as_described(table, name)
        if not KeySchema.of(creation_request(name, definition.table, None, None)).primary:
            raise KeyError("HASH")
    except KeyError as error:
        raise DynaferryError(f"The table definition in {name} lacks {error}. Fix it.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DynaferryError(
            f"{name} is not a table definition in JSON ({error}). Fix it."
        ) from None
    return definition


def _as_described(table: Description, name: str) -> Definition:
    """Convert the fields of `CreateTable` input to the names that `DescribeTable` gives them."""
    table.setdefault("TableName", name)
    for setting in ("BillingMode", "TableClass"):
        if setting in table:
            table[f"{setting}Summary"] = {setting: table[setting]}
    if table.get("SSESpecification", {}).get("Enabled"):
        table["SSEDescription"] = table["SSESpecification"]
    if table.get("StreamSpecification", {}).get("StreamEnabled") is False:
        del table["StreamSpecification"]
    expiry = table.get("TimeToLiveSpecification", {})
    time_to_live = expiry["AttributeName"] if expiry.get("Enabled") else None
    return Definition(table, time_to_live, table.get("Tags", []))


def renamed(definition: Definition, names: Mapping[str, str]) -> Definition:
    """Return the definition with its keys, projections and TTL on the attributes' new names."""

    def translated(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(translated, part))
        if not isinstance(part, dict):
            return part
        part = {field: translated(content) for field, content in part.items()}
        if name := part.get("AttributeName"):
            part["AttributeName"] = names.get(name, name)
        if projected := part.get("NonKeyAttributes"):
            part["NonKeyAttributes"] = [names.get(name, name) for name in projected]
        return part

    table, ttl = translated(definition.table), definition.time_to_live
    by_name = {d["AttributeName"]: d for d in table["AttributeDefinitions"]}
    table["AttributeDefinitions"] = list(by_name.values())
    return replace(definition, table=table, time_to_live=ttl and names.get(ttl, ttl))


def keys_only(keys: list[KeyAttribute]) -> Description:
    return {
        "KeySchema": [
            {"AttributeName": key.name, "KeyType": role}
            for key, role in zip(keys, ("HASH", "RANGE"), strict=False)
        ],
        "AttributeDefinitions": [
            {"AttributeName": key.name, "AttributeType": key.type} for key in keys
        ],
    }


def rekeyed(definition: Definition | None, keys: list[KeyAttribute]) -> Definition:
    fresh = keys_only(keys)
    if definition is None:
        return Definition(fresh)
    table = dict(definition.table)
    old = KeySchema.of(table)
    if [key[:2] for key in old.primary] == [key[:2] for key in keys]:
        return definition
    names = {key.name for key in keys}
    others = [d for d in table["AttributeDefinitions"] if d["AttributeName"] not in names]
    # A local index shares the table's partition key, so it cannot outlive a change of key.
    dropped = (
        ["local indexes, which need the old key"]
        if table.pop("LocalSecondaryIndexes", None)
        else []
    )
    table |= {
        "KeySchema": fresh["KeySchema"],
        "AttributeDefinitions": fresh["AttributeDefinitions"] + others,
    }
    return replace(definition, table=table, unread=definition.unread + dropped)


def creation_request(
    name: str, table: Description, wcu: int | None, rcu: int | None
) -> dict[str, Any]:
    """Build a `CreateTable` request from an allow-list of the description's fields."""
    indexes = table.get("GlobalSecondaryIndexes", ())
    provisioned = bool(wcu or rcu) or not any(map(on_demand, [table, *indexes]))

    def with_capacity(holder: Description, request: dict[str, Any]) -> dict[str, Any]:
        had = holder.get("ProvisionedThroughput", {})
        if provisioned:
            request["ProvisionedThroughput"] = {
                "ReadCapacityUnits": rcu or had.get("ReadCapacityUnits") or wcu,
                "WriteCapacityUnits": wcu or had.get("WriteCapacityUnits") or rcu,
            }
        elif caps := {k: v for k, v in holder.get("OnDemandThroughput", {}).items() if v > 0}:
            request["OnDemandThroughput"] = caps
        return request

    def index_request(index: Description) -> dict[str, Any]:
        return {name: index[name] for name in ("IndexName", "KeySchema", "Projection")}

    request = with_capacity(table, {"TableName": name, "KeySchema": table["KeySchema"]})
    request["BillingMode"] = "PROVISIONED" if provisioned else "PAY_PER_REQUEST"
    if indexes:
        request["GlobalSecondaryIndexes"] = [
            with_capacity(index, index_request(index)) for index in indexes
        ]
    if local := table.get("LocalSecondaryIndexes"):
        request["LocalSecondaryIndexes"] = [index_request(index) for index in local]
    if table_class := table.get("TableClassSummary", {}).get("TableClass"):
        request["TableClass"] = table_class
    used = {
        key["AttributeName"]
        for holder in [table, *indexes, *(local or ())]
        for key in holder["KeySchema"]
    }
    request["AttributeDefinitions"] = [
        d for d in table["AttributeDefinitions"] if d["AttributeName"] in used
    ]
    return request


async def create_table(client: DynamoDB, request: dict[str, Any], asked_before: bool) -> Table:
    """Create a table and return it, although it may not be active yet.

    `asked_before` says that an earlier run may have created it.
    """
    name = request["TableName"]

    def note_unacknowledged() -> None:
        nonlocal asked_before
        asked_before = True

    try:
        body = msgspec.json.encode(request)
        await client.send(
            "CreateTable", f"ddb://{name}", body, on_unacknowledged=note_unacknowledged
        )
    except AwsError as error:
        if error.code != "ResourceInUseException" or not asked_before:
            raise
    for attempt in range(12):
        try:
            return await describe_without_ttl(client, name)
        except MissingTableError:
            # DescribeTable may briefly miss a new table.
            await asyncio.sleep(backoff(attempt, 0.1))
    raise DynaferryError(
        f"ddb://{name} was created but has not appeared. Run this again in a minute."
    )


async def enable_time_to_live(table: Table, attribute: str) -> str | None:
    """Switch TTL on. If that is not allowed or not possible, returns why, in words."""
    try:
        specification = {"Enabled": True, "AttributeName": attribute}
        await table.call("UpdateTimeToLive", TimeToLiveSpecification=specification)
    except AwsError as error:
        if not error.denied and error.code not in TTL_UNAVAILABLE:
            raise
        # If TTL is already on, an earlier request got through and its reply was lost.
        if "already enabled" not in error.message:
            return f"{error.action} failed: {error.code}"
    return None


def not_cloned(definition: Definition) -> list[str]:
    """List in words what a table made from the definition lacks, if the definition is a table's."""
    if "TableName" not in definition.table:
        return []
    lacking = [words for name, words in _NOT_CLONED.items() if definition.table.get(name)]
    indexes = definition.table.get("GlobalSecondaryIndexes", ())
    if any(map(_is_warmed, [definition.table, *indexes])):
        lacking.append("warm throughput")
    return [*definition.unread, *lacking, _NEVER_READ]


def _is_warmed(holder: Description) -> bool:
    """Return whether a table or an index has more warm throughput than a new one would report."""
    warm, provisioned = holder.get("WarmThroughput", {}), holder.get("ProvisionedThroughput", {})
    return any(
        warm.get(f"{kind}UnitsPerSecond", 0) > max(new, provisioned.get(f"{kind}CapacityUnits", 0))
        for kind, new in NEW_TABLE_THROUGHPUT.items()
    )
