"""The steps of `rewind`, which reverses the changes that a table had in a range of time."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Job
from dynaferry.base.scratch import scratch_database
from dynaferry.commands.rewind import preview
from dynaferry.commands.rewind.collecting import Collector, Findings
from dynaferry.commands.rewind.pairs import SCHEMA, Pairs
from dynaferry.commands.rewind.ranges import Range, moves_with_the_clock, refuse_against_migrations
from dynaferry.commands.undo.restoring import RestoringSteps
from dynaferry.commands.undo.undone_rewinds import note_rewind
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.engine.runner.dry_run import dry_run
from dynaferry.engine.runner.rejects import rejects_target
from dynaferry.engine.runner.repeats import refuse_unless_state_lasts
from dynaferry.engine.runner.undo_logs import check_undo_log, open_undo_log
from dynaferry.model.results import Summary
from dynaferry.runtime.ratelimit.job_limits import JobLimits
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import JobIdentity, digest_of, portable_shape
from dynaferry.spec.job import JobSpec
from dynaferry.spec.times import shown_time
from dynaferry.state.databases import open_database
from dynaferry.state.finished import last_with_signature
from dynaferry.state.jobs import JobFiles, JobState

# These name documents in the job's state. The findings are saved once all the pairs are.
_RANGE, _FINDINGS = "rewind range", "rewind findings"
_NEW_RANGE = "would also reverse what has been written since"


class RewindTable(RestoringSteps):
    """Works out the pairs, keeps them in the job's state, and then runs them as an undo.

    The job is known by its times as they were typed. So a run that continues it finds the range and
    the pairs of its first run, whatever the clock and the stream say by then.
    """

    phase = "Rewinding"

    @classmethod
    async def content_now(cls, spec: JobSpec, runtime: Runtime, keys: list[str]) -> None:
        """Return no digest, because a backup that is the source keeps growing."""

    async def plan(self) -> None:
        spec = self.spec
        self.use_table(await self.runtime.table(spec.target_address.table()))
        self._now = self.table.client.now()
        settings, _, lists = portable_shape(spec.shape)
        self._id = digest_of(
            "rewind", self.table.id, spec.rewind.at, spec.rewind.until, settings, lists
        )
        self._moves = moves_with_the_clock(spec.rewind)

    async def dry_run(self) -> Summary:
        rejects_target(self, self.table.name)
        self._refuse_second_run()
        check_undo_log(self)
        self._range = Range.of(self.spec.rewind, self._now)
        refuse_against_migrations(self.table, self._range)
        self._use_pairs(scratch_database(SCHEMA))
        collector = Collector(self, self.table, self._range)
        self._findings = await collector.collect(self._pairs, lambda: asyncio.sleep(0))
        self._describe()
        self.use_reversals(str(self.table), self._pairs)
        summary = self._with_findings(await dry_run(self, self.table, new=False))
        if summary.estimate and self._moves:
            summary.estimate.advice.append(f"To rewind exactly this range, give {self._range}.")
        return summary

    async def identify(self) -> JobIdentity:
        earlier = JobFiles(self._id).saved_record()
        if earlier and earlier.started and not self.spec.job.restart:
            title = earlier.title
        else:
            self._refuse_second_run()
            title = f"rewind {self.table} {Range.of(self.spec.rewind, self._now)}"
        return JobIdentity(
            id=self._id,
            title=title,
            ends=digest_of("rewind", *self.table.location),
            signatures=(self._id,) if self._moves else (),
            edits=True,
        )

    def review(self, earlier: JobState) -> Job:
        options, record = self.spec.job, earlier.record
        if self._moves and record.started and not (options.resume or options.restart):
            raise DynaferryError(
                f"An earlier run of this command, {record.title}, is unfinished. Give --resume to "
                f"continue it with that range. --restart takes a new range, and so {_NEW_RANGE}.",
                code="needs_resume",
            )
        if self._moves and not record.started:
            self._refuse_unless_state_lasts()
        self._earlier_undo_log = check_undo_log(self, record)
        return options

    async def claim(self) -> None:
        state = self.state
        self._range = state.document(_RANGE, Range) or Range.of(self.spec.rewind, self._now)
        state.save_document(_RANGE, self._range)
        state.save()
        findings = state.document(_FINDINGS, Findings)
        # A run that was killed before it had its pairs has written nothing.
        state.resumed = findings is not None
        rejects_target(self, self.table.name, state.record)
        refuse_against_migrations(self.table, self._range)
        self._use_pairs(open_database(state.folder / "rewind.db", SCHEMA))
        collector = Collector(self, self.table, self._range)
        if findings is None:
            self._pairs.clear()
            self._findings = await collector.collect(self._pairs, state.claim.flushed)
            self._describe()
            await self._confirm()
            state.save_document(_FINDINGS, self._findings)
            state.save()
        else:
            self._findings = findings
            if not state.record.committed:
                await collector.find_later_writes(self._pairs, findings.read_until)
        self.use_reversals(str(self.table), self._pairs)
        self._undo_log = await open_undo_log(self, state, self.table, self._earlier_undo_log)
        if state.record.undo_log:
            note_rewind(self.table, state.record.undo_log, self.table.client.now())
        self.open_sink(self._undo_log)

    async def run_transfer(self, transfer: Transfer) -> None:
        await self.limit_deletes(transfer)
        await transfer.run()

    async def commit(self) -> None:
        await super().commit()
        if self._undo_log:
            await self._undo_log.finish()

    async def result(self, limits: JobLimits) -> Summary:
        return self._with_findings(self.summary())

    def _use_pairs(self, database: sqlite3.Connection) -> None:
        self._pairs = self.resources.enter_context(closing(Pairs(self.table.keys, database)))

    def _describe(self) -> None:
        self.reporter.note(preview.overview(self.table, self._range, self._pairs, self._findings))

    async def _confirm(self) -> None:
        for line in preview.first_items(self.table, self._pairs):
            self.reporter.note(line)
        if items := self._pairs.count - self._pairs.kinds()["written since"]:
            question = preview.question(self.table, self._range, items)
            if not await asyncio.to_thread(self.reporter.confirm, question):
                raise DynaferryError("The rewind was not confirmed.")

    def _with_findings(self, summary: Summary) -> Summary:
        findings = self._findings
        if self.spec.shape.lists:
            self.spec.shape.lists.report(findings.entries_found, summary)
        left = findings.not_chosen + findings.changed_back
        return replace(
            summary,
            read=summary.read + left,
            skipped=summary.skipped + left,
            expired=findings.expired,
            at=shown_time(self._range.at),
            until=shown_time(self._range.until),
        )

    def _refuse_second_run(self) -> None:
        options = self.spec.job
        if not self._moves or options.restart or options.job_id:
            return
        if earlier := last_with_signature([self._id]):
            raise DynaferryError(
                f"This command has run before, as {earlier.title}, and ended at "
                f"{shown_time(earlier.ended)}. Its range moves with the clock, so a second run "
                f"{_NEW_RANGE}. For another rewind, give --at and --until as dates with times, or "
                "give --restart.",
                code="already_ran",
            )

    def _refuse_unless_state_lasts(self) -> None:
        try:
            refuse_unless_state_lasts(self.spec)
        except DynaferryError as error:
            raise DynaferryError(
                f"{error} A rewind is safe to repeat if it has both times in full, as in "
                f"{Range.of(self.spec.rewind, self._now)}."
            ) from error
