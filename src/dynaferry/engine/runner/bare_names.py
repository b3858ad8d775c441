"""Refusing a word that names a local path and may also name a table, as either could be meant."""

from dataclasses import replace
from pathlib import Path

from dynaferry.aws.tables import MissingTableError, describe_without_ttl, table_names
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import Address
from dynaferry.spec.job import JobSpec

# The user can settle the name at once, so an outage is not worth waiting out.
_TIMEOUT_SECONDS, _RETRY_SECONDS = 5.0, 1.0


async def refuse_ambiguous_names(spec: JobSpec, runtime: Runtime) -> None:
    """Refuse a source or a target that is a local path, unless no table can have been meant."""
    source, target = spec.source_address, spec.target_address
    # On a machine that has lost its credentials, the check below would let a nightly
    # `copy orders orders/` back up its own backup.
    is_bare_path = spec.command == "copy" and spec.may_be_table_or_path("source", source.given)
    if is_bare_path and Path(source.given).resolve() == Path(str(target.given)).resolve():
        raise DynaferryError(
            f"The source {quoted(source)} is the target folder, and may also name a table. "
            f"{_advice(source)}",
            code="usage",
        )
    for side, address in (("source", source), ("target", target)):
        if not spec.may_be_table_or_path(side, address.given):
            continue
        try:
            is_table = await _is_table(address, runtime)
        except DynaferryError as error:
            raise DynaferryError(
                f"The {side} {quoted(address)} is a file or folder here, and may also name a "
                f"table. {_advice(address)} DynamoDB could not be asked: {error}"
            ) from error
        if is_table:
            raise DynaferryError(
                f"The {side} {quoted(address)} names a table, and also a file or folder here. "
                f"{_advice(address)}",
                code="usage",
            )


def _advice(address: Address) -> str:
    return f"Write ddb://{address} for the table, or ./{address} for the path."


async def _is_table(address: Address, runtime: Runtime) -> bool:
    """Return whether a table has the name or matches it. Raise if DynamoDB cannot be asked."""
    # The import is here so that a job between local files need not load botocore.
    from botocore.exceptions import NoCredentialsError, NoRegionError

    table = address.table_pattern()
    connection = replace(
        table.connection,
        timeout=min(table.connection.timeout, _TIMEOUT_SECONDS),
        retry_for=min(table.connection.retry_for, _RETRY_SECONDS),
    )
    try:
        client = await runtime.client(replace(table, connection=connection))
        if address.has_wildcard:
            return bool(await table_names(client, address.reference))
        return bool(await describe_without_ttl(client, address.reference))
    except MissingTableError:
        return False
    except DynaferryError as error:
        # A job between files must work on a machine that is not set up for AWS.
        if isinstance(error.__cause__, NoCredentialsError | NoRegionError):
            return False
        raise
