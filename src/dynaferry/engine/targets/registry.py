"""The registry of targets. A new kind of target needs its own module and one line here."""

from dataclasses import replace
from pathlib import Path

from dynaferry.base.catalog import load
from dynaferry.base.errors import DynaferryError
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.contract import Target
from dynaferry.spec.addresses import ICEBERG, Address

# Each key is the kind of an `Address`, such as "https://" for a URL, except that `_kind_of`
# splits paths into files and folders. The classes are named by strings so that a job imports only
# its own.
TARGETS = {
    "table": "engine.targets.table:TableTarget",
    "database": "engine.targets.database:DatabaseTarget",
    ICEBERG: "engine.targets.iceberg:IcebergTarget",
    "file": "engine.targets.file:FileTarget",
    "pipe": "engine.targets.pipe:PipeTarget",
    "backup": "engine.targets.backup:BackupTarget",
    "parquet folder": "engine.targets.parquet_folder:ParquetFolderTarget",
}


async def find_target(address: Address, job: JobContext) -> Target:
    """Return the target that the address names. This changes nothing."""
    if not address.given:
        raise DynaferryError("The target is empty. If it comes from a variable, set that.")
    if address.kind == "local" and not address.is_folder and Path(address.given).is_dir():
        address = replace(address, given=address.given + "/")
    kind = _kind_of(address, job.spec.format.to_format)
    if kind not in TARGETS:
        raise DynaferryError(f"{address} cannot be a target. Targets are: {', '.join(TARGETS)}.")
    target: Target = await load(TARGETS[kind]).find(address, job)
    return target


def _kind_of(address: Address, format: str | None) -> str:
    if address.is_folder:
        return "parquet folder" if format == "parquet" else "backup"
    return "file" if address.kind in ("local", "s3") else address.kind
