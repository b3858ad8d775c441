"""Saving how far each part is durably written, with the counts, rejects and keys up to there."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from dynaferry.base.errors import DynaferryError
from dynaferry.base.wording import counted
from dynaferry.model.results import Summary
from dynaferry.model.writes import Ack
from dynaferry.state.append_file import AppendFile
from dynaferry.state.jobs import JobState
from dynaferry.state.records import Checkpoint, PartState
from dynaferry.state.reject_log import RejectLog, outline
from dynaferry.state.rejects_file import RejectsFile, RejectsTarget
from dynaferry.state.repeats import count_repeats

KEYS_FILE = "keys"
_REJECTS_SHOWN = 5


class Checkpointer:
    """Saves how far each part is durably written, with the counts and the rejects up to there."""

    def __init__(
        self,
        job: JobState,
        rejects: RejectsTarget | None = None,
        max_rejects: int | None = None,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Load the last checkpoint. Without `rejects`, bad records go to no file."""
        saved = job.checkpoint()
        self.counts = saved.counts
        self.shaped = saved.shaped
        self.dropped = saved.dropped
        self.partial = saved.partial
        self.omissions = saved.omissions
        self.progress = saved.progress
        self.sink_state = saved.sink
        self._job = job
        self._started = time.monotonic() - saved.seconds
        self.max_rejects = max_rejects
        self._log = RejectLog(job)
        self._rejects = None if rejects is None else RejectsFile(job, self._log, rejects, note)
        self.first_rejects = self._log.first(_REJECTS_SHOWN)
        self._keys = AppendFile(job.folder / KEYS_FILE, saved.keys_length)
        # If an ack could not be recorded, the sink is ahead of the totals, so the last checkpoint
        # must not be replaced.
        self._half_recorded = False
        self._unsaved: dict[str, PartState] = {}
        self._journal_rows: list[int] = []
        self._entries_found: set[int] = set()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def rejects_file(self) -> str | None:
        return self._rejects.path if self._rejects else None

    def part(self, name: str) -> PartState:
        return self._unsaved.get(name) or self._job.part(name)

    def record_all(self, acks: Iterable[Ack]) -> None:
        """Record the acks of one batch.

        No position lies between them, so the job cannot stop there.
        """
        for ack in acks:
            self.record(ack)
        self.check_rejects()

    def record(self, ack: Ack) -> None:
        self._half_recorded, earlier = True, self._half_recorded
        if self._rejects:
            if ack.rejects:
                self._rejects.claim()
            self._log.record(ack)
        self._keys.append(ack.key_digests)
        for reject in ack.rejects[: _REJECTS_SHOWN - len(self.first_rejects)]:
            self.first_rejects.append(outline(reject.text))
        self.counts.add(ack.counts)
        self.shaped += ack.shaped
        self.dropped |= ack.dropped
        self._entries_found |= ack.entries_found
        self.partial |= ack.partial
        if ack.omissions:
            self.omissions += ack.omissions
        self.progress += ack.progress
        self._unsaved[ack.part] = PartState(ack.position, ack.finished)
        self._journal_rows += ack.journal_rows
        self._half_recorded = earlier

    def check_rejects(self) -> None:
        if self.max_rejects is not None and self.counts.rejected > self.max_rejects:
            where = f"The rejects are in {self.rejects_file}. " if self.rejects_file else ""
            raise DynaferryError(
                f"The job has rejected {counted(self.counts.rejected, 'record')}, which is over "
                f"--max-rejects ({self.max_rejects:,}). {where}Raise that limit to go on: the "
                "rejects can be fixed and loaded afterwards.",
                code="too_many_rejects",
            )

    def save(self, sink_state: Any = None) -> None:
        if not self._half_recorded and (self._unsaved or sink_state != self.sink_state):
            with self._job.claim.checkpointing():
                self._save_checkpoint(sink_state)
        if self._rejects:
            self._rejects.update_if_due()

    def _save_checkpoint(self, sink_state: Any) -> None:
        checkpoint = Checkpoint(
            counts=self.counts,
            shaped=self.shaped,
            dropped=self.dropped,
            partial=self.partial,
            omissions=self.omissions,
            progress=self.progress,
            seconds=self.seconds,
            keys_length=self._keys.sync(),
            sink=sink_state,
        )
        with self._job.database:
            if self._log.store() and self._rejects:
                self._rejects.stale = True
            self._store_entries(self._entries_found)
            self._job.save_checkpoint(checkpoint, self._unsaved, self._journal_rows)
        self._log.saved()
        self._entries_found.clear()
        self._unsaved, self._journal_rows, self.sink_state = {}, [], sink_state

    def summary(self) -> Summary:
        """Return the job's result, and finish the rejects file. Call it after the last `save`."""
        if self._rejects:
            self._rejects.finish()
        return Summary(
            **asdict(self.counts),
            repeated_keys=self.repeated_keys(),
            rows_passed_over=self.omissions.rows,
            columns_passed_over=sorted(self.omissions.columns),
            guards_removed=self.omissions.guards,
            rejects_file=self.rejects_file,
            seconds=round(self.seconds, 3),
            first_rejects=self.first_rejects,
            earlier_rejects_files=self._rejects.earlier_paths if self._rejects else [],
        )

    def save_entries_found(self, numbers: set[int]) -> None:
        """Save entries of an `IN @FILE` at once, and not with the next checkpoint."""
        if numbers:
            with self._job.database:
                self._store_entries(numbers)

    def _store_entries(self, numbers: set[int]) -> None:
        insert = "INSERT OR IGNORE INTO entries_found VALUES (?)"
        self._job.database.executemany(insert, zip(numbers))

    def entries_found(self, count: int) -> bytes:
        """Return a bit for each of this many entries of `IN @FILE`, set if it was found."""
        bits = bytearray(count // 8 + 1)
        for (number,) in self._job.database.execute("SELECT number FROM entries_found"):
            bits[number // 8] |= 1 << number % 8
        return bytes(bits)

    def repeated_keys(self) -> int:
        return count_repeats(self._keys.path)

    def close(self) -> None:
        self._keys.close()
        if self._rejects:
            # The job is already failing with a more useful error, and a resume writes the file.
            with suppress(DynaferryError, sqlite3.Error):
                self._rejects.update()
