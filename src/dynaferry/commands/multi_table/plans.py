"""The plan of a multi-table job, which lists the tables and checks each one's job."""

import secrets
import time
from dataclasses import replace

import msgspec

from dynaferry.base.errors import AbandonedError, ChangedError, DynaferryError
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.base.wording import counted
from dynaferry.commands.multi_table import checks
from dynaferry.commands.multi_table.checks import TableCheck
from dynaferry.commands.multi_table.pairs import Member, Sources, target_of
from dynaferry.commands.multi_table.reports import Reports, SharedMessages
from dynaferry.commands.multi_table.scheduling import run_weighted
from dynaferry.commands.multi_table.table_jobs import TableJob
from dynaferry.engine.checks.names import paths_found
from dynaferry.engine.runner.copy_names import dated
from dynaferry.engine.runner.masks import with_kept_key
from dynaferry.engine.runner.tally import explain_failed_table
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import known_as
from dynaferry.spec.job import JobSpec, ParentJob
from dynaferry.state.jobs import JobState

_DOCUMENT = "tables"


class _Record(msgspec.Struct, kw_only=True):
    # These have the same meanings as in `ParentJob`.
    run: str
    paths_found: list[str] = []
    began: float
    # The target is stored as an absolute path, with its date filled in.
    target: str = ""
    members: list[Member] = []


class TablesPlan:
    """The tables of a job, and the result of checking each.

    The target in `spec` must come from `checked_target`. Given the `state` of an earlier run, the
    plan continues that run.
    """

    def __init__(
        self,
        id: str,
        spec: JobSpec,
        sources: Sources,
        state: JobState | None,
        runtime: Runtime,
        reporter: Reporter,
    ) -> None:
        self._id, self._sources, self._runtime, self._reporter = id, sources, runtime, reporter
        earlier = state.document(_DOCUMENT, _Record) if state else None
        self._resumes = earlier is not None
        self._record = earlier or _Record(run=secrets.token_hex(8), began=time.time())
        self._spec = spec
        self.target = self._settled_target()
        self._record.members = self._members()
        self.tables = {
            member.name: TableJob(member, self.target, state) for member in self._record.members
        }
        self.reports = Reports(reporter, spec.source, self.target)
        # This has an entry for each table that still has work to do.
        self.checked: dict[str, TableCheck] = {}
        self._paths = [*spec.shape.mask, *spec.shape.select, *spec.shape.drop]

    @property
    def began(self) -> float:
        return self._record.began

    @property
    def unseen_paths(self) -> list[str]:
        return [path for path in self._paths if path not in self._record.paths_found]

    def spec_of(self, table: TableJob) -> JobSpec:
        record = self._record
        found = frozenset(record.paths_found)
        checked = self.checked.get(table.member.name)
        surveyed = checked is not None and checked.surveyed
        parent = ParentJob(
            job=self._id,
            run=record.run,
            resumed=self._resumes,
            surveyed=surveyed,
            paths_found=found,
        )
        return table.spec(self._spec, parent, self._sources.kind == "backups")

    async def check(self) -> None:
        """Check every table's job.

        A fault refuses a new job, and fails only its table on resume.
        """
        checks.refuse_shared_files(self._spec.target_address, self._record.members)
        if self._resumes:
            await self._review_earlier_work()
        faults, due = dict[str, str](), [name for name, one in self.tables.items() if one.is_due]

        async def check(name: str) -> None:
            try:
                spec = self.spec_of(self.tables[name])
                self.checked[name] = await checks.check(spec, self._runtime)
            except AbandonedError:
                raise
            except (DynaferryError, OSError) as error:
                faults[name] = explain_failed_table(error).removesuffix(" Nothing was written.")
            fraction = (len(self.checked) + len(faults)) / len(due)
            self._reporter.progress(Progress("Checking each table", 0, fraction))

        await run_weighted(dict.fromkeys(due, 2), check)
        if not self._spec.edits:
            checks.refuse_targets_that_are_sources(self.checked)
        shared = SharedMessages(self._spec.source, self.target)
        for name in sorted(faults):
            self.tables[name].outcome.error = faults[name]
            shared.add(self.tables[name].outcome, faults[name])
        if not self._resumes:
            checks.refuse_faults(shared.lines(), len(faults), len(self.tables))
            lacking = [one.lacking for one in self.checked.values()]
            self._record.paths_found = paths_found(self._paths, lacking)

    def save(self, state: JobState) -> None:
        """Save the plan. From now on, the tables record their progress in the state."""
        self._spec = replace(self._spec, shape=with_kept_key(self._spec.shape, state))
        state.save_document(_DOCUMENT, self._record)
        for table in self.tables.values():
            table.state = state

    def show(self) -> None:
        note = self._reporter.note
        for message in self._sources.notes:
            note(message)
        done = sum(table.outcome.result is not None for table in self.tables.values())
        count = counted(len(self.checked), "table")
        note(f"The plan, for {count}{f' ({done:,} done already)' if done else ''}:")
        for name in filter(self.checked.__contains__, self.tables):
            outcome, checked = self.tables[name].outcome, self.checked[name]
            source = f"{name} of {outcome.as_of[:19]}Z" if outcome.as_of else outcome.source
            facts = ["new"] if checked.creates else []
            exact = checked.tiny or (outcome.as_of and not self.tables[name].member.chain)
            if checked.items or exact:
                facts.append(f"{'' if exact else 'about '}{counted(round(checked.items or 0))}")
            if has := [path for path in self._paths if path not in checked.lacking]:
                facts.append(f"has {', '.join(has)}")
            about = f" ({'; '.join(facts)})" if facts else ""
            target = "" if self._spec.edits else f" -> {outcome.target}"
            note(f"  {source}{target}{about}")

    def _settled_target(self) -> str:
        """Return the first run's target, in this run's spelling if that names the same place."""
        spec, record = self._spec, self._record
        target = place = (
            dated(spec.target_address, record.began) if spec.command == "copy" else spec.target
        )
        if not spec.target_address.is_table:
            place = self._runtime.store(target, spec.target_connection).absolute(target)
            place = place.rstrip("/") + "/" * spec.target_address.is_folder
        place = known_as(place)
        record.target = record.target or place
        return target if place == record.target else record.target

    def _members(self) -> list[Member]:
        """List the tables of earlier runs, and then those that have appeared since."""
        found = {member.name: member for member in self._sources.members}
        members = []
        for earlier in self._record.members:
            now = found.pop(earlier.name, None)
            gone = Member(name=earlier.name, source=None, stem=earlier.stem, problem="It is gone.")
            # A newer backup must not finish what an older one began.
            members.append(earlier if earlier.as_of else now or gone)
        # The tables that this job has created may match the source's pattern by now.
        made = {target_of(member, self.target).removeprefix("ddb://") for member in members}
        return members + [member for member in found.values() if member.name not in made]

    async def _review_earlier_work(self) -> None:
        replaced: dict[str, str] = {}

        async def review(name: str) -> None:
            if side := await self.tables[name].replaced_side(self._spec, self._runtime):
                replaced[name] = side

        await run_weighted(dict.fromkeys(self.tables, 2), review)
        for name, side in sorted(replaced.items()):
            if self._spec.write.update_expression is not None:
                raise ChangedError(
                    f"The {side} for {name} is not the one that the job began with. Check "
                    "--profile and --region."
                )
            table = self.tables[name]
            table.start_over()
            self.reports.of(table.outcome).note(
                f"Its {side} has been replaced, so it is done again."
            )
