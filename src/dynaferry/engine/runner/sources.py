"""Opening a job's source, and settling the shape that depends on it."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Pace, Shape
from dynaferry.base.reporting import Reporter, SilentReporter
from dynaferry.connectors.files.listing import MissingFilesError
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import Content, Source, SourceInfo, SourceRequest
from dynaferry.engine.runner.context import JobContext
from dynaferry.model.column_uses import ColumnUses
from dynaferry.model.conditions import names_in
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.ratelimit.job_limits import TableLimit
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import SOURCE_OPTIONS, JobSpec
from dynaferry.spec.masking import KEY_VARIABLE, has_random_key
from dynaferry.state.jobs import recorded_jobs
from dynaferry.state.upgrades.questions import options_that_a_resume_may_need


def source_request(
    spec: JobSpec, key_names: Iterable[str] = (), keys: KeySchema | None = None
) -> SourceRequest:
    """Say what the job needs of its source. `key_names` and `keys` are the target's."""
    shaper = Shaper(spec.shape, None)
    columns = {*spec.shape.types.keys() - shaper.set_types, *spec.shape.rename}
    columns |= {column for template in shaper.sets.values() for column in template.columns}
    columns |= {column for name in key_names for column in shaper.columns_behind(name)}
    tested = names_in(shaper.where) if shaper.where else frozenset()
    columns |= tested | (names_in(shaper.delete_where) if shaper.delete_where else frozenset())
    chain = spec.parent.chain if spec.parent else None
    return SourceRequest(
        address=spec.source_address,
        # A source knows only the stored values, and not what `--type` makes of them.
        where=None if tested & spec.shape.types.keys() else shaper.where,
        format=spec.format,
        read=replace(spec.read, table=chain[0], at=chain[1]) if chain else spec.read,
        expected=frozenset(map(str.casefold, columns)),
        uses=ColumnUses.of(shaper, keys),
        twice=spec.verify or spec.shape.infer or spec.job.max_deletes is not None,
        # A dry run takes its sample from the table, in place of the export.
        inspect=spec.job.dry_run or not spec.read.via_export,
        workers=spec.pace.workers_asked,
        for_editing=spec.edits,
        fills_table=spec.edits
        or (spec.command in ("copy", "sync") and spec.target_address.is_table),
    )


async def open_checked_source(
    job: JobContext, request: SourceRequest, target_options: Collection[str], target: str = ""
) -> Source:
    """Open the job's source, and refuse the options that neither it nor the target honours."""
    source = await job.resources.enter_async_context(
        open_source(request, job.runtime, job.reporter)
    )
    spec, info = job.spec, note_paths_elsewhere(source, job.spec)
    # A rejects file is loaded with the options of its job, whatever that job's source was.
    source_options = SOURCE_OPTIONS if info.of_rejects else info.options
    if refusal := spec.unused_option(info.name, source_options, target_options):
        stopped = (record for _, record in recorded_jobs())
        needed = options_that_a_resume_may_need(stopped, f"copy {info.name} {target}")
        if spec.job.dry_run or not (spec.job.resume and needed):
            raise DynaferryError(refusal, code="usage")
        if other := spec.option_that_does_not_apply(
            info.name, source_options, {*target_options, *needed}
        ):
            raise DynaferryError(other)
        job.refusal_unless_resumed = refusal
    if info.better_index:
        job.reporter.note(
            f"This scans all of {info.name}. With --index {info.better_index} it would be a query, "
            "but an index can lag behind its table, and lacks the items that lack its keys."
        )
    return source


async def source_content(spec: JobSpec, runtime: Runtime, keys: list[str]) -> str | None:
    """Return a digest of the files that the job reads, or `None` if they have been moved away."""
    try:
        async with open_source(source_request(spec, keys), runtime, SilentReporter()) as source:
            content = await content_of(source)
            return content.whole if content else None
    except MissingFilesError:
        return None


async def content_of(source: Source, download: bool = False) -> Content | None:
    """Return digests of the source's content, if it is files."""
    content = source.info.identity.content
    return await asyncio.to_thread(content, download) if content else None


def note_paths_elsewhere(source: Source, spec: JobSpec) -> SourceInfo:
    if spec.parent:
        source.info = replace(
            source.info,
            evidence=replace(source.info.evidence, paths_elsewhere=spec.parent.paths_found),
        )
    return source.info


async def inferred_shape(
    source: Source, shape: Shape, keys: KeySchema | None, reporter: Reporter
) -> Shape:
    """Return the shape with `--infer` turned into types."""
    if source.info.of_rejects:
        shape = _for_rejects(source.info, shape, reporter)
    if not shape.infer:
        return shape
    from dynaferry.engine.checks.inference import infer_types

    inferred = await infer_types(source, shape, keys, reporter)
    return replace(shape, infer=False, types={**inferred, **shape.types})


def _for_rejects(info: SourceInfo, shape: Shape, reporter: Reporter) -> Shape:
    """Adapt a shape to a rejects file, as its `--limit` and `--infer` were meant for the input."""
    histories = info.evidence.samples[0].histories
    if unmasked := [path for one in histories for path in one.masked if path not in shape.mask]:
        raise DynaferryError(
            f"The job that wrote {info.name} masked {quoted(unmasked[0])}, and its rejects are not "
            "masked. Give the same --mask."
        )
    if has_random_key(shape):
        raise DynaferryError(
            f"With --mask, the rejects need the {KEY_VARIABLE} that their job had, or their masks "
            "would match no others. If it had none, fix the source and run that job again."
        )
    if shape.limit is not None:
        reporter.note(f"All of {info.name} is read: --limit does not apply to a rejects file.")
        shape = replace(shape, limit=None)
    if shape.infer and histories and histories[0].types is not None:
        shape = replace(shape, infer=False, types={**histories[0].types, **shape.types})
    return shape


def read_limits(source: Source, pace: Pace, endless: bool = False) -> list[TableLimit]:
    """List the limit on the source's reads, if it is a table."""
    info = source.info
    if info.table is None or source.limiter is None:
        return []
    write_units = None if endless else estimated_write_units(info)
    limit = TableLimit(
        kind="Read",
        table=info.table,
        limiter=source.limiter,
        limit=pace.max_rcu,
        estimated_units=write_units and write_units / 4,
        index=info.index,
    )
    return [limit]


def write_limit(table: Table, source: SourceInfo, pace: Pace, ours: bool = False) -> TableLimit:
    """Return the limit on a job's writes. A table is `ours` if no application is using it yet."""
    return TableLimit(
        kind="Write",
        table=table,
        limiter=RateLimiter(),
        limit=pace.max_wcu,
        ours=ours,
        estimated_units=estimated_write_units(source),
    )


def estimated_write_units(info: SourceInfo) -> float | None:
    """Estimate the write units roughly, which is enough to tell a small job from a large one."""
    records = info.evidence.samples[0].records if info.evidence.samples else []
    items = len(records) if info.evidence.fully_sampled else info.estimated_items
    if not records or not items:
        return None
    some = records[:50]
    return items * sum(len(str(record)) // 1024 + 1 for record in some) / len(some)
