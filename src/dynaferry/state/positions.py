"""The position of each incremental load. Unlike a job's state, it outlasts the job."""

from contextlib import AbstractContextManager

import msgspec

from dynaferry.base.errors import DynaferryError
from dynaferry.model.watermarks import Watermark
from dynaferry.state.json_files import read_json
from dynaferry.state.local_store import current_store
from dynaferry.state.locks import exclusively
from dynaferry.state.shared_files import (
    remove_shared,
    shared_names,
    write_shared,
)


class SavedPosition(msgspec.Struct, kw_only=True):
    """What the runs of one load have done to one table."""

    title: str
    table_id: str
    # This is a digest of the source's location and the table, without the query and the options.
    ends: str
    saved: float
    # This is `None` until a run has ended without rejects.
    watermark: Watermark | None = None
    # This is where a later run ended, if it had rejects.
    held: Watermark | None = None
    # This is what an Embulk job's diff file said when the position was saved. If the file says
    # something else later, the file counts.
    in_diff_file: list[str] | None = None
    # These are the diff file's path and the name of its one option.
    diff_file: tuple[str, str] | None = None


class PositionFile:
    """Holds one load's position, if it has one."""

    def __init__(self, id: str) -> None:
        self.id = id
        self._name = f"positions/{id}.json"

    def read(self) -> SavedPosition | None:
        store = current_store()
        if not (path := store.fetch(self._name)).exists():
            return None
        try:
            return msgspec.convert(read_json(path), SavedPosition)
        except (msgspec.ValidationError, KeyError):
            raise DynaferryError(
                f"The position in {store.location}/{self._name} is damaged. Put back a copy of "
                f"that file, or to read every row again, run `dynaferry jobs forget {self.id}`."
            ) from None

    def write(self, position: SavedPosition) -> None:
        write_shared(self._name, msgspec.to_builtins(position))

    def remove(self) -> None:
        remove_shared(self._name)

    def locked(self) -> AbstractContextManager[None]:
        refusal = f"The incremental load {self.id} is already running. Wait for it, or stop it."
        return exclusively(f"position-{self.id}", refusal)


def position_files() -> list[PositionFile]:
    return list(map(PositionFile, shared_names("positions")))


def saved_positions() -> dict[str, SavedPosition]:
    return {file.id: saved for file in position_files() if (saved := file.read())}
