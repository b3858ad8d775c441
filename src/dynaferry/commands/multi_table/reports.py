"""Reporting the notes and the progress of many tables as those of one job."""

import threading
from typing import Any

from dynaferry.base.reporting import Progress, Reporter
from dynaferry.connectors.files.listing import some_paths
from dynaferry.model.results import TableResult


class SharedMessages:
    """Gathers messages about tables, so that a message which many share is shown once."""

    def __init__(self, source: str, target: str) -> None:
        """Take the job's patterns, which replace each table's names in a shared message."""
        self._patterns = source, target
        self._lock = threading.Lock()
        self._messages: dict[str, dict[str, str]] = {}

    def add(self, table: TableResult[Any], message: str) -> None:
        general = message
        names = zip((table.source, table.target), self._patterns, strict=True)
        # The longer name is replaced first, because one name may start with the other.
        for own, pattern in sorted(names, key=lambda pair: -len(pair[0])):
            general = general.replace(own, pattern) if own else general
        with self._lock:
            self._messages.setdefault(general, {})[table.name] = message

    def lines(self) -> list[str]:
        """Return the messages gathered since the last call, each with its tables' names."""
        with self._lock:
            messages, self._messages = self._messages, {}
        return [
            f"{some_paths(tables)}: {general if len(tables) > 1 else min(tables.values())}"
            for general, tables in messages.items()
        ]


class Reports:
    """Holds the tables' notes until `release`, and the progress of those that are running."""

    def __init__(self, reporter: Reporter, source: str, target: str) -> None:
        self._reporter = reporter
        self.notes = SharedMessages(source, target)
        self.running: dict[str, Progress] = {}

    def of(self, table: TableResult[Any]) -> Reporter:
        return _TableReporter(self, table, self._reporter)

    def release(self) -> None:
        for line in self.notes.lines():
            self._reporter.note(line)


class _TableReporter(Reporter):
    def __init__(self, reports: Reports, table: TableResult[Any], reporter: Reporter) -> None:
        self._reports, self._table, self._reporter = reports, table, reporter

    def note(self, message: str) -> None:
        # The parent job reports an interruption once, for all the tables.
        if not message.startswith("Interrupted. "):
            self._table.notes.append(message)
            self._reports.notes.add(self._table, message)

    def progress(self, progress: Progress) -> None:
        self._reports.running[self._table.name] = progress

    def confirm(self, question: str) -> bool:
        return self._reporter.confirm(question)
