"""The plan of a job of many tables: which there are, and that each one's job can be done."""

import secrets
import time
from dataclasses import replace

import msgspec

from dynaferry.base.errors import AbandonedError, ChangedError, DynaferryError, explain
from dynaferry.base.reporting import Progress, Reporter
from dynaferry.base.wording import counted
from dynaferry.commands.multi_table import checks
from dynaferry.commands.multi_table.checks import Checked
from dynaferry.commands.multi_table.pairs import Member, Sources, target_of
from dynaferry.commands.multi_table.reports import Alike, Reports
from dynaferry.commands.multi_table.table_jobs import TableJob
from dynaferry.commands.multi_table.turns import in_turn
from dynaferry.engine.runner.copy_names import dated
from dynaferry.engine.runner.masks import with_kept_key
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import JobSpec, ParentJob
from dynaferry.state.jobs import JobState

_DOCUMENT = "tables"


class _Record(msgspec.Struct, kw_only=True):
    # As in `ParentJob`.
    run: str
    paths_found: list[str] = []
    began: float
    # Absolute, with its date filled in.
    target: str = ""
    members: list[Member] = []


class TablesPlan:
    """`spec` has the checked target. With the `state` of an earlier run, it continues that."""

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
        # For each table that has work to do.
        self.checked: dict[str, Checked] = {}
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
        whole = replace(self._spec, target=self.target, parent=parent)
        return table.spec(whole, self._sources.kind == "backups")

    async def check(self) -> None:
        """Refuses the job, or on a resume fails the tables that cannot go on."""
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
                faults[name] = explain(error).removesuffix(" Nothing was written.")
            fraction = (len(self.checked) + len(faults)) / len(due)
            self._reporter.progress(Progress("Checking each table", 0, fraction))

        await in_turn(dict.fromkeys(due, 2), check)
        checks.refuse_targets_that_are_sources(self.checked)
        alike = Alike(self._spec.source, self.target)
        for name in sorted(faults):
            self.tables[name].outcome.error = faults[name]
            alike.add(self.tables[name].outcome, faults[name])
        if not self._resumes:
            checks.refuse_faults(alike.lines(), len(faults), len(self.tables))
            checked = list(self.checked.values())
            self._record.paths_found = checks.paths_found(self._paths, checked)

    def save(self, state: JobState) -> None:
        """From here on the tables record their progress in the state."""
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
            note(f"  {source} -> {outcome.target}{about}")

    def _settled_target(self) -> str:
        """That of the first run, as this one has spelled it if that leads to the same place."""
        spec, record = self._spec, self._record
        target = place = (
            dated(spec.target_address, record.began) if spec.command == "copy" else spec.target
        )
        if not spec.target_address.is_table:
            place = self._runtime.store(target, spec.target_connection).absolute(target)
            place = place.rstrip("/") + "/" * spec.target_address.is_folder
        record.target = record.target or place
        return target if place == record.target else record.target

    def _members(self) -> list[Member]:
        """Those of earlier runs, and then those that have come since."""
        found = {member.name: member for member in self._sources.members}
        members = []
        for earlier in self._record.members:
            now = found.pop(earlier.name, None)
            gone = Member(name=earlier.name, source=None, stem=earlier.stem, problem="It is gone.")
            # A newer backup must not finish what an older one began.
            members.append(earlier if earlier.as_of else now or gone)
        # What this job has created may match the source's pattern by now.
        made = {target_of(member, self.target).removeprefix("ddb://") for member in members}
        return members + [member for member in found.values() if member.name not in made]

    async def _review_earlier_work(self) -> None:
        replaced: dict[str, str] = {}

        async def review(name: str) -> None:
            if end := await self.tables[name].replaced_end(self._spec, self._runtime):
                replaced[name] = end

        await in_turn(dict.fromkeys(self.tables, 2), review)
        for name, end in sorted(replaced.items()):
            if self._spec.write.update_expression is not None:
                raise ChangedError(
                    f"The {end} for {name} is not the one that the job began with. Check --profile "
                    "and --region."
                )
            table = self.tables[name]
            table.start_over()
            self.reports.of(table.outcome).note(
                f"Its {end} has been replaced, so it is done again."
            )
