"""The tables that only the target of a comparison has."""

import asyncio

from dynaferry.aws.tables import table_names
from dynaferry.base.options import Read
from dynaferry.commands.multi_table.pairs import Sources, backups_under
from dynaferry.connectors.files.listing import list_files
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import JobSpec


async def extra_tables(spec: JobSpec, sources: Sources, runtime: Runtime) -> list[str]:
    """List the target's tables that match the job's patterns but have no source."""
    target, members = spec.target_address, sources.members
    pattern = spec.source_address.reference if sources.kind == "tables" else spec.read.table
    if target.is_table and not target.reference.startswith("arn:"):
        # If some of a folder's tables are chosen by name, the target's other tables do not matter.
        if sources.kind == "backups" and pattern and pattern.count("*") != 1:
            return []
        address = target.table_pattern()
        names = await table_names(await runtime.client(address), address.reference)
        paired = {target.reference.replace("*", member.stem) for member in members}
        # The target's pattern may also match source tables, as 'users*' matches 'users-copy'.
        paired |= {member.name for member in members if sources.kind == "tables"}
        return [name for name in names if name not in paired]
    if target.has_wildcard or target.is_table:
        return []
    store = runtime.store(spec.target, target.connection)
    read = Read(table=(pattern or "*").rpartition("/")[2], at=spec.read.at)
    found = await asyncio.to_thread(
        lambda: backups_under(store, list_files(store, spec.target), read)
    )
    ours = {member.name for member in members}
    return [one.name for one in (found.members if found else ()) if one.name not in ours]
