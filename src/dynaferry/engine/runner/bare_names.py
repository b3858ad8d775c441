"""Refusing a word that names both a local path and a table, as either could be meant."""

from dynaferry.aws.tables import describe_without_ttl, table_names
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec


async def refuse_ambiguous_names(spec: JobSpec, runtime: Runtime) -> None:
    """Otherwise `copy orders orders/` would, from its second run on, back up its own backup."""
    for side, address in (("source", spec.source_address), ("target", spec.target_address)):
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
