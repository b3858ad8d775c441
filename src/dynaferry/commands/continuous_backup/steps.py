"""The steps of `sync` into a folder. The job has no end, and its backups hold its position."""

import asyncio
import math
import time
from dataclasses import replace

from dynaferry.aws.storage.base import NoConditionsError
from dynaferry.aws.tables import MissingTableError, Table
from dynaferry.base.concurrency import alongside
from dynaferry.base.errors import DynaferryError, FencedError, explain
from dynaferry.base.options import Connection, Follow, Job
from dynaferry.base.reporting import Progress, restorable_in_words
from dynaferry.base.wording import counted
from dynaferry.commands.continuous_backup.keeper import TableKeeper
from dynaferry.commands.copy.steps import Copy
from dynaferry.commands.multi_table.pairs import Member, find_sources, target_of
from dynaferry.commands.multi_table.totals import total_summary
from dynaferry.commands.sync.follow import FOLLOWING
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.finding import folder_for
from dynaferry.engine.checks.names import lacking_paths, paths_found
from dynaferry.engine.pipeline.transfer import TICK_SECONDS
from dynaferry.engine.runner.run import run_steps
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Cutover, Summary, TableResult
from dynaferry.runtime.ratelimit.job_limits import JobLimits, Kind
from dynaferry.spec.identity import JobIdentity, digest_of, mask_key_digest
from dynaferry.spec.job import ParentJob
from dynaferry.spec.times import shown_time
from dynaferry.state.jobs import JobState

# A pattern is matched again this often, and a table that has failed is tried again.
_LIST_SECONDS = 60


class KeepBackups(Steps[Cutover]):
    """Keeps a continuous backup of a table, or of each table that a pattern matches."""

    async def plan(self) -> None:
        spec, connection = self.spec, self.spec.target_connection
        if "%" in spec.target or ("*" in spec.target and not self._is_pattern):
            raise DynaferryError(
                f"A continuous backup stays in one folder, so {spec.target} can have no date in "
                "it, and a * only if the source has one."
            )
        # The job runs for months, so it waits out any outage unless --retry-for says otherwise.
        if connection.retry_for == Connection().retry_for:
            connection = replace(connection, retry_for=math.inf)
        self._store = self.runtime.store(spec.target, connection)
        self._keepers: dict[str, TableKeeper] = {}
        self._location, members = await self._find_tables()
        keepers = [await self._keeper_of(member) for member in members]
        failures = [failure for keeper in keepers if (failure := await self._failure_of(keeper))]
        # Once the backups exist, one table's fault must not leave the others with none.
        is_new = not any(keeper.backup.spans for keeper in keepers)
        if failures and (is_new or len(failures) == len(keepers)):
            raise failures[0]
        if self._is_pattern and is_new:
            plans = filter(None, (keeper.plan for keeper in keepers))
            paths_found(list(spec.shape.mask), [lacking_paths(p.info, spec.shape) for p in plans])
        if not spec.job.dry_run:
            await asyncio.to_thread(
                self._store.check_writable, keepers[0].backup.log.segment_path(0)
            )

    async def dry_run(self) -> Cutover:
        began, scans = time.monotonic(), list[TableResult[Summary]]()
        for name, keeper in self._keepers.items():
            needs_base = keeper.restorable is None or self.spec.job.restart
            if keeper.plan and (needs_base or keeper.why_not_continued(keeper.plan)):
                source, target = f"ddb://{keeper.plan.table.reference}", f"{keeper.backup}bases/"
                parent = ParentJob(
                    job="", run="", resumed=False, surveyed=True, paths_found=frozenset()
                )
                spec = replace(
                    self.spec,
                    command="copy",
                    source=source,
                    target=target,
                    follow=Follow(),
                    parent=parent if self._is_pattern else None,
                )
                summary = await run_steps(Copy, spec, self.runtime, self.reporter)
                scans.append(TableResult(name=name, source=source, target=target, result=summary))
        if not scans:
            raise DynaferryError(
                "This backup has begun, and a dry run shows only what its scan would do. "
                f"`dynaferry ls {self.spec.target}` shows how far it is."
            )
        backfill = total_summary(scans, time.monotonic() - began)
        return Cutover(
            safe=False,
            reason="Beside that scan it would log each change of the stream, until it is stopped.",
            kind="dry run",
            backfill=backfill if self._is_pattern else scans[0].result,
        )

    async def identify(self) -> JobIdentity:
        target = self._store.absolute(self.spec.target)
        return JobIdentity(
            id=digest_of("continuous backup", self._location, target),
            title=f"sync ddb://{self.spec.source_address.reference} {self.spec.target}",
        )

    def review(self, earlier: JobState) -> Job:
        # The backups have been checked against the options, the mask key among them.
        is_same = earlier.record.mask_key_digest == mask_key_digest(self.spec.shape)
        return replace(self.spec.job, resume=is_same, restart=not is_same)

    def capacity(self) -> list[tuple[Table, Kind]]:
        """List none, because capacity is raised only while a table is scanned."""
        return []

    async def move(self, limits: JobLimits) -> None:
        (only, *_) = self._keepers.values()
        keeping = self._keep_all() if self._is_pattern else only.run(self.state)
        await alongside(keeping, self._keep_reporting())

    async def result(self, limits: JobLimits) -> Cutover:
        raise AssertionError("A continuous backup has no end.")

    @property
    def touched(self) -> bool:
        return self.state.resumed or any(keeper.has_written for keeper in self._keepers.values())

    def how_far(self) -> str:
        newest = self._restorable()
        if newest is None:
            which = "Some backups" if self._is_pattern else "The backup"
            return f"{which} cannot restore any time yet."
        which = "Each backup" if self._is_pattern else "The backup"
        return f"{which} can restore {shown_time(newest)}; `dynaferry ls` shows the other times."

    def how_to_go_on(self) -> str:
        same = "the command without --restart" if self.spec.job.restart else "the same command"
        return f"Run {same} to continue, before the stream's 24 hours run out."

    @property
    def _is_pattern(self) -> bool:
        return self.spec.source_address.has_wildcard

    async def _find_tables(self) -> tuple[object, list[Member]]:
        """Return what identifies the source, and its tables."""
        if self._is_pattern:
            sources = await find_sources(self.spec, self.runtime)
            return sources.location, sources.members
        table = await self.runtime.table(self.spec.source_address.table())
        return table.location, [Member(name=table.name, source=self.spec.source, stem=table.name)]

    async def _keeper_of(self, member: Member) -> TableKeeper:
        if member.name not in self._keepers:
            target = self._store.absolute(target_of(member, self.spec.target))
            folder = await asyncio.to_thread(folder_for, self._store, target, member.name)
            backup = ContinuousBackup(self._store, folder)
            self._keepers[member.name] = TableKeeper(self, str(member.source), backup)
        return self._keepers[member.name]

    async def _failure_of(self, keeper: TableKeeper) -> DynaferryError | None:
        try:
            await keeper.check()
        except DynaferryError as error:
            return error
        return None

    async def _keep_all(self) -> None:
        """Run each table's keeper, and start one for each table that appears later."""
        running: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                for name in self._keepers.keys() - running.keys():
                    running[name] = asyncio.create_task(self._keep(name))
                # With a future that is never done, only a failure ends the wait early.
                waiting = [*running.values(), asyncio.Future[None]()]
                await asyncio.wait(waiting, timeout=_LIST_SECONDS, return_when="FIRST_EXCEPTION")
                for name in [name for name, task in running.items() if task.done()]:
                    running.pop(name).result()
                for member in (await self._find_tables())[1]:
                    await self._keeper_of(member)
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)

    async def _keep(self, name: str) -> None:
        """Keep one of many backups. A failure is reported, and stops no other."""
        keeper = self._keepers[name]
        try:
            await keeper.run(self.state)
        except (FencedError, NoConditionsError):
            raise
        except MissingTableError:
            self.reporter.note(f"ddb://{name} is gone. Its backup stays in {keeper.backup}.")
            del self._keepers[name]
        except (DynaferryError, OSError) as error:
            if keeper.trouble != (trouble := f"the backup of {name} has stopped: {explain(error)}"):
                self.reporter.note(f"The other tables go on, but {trouble}")
            keeper.trouble = trouble

    def _restorable(self) -> int | None:
        """Return the newest second up to which every table can be restored."""
        times = [keeper.restorable for keeper in self._keepers.values()]
        return None if None in times else min(filter(None, times), default=None)

    async def _keep_reporting(self) -> None:
        while True:
            self._report()
            await asyncio.sleep(TICK_SECONDS)

    def _report(self) -> None:
        keepers, newest = list(self._keepers.values()), self._restorable()
        headers = [keeper.header for keeper in keepers if keeper.header]
        changes = sum(header.span.changes for header in headers)
        busy = next((k.latest for k in keepers if k.latest.phase != FOLLOWING), None)
        trouble = next(filter(None, (k.trouble for k in keepers)), None) or self.runtime.trouble()
        details = [
            counted(len(keepers), "table") if self._is_pattern else "",
            restorable_in_words(newest),
            f"held up: {trouble}" if trouble else "",
        ]
        shown = busy or Progress(FOLLOWING, changes)
        self.reporter.progress(replace(shown, detail=", ".join(filter(None, details)), counts={}))
        self.state.publish(
            phase=shown.phase,
            progress=shown.fraction,
            trouble=trouble,
            read=changes,
            written=changes,
            restorable=newest or 0,
            late_changes=sum(header.span.late for header in headers),
            gaps=sum(span.gap is not None for header in headers for span in header.spans),
        )
