"""Refusing a word that names both a local path and a table, as either could be meant."""

from pathlib import Path

from dynaferry.aws.tables import describe_without_ttl, table_names
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec


async def refuse_ambiguous_names(spec: JobSpec, runtime: Runtime) -> None:
    """Refuse a source or a target that is the name of both a local path and a table."""
    source, target = spec.source_address, spec.target_address
    # From its second run on, `copy orders orders/` would back up its own backup. This check holds
    # even if DynamoDB cannot be asked.
    is_bare_path = spec.command == "copy" and spec.may_be_table_or_path("source", source.given)
    if is_bare_path and Path(source.given).resolve() == Path(str(target.given)).resolve():
        raise DynaferryError(
            f"The source {quoted(source)} is the target folder, and may also name a table. Write "
            f"ddb://{source} for the table, or ./{source} for the path.",
            code="usage",
        )
    for side, address in (("source", source), ("target", target)):
        if spec.may_be_table_or_path(side, address.given) and await _is_table(address, runtime):
            raise DynaferryError(
                f"The {side} {quoted(address)} names a table, and also a file or folder here. "
                f"Write ddb://{address} for the table, or ./{address} for the path.",
                code="usage",
            )


async def _is_table(address: Address, runtime: Runtime) -> bool:
    try:
        client = await runtime.client(address.table_pattern())
        if address.has_wildcard:
            return bool(await table_names(client, address.reference))
        return bool(await describe_without_ttl(client, address.reference))
    except DynaferryError:
        # A job between files needs no access to DynamoDB.
        return False
