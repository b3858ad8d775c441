"""The position of each incremental load. Unlike a job's state, it outlasts the job."""

from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from dynaferry.base.durable_files import retry_while_busy
from dynaferry.base.errors import DynaferryError
from dynaferry.model.watermarks import Watermark
from dynaferry.state.folder import read_json, state_folder, write_json
from dynaferry.state.locks import exclusively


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

    def read(self) -> SavedPosition | None:
        if not self._path.exists():
            return None
        try:
            return msgspec.convert(read_json(self._path), SavedPosition)
        except (msgspec.ValidationError, KeyError):
            raise DynaferryError(
                f"The position in {self._path} is damaged. Put back a copy of that file, or to "
                f"read every row again, run `dynaferry jobs forget {self.id}`."
            ) from None

    def write(self, position: SavedPosition) -> None:
        write_json(self._path, msgspec.to_builtins(position), durable=True)

    def remove(self) -> None:
        retry_while_busy(self._path.unlink)

    def locked(self) -> AbstractContextManager[None]:
        refusal = f"The incremental load {self.id} is already running. Wait for it, or stop it."
        return exclusively(f"position-{self.id}", refusal)

    @property
    def _path(self) -> Path:
        return state_folder("positions") / f"{self.id}.json"


def position_files() -> list[PositionFile]:
    return [PositionFile(path.stem) for path in sorted(state_folder("positions").glob("*.json"))]


def saved_positions() -> dict[str, SavedPosition]:
    return {file.id: saved for file in position_files() if (saved := file.read())}
