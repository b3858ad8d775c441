"""A table's stream settings: reading them, and switching the stream on and off."""

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.reporting import Reporter

BOTH_IMAGES = "NEW_AND_OLD_IMAGES"


def view_type(table: Table) -> str | None:
    """Return the stream's view type, or `None` if the stream is off.

    `LatestStreamArn` cannot show that, because it remains after a stream is switched off.
    """
    specification = table.description.get("StreamSpecification") or {}
    return specification["StreamViewType"] if specification.get("StreamEnabled") else None


def stream_arn(table: Table) -> str | None:
    """Return the ARN of the table's stream, or `None` if the stream is off."""
    return view_type(table) and str(table.description["LatestStreamArn"])


async def ensure_stream(table: Table, reporter: Reporter) -> str:
    if view_type(table) is None:
        await _switch(table, {"StreamEnabled": True, "StreamViewType": BOTH_IMAGES})
        await table.wait_until(
            lambda now: (now.get("StreamSpecification") or {}).get("StreamEnabled", False)
        )
        reporter.note(f"Switched the stream of {table} on. It stays on.")
    return str(table.description["LatestStreamArn"])


async def switch_stream_off(table: Table) -> None:
    await _switch(table, {"StreamEnabled": False})


async def _switch(table: Table, specification: dict[str, object]) -> None:
    """Change the stream's setting. If this raises `AwsError`, the stream is as it was."""
    for is_last_try in (False, True):
        try:
            await table.call("UpdateTable", StreamSpecification=specification)
        except AwsError as error:
            if error.denied:
                raise
            # The table may be busy with another change, or with a try whose reply was lost.
            await table.wait_until()
            if bool(view_type(table)) == specification["StreamEnabled"]:
                return
            if is_last_try:
                raise
        else:
            return
