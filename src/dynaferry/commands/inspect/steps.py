"""The steps of `inspect`, which runs the pipeline into a sink that counts the items."""

from contextlib import closing
from dataclasses import replace

from dynaferry.aws.errors import AwsError
from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Pace, Write
from dynaferry.base.reporting import Reporter
from dynaferry.commands.inspect.expiry import TimeToLive
from dynaferry.commands.inspect.findings import Inspection
from dynaferry.commands.inspect.profiler import Profiler
from dynaferry.commands.inspect.sample import Sample
from dynaferry.connectors.source import Source, SourceInfo
from dynaferry.engine.checks.names import require_column, source_names
from dynaferry.engine.encoding.plan import make_plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.sources import open_checked_source, read_limits, source_request
from dynaferry.engine.runner.steps import Steps
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind, TableLimit
from dynaferry.spec.identity import JobIdentity
from dynaferry.spec.job import JobSpec
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import temporary_id


class InspectSource(Steps[Inspection]):
    """Describes any source. The job is never resumed, because it can simply be run again."""

    async def plan(self) -> None:
        spec, options = self.spec, self.spec.inspect
        given = {"--key": options.key, "--sort-key": options.sort_key}
        key = tuple(name for name in given.values() if name is not None)
        if len(set(key)) < len(key):
            raise DynaferryError("--key and --sort-key name one attribute. Leave out --sort-key.")
        request = replace(source_request(spec, key), final_state=True)
        source = await open_checked_source(self, request, {"key", "sort_key"})
        info = self._info = source.info
        for flag, name in zip(given, key, strict=False):
            require_column(info, flag, name, source_names(info), self.reporter)
        self._key = key or (info.keys.names if info.keys else ())
        self._plan = make_plan(info, spec.shape, Write(), None, "", self.reporter)
        self._time_to_live = await _time_to_live(info, self.reporter)
        self._source: Source = (
            source if options.all else Sample(source, options.sample, spec.read.segments)
        )

    async def identify(self) -> JobIdentity:
        return JobIdentity(id=temporary_id(), title=f"inspect {self._info.name}")

    def capacity(self) -> list[tuple[Table, Kind]]:
        return [(self._info.table, "Read")] if self._info.table else []

    def limits(self) -> list[TableLimit]:
        limits, total = read_limits(self._source, self.spec.pace), self._info.estimated_items
        for limit in limits:
            if limit.estimated_units and total and not self.spec.inspect.all:
                limit.estimated_units *= min(1, self.spec.inspect.sample / total)
        return limits

    async def move(self, limits: JobLimits) -> None:
        # Workers that read the source for themselves would go past a sample.
        pace = self.spec.pace if self.spec.inspect.all else Pace(workers=1)
        self._profiler = Profiler(
            self._info, self._key, self._time_to_live, self.runtime.crew, pace.workers
        )
        self.resources.push_async_callback(self._profiler.close)
        with closing(Checkpointer(self.state)) as self._checkpointer:
            await Transfer(
                source=self._source,
                plan=self._plan,
                sink=self._profiler,
                job=self.state,
                checkpointer=self._checkpointer,
                limits=limits,
                runtime=self.runtime,
                reporter=self.reporter,
                phase="Inspecting",
                pace=pace,
            ).run()

    async def commit(self) -> None:
        await self._source.confirm()
        await self._profiler.commit()

    async def result(self, limits: JobLimits) -> Inspection:
        info, saved = self._info, self._checkpointer
        sample = self._source.method if isinstance(self._source, Sample) else None
        # DynamoDB's own filter drops items before they are counted as records.
        read = int(saved.progress) if info.table else saved.counts.read
        # The records of a chain's incremental exports are changes, and not items.
        total = round(info.estimated_items or 0) if info.table or len(info.parts.stages) == 1 else 0
        found = Inspection(
            source=info.name,
            sample=sample,
            filters=_filters(self.spec),
            partial=not info.table and (info.coverage.partial or saved.partial),
            projected=info.coverage.projected,
            read=read,
            estimated_total=total if sample and total > read else None,
            key=self._key,
            time_to_live=self._time_to_live.attribute,
            rejected=saved.counts.rejected,
            first_rejects=saved.first_rejects,
            files_passed_over=info.coverage.files_ignored,
            rows_passed_over=saved.omissions.rows,
            columns_passed_over=sorted(saved.omissions.columns),
        )
        self._profiler.report(found)
        return found

    @property
    def touched(self) -> bool:
        return False

    def how_far(self) -> str:
        return ""


def _filters(spec: JobSpec) -> list[str]:
    given = {
        "--index": spec.read.index,
        "--key-condition-expression": spec.read.key_condition_expression,
        "--filter-expression": spec.read.filter_expression,
        "--where": spec.shape.where,
    }
    return [flag for flag, value in given.items() if value]


async def _time_to_live(info: SourceInfo, reporter: Reporter) -> TimeToLive:
    if info.table:
        try:
            # The table's keys do not say whether TTL is off or could not be read.
            attribute = info.table.keys.time_to_live or await info.table.time_to_live()
        except AwsError as error:
            reporter.note(
                f"Whether {info.name} has TTL is not known ({error.action} failed: {error.code}), "
                "so TTL attributes are recognised by their names."
            )
            return TimeToLive()
        return TimeToLive(attribute, known=True)
    if info.origin.definition is None:
        return TimeToLive()
    # Among the table definitions that come with files, only a backup's says when TTL is off.
    unread = any(what.startswith("TTL") for what in info.origin.definition.unread)
    return TimeToLive(info.origin.definition.time_to_live, known=not (info.parts.ordered or unread))
