"""The table or the file that `--like` names."""

import asyncio

from dynaferry.aws.definitions import Definition, definition_of, parse_definition
from dynaferry.aws.storage.base import Store
from dynaferry.aws.tables import MissingTableError
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Connection
from dynaferry.formats.reading import MAX_RECORD_BYTES
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)


async def like_definition(
    runtime: Runtime, like: str | None, connection: Connection
) -> Definition | None:
    if like is None:
        return None
    address = Address.parse(like, connection, bare_tables=True)
    if not address.is_table:
        # The AWS CLI takes the same file as file://PATH, so that spelling is accepted too.
        path = like.removeprefix("file://")
        content = await asyncio.to_thread(_read, runtime.store(path, connection), path)
        return parse_definition(content, path)
    try:
        table = await runtime.table(address.table())
    except MissingTableError as error:
        raise DynaferryError(f"--like: {error} For a file, write ./NAME.") from None
    return await definition_of(table)


def _read(store: Store, path: str) -> bytes:
    file = store.find(path)
    if file is None:
        raise DynaferryError(f"There is no file at {path}, which --like names. Check the path.")
    with store.open(file) as stream:
        return stream.read(MAX_RECORD_BYTES)
