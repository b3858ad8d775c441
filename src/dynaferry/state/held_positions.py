"""A job's position as a target holds it. The target's copy wins over the job's own state."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.state.checkpointer import KEYS_FILE, Checkpointer
from dynaferry.state.jobs import JobState
from dynaferry.state.records import Checkpoint, PartState, ServerRecord
from dynaferry.state.reject_log import RejectLog

VERSION = 1
# These documents of a job's state say what its parts' positions refer to.
_DOCUMENTS = ("stages", "view")
# Only the position of a sync has this document.
FOLLOW = "follow"
_MOST_COUNTED = 1000


class SinkClosedError(DynaferryError):
    """A position cannot be committed, because the job has closed its sink and is ending."""


class HeldPosition(msgspec.Struct, kw_only=True):
    """All that a run needs to go on, with or without the job's own state."""

    version: int = VERSION
    # This is a digest of what must be unchanged: the input, the transform and the mask key.
    input: str
    began: float | None = None
    checkpoint: Checkpoint
    parts: dict[str, PartState]
    documents: dict[str, Any]
    rejects: int
    # The parts are the files of this export, if `--via-export` has asked for one.
    server: ServerRecord = msgspec.field(default_factory=ServerRecord)

    @property
    def is_cut_over(self) -> bool:
        """Whether this is the end of a sync, after which an application may use the target."""
        return FOLLOW in self.documents and bool(self.documents[FOLLOW]["migration"]["cut_over"])


class Commit(NamedTuple):
    """An encoded position, and the rejects that are new since the last, each with its number."""

    position: str
    rejects: list[tuple[int, str]]
    # This is the position before it was encoded.
    held: HeldPosition
    finished: bool = False

    @classmethod
    def of(cls, held: HeldPosition, rejects: list[tuple[int, str]]) -> "Commit":
        return cls(msgspec.json.encode(held).decode(), rejects, held, held.is_cut_over)


@dataclass(frozen=True, kw_only=True)
class Holding:
    """The job that last claimed one of a target's tables, and how far it has come."""

    table: str
    job: str
    title: str
    finished: bool
    # This is an encoded `HeldPosition`, or `None` before the job's first commit.
    position: str | None
    # If the table's rows are known to be all that a sync would write, this is that sync's id.
    mirrors: str | None = None

    def decoded(self, target: str) -> HeldPosition | None:
        return decode_position(self.position, target) if self.position else None


@dataclass(frozen=True, kw_only=True)
class Holdings:
    """What a target's tables hold. A table that no job has claimed has no `Holding`."""

    tables: int
    all: Sequence[Holding]
    with_rows: set[str]

    @property
    def is_empty(self) -> bool:
        return not self.with_rows

    def of(self, job: str) -> list[Holding]:
        return [one for one in self.all if one.job == job]

    def refuse_other_job(self, job: str) -> None:
        """Refuse tables that another job has begun, and has not finished."""
        for one in (one for one in self.all if one.job != job):
            if one.position and not one.finished:
                raise DynaferryError(
                    f"The table {one.table} belongs to the unfinished job {one.job} ({one.title}), "
                    "which has another source or other options. Finish that one. To take the table "
                    "from it, and so stop it if it is running, give --restart."
                )

    def refuse_live_tables(self, target: str) -> None:
        """Refuse tables that a cut-over has made live.

        No option overrides this, because a scheduler repeats every option of its command.
        """
        for one in self.all:
            if one.finished and (held := one.decoded(target)) and held.is_cut_over:
                raise DynaferryError(
                    f"The job {one.job} ({one.title}) was cut over, so the table {one.table} may "
                    "be live, and this job would overwrite it. If no application uses it, delete "
                    "that job's rows from dynaferry_jobs, and run this again."
                )


def decode_position(text: str, where: str) -> HeldPosition:
    try:
        if msgspec.json.decode(text)["version"] > VERSION:
            raise DynaferryError(
                f"{where} was written by a newer dynaferry. Upgrade to continue it."
            )
        return msgspec.json.decode(text, type=HeldPosition)
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise DynaferryError(
            f"The position in {where} is damaged: {error}. To start over, delete the job's rows "
            "from dynaferry_jobs, or an Iceberg table's property dynaferry.position."
        ) from None


def counted_by_name(counts: Mapping[str, int], more: Mapping[str, int]) -> dict[str, int]:
    """Add up counts by attribute. Past a limit, new names are counted under the empty one."""
    total = Counter(counts)
    for name, count in more.items():
        # A map that is spread over an item's attributes has no end of names.
        total[name if name in total or len(total) < _MOST_COUNTED else ""] += count
    return dict(total)


class Positions:
    """Moves a job's position between its state and its target."""

    def __init__(self, state: JobState, input: str) -> None:
        self._state, self._input, self._rejects = state, input, 0

    def has_keys_of(self, held: HeldPosition) -> bool:
        """Return whether the state still has the digests of the keys that were written up to it."""
        path = self._state.folder / KEYS_FILE
        return held.checkpoint.keys_length <= (path.stat().st_size if path.exists() else 0)

    def rejects_in_state(self) -> int:
        return RejectLog(self._state).last_row()

    def adopt(self, held: HeldPosition | None, later_rejects: list[str]) -> None:
        """Put the state at the position, or at the start. It lacks the `later_rejects`."""
        state = self._state
        checkpoint = held.checkpoint if held else Checkpoint()
        self._rejects = held.rejects if held else 0
        if held and not self.has_keys_of(held):
            checkpoint = msgspec.structs.replace(checkpoint, keys_length=0)
        with state.database:
            state.database.executemany("DELETE FROM documents WHERE name = ?", zip(_DOCUMENTS))
            state.database.execute("DELETE FROM parts")
            state.database.execute("DELETE FROM rejects WHERE row > ?", (self._rejects,))
            for text in later_rejects:
                # Whether a later record has written its key is no longer known.
                RejectLog(state).add(text.encode(), None, None)
            state.save_checkpoint(checkpoint, held.parts if held else {}, ())
        for name, value in held.documents.items() if held else ():
            if name in _DOCUMENTS:
                state.save_document(name, value)
        if held and held.server != state.record.server:
            state.record.server = held.server
            state.save()

    def taker(self, totals: Checkpointer, sink_state: Callable[[], Any]) -> Callable[[], Commit]:
        """Return a function that saves the job's state, and gives the position that it then has."""

        def take() -> Commit:
            state = self._state
            totals.save(sink_state())
            parts = state.database.execute("SELECT name FROM parts").fetchall()
            documents = {name: state.document(name, Any) for name in _DOCUMENTS}
            query = "SELECT row, text FROM rejects WHERE row > ? ORDER BY row"
            rejects = state.database.execute(query, (self._rejects,)).fetchall()
            self._rejects += len(rejects)
            held = HeldPosition(
                input=self._input,
                began=state.record.began,
                checkpoint=state.checkpoint(),
                parts={name: state.part(name) for (name,) in parts},
                documents={name: value for name, value in documents.items() if value is not None},
                rejects=self._rejects,
                server=state.record.server,
            )
            texts = [(row, text.decode(errors="replace")) for row, text in rejects]
            return Commit.of(held, texts)

        return take
