"""The `ls` call, which lists tables, or the backups and exports under a folder."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dynaferry.api.passwords import redacted
from dynaferry.aws.client import DynamoDB
from dynaferry.aws.errors import AwsError
from dynaferry.aws.storage.base import Store, for_each
from dynaferry.aws.tables import on_demand, table_names
from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError, before_writing
from dynaferry.base.options import Connection
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.continuous.finding import backups_in
from dynaferry.connectors.continuous.listing import rows_of
from dynaferry.connectors.exports.folders import Export, ExportFolders, moment
from dynaferry.connectors.files.listing import list_files
from dynaferry.model.keys import KeySchema
from dynaferry.model.results import ListedBackup, ListedTable
from dynaferry.runtime.runtime import Runtime, with_runtime
from dynaferry.spec.addresses import (
    Address,
)

_DESCRIBED_AT_ONCE = 32


@redacted
def ls(
    where: str | os.PathLike[str] = "*",
    *,
    connection: Connection = Connection(),
    reporter: Reporter = Reporter(),
) -> list[ListedTable] | list[ListedBackup]:
    """List the tables whose names match a pattern, or the backups and exports under a folder.

    `where` is a pattern such as `"orders-*"`, or a folder on this machine or on S3. By default,
    every table is listed. A table that you may not describe is listed with its `error`.
    """
    path = os.fspath(where)

    async def listed(runtime: Runtime) -> list[ListedTable] | list[ListedBackup]:
        if is_folder(where):
            return await asyncio.to_thread(_backups, runtime.store(path, connection), path)
        address = Address.parse(path, connection).table_pattern()
        return await _tables(await runtime.client(address), address.reference)

    with before_writing(writes=False):
        return with_runtime(listed, reporter)


def is_folder(where: str | os.PathLike[str]) -> bool:
    if not isinstance(where, str):
        return True
    return not Address.parse(where).is_table and ("/" in where or Path(where).is_dir())


async def _tables(client: DynamoDB, pattern: str) -> list[ListedTable]:
    names, found = iter(await table_names(client, pattern)), list[ListedTable]()

    async def keep_describing() -> None:
        for name in names:
            try:
                found.append(await _table(client, name))
            except AwsError as error:
                if error.denied:
                    found.append(ListedTable(name=name, error=str(error)))
                elif error.code != "ResourceNotFoundException":
                    raise

    await all_of(*(keep_describing() for _ in range(_DESCRIBED_AT_ONCE)))
    return sorted(found, key=lambda table: table.name)


async def _table(client: DynamoDB, name: str) -> ListedTable:
    table = (await client.call("DescribeTable", f"ddb://{name}", {"TableName": name}))["Table"]
    listed = ListedTable(name=name, status=table.get("TableStatus"))
    # A table that is being deleted no longer has a key schema.
    if "KeySchema" not in table:
        return listed
    key, *sort_key = (f"{key.name}:{key.type}" for key in KeySchema.of(table).primary)
    units = {} if on_demand(table) else table["ProvisionedThroughput"]
    return replace(
        listed,
        key=key,
        sort_key=next(iter(sort_key), None),
        indexes=[
            index["IndexName"]
            for kind in ("Global", "Local")
            for index in table.get(f"{kind}SecondaryIndexes", ())
        ],
        items=table.get("ItemCount"),
        bytes=table.get("TableSizeBytes"),
        billing="provisioned" if units else "on-demand",
        read_units=units.get("ReadCapacityUnits"),
        write_units=units.get("WriteCapacityUnits"),
    )


def _backups(store: Store, path: str) -> list[ListedBackup]:
    listing = list_files(store, path)
    if listing.kind == "file":
        raise DynaferryError(f"{path} is a file. Name a folder, or see `dynaferry inspect`.")
    continuous, others = backups_in(store, listing)
    folders = ExportFolders(store, others)
    exports, damaged = folders.read([])
    exports.sort(key=lambda export: (export.table, export.arn, export.summary.reaches))
    return [
        *(row for backup in continuous for row in rows_of(backup)),
        *map(_backup, exports, for_each(store, folders.damage, exports)),
        *(ListedBackup(folder=f"{f}/", state="damaged", reason=str(e)) for f, e in damaged.items()),
        *(
            ListedBackup(folder=f"{folder}/", state="unfinished", reason="It has no manifest.")
            for folder in folders.unfinished
        ),
    ]


def _backup(export: Export, damage: str | None) -> ListedBackup:
    summary, scope = export.summary, export.details.scope
    kind: Literal["backup", "export", "incremental export"] = "backup"
    if summary.export_arn or summary.incremental:
        kind = "incremental export" if summary.incremental else "export"
    return ListedBackup(
        folder=f"{export}/",
        kind=kind,
        table=export.table or None,
        table_arn=export.arn or None,
        time=moment(summary.reaches),
        since=moment(summary.begins) if summary.incremental else None,
        items=summary.item_count,
        state="damaged" if damage else scope.state,
        reason=damage or str(scope) or None,
    )
