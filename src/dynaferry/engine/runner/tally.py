"""What a job has done so far, added up over its tables if it has many."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from dynaferry.base.errors import DynaferryError, ErrorCode, error_code_of, explain
from dynaferry.base.reporting import BufferedNotes, Progress, Reporter, counts_of

_whole_job: ContextVar["Tally"] = ContextVar("whole_job")


class Tally(BufferedNotes):
    """The reporter of one job. It keeps the job's progress, and its tables' counts and failures."""

    def __init__(self, reporter: Reporter, is_one_of_many: bool) -> None:
        super().__init__(reporter)
        self._whole = _whole_job.get(None) if is_one_of_many else None
        self._latest = Progress("Starting", 0)
        self._counts: Mapping[str, int] = {}
        self._counts_of_tables = Counter[str]()
        self.codes_of_tables: set[ErrorCode] = set()

    def progress(self, progress: Progress) -> None:
        if self._counts_of_tables:
            progress = replace(progress, counts=dict(self._counts_of_tables))
        if progress.counts and self._whole:
            self._whole._counts_of_tables.update(progress.counts)
            self._whole._counts_of_tables.subtract(self._counts)
        self._latest, self._counts = progress, progress.counts or self._counts
        super().progress(progress)

    def status(self) -> dict[str, Any]:
        """Return the progress under the names that a job's published status has."""
        latest = self._latest
        counts = self._counts or {"read": latest.records}
        return {"phase": latest.phase, "progress": latest.fraction, **counts}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Collect what the job's tables report. If they fail for one reason, give the job that."""
        token = _whole_job.set(self._whole or self)
        try:
            yield
        except Exception as error:
            if self._whole:
                explain_failed_table(error)
            elif isinstance(error, DynaferryError) and len(self.codes_of_tables) == 1:
                error.default_code(*self.codes_of_tables)
            raise
        finally:
            _whole_job.reset(token)
            self.release()


def count_finished_table(result: object) -> None:
    """Add a table that an earlier run finished to the counts of the whole job."""
    _whole_job.get()._counts_of_tables.update(counts_of(result))


def explain_failed_table(error: Exception) -> str:
    """Describe one table's failure, and keep its code for the error of the whole job."""
    _whole_job.get().codes_of_tables.add(error_code_of(error))
    return explain(error)
