"""Comparing a source with a target.

Both go through the pipeline as digests, and the keys that do not match are read again.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import BinaryIO

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Check, Pace, Read
from dynaferry.base.reporting import Reporter
from dynaferry.commands.verify.candidates import Candidate, CandidateStore
from dynaferry.commands.verify.deletion import over_the_limit, reason_to_keep
from dynaferry.commands.verify.diff_report import DiffReport
from dynaferry.commands.verify.digest_store import DigestStore
from dynaferry.commands.verify.ignored import MisspeltNames
from dynaferry.commands.verify.index_view import IndexView
from dynaferry.commands.verify.judge import Judge
from dynaferry.commands.verify.matcher import Side
from dynaferry.commands.verify.pairs import PairReader
from dynaferry.commands.verify.recheck import Recheck
from dynaferry.commands.verify.repair import Repairer
from dynaferry.commands.verify.scans import Scanned, Scans
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.sink import Sink
from dynaferry.connectors.source import Source
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.pipeline.pipeline import Announce
from dynaferry.engine.targets.sides import FileTarget, TargetSide, time_to_live_of
from dynaferry.formats.undo_log import UndoLog
from dynaferry.model.keys import Key
from dynaferry.model.results import Comparison
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.ratelimit.job_limits import JobLimits, TableLimit
from dynaferry.runtime.runtime import Runtime
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.jobs import JobState
from dynaferry.state.rejects_file import RejectsTarget


class Comparer:
    """Compares a source, shaped by a plan, with a target. It can be run more than once."""

    def __init__(
        self,
        *,
        source: Source,
        plan: Plan,
        target: TargetSide | FileTarget,
        check: Check,
        pace: Pace,
        runtime: Runtime,
        reporter: Reporter,
        not_its_own: Callable[[Key], bool] = lambda key: False,
        target_may_expire: bool = False,
        max_deletes: str | int | None = None,
        dry_run: bool = False,
    ) -> None:
        """Prepare a comparison. `not_its_own` picks the items that are extra even if one-way."""
        self.source = source
        self.plan = plan
        self.target = target
        self.check = check
        self.pace = pace
        self.runtime = runtime
        self.reporter = reporter
        self.not_its_own = not_its_own
        self.target_may_expire = target_may_expire
        self.max_deletes = max_deletes
        self.before_repairing: Announce | None = None
        self.dry_run = dry_run
        self.result = Comparison()
        self._scan = target.source if isinstance(target, FileTarget) else target.scan
        # This is set if the target can be read by key.
        self._side = None if isinstance(target, FileTarget) else target
        self.repairs: Sink | None = None
        self._live: PacedReads | None = None
        if source.info.table and source.limiter:
            self._live = PacedReads(source.info.table, source.limiter)

    def limits(self, ours: bool = False) -> list[TableLimit]:
        """Return the limits on the target's reads and repairs. `ours` says the job created it."""
        repairs = self.check.repair and not self.dry_run
        return self._side.limits(self.pace, ours=ours, repairs=repairs) if self._side else []

    async def run_apart(self, parent: JobState, limits: JobLimits) -> Comparison:
        """Compare as part of another job, and leave that job's state alone."""
        with closing(parent.child("comparison")) as job:
            job.clear()
            result = await self.run(job, limits)
        # These fields describe the source, and the other job reports them itself.
        return replace(
            result,
            values_not_found=0,
            first_values_not_found=[],
            _values_found=b"",
            unmatched=[],
            files_passed_over=0,
            rows_passed_over=0,
            columns_passed_over=[],
        )

    async def run(
        self,
        job: JobState,
        limits: JobLimits,
        *,
        rejects: RejectsTarget | None = None,
        max_rejects: int | None = None,
        diff: BinaryIO | None = None,
        undo_log: UndoLog | None = None,
    ) -> Comparison:
        with closing(CandidateStore()) as candidates:
            scanned = await self._scan_both(job, limits, rejects, max_rejects, candidates)
            summary, target = scanned.source, scanned.target
            if self.check.repair and summary.unmatched:
                raise DynaferryError(
                    f"No record has {', '.join(map(quoted, summary.unmatched))}, which --select, "
                    "--drop or --mask names, so --repair might erase or write the wrong "
                    "attributes. Correct the name, or leave it out."
                )
            self.result = result = Comparison(
                same=scanned.same,
                rejected=summary.rejected,
                collisions=scanned.collisions,
                target_rejected=target.rejected,
                target_collisions=scanned.target_collisions,
                files_passed_over=summary.files_passed_over + target.files_passed_over,
                rows_passed_over=summary.rows_passed_over + target.rows_passed_over,
                columns_passed_over=summary.columns_passed_over + target.columns_passed_over,
                unmatched=summary.unmatched,
                values_not_found=summary.values_not_found,
                first_values_not_found=summary.first_values_not_found,
                _values_found=summary._values_found,
                first_rejects=summary.first_rejects,
                first_target_rejects=target.first_rejects,
                rejects_file=summary.rejects_file,
            )
            recheck = await self._recheck()
            await DiffReport(
                result=result,
                candidates=candidates,
                recheck=recheck,
                matters=self._matters,
                misspelt_names=MisspeltNames(self.check.ignore, self.source.info, self.plan.shape),
                diff=diff,
                reporter=self.reporter,
            ).gather()
            await (self._side or self._scan).confirm()

            if self.check.delete_extra and result.extra:
                result.not_deleted = reason_to_keep(
                    items=summary.written, rejected=result.rejected, partial=scanned.partial
                )
            if self.check.repair:
                await self._repair(job.id, candidates, recheck, target.read, undo_log)
        return result

    async def _scan_both(
        self,
        job: JobState,
        limits: JobLimits,
        rejects: RejectsTarget | None,
        max_rejects: int | None,
        candidates: CandidateStore,
    ) -> Scanned:
        scans = Scans(
            source=self.source,
            plan=self.plan,
            target=self._scan,
            target_plan=self.target.plan if isinstance(self.target, FileTarget) else None,
            overwrites=not isinstance(self.target, FileTarget) or self.target.overwrites,
            as_scanned=self._side.as_scanned if self._side else None,
            ignored=tuple(self.check.ignore),
            pace=self.pace,
            runtime=self.runtime,
            reporter=self.reporter,
        )
        with (
            closing(DigestStore(scans.shares)) as store,
            closing(Checkpointer(job, rejects, max_rejects)) as source,
            closing(job.child("target")) as target_job,
            closing(Checkpointer(target_job, None, max_rejects)) as target,
        ):
            states = {Side.SOURCE: (job, source), Side.TARGET: (target_job, target)}
            return await scans.run(store, states, limits, candidates.add)

    async def _repair(
        self,
        job: str,
        candidates: CandidateStore,
        recheck: Recheck,
        target_items: int,
        undo_log: UndoLog | None,
    ) -> None:
        assert self._side is not None
        result, side = self.result, self._side
        deletes = result.extra if self.check.delete_extra and not result.not_deleted else 0
        refusal = over_the_limit(deletes, str(side), target_items, self.max_deletes)
        if self.dry_run:
            result.would_repair = result.different + result.missing + deletes
            result.would_delete = deletes
            result.not_deleted = result.not_deleted or refusal
            return
        if refusal:
            raise DynaferryError(refusal)
        if not result.different + result.missing + deletes:
            return
        self.repairs = side.open_repairs(job, undo_log, self.reporter)
        await Repairer(
            result=result,
            candidates=candidates,
            recheck=recheck,
            side=side,
            sink=self.repairs,
            before_writing=self.before_repairing,
            deletes=deletes > 0,
            reporter=self.reporter,
        ).run()
        await side.confirm()

    def _matters(self, candidate: Candidate) -> bool:
        from_source = candidate.kept is not None or candidate.deleted
        return from_source or not self.check.one_way or self.not_its_own(candidate.key)

    async def _recheck(self) -> Recheck:
        info = self.source.info
        read = info.parts.reopen.read if info.parts.reopen else Read()
        judge, mapping = await self._judge(), None
        if self._live:
            mapping = KeyMapping.of(self.plan.shape, self._live.table.keys, judge.keys)
        return Recheck(
            reader=PairReader(
                source=self._live,
                target=self._side,
                encoder=Encoder(self.plan),
                index=IndexView(info.table, info.index) if info.table and info.index else None,
            ),
            mapping=mapping,
            filtered=bool(read.filter_expression or read.key_condition_expression),
            judge=judge,
        )

    async def _judge(self) -> Judge:
        info, keys = self.source.info, self.plan.keys
        assert keys is not None
        ttl = info.origin.definition.time_to_live if info.origin.definition else None
        if info.table:
            ttl = await time_to_live_of(info.table)
        shaped_ttl = ttl and _name_after_shaping(ttl, Shaper(self.plan.shape, None))
        if self._side:
            source_ttl = ttl if self._live else shaped_ttl
            target_ttl = await self._side.time_to_live()
        else:
            # Files never lose an item, so they may hold one that has expired from a live source.
            source_ttl, target_ttl = None, shaped_ttl if info.table else None
        return Judge(
            keys=keys,
            ignored=tuple(self.check.ignore),
            source_ttl=source_ttl,
            target_ttl=target_ttl,
            target_may_expire=self.target_may_expire,
        )


def _name_after_shaping(attribute: str, shaper: Shaper) -> str | None:
    """Return the top-level attribute that holds this one's value and no other, if there is one."""
    name, *nested = shaper.renames.get(attribute, (attribute,))
    others = [path for column, path in shaper.renames.items() if column != attribute]
    replaced = any(path[0] == name for path in (*others, *shaper.sets))
    return None if nested or replaced or shaper.transform else name
