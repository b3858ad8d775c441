"""The wrappers that DynamoDB's requests, answers and exports put round one item."""

from typing import Any, NamedTuple

from dynaferry.base.errors import BadRecordError
from dynaferry.model.values import Item, looks_typed

# What the CLI and the SDKs add to any answer.
ANSWER_FIELDS = frozenset({"ConsumedCapacity", "ResponseMetadata", "$metadata"})

_CHANGE_FIELDS = {"Keys", "Metadata", "NewImage", "OldImage"}
_CONDITIONS = {"ConditionExpression", "Expected"}
_UPDATES = {"UpdateExpression", "AttributeUpdates"}
_REQUEST_FIELDS = {
    *("TableName", "Item", "Key", "ExpressionAttributeNames", "ExpressionAttributeValues"),
    *("ReturnValues", "ReturnValuesOnConditionCheckFailure", "ReturnConsumedCapacity"),
    *("ReturnItemCollectionMetrics", "ConditionalOperator", *_CONDITIONS, *_UPDATES),
}
_ACTIONS = {"Put", "Delete", "Update", "ConditionCheck", "Get"}


class Change(NamedTuple):
    """A put or a delete whose values are yet to be checked. A delete has no `new`."""

    keys: Item
    new: Item | None = None
    old: Item | None = None
    metadata: Any = None


class Request(NamedTuple):
    """One request for one item. Its `action` is `None` if it does not say."""

    action: str | None
    fields: dict[str, Any]

    @property
    def table(self) -> str | None:
        name = self.fields.get("TableName")
        return None if name is None else str(name).rpartition("/")[2]

    @property
    def content(self) -> Any:
        return self.fields.get("Item", self.fields.get("Key"))


def request_in(document: Any) -> Request | None:
    if not isinstance(document, dict):
        return None
    if len(document) == 1:
        ((name, inner),) = document.items()
        match name, inner:
            case "PutRequest", {"Item": dict()}:
                return Request("Put", inner)
            case "DeleteRequest", {"Key": dict()}:
                return Request("Delete", {"Key": inner["Key"]})
        return Request(name, inner) if name in _ACTIONS and _is_request(inner) else None
    if not _is_request(document):
        return None
    if document.keys() & _UPDATES:
        return Request("Update", document)
    return Request("Put" if "Item" in document else None, document)


def _is_request(fields: Any) -> bool:
    return (
        isinstance(fields, dict)
        and isinstance(fields.get("TableName"), str)
        and isinstance(fields.get("Item", fields.get("Key")), dict)
        and fields.keys() <= _REQUEST_FIELDS
    )


def unwrapped(document: Any) -> Any:
    """Return the item or the `Change` inside a wrapper. Reject a request that cannot be loaded."""
    if not isinstance(document, dict):
        return document
    item = document.get("Item")
    if isinstance(item, dict) and (
        not looks_typed(document)
        if len(document) == 1
        else document.keys() <= {"Item", *ANSWER_FIELDS} and looks_typed(item)
    ):
        return item
    if request := request_in(document):
        return _applied(request)
    keys, new, old = document.get("Keys"), document.get("NewImage"), document.get("OldImage")
    is_change = isinstance(keys, dict) and looks_typed(keys) and document.keys() <= _CHANGE_FIELDS
    if is_change and isinstance(new, dict | None) and isinstance(old, dict | None):
        return Change(document["Keys"], new, old, document.get("Metadata"))
    return document


def _applied(request: Request) -> Any:
    if request.action is None:
        raise BadRecordError(
            "it could be a request of get-item or of delete-item; to delete the item, wrap it as "
            '{"Delete": …}'
        )
    if request.action not in ("Put", "Delete"):
        raise BadRecordError(
            f"its action is {request.action}, and only a put or a delete can be loaded"
        )
    if conditions := request.fields.keys() & _CONDITIONS:
        raise BadRecordError(
            f"its {min(conditions)} cannot be checked; without that it would be applied in any case"
        )
    needed = "Item" if request.action == "Put" else "Key"
    if needed not in request.fields:
        raise BadRecordError(f"its {request.action} has no {needed}")
    return request.fields["Item"] if needed == "Item" else Change(request.fields["Key"])
