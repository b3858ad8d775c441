"""A table's TTL attribute, which DynamoDB heeds only if it is a number."""

import shlex
from collections.abc import Mapping
from typing import Any

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model.casts import cast_to, null_advice
from dynaferry.model.dates import unit_of_time
from dynaferry.model.values import Value

# The refusals that another try would not change: no permission, or an emulator without TTL.
TTL_UNAVAILABLE = (
    "AccessDeniedException",
    "AccessDenied",
    "UnknownOperationException",
    "ValidationException",
)


def time_to_live_in(reply: Mapping[str, Any]) -> str | None:
    """Return the TTL attribute from an answer to `DescribeTimeToLive`, if TTL is on."""
    described = reply.get("TimeToLiveDescription", {})
    on = described.get("TimeToLiveStatus") in ("ENABLED", "ENABLING")
    return described["AttributeName"] if on else None


def as_expiry(name: str, value: Value, decimal_comma: bool = False) -> Value:
    """Return text as a number. Any other value, and an empty text, stays as it is."""
    if not value.get("S"):
        return value
    try:
        return cast_to("N", decimal_comma)(value)
    except BadRecordError as error:
        advice = "" if null_advice(value["S"]) else "; convert a date with --type COLUMN:epoch"
        raise BadRecordError(f"{quoted(name)} gives the table's TTL, and {error}{advice}") from None


def check_seconds(name: str, value: Value, column: str) -> None:
    """Reject a TTL in a finer unit than seconds. `column` is what `--type` calls it."""
    if unit := unit_of_time(value["N"]) if "N" in value else None:
        advice = "divide it in a --transform"
        if unit == "milliseconds":
            advice = f"convert it with --type {shlex.quote(f'{column}:epoch-ms')}"
        raise BadRecordError(
            f"{quoted(name)} is the table's TTL, and in {unit} it never expires; {advice}"
        )
