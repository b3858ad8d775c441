"""The kinds of target. Adding one takes its module and a line here."""

from dataclasses import replace
from pathlib import Path

from dynaferry.base.catalog import load
from dynaferry.base.errors import DynaferryError
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.contract import Target
from dynaferry.spec.addresses import Address

# A kind is that of an `Address`, such as "https://" for a URL, except that `_kind_of` tells paths
# apart. Classes are named and not imported, so that a job loads only its own.
TARGETS = {
    "table": "engine.targets.table:TableTarget",
    "file": "engine.targets.file:FileTarget",
    "pipe": "engine.targets.pipe:PipeTarget",
    "backup": "engine.targets.backup:BackupTarget",
    "parquet folder": "engine.targets.parquet_folder:ParquetFolderTarget",
}


async def find_target(address: Address, job: JobContext) -> Target:
    """Return the target that the address names. This changes nothing."""
    if address.kind == "local" and not address.is_folder and Path(address.given).is_dir():
        address = replace(address, given=address.given + "/")
    kind = _kind_of(address, job.spec.format.to_format)
    if kind not in TARGETS:
        raise DynaferryError(f"{address} cannot be a target. Targets are tables, files and S3.")
    target: Target = await load(TARGETS[kind]).find(address, job)
    return target


def _kind_of(address: Address, format: str | None) -> str:
    if address.is_folder:
        return "parquet folder" if format == "parquet" else "backup"
    return "file" if address.kind in ("local", "s3") else address.kind
