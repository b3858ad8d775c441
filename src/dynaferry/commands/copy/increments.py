"""An incremental load: where a run starts, and whether the next starts where this one ended."""

import time
from dataclasses import replace
from typing import Any

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.source import Source, SourceInfo
from dynaferry.connectors.sql.future_rows import is_future_time
from dynaferry.connectors.sql.new_rows import watermark_in
from dynaferry.connectors.sql.source import SqlSource
from dynaferry.engine.runner.copy_names import deciding_options
from dynaferry.engine.runner.steps import Steps
from dynaferry.model.results import Summary
from dynaferry.model.watermarks import Watermark
from dynaferry.model.writes import WriteBatch
from dynaferry.spec.identity import digest_of
from dynaferry.spec.paths import path_of
from dynaferry.state.jobs import recorded_jobs
from dynaferry.state.local_store import current_store
from dynaferry.state.positions import PositionFile, SavedPosition, saved_positions
from dynaferry.state.records import JobRecord

_END = "watermark"


class IncrementalLoad:
    """Keeps the position of a copy with `--incremental`. `table` is the target, if it exists yet.

    The end of a run is kept in the job's state until the job is committed, and becomes the position
    before the job is forgotten. So a kill at any step leaves one of the two to go on from.
    """

    end: Watermark | None = None

    def __init__(self, steps: Steps[Any], table: Table | None) -> None:
        self._steps, self._table = steps, table
        self._diff_file = steps.spec.diff_file
        self._in_diff_file = self._diff_file.values if self._diff_file else None
        self._source: Any = None
        self._file: PositionFile | None = None
        self._saved: SavedPosition | None = None
        self._start: Watermark | None = None

    @property
    def used(self) -> bool:
        """Whether the source uses the position.

        A rejects file has its job's options, but does not.
        """
        return self._source is not None

    def start(self, source: Any) -> Watermark | None:
        if self._source is None:
            self._source = source
            if self._table:
                self._open(self._table)
            self._start = (self._saved and self._saved.watermark) or self._start_in_diff_file()
        return self._start

    def end_of_stopped_run(self) -> Watermark | None:
        stopped = self._stopped_job() if self._steps.spec.job.resume else None
        return Watermark(values=stopped.position_end) if stopped and stopped.position_end else None

    def check(self, info: SourceInfo, table: Table, repeatable: bool) -> None:
        """Refuse what would skip rows or apply an update twice, and say where the run starts."""
        self._info, self._once = info, not repeatable
        self._refuse_diff_file_of_deleted_table(table)
        if self._once:
            self._refuse_second_update()
        if start := self._start:
            self._refuse_future_start(start)
            self._steps.reporter.note(f"Reading what is new since {shown(start)}.")
        elif not self._diff_file:
            self._steps.reporter.note("This load has no position yet, so every row is read.")

    def claim(self, table: Table) -> None:
        file, state = self._file or self._open(table), self._steps.state
        state.record.position = file.id
        state.record.position_end = self.end.values if self.end else None
        state.save()
        if state.record.committed:
            return
        if self.end:
            state.save_document(_END, self.end)
        # If this run writes a tied row and does not finish, that row's digest no longer says what
        # the table holds.
        if self._start and self._start.without_ties() != self._start:
            position = self._position(table, self._start.without_ties())
            position.held = self._saved.held if self._saved else None
            file.write(position)

    def note_written(self, writes: WriteBatch) -> None:
        if self.end is None and (end := watermark_in(writes.batch.position)):
            self._steps.state.save_document(_END, end)

    def narrow(self, source: Source) -> bool:
        """Have the source give only the rows that this job read, to verify them.

        Return false if an earlier run of the job has verified them, and moved the position past
        them.
        """
        if isinstance(source, SqlSource):
            source.close()
            source.until = self._reached
        return not (self._steps.state.resumed and self._moved)

    @property
    def _reached(self) -> Watermark | None:
        """The end of what a committed job has read, or `None` if it read nothing."""
        end = self._steps.state.document(_END, Watermark)
        return end and replace(end, once=self._once)

    @property
    def _moved(self) -> bool:
        """Whether the position is the end of this job already."""
        return self._saved is not None and self._saved.watermark == self._reached

    def finish(self, summary: Summary, table: Table, cut: bool) -> None:
        assert self._file is not None
        note, end = self._steps.reporter.note, self._reached
        if cut:
            note("--limit ended the run, so the position stays.")
            return
        if end and not summary.ok and not self._moved:
            position = self._position(table, self._start and self._start.without_ties())
            self._file.write(msgspec.structs.replace(position, held=end))
            note(f"The position stays. {self._how_to_go_on(self._file.id)}")
            return
        end = end or self._start
        if end is None:
            return
        position = self._position(table, end)
        if self._diff_file:
            position.in_diff_file = list(map(str, end.values))
        self._file.write(position)
        if self._diff_file:
            self._diff_file.write(end.values)
        note(f"The position is now {shown(end)}.")

    def _position(self, table: Table, watermark: Watermark | None) -> SavedPosition:
        return SavedPosition(
            title=f"{self._info.name} {table}",
            table_id=table.id,
            ends=self._ends(table),
            saved=time.time(),
            watermark=watermark,
            in_diff_file=self._in_diff_file,
            diff_file=(self._diff_file.location, self._diff_file.name) if self._diff_file else None,
        )

    def _file_for(self, table: Table) -> PositionFile:
        spec = self._steps.spec
        # Two loads of one query may differ only in which rows they take, or in what they make.
        options = deciding_options(
            replace(
                spec,
                shape=replace(spec.shape, limit=None),
                write=replace(spec.write, at_least_once=False),
            )
        )
        options += [spec.shape.lists.digest] if spec.shape.lists else []
        diff_path = self._diff_file and self._diff_file.location
        return PositionFile(digest_of(self._source, table.location, options, diff_path))

    def _open(self, table: Table) -> PositionFile:
        self._file = self._file_for(table)
        if not self._steps.spec.job.dry_run:
            self._steps.resources.enter_context(self._file.locked())
        saved = self._file.read()
        # An edit of the diff file moves the position. With state on S3 it does not, because each
        # run may have a fresh checkout, where that file is missing or old.
        if saved and saved.table_id == table.id:
            is_current = saved.in_diff_file == self._in_diff_file or current_store().portable
            self._saved = saved if is_current else None
        return self._file

    def _start_in_diff_file(self) -> Watermark | None:
        """Return the position that an Embulk job's diff file gives.

        If a job wrote the file before its options were edited, its saved position is used, because
        that also says which tied rows were read.
        """
        if not (self._diff_file and self._in_diff_file):
            return None
        file = (self._diff_file.location, self._diff_file.name)
        for other in sorted(saved_positions().values(), key=lambda other: -other.saved):
            if (other.diff_file, other.in_diff_file) == (file, self._in_diff_file):
                return other.watermark
        return Watermark(values=list(self._in_diff_file))

    def _stopped_job(self) -> JobRecord | None:
        records = (record for _, record in recorded_jobs())
        return next((one for one in records if self._file and one.position == self._file.id), None)

    def _ends(self, table: Table) -> str:
        return digest_of(self._info.identity.location, table.location, table.id)

    def _refuse_diff_file_of_deleted_table(self, table: Table) -> None:
        if self._saved or not (self._diff_file and self._in_diff_file):
            return
        file = self._file_for(table)
        if (earlier := file.read()) and earlier.in_diff_file == self._in_diff_file:
            raise DynaferryError(
                f"{self._diff_file.location} says what was loaded into {table}, which has been "
                "deleted since. To load everything again, remove that file. To load only what is "
                f"new, run `dynaferry jobs forget {file.id}`."
            )

    def _refuse_future_start(self, start: Watermark) -> None:
        """Refuse a position in the future, as from Embulk's diff file or a clock that was wrong."""
        if not is_future_time(start.values[0]):
            return
        if self._diff_file:
            advice = f"Set it to the time of the last good run in {self._diff_file.location}."
        elif self._once:
            advice = "Leave out the rows that were applied in --query, and give --restart once."
        else:
            assert self._file is not None
            advice = f"To read every row again, run `dynaferry jobs forget {self._file.id}`."
        raise DynaferryError(
            f"The position of this load is {shown(start)}, which is in the future, so it would "
            f"miss every new row. {advice}"
        )

    def _refuse_second_update(self) -> None:
        spec = self._steps.spec
        if spec.shape.limit is not None and not spec.job.dry_run:
            raise DynaferryError(
                "With --limit the position would stay, and the next run would apply the same "
                "updates again. Leave it out, or add --dry-run."
            )
        if self._file is None or self._table is None:
            return
        if self._saved and self._saved.held:
            raise self._held(self._file.id)
        if self._saved or spec.job.restart or self._stopped_job():
            return
        if path_of(self._info.identity.location):
            self._refuse_copy_of_another_load(self._table)
        for id, other in saved_positions().items():
            if other.ends != self._ends(self._table):
                continue
            if not self._diff_file:
                raise DynaferryError(
                    f"The load {id} ({other.title}) had another query or other options, so "
                    "this one would start from the first row, and could apply its updates twice. "
                    "If that is right, give --restart this once. Otherwise give the earlier "
                    "options, or leave out the earlier rows in --query."
                )
            if other.held and other.in_diff_file == self._in_diff_file:
                raise self._held(id)

    def _refuse_copy_of_another_load(self, table: Table) -> None:
        """Refuse a load of what may be another load's files, copied to a path with no position."""
        others = [
            (job.id, record.title)
            for job, record in recorded_jobs()
            if record.position and record.repeats_updates
            if record.destination == digest_of(table.location)
        ]
        for id, other in saved_positions().items():
            reached = other.held or other.watermark
            if other.table_id != table.id or not (reached and reached.once):
                continue
            # An Embulk job may bring along the diff file that the other one left.
            follows = self._in_diff_file and other.in_diff_file == self._in_diff_file
            if other.ends != self._ends(table) and (other.held or not follows):
                others.append((id, other.title))
        for id, title in others[:1]:
            raise DynaferryError(
                f"The load {id} ({title}) adds to {table} from another path or with other options. "
                "If this is a copy of its source, its updates would be applied twice, so run that "
                "load from its own path. If it is another source, give --restart this once."
            )

    def _held(self, id: str) -> DynaferryError:
        return DynaferryError(
            f"The last run had rejects, so its position stayed. {self._how_to_go_on(id)}"
        )

    def _how_to_go_on(self, id: str) -> str:
        advance = f"load the fixed rejects file and run `dynaferry jobs advance {id}`"
        if self._once:
            return f"A run from there would apply the other updates twice, so first {advance}."
        return f"The next run reads these records again. Fix them in the source, or {advance}."


def shown(watermark: Watermark) -> str:
    return ", ".join(map(str, watermark.values))
