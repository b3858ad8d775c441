"""Listing the exports that DynamoDB remembers."""

from dynaferry.base.errors import before_writing
from dynaferry.base.forks import library_call
from dynaferry.base.options import Connection
from dynaferry.commands.export_import import export_requests
from dynaferry.commands.export_import.exports import export_status
from dynaferry.model.results import ExportStatus
from dynaferry.runtime.runtime import Runtime, with_runtime
from dynaferry.spec.addresses import (
    table_address,
)


@library_call()
def list_exports(table: str, *, connection: Connection = Connection()) -> list[ExportStatus]:
    """Return the exports of `table` that DynamoDB still has a record of, oldest first."""

    async def main(runtime: Runtime) -> list[ExportStatus]:
        opened = await runtime.table(table_address(table, connection))
        found = await export_requests.list_exports(opened)
        found.sort(key=lambda description: description.get("StartTime", 0))
        return list(map(export_status, found))

    with before_writing(writes=False):
        return with_runtime(main)
