"""The items that Data Pipeline and EMR export, with their types spelled as in the Java SDK."""

import json
from typing import Any

from dynaferry.model.values import TAGS

_TAGS = {tag.lower(): tag for tag in TAGS} | {"nullvalue": "NULL"}
_AFTER_NAME, _AFTER_VALUE = b"\x03", b"\x02"


def as_json(line: bytes) -> bytes:
    """Make JSON of a line that Hive or an early Data Pipeline divided with control characters."""
    pairs = [pair.split(_AFTER_NAME) for pair in line.split(_AFTER_VALUE) if pair]
    if any(len(pair) != 2 for pair in pairs):
        return line
    members = (b"%b:%b" % (json.dumps(name.decode()).encode(), value) for name, value in pairs)
    return b"{%b}" % b",".join(members)


def retagged(item: Any) -> Any:
    """Respell the item's tags as DynamoDB JSON has them. What is malformed stays as it is."""
    if not isinstance(item, dict):
        return item
    return {name: _value(value) for name, value in item.items()}


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    tags = {_TAGS.get(spelling.lower(), spelling): content for spelling, content in value.items()}
    if isinstance(tags.get("L"), list):
        tags["L"] = list(map(_value, tags["L"]))
    if "M" in tags:
        tags["M"] = retagged(tags["M"])
    return tags if len(tags) == len(value) else value
