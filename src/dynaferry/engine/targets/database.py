"""Tables of a PostgreSQL, MySQL or SQLite database as a target."""

from functools import partial

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.connectors.source import SourceInfo
from dynaferry.connectors.sql_tables.catalog import Catalog
from dynaferry.connectors.sql_tables.connection import Missing, SqlConnection
from dynaferry.connectors.sql_tables.job_rows import JobRow, JobRows
from dynaferry.connectors.sql_tables.link import Link
from dynaferry.connectors.sql_tables.row_views import RowViews
from dynaferry.connectors.sql_tables.sink import DatabaseSink
from dynaferry.connectors.sql_tables.table_set import Layout, TableSet
from dynaferry.connectors.sql_tables.writer import Writer
from dynaferry.engine.checks.keys_and_types import shaped_sample
from dynaferry.engine.checks.names import require_column, source_names
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.digests import ignored_selector
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.targets.contract import Abilities, TargetIdentity
from dynaferry.engine.targets.database_side import DatabaseSide
from dynaferry.engine.targets.holding import Choose, HoldingTarget
from dynaferry.engine.targets.planned_database import (
    Found,
    find_tables,
    layout_for,
    new_tables,
    refuse_own_source,
)
from dynaferry.model.results import Summary
from dynaferry.model.shaper import Shaper
from dynaferry.model.values import Item
from dynaferry.spec.addresses import Address
from dynaferry.spec.values import given_keys
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.held_positions import (
    Commit,
    Holdings,
)
from dynaferry.state.jobs import JobState
from dynaferry.state.quotas import Quota


class DatabaseTarget(HoldingTarget):
    """One table for each entity and one for the rest, which hold the job's position too."""

    abilities = Abilities(deletes=True, reads_by_key=True)
    options = frozenset(
        {"create", "key", "sort_key", "allow_collisions", "to_table", "entity", "column"}
    )
    # `meet`, `plan` and `open` set these, in turn.
    found: Found
    layout: Layout
    sink: DatabaseSink

    def __init__(self, address: Address, job: JobContext) -> None:
        super().__init__(address, job)
        self.key_names = tuple(name for name, _ in given_keys(job.spec.write))
        self._links: list[Link] = []
        self.link = self.new_link("empty")
        self._sample: list[Item] = []

    def new_link(self, missing: Missing = "refuse") -> Link:
        """Return another connection, which is closed when the job ends."""
        is_known = missing == "refuse" and hasattr(self, "found")
        link = Link(self.address.given, self.retry_for, missing=missing, is_known=is_known)
        self.job.resources.push_async_callback(link.close)
        self._links.append(link)
        return link

    def trouble(self) -> str | None:
        return next(filter(None, (link.trouble for link in self._links)), None)

    def __str__(self) -> str:
        names = [name.name for name in self.found.names] if hasattr(self, "found") else []
        return f"{self.address} ({', '.join(names)})" if names else str(self.address)

    @property
    def short_name(self) -> str:
        return self.found.names[-1].name.replace("/", "_")

    @property
    def missing(self) -> bool:
        return bool(self.found.missing)

    @property
    def identity(self) -> TargetIdentity:
        place = [self.found.location, list(map(list, self.found.names))]
        return TargetIdentity(id=[*place, [*self.job.spec.write.entity.values()]], location=place)

    async def meet(self, source: SourceInfo) -> None:
        spec = self.job.spec
        source_table = (source.origin.table_arn or "").rpartition("/")[2]
        self.found = await self.link.call(partial(find_tables, spec.write, source_table))
        if self.found.missing and not spec.write.create:
            advice = " To make it, give --create."
            if spec.command == "verify":
                advice = " Give the --to-table and --entity with which it was written."
            raise DynaferryError(
                f"{self.address} has no table {quoted(self.found.missing[0].name)} in the schema "
                f"{self.found.missing[0].schema}.{advice}"
            )
        if self.found.left_out and spec.writes:
            raise DynaferryError(
                f"The last job that wrote to {self} also wrote to "
                f"{', '.join(self.found.left_out)}, so this one could leave an item in two tables. "
                "Give that job's --entity and --to-table. To give a table up, drop it, or delete "
                "its row from dynaferry_jobs."
            )

    def lay_out(self, info: SourceInfo, shape: Shape) -> None:
        """Work out the tables' key and the columns' types. This is the first half of `plan`."""
        self.layout = layout_for(self.found, self.job.spec.write, info, shape)
        self.declared_keys = self.layout.keys

    async def check_source(self, survey: Survey, plan: Plan) -> None:
        """Check the layout against the source's records. This is the second half of `plan`."""
        info, shaper = survey.source.info, Shaper(plan.shape, plan.keys)
        refuse_own_source(self.found, info, self.job.spec, str(self))
        names = [] if shaper.transform else shaper.attributes_from(source_names(info))
        for name in () if survey.resumes else self.layout.kinds:
            require_column(info, "--column", name, names, self.job.reporter)
        self._sample = shaped_sample(info, shaper, only_puts=True)

    async def create(self) -> None:
        if not self.missing:
            return
        await self.link.close()
        self.link = self.new_link("create")
        await self.link.call(self._create_missing)
        keys, names = self.layout.keys, ", ".join(name.name for name in self.found.missing)
        self.job.reporter.note(f"Created {names} in {self.address}, with the key {keys}.")
        last = self.layout.names[-1]
        self.found = await self.link.call(partial(find_tables, self.job.spec.write, last.name))

    async def holdings(self) -> Holdings:
        def read(database: SqlConnection) -> Holdings:
            return self._holdings_on(JobRows(database, self.found.names).read(), database)

        return await self.link.call(read)

    async def take(self, state: JobState, plan: Plan, choose: Choose) -> DatabaseSink:
        input = self._begin_taking(state, plan)
        lacking_after = self._positions.rejects_in_state()

        def claim(database: SqlConnection) -> tuple[Writer, list[str]]:
            def position_from(earlier: list[JobRow]) -> str | None:
                self.held = choose(self._holdings_on(earlier, database), input)
                return Commit.of(self.held, []).position if self.held else None

            # This refuses a table that has been dropped, or changed so that it cannot be written.
            TableSet(database, self.layout)
            rows = JobRows(database, self.layout.names)
            claimed = rows.claim(state.id, state.title, position_from)
            self.epoch = claimed.epoch
            return Writer(self.layout, claimed), rows.rejects(lacking_after)

        writer, later_rejects = await self.link.call(claim)
        self._adopt(state, later_rejects)
        self.sink = DatabaseSink(self.link, writer, state.checkpoint().sink)
        return self.sink

    def use_totals(self, totals: Checkpointer) -> None:
        self.sink.position = self._positions.taker(totals, self.sink.checkpoint)

    async def prepare(self, transfer: Transfer) -> None:
        most = self.job.spec.job.max_deletes
        if most is not None or transfer.plan.shape.delete_where:
            from dynaferry.engine.runner.delete_limits import check_deletes

            self.sink.deletes = None if most is None else Quota(transfer.job, "deletes")
            await check_deletes(self.sink.deletes, most, self.side(), transfer)

    def side(self) -> DatabaseSide:
        usual = {name for item in self._sample for name in item}
        ignored = set(ignored_selector(tuple(self.job.spec.check.ignore)))
        views = RowViews(self.layout, self.found.users, usual, ignored)
        return DatabaseSide(self, self.layout, views, self.new_link)

    async def report(self, summary: Summary) -> None:
        summary.overflowed = dict(self.sink.totals.overflowed)
        if self.layout.conditions:
            names = (name.name for name in self.layout.names)
            summary.rows_by_table = {name: self.sink.totals.rows.get(name, 0) for name in names}

    async def preview(self, summary: Summary) -> None:
        tables = await self.link.call(partial(new_tables, self.found, self.layout, self._sample))
        summary.create_statements = [f"{table.definition()};" for table in tables]

    def _create_missing(self, database: SqlConnection) -> None:
        for table in new_tables(self.found, self.layout, self._sample, database):
            if not database.describe(table.name):
                JobRows(database, self.layout.names).forget(table.name)
                Catalog(database, table.name.schema).create(table)

    def _holdings_on(self, rows: list[JobRow], database: SqlConnection) -> Holdings:
        names = self.found.names
        present = [name for name in names if database.describe(name)]
        with_rows = {name.name for name in present if database.has_rows(name)}
        # The record of a table that has been dropped says nothing about the next of that name.
        kept = [row for row in rows if row.table in {name.name for name in present}]
        return Holdings(tables=len(names), all=kept, with_rows=with_rows)
