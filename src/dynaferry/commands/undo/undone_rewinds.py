"""The times at which a table's rewinds, and then their undos, were writing.

A rewind spares each item that the stream shows to have been written after `--until`. The stream
does not say who wrote, so without these times a range could not be rewound again after an undo.
"""

from dynaferry.aws.tables import Table
from dynaferry.spec.identity import digest_of
from dynaferry.state.shared_files import Content, read_shared, update_shared

_MOST_REMEMBERED = 100
# A record's time is rounded down, and comes from another clock.
_MARGIN_SECONDS = 1


def note_rewind(table: Table, undo_log: str, began: float) -> None:
    """Record when the rewind that keeps the undo log with this id began to write."""

    def add(content: Content) -> Content:
        rewinds = content.get("rewinds", {})
        rewinds = {**rewinds, undo_log: rewinds.get(undo_log, {"began": began, "undone": []})}
        return {"rewinds": dict(list(rewinds.items())[-_MOST_REMEMBERED:])}

    update_shared(_file_of(table), add, lock="rewinds")


def note_undo(table: Table, undo_log: str, last_logged: float, undo: tuple[float, float]) -> None:
    """Record when the undo of a log began and ended, if the log is a rewind's."""

    def add(content: Content) -> Content:
        rewinds = content.get("rewinds", {})
        if (rewind := rewinds.get(undo_log)) is None:
            return content
        undone = rewind["undone"] or [(rewind["began"], last_logged)]
        return {"rewinds": rewinds | {undo_log: rewind | {"undone": [*undone, undo]}}}

    if undo_log in read_shared(_file_of(table)).get("rewinds", ()):
        update_shared(_file_of(table), add, lock="rewinds")


def undone_periods(table: Table) -> list[tuple[float, float]]:
    """List the periods that hold the writes of each undone rewind, and those of its undo."""
    return [
        (int(began) - _MARGIN_SECONDS, ended + _MARGIN_SECONDS)
        for rewind in read_shared(_file_of(table)).get("rewinds", {}).values()
        for began, ended in rewind["undone"]
    ]


def _file_of(table: Table) -> str:
    return f"rewinds/{digest_of(table.id)}.json"
