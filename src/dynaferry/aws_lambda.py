"""The stream follower as a Lambda function.

It needs only `dynaferry.model` and the boto3 that Lambda provides. The variable `TARGET_TABLE` must
be set, and docs/reference/lambda.md describes the others in `_SETTINGS`.
"""

import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import Shape
from dynaferry.model.changes import same_item
from dynaferry.model.descriptions import usable
from dynaferry.model.endpoints import endpoint_for
from dynaferry.model.expiry import TTL_UNAVAILABLE, time_to_live_in
from dynaferry.model.keys import Key, KeySchema
from dynaferry.model.limits import check_size
from dynaferry.model.marks import without_marks
from dynaferry.model.refusals import (
    batch_probe,
    denies_only_the_probe,
    may_blame_the_item,
    unused_key,
)
from dynaferry.model.shaper import Shaper, checked
from dynaferry.model.values import Item, Value, from_base64, to_base64

_SETTINGS = (
    "TARGET_TABLE",
    "TARGET_REGION",
    "TARGET_ROLE_ARN",
    "TARGET_ENDPOINT_URL",
    "SHAPE",
    "MARK_ATTRIBUTE",
    "NOT_BEFORE",
)
_BATCH = 25
_RESENDS = 8
_PAUSE_SECONDS = 10
# This leaves enough time for one more try, with boto3's own retries.
_LAST_TRY_SECONDS = 30

log = logging.getLogger("dynaferry")
log.setLevel(logging.INFO)

Record = dict[str, Any]
Writes = dict[Key, dict[str, Any]]


class _UnprocessedError(Exception):
    """The table lacks the capacity for the writes."""


class _RefusedItemError(Exception):
    """DynamoDB refused an item. Only the code is kept, as the message may quote the item."""


# These errors are caused by a record.
_FAILURES = (BadRecordError, ParamValidationError, _RefusedItemError)


def handler(event: dict[str, Any], context: Any = None) -> dict[str, Any]:
    """Apply the records in order. Lambda sends again from the first one that failed."""
    records: list[Record] = event.get("Records", [event])
    applied = 0
    while applied < len(records):
        count = _apply_when_possible(records[applied : applied + _BATCH], context)
        if not count:
            break
        applied += count
    log.info("applied %d of %d records", applied, len(records))
    failed = [
        record["dynamodb"].get("SequenceNumber", "") for record in records[applied : applied + 1]
    ]
    return {"batchItemFailures": [{"itemIdentifier": sequence} for sequence in failed]}


def _apply_when_possible(records: list[Record], context: Any) -> int:
    """Apply a group of records, and retry after errors that no record has caused.

    Returning early would use up one of the tries after which Lambda drops a batch.
    """
    settings = tuple(os.environ.get(name) for name in _SETTINGS)
    while True:
        try:
            # An assumed role lasts an hour, so a new client is made every 15 minutes.
            return _applier(settings, int(time.time() // 900)).apply_group(records)
        except (BotoCoreError, ClientError, _UnprocessedError) as error:
            left = context.get_remaining_time_in_millis() / 1000 if context else 0
            if left < _PAUSE_SECONDS + _LAST_TRY_SECONDS:
                raise
            log.error("waiting, as no record is at fault: %s", error)
            time.sleep(_PAUSE_SECONDS)


class _Applier:
    def __init__(self, settings: dict[str, str]) -> None:
        if "TARGET_TABLE" not in settings:
            raise RuntimeError(
                "Set the environment variable TARGET_TABLE to the table to write to."
            )
        self._table, self._mark = settings["TARGET_TABLE"], settings.get("MARK_ATTRIBUTE")
        self._not_before = float(settings.get("NOT_BEFORE", 0))
        reach: dict[str, Any] = {
            "region_name": settings.get("TARGET_REGION"),
            "endpoint_url": settings.get("TARGET_ENDPOINT_URL"),
        }
        if role := settings.get("TARGET_ROLE_ARN"):
            sts = reach | {"endpoint_url": endpoint_for("sts", reach["endpoint_url"])}
            keys = boto3.client("sts", **sts).assume_role(
                RoleArn=role, RoleSessionName="dynaferry"
            )["Credentials"]
            reach |= {
                "aws_access_key_id": keys["AccessKeyId"],
                "aws_secret_access_key": keys["SecretAccessKey"],
                "aws_session_token": keys["SessionToken"],
            }
        self._client = boto3.client("dynamodb", **reach)
        self._source: Any = None
        described = self._client.describe_table(TableName=self._table)["Table"]
        self._keys = KeySchema.of(usable(described))
        shape = Shape(**json.loads(settings.get("SHAPE", "{}")))
        # Of a stream's items, only what `--set` makes takes its type from the table.
        if shape.set:
            self._keys = replace(self._keys, time_to_live=self._time_to_live())
        self._shaper = Shaper(shape, self._keys)

    def _time_to_live(self) -> str | None:
        try:
            return time_to_live_in(self._client.describe_time_to_live(TableName=self._table))
        except ClientError as error:
            if error.response["Error"].get("Code") not in TTL_UNAVAILABLE:
                raise
            return None

    def apply_group(self, records: list[Record]) -> int:
        """Apply the first records whose keys differ, together. Returns how many were applied."""
        group: list[Writes] = []
        together: Writes = {}
        for record in records:
            try:
                writes = self._writes(record)
            except _FAILURES as error:
                if not group:
                    _log_failure(record, error)
                break
            if together.keys() & writes.keys():
                break
            group.append(writes)
            together |= writes
        try:
            self._send(together)
        except _FAILURES:
            # Sending the records one at a time shows which is the first to fail.
            for count, (record, writes) in enumerate(zip(records, group, strict=False)):
                try:
                    self._send(writes)
                except _FAILURES as error:
                    _log_failure(record, error)
                    return count
        return len(group)

    def _writes(self, record: Record) -> Writes:
        change = record["dynamodb"]
        if change.get("ApproximateCreationDateTime", self._not_before) < self._not_before:
            return {}
        new, old = change.get("NewImage"), change.get("OldImage")
        # The item was copied when it was marked, and the application may have changed the copy.
        if new and old and self._only_removes_marks(old, new):
            return {}
        if record["eventName"] == "REMOVE":
            new = None
        elif new is None:
            new = self._read_again(record)
        if record["eventName"] == "INSERT":
            old = {}
        new, old = (image and without_marks(image, self._mark) for image in (new, old))
        puts, deleted = self._shaper.follow_change(change["Keys"], new, old)
        writes: Writes = {
            key: {"DeleteRequest": {"Key": _binary(self._keys.key_item(key), from_base64)}}
            for key in deleted
        }
        for item in puts:
            key = checked(item, self._keys)
            check_size(item)
            writes[key] = {"PutRequest": {"Item": _binary(item, from_base64)}}
        return writes

    def _only_removes_marks(self, old: Item, new: Item) -> bool:
        removed = old.keys() - new.keys()
        if not removed or removed & without_marks(old, self._mark).keys():
            return False
        return same_item({name: old[name] for name in old.keys() - removed}, new)

    def _read_again(self, record: Record) -> Item | None:
        self._source = self._source or boto3.client("dynamodb")
        table = record["eventSourceARN"].split("/")[1]
        key = _binary(record["dynamodb"]["Keys"], from_base64)
        item = self._source.get_item(TableName=table, Key=key, ConsistentRead=True).get("Item")
        return _binary(item, to_base64) if item else None

    def _send(self, writes: Writes) -> None:
        entries = list(writes.values())
        for start in range(0, len(entries), _BATCH):
            left = {self._table: entries[start : start + _BATCH]}
            for attempt in range(_RESENDS):
                left = self._write_batch(left)
                if not left:
                    break
                time.sleep(0.02 * 2**attempt)
            else:
                raise _UnprocessedError(f"{self._table} keeps leaving writes unprocessed")

    def _write_batch(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Send a batch, and return its unprocessed writes. No item causes a `ClientError` here."""
        try:
            return self._client.batch_write_item(RequestItems=entries).get("UnprocessedItems") or {}
        except ClientError as error:
            code, message = _code_and_message(error)
            if not may_blame_the_item(code, message):
                raise
        self._probe()
        raise _RefusedItemError(code)

    def _probe(self) -> None:
        key = _binary(unused_key(self._keys), from_base64)
        try:
            self._client.batch_write_item(**batch_probe(self._table, key))
        except ClientError as error:
            if not denies_only_the_probe(*_code_and_message(error)):
                raise


def _code_and_message(error: ClientError) -> tuple[str, str]:
    details = error.response["Error"]
    return details.get("Code", ""), details.get("Message", "")


@lru_cache(maxsize=1)
def _applier(values: tuple[str | None, ...], period: int) -> _Applier:
    return _Applier({name: value for name, value in zip(_SETTINGS, values, strict=True) if value})


def _log_failure(record: Record, error: Exception) -> None:
    # Only the kind of error is logged, because its message may quote the item.
    kind = error if isinstance(error, _RefusedItemError) else type(error).__name__
    log.error("stopped at the key %s: %s", json.dumps(record["dynamodb"]["Keys"]), kind)


def _binary(item: Item, convert: Callable[[Any], Any]) -> Item:
    """Convert an item's binary values, which are base64 text in events and bytes in boto3."""

    def converted(value: Value) -> Value:
        ((tag, content),) = value.items()
        match tag:
            case "B":
                return {tag: convert(content)}
            case "BS":
                return {tag: list(map(convert, content))}
            case "L":
                return {tag: list(map(converted, content))}
            case "M":
                return {tag: _binary(content, convert)}
        return value

    return {name: converted(value) for name, value in item.items()}
