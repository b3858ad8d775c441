"""The layout of DynamoDB's Export to S3, which is also the layout of our backups."""

import base64
import hashlib
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from dynaferry.aws.definitions import Definition
from dynaferry.base.errors import DynaferryError

ROOT = "AWSDynamoDB"
SUMMARY = "manifest-summary.json"
FILES = "manifest-files.json"
STARTED = "_started"
# This file is only in dynaferry's backups, and in the filtered exports that it starts.
DEFINITION = "table-definition.json"
# This file marks a backup that `--keep` has begun to remove.
REMOVED = "_removed"
VERSION = 2


class Summary(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True):
    """The content of `manifest-summary.json`."""

    version: str = ""
    export_arn: str = ""
    start_time: datetime | None = None
    end_time: datetime | None = None
    table_arn: str = ""
    table_id: str = ""
    export_time: datetime | None = None
    export_from_time: datetime | None = None
    export_to_time: datetime | None = None
    s3_bucket: str | None = None
    s3_prefix: str | None = None
    manifest_files_s3_key: str = ""
    billed_size_bytes: int | None = None
    item_count: int
    output_format: str
    export_type: str = "FULL_EXPORT"
    output_view: str | None = None

    @property
    def incremental(self) -> bool:
        return self.export_type == "INCREMENTAL_EXPORT"

    @property
    def begins(self) -> datetime:
        return self.export_from_time or self.reaches

    @property
    def reaches(self) -> datetime:
        """The point in time at which the export shows the table."""
        moment = self.export_to_time if self.incremental else self.export_time
        return moment or self.start_time or datetime.min.replace(tzinfo=UTC)


class DataFile(msgspec.Struct, rename="camel", kw_only=True):
    """One line of `manifest-files.json`."""

    item_count: int
    md5_checksum: str
    etag: str = ""
    data_file_s3_key: str


class Scope(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """How a backup or an export differs from its source. It names options, never their values."""

    # These say why it lacks items, why its items lack attributes, and how else they were changed.
    partial: tuple[str, ...] = ()
    projected: tuple[str, ...] = ()
    shaped: tuple[str, ...] = ()
    # This is set if its items hold only part of some map.
    cut_maps: bool = False
    # This is a digest of an export's expressions. Exports form a chain only if they share it.
    expressions: str | None = None

    @property
    def whole(self) -> bool:
        return not (self.partial or self.projected or self.shaped)

    @property
    def state(self) -> Literal["whole", "shaped", "partial"]:
        return "whole" if self.whole else "partial" if self.partial else "shaped"

    def __str__(self) -> str:
        return ", ".join((*self.partial, *self.projected, *self.shaped))


class Details(msgspec.Struct, kw_only=True):
    """The content of `table-definition.json`. Version 1 has only the definition."""

    version: int = VERSION
    # This is a digest of where the items came from.
    source: str | None = None
    scope: Scope = Scope()
    definition: Definition | None = None
    # The ARN is recorded even if shaping has left no definition.
    table_arn: str | None = None
    # This is a digest of the options that chose or shaped the items, if any did.
    options: str | None = None


def checksum(digest: bytes) -> str:
    return base64.b64encode(digest).decode()


def new_md5(data: bytes = b"") -> Any:
    return hashlib.md5(data, usedforsecurity=False)


def encode_details(details: Details) -> bytes:
    return msgspec.json.format(msgspec.json.encode(details))


def decode_details(content: bytes, path: str) -> Details:
    if msgspec.json.decode(content)["version"] > VERSION:
        raise DynaferryError(f"{path} was written by a newer dynaferry. Upgrade to read it.")
    return msgspec.json.decode(content, type=Details)
