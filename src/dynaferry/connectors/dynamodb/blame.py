"""Checking that a refusal is the item's fault, and not the table's, before the item is rejected."""

from dynaferry.aws.errors import AwsError, ThrottledError
from dynaferry.aws.tables import Table
from dynaferry.model.refusals import (
    batch_probe,
    conditional_probe,
    denies_only_the_probe,
    is_from_kms,
    may_blame_the_item,
    unused_key,
)


def may_be_the_items_fault(error: AwsError) -> bool:
    return may_blame_the_item(error.code, error.message)


async def raise_if_table_fault(table: Table, error: AwsError, kind: str = "Put") -> None:
    """Probe the table, and raise unless the write was refused for its own content.

    `kind` is the kind of a transaction's action, so that the probe needs no other permission.
    """
    refusal = _refusal_in(error)
    if refusal is None:
        return
    if not may_be_the_items_fault(refusal):
        raise refusal
    operation, key = error.action.partition(":")[2], unused_key(table.keys)
    if operation == "BatchWriteItem":
        probe = batch_probe(table.reference, key)
    elif operation == "TransactWriteItems":
        probe = {"TransactItems": [{kind: conditional_probe(table.reference, kind, key)}]}
    else:
        probe = conditional_probe(table.reference, operation.removesuffix("Item"), key)
    try:
        await table.client.call(operation, str(table), probe)
    except ThrottledError as answer:
        # The sink would take a `ThrottledError` to mean that none of the attempt's writes was
        # applied.
        raise AwsError(answer.action, answer.where, answer.code, answer.message) from None
    except AwsError as answer:
        if denies_only_the_probe(answer.code, answer.message):
            return
        if fault := _refusal_in(answer):
            if may_be_the_items_fault(fault):
                fault.advice = "The table refuses this whatever the item, so look at the table."
            raise fault from None


def _refusal_in(error: AwsError) -> AwsError | None:
    """Return what was wrong with the request, ignoring failed conditions and contention."""
    if error.code == "ConditionalCheckFailedException":
        return None
    if error.code != "TransactionCanceledException":
        return error
    messages = [
        reason.get("Message", "")
        for reason in error.body.get("CancellationReasons") or ()
        if reason.get("Code") == "ValidationError"
    ]
    if not messages:
        return None
    message = next(filter(is_from_kms, messages), messages[0])
    return AwsError(error.action, error.where, "ValidationException", message)
