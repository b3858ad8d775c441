"""Deciding whether a refused write is the fault of its item or of the table.

DynamoDB gives both faults the same code, and its messages change. So a probe is sent: a request of
the same operation that changes nothing, and in which no item can be at fault. A table that refuses
the probe too is itself at fault.
"""

import re
import secrets
from typing import Any

from dynaferry.model.keys import KeySchema
from dynaferry.model.values import Item, to_base64

_ITEM_CODES = (
    "ValidationException",
    "SerializationException",
    "ItemCollectionSizeLimitExceededException",
)


def is_from_kms(message: str) -> bool:
    """Return whether the message starts with KMS. Later on, that may be a quote from an item."""
    return re.match(r"KMS\b", message) is not None


def may_blame_the_item(code: str, message: str) -> bool:
    # DynamoDB's hosts each cache the table's key, so a probe could pass where a write did not.
    return code in _ITEM_CODES and not is_from_kms(message)


def denies_only_the_probe(code: str, message: str) -> bool:
    """Return whether a policy denied the probe.

    A policy may allow only certain keys, so that says nothing against the table.
    """
    return code == "AccessDeniedException" and not is_from_kms(message)


def unused_key(keys: KeySchema) -> Item:
    """Make a key with over 120 random bits, which no item has."""
    digits = str(10**37 + secrets.randbelow(9 * 10**37))
    values = {"S": f"dynaferry-probe-{digits}", "N": digits, "B": to_base64(digits.encode())}
    return {key.name: {key.type: values[key.type]} for key in keys.primary}


def batch_probe(table: str, key: Item) -> dict[str, Any]:
    """Make a batch that deletes an `unused_key`. A batch takes no condition, so no put is safe."""
    return {"RequestItems": {table: [{"DeleteRequest": {"Key": key}}]}}


def conditional_probe(table: str, kind: str, key: Item) -> dict[str, Any]:
    """Make a "Put", "Update" or "Delete" under a condition that never holds."""
    request = {
        "TableName": table,
        "Item" if kind == "Put" else "Key": key,
        "ConditionExpression": "attribute_exists(#key) AND attribute_not_exists(#key)",
        "ExpressionAttributeNames": {"#key": next(iter(key))},
    }
    # In a transaction, an update must have an expression.
    return request | ({"UpdateExpression": "REMOVE dynaferry_probe"} if kind == "Update" else {})
