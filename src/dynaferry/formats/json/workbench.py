"""NoSQL Workbench models: a table's definition and its sample items."""

import json
from collections.abc import Iterator
from typing import Any

from dynaferry.aws.definitions import Definition
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.formats.json.cursor import Cursor
from dynaferry.formats.reading import Input
from dynaferry.model.values import looks_typed


def items(cursor: Cursor, source: Input) -> Iterator[tuple[int, str]]:
    """Yield a model's sample items, numbered from 1. A model is small, so it is read whole."""
    try:
        tables = {table["TableName"]: table for table in cursor.value()["DataModel"]}
        name = source.table or (next(iter(tables)) if len(tables) == 1 else None)
        if name not in tables:
            raise DynaferryError(
                f"{source.name} models the tables {', '.join(map(quoted, tables))}. Choose one "
                "with --table."
            )
        table = tables[name]
        source.definition = Definition(_description(table))
        found = [
            item
            for holder in [table, *table.get("TableFacets", ())]
            for item in holder.get("TableData", ())
        ]
        found = [
            {name: _without_doubled_tag(value) for name, value in item.items()} for item in found
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise DynaferryError(
            f"{source.name} is not a whole NoSQL Workbench model ({error!r}). Export it again."
        ) from None
    return enumerate(map(json.dumps, found), 1)


def _without_doubled_tag(value: Any) -> Any:
    """Remove the second tag that some versions of Workbench write on a map or a list."""
    match value:
        case {"L": {"L": list()} as inner}:
            return inner
        case {"M": {"M": dict(content)} as inner} if len(inner) == 1 and (
            not content or looks_typed(content)
        ):
            return inner
    return value


def _description(table: dict[str, Any]) -> dict[str, Any]:
    types: dict[str, str] = {}

    def key_schema(holder: dict[str, Any]) -> list[dict[str, str]]:
        schema = []
        for field, role in (("PartitionKey", "HASH"), ("SortKey", "RANGE")):
            given = holder["KeyAttributes"].get(field) or []
            for key in given if isinstance(given, list) else [given]:
                types[key["AttributeName"]] = key["AttributeType"]
                schema.append({"AttributeName": key["AttributeName"], "KeyType": role})
        return schema

    indexes = [
        {
            "IndexName": index["IndexName"],
            "KeySchema": key_schema(index),
            "Projection": index["Projection"],
        }
        for index in table.get("GlobalSecondaryIndexes", ())
    ]
    return {
        "KeySchema": key_schema(table),
        "GlobalSecondaryIndexes": indexes,
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": kind} for name, kind in types.items()
        ],
    }
