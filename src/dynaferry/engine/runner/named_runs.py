"""`--job-id`: a run with a name happens once, however often its command is given."""

import glob
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dynaferry.aws.storage.local import LocalStore
from dynaferry.aws.tables import MissingTableError, describe_without_ttl
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import non_defaults
from dynaferry.base.redaction import without_password
from dynaferry.base.reporting import Reporter
from dynaferry.engine.runner.repeats import how_to_do_the_rejects
from dynaferry.engine.runner.sources import content_of
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Comparison, Cutover, ExportStatus, ImportSummary, Summary
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.addresses import (
    table_address,
)
from dynaferry.spec.identity import digest_of, mask_key_digest, portable_shape
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from dynaferry.state.finished import FinishedJob, finished_by_name, forget_finished
from dynaferry.state.jobs import JobState, recorded_jobs
from dynaferry.state.local_store import current_store
from dynaferry.state.records import NamedRun, UsedTable

_RESULT_TYPES: dict[str, Any] = {
    "verify": Comparison,
    "sync": Cutover,
    "export": list[ExportStatus],
    "import": ImportSummary,
}
# A record is kept for good, and so holds neither items nor the values that a job was to erase.
_NOT_RECORDED = ("first_differences", "first_values_not_found", "_values_found")


async def recorded_result(
    kind: type[Steps[Any]], spec: JobSpec, runtime: Runtime, reporter: Reporter
) -> Any:
    """Return the result of the run with this name, or `None` if there is still work to do.

    Call it before the plan, which may refuse a job just because that job has been done.
    """
    name = str(spec.run_name)
    unfinished = next((r.run for _, r in recorded_jobs() if r.unfinished_name == name), None)
    if unfinished:
        if difference := await _difference(kind, spec, unfinished, runtime):
            raise DynaferryError(
                f"--job-id {quoted(name)} belongs to an unfinished run with {difference}. Finish "
                "it with its own command and input. If that cannot be done, check what it has "
                f"written, and run `dynaferry jobs forget {shlex.quote(name)}`.",
                code="input_changed",
            )
        return None
    finished = finished_by_name(name)
    if finished is None or finished.run is None:
        return None
    advice = "For a new run, give another --job-id."
    if finished.signatures:
        advice = (
            f"{how_to_do_the_rejects(finished)}Another --job-id starts a new run, which would "
            "apply its updates on top of that one's."
        )
    if difference := await _difference(kind, spec, finished.run, runtime):
        raise DynaferryError(
            f"--job-id {quoted(name)} belongs to a finished run with {difference}. {advice}",
            code="already_ran",
        )
    result = msgspec.json.decode(
        finished.result, type=_RESULT_TYPES.get(spec.command, Summary) | None
    )
    ended = f"The job {quoted(name)} {'ended' if result is None else 'finished'} at "
    ended += shown_time(finished.ended)
    if spec.job.restart or result is None or not _answers(spec, result):
        raise DynaferryError(f"{ended}, and a name runs only once. {advice}", code="already_ran")
    if _lacks_its_output(spec):
        reporter.note(f"{ended}, but {spec.target} is not on this machine, so it runs again.")
        if not spec.job.dry_run:
            forget_finished(finished.id)
        return None
    reporter.note(f"{ended}, so nothing is written now. This is its result.")
    if isinstance(result, Summary):
        result.age, result.finished_at = None, shown_time(finished.ended)
    return result


def _lacks_its_output(spec: JobSpec) -> bool:
    """Return whether the job wrote local files that may have gone with another machine's disk."""
    writes_here = spec.command == "copy" and spec.target_address.kind == "local"
    if not (writes_here and current_store().portable):
        return False
    pattern = "*".join(map(glob.escape, re.split(r"\*|%.", spec.target)))
    found = (Path(path) for path in glob.iglob(pattern))  # noqa: PTH207
    return not any(path.is_file() or any(path.iterdir()) for path in found)


def continuing(spec: JobSpec) -> JobSpec:
    """Give the spec the `resume` or the `restart` that its name implies."""
    run = _run_of(spec)
    for job, record in () if spec.job.restart else recorded_jobs():
        earlier = record.run
        if earlier is None or job.temporary or record.migration.lineage:
            continue
        own = earlier.name == run.name
        if not own and (earlier.options, earlier.source) != (run.options, run.source):
            continue
        # A new name is a new run, so it takes nothing over from the run before.
        starts_over = not record.repeats_updates and not (own and record.resumable)
        if own or starts_over:
            return replace(spec, job=replace(spec.job, resume=not starts_over, restart=starts_over))
    return spec


async def named_run(steps: Steps[Any], state: JobState) -> NamedRun:
    """Describe this run for later ones. Call it with the locks of the job and of its name."""
    spec, run = steps.spec, _run_of(steps.spec)
    if state.record.unfinished_name != run.name and (
        finished_by_name(run.name)
        or any(record.unfinished_name == run.name for _, record in recorded_jobs())
    ):
        raise DynaferryError(
            f"Another run has just used --job-id {quoted(run.name)}. Run this again for its "
            "result.",
            code="already_running",
        )
    source = getattr(steps, "source", None)
    if spec.has_many_tables:
        run.content = await steps.content_now(spec, steps.runtime, [])
    # An incremental load goes on to other files by design.
    elif source and not spec.diff_file and (content := await content_of(source)):
        run.content = content.whole
    # An undo log names its own table.
    run.tables = [] if spec.command == "undo" else used_tables(steps)
    return run


def used_tables(steps: Steps[Any]) -> list[UsedTable]:
    uses = steps.capacity()
    written = [table.id for table, kind in uses if kind == "Write"]
    return [
        UsedTable(
            is_target=kind == "Write",
            reference=table.reference,
            region=table.client.region,
            id=table.id,
            keys=table.keys.names,
        )
        for table, kind in uses
        if kind == "Write" or table.id not in written
    ]


def with_result(job: FinishedJob, result: Any) -> FinishedJob:
    """Add the result to the record, without the items that it shows."""

    def without_items(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: without_items(v) for k, v in value.items() if k not in _NOT_RECORDED}
        return list(map(without_items, value)) if isinstance(value, list) else value

    job.result = msgspec.Raw(msgspec.json.encode(without_items(msgspec.to_builtins(result))))
    return job


def _run_of(spec: JobSpec) -> NamedRun:
    settings, _, code = portable_shape(spec.shape)
    write, target = spec.write, without_password(spec.target)
    # The command that ends a migration need not repeat how its backfill was read.
    via_export = None if spec.command == "sync" else spec.read.via_export
    if spec.command in ("copy", "run") and spec.target_address.kind == "local":
        target = LocalStore().absolute(target)
    groups = [
        replace(spec.format, overwrite=False, keep=None),
        replace(spec.read, segments=None, via_export=via_export),
        replace(spec.check, diff=None),
        replace(spec.export, no_wait=False, enable_pitr=False),
        spec.mark,
        spec.importing,
    ]
    if spec.command == "rewind":
        groups.append(replace(spec.rewind, settle=None))
    options = [
        [spec.command, target.removeprefix("ddb://"), spec.verify],
        [settings, code, mask_key_digest(spec.shape)],
        [write.mode, write.newer_by, write.update_expression, write.at_least_once],
        *map(non_defaults, groups),
    ]
    if spec.target_address.kind == "database":
        options.append([write.to_table, list(write.entity.items())])
    if spec.source_address.kind != "object":
        source: str | None = spec.source_address.reference
    else:
        source = getattr(spec.source, "identity", None)
    return NamedRun(name=str(spec.run_name), options=digest_of(options), source=source)


async def _difference(
    kind: type[Steps[Any]], spec: JobSpec, earlier: NamedRun, runtime: Runtime
) -> str | None:
    """Say in words what the earlier run had, if it was another job than this one."""
    now = _run_of(spec)
    if earlier.options != now.options:
        return "another target or other options"
    keys = [name for table in earlier.tables if table.is_target for name in table.keys]
    content = await kind.content_now(spec, runtime, keys) if earlier.content else None
    if content not in (None, earlier.content):
        return "a source whose content was different"
    if content is None and earlier.source != now.source:
        return "another source"
    if table := await _replaced_table(spec, earlier, runtime):
        return (
            f"another table called {table.reference}: one in another account or region, or one "
            "that has been deleted since"
        )
    return None


async def _replaced_table(spec: JobSpec, earlier: NamedRun, runtime: Runtime) -> UsedTable | None:
    for used in earlier.tables:
        connection = spec.target_connection if used.is_target else spec.source_connection
        client = await runtime.client(table_address(used.reference, connection))
        try:
            if (await describe_without_ttl(client, used.reference)).id != used.id:
                return used
        except MissingTableError:
            # A later step may have deleted it, which does not undo this one.
            if client.region != used.region or (used.is_target and spec.write.create):
                return used
    return None


def _answers(spec: JobSpec, result: Any) -> bool:
    """Return whether the result answers the command.

    A rollback does not answer --cutover, nor a cut-over --rollback.
    """
    if not isinstance(result, Cutover):
        return True
    return not (spec.follow.cutover if result.kind == "rollback" else spec.follow.rollback)
