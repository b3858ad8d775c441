"""Checking every table's job before any of them writes."""

import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import SilentReporter
from dynaferry.commands.copy.steps import Copy
from dynaferry.commands.multi_table.pairs import Member
from dynaferry.engine.checks.names import lacking_paths
from dynaferry.engine.runner.copy_names import dated
from dynaferry.engine.runner.migrations_on_record import refuse_against_migrations
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.job import JobSpec
from dynaferry.spec.paths import overlap

_FAULTS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class TableCheck:
    """The result of checking one table's job. That job is planned again when its turn comes."""

    source_id: str | None
    target_id: str | None
    creates: bool
    items: float | None
    # This is set if the sample held every record.
    tiny: bool
    surveyed: bool
    parts: int
    # This is what `lacking_paths` returned.
    lacking: dict[str, bool]


def steps_of(spec: JobSpec) -> type[Steps[Any]]:
    """Return the steps of one table's job."""
    if spec.command != "verify":
        return Copy
    from dynaferry.commands.verify.steps import Verify

    return Verify


async def check(spec: JobSpec, runtime: Runtime) -> TableCheck:
    async with AsyncExitStack() as resources:
        steps = steps_of(spec)(spec, runtime, SilentReporter(), resources)
        await steps.plan()
        refuse_against_migrations(steps)
        await steps.check()
        info, target = steps.source.info, steps.target_table
        tiny = info.evidence.fully_sampled
        return TableCheck(
            source_id=info.table.id if info.table else None,
            target_id=target.id if target else None,
            creates=target is None and spec.target_address.is_table,
            items=sum(one.count for one in info.evidence.samples) if tiny else info.estimated_items,
            tiny=tiny,
            surveyed=info.evidence.surveyed,
            parts=min(info.parts.at_once, max(map(len, info.parts.stages))),
            lacking=lacking_paths(info, spec.shape),
        )


def refuse_faults(lines: list[str], faulty: int, total: int) -> None:
    if lines:
        more = " The others have other faults." if len(lines) > _FAULTS_SHOWN else ""
        shown = " ".join(lines[:_FAULTS_SHOWN])
        raise DynaferryError(f"{faulty:,} of {total:,} tables cannot be done. {shown}{more}")


def refuse_targets_that_are_sources(checked: dict[str, TableCheck]) -> None:
    sources = {one.source_id: name for name, one in checked.items() if one.source_id}
    for name, one in checked.items():
        if one.target_id in sources:
            raise DynaferryError(
                f"The target for {name} is {sources[one.target_id]}, which is also a source of "
                "this job. Choose patterns that do not overlap, or if the targets are elsewhere, "
                "give --to-profile or --to-region."
            )


def refuse_shared_files(target: Address, members: list[Member]) -> None:
    """Refuse file names that differ only in case, which most laptops take for one file."""
    if target.kind != "local" or not target.has_wildcard:
        return
    spellings: dict[str, str] = {}
    for member in members:
        if (other := spellings.setdefault(member.stem.casefold(), member.name)) != member.name:
            raise DynaferryError(
                f"The files for {other} and {member.name} would differ only in case. Give each of "
                "those a job of its own."
            )


def refuse_writing_among_sources(spec: JobSpec, glob: str, runtime: Runtime) -> None:
    writes_files = spec.command == "copy" and spec.target_address.is_path
    written = {
        "The target": dated(spec.target_address, time.time()) if writes_files else None,
        "--rejects": spec.job.rejects,
        "--undo-log": spec.job.undo_log,
        "--diff": spec.check.diff,
    }
    for what, path in written.items():
        if path is None:
            continue
        if overlap(glob, runtime.store(path, spec.target_connection).absolute(path)):
            raise DynaferryError(
                f"{what} {path} could name a file that is also a source of this job. Write to "
                "another folder."
            )
