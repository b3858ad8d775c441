"""Making the files of one run appear in a folder together."""

import shutil
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from dynaferry.aws.storage.base import Store
from dynaferry.aws.storage.s3 import S3Store
from dynaferry.base.durable_files import publish, sync_folder
from dynaferry.base.errors import DynaferryError
from dynaferry.connectors.files.parquet_runs import STAGED, SUCCESS, Run, run_of, runs_in
from dynaferry.spec.identity import digest_of
from dynaferry.state.folder_id import state_folder_id
from dynaferry.state.jobs import JobState

_NIGHTLY = "For a run each night, put a date in the folder's name, as in orders/dt=%F/."
_COPIES_AT_ONCE = 32


class Folder(ABC):
    """A job's target folder. Its methods block, and `check` works before the job has begun."""

    def __init__(self, store: Store, path: str, job: JobState | None, overwrite: bool) -> None:
        self.store, self.path, self.overwrite, self._job = store, path, overwrite, job
        self.writer = digest_of(job.id, state_folder_id()) if job else "unknown"

    def run(self, files: int) -> Run:
        assert self._job is not None
        return Run(files, self.writer, int(1000 * (self._job.record.began or 0)))

    def is_published(self, run: Run) -> bool:
        found = runs_in(file.path for file in self.store.under(self.path))
        is_whole = found.total() == found[run] == run.files
        return is_whole and self.store.find(self.path + SUCCESS) is not None

    @abstractmethod
    def check(self) -> None:
        """Raise unless the run may take the folder."""

    @abstractmethod
    def clear(self) -> None:
        """Remove what the job has left unfinished."""

    def stage(self, number: int, content: bytes) -> None:
        # Several are staged at once, and each clears away what its own writer has left.
        with self.store.create(self._staged(number), f"{self.writer}-{number}") as file:
            file.write(content)

    @abstractmethod
    def publish(self, names: list[str]) -> None:
        """Give each staged file its name in the folder."""

    @abstractmethod
    def tidy(self) -> None:
        """Remove the files that publishing leaves over."""

    @abstractmethod
    def _staged(self, number: int) -> str:
        """Return the path of a staged file, which a query's glob must not match."""

    def _mark(self, folder: str) -> None:
        with self.store.create(folder + SUCCESS, self.writer):
            pass


class LocalFolder(Folder):
    """A local folder that is filled under a hidden name beside its final path and then renamed."""

    def check(self) -> None:
        place = self._place
        if place.is_mount() or Path.cwd().is_relative_to(place):
            raise DynaferryError(
                f"{self.path} is put in place whole, which the working folder or a mount point "
                "cannot be. Name a folder inside it."
            )
        self.store.check_writable(f"{self._beside('new')}/{SUCCESS}")
        files = self.store.under(place.as_posix())
        names = {Path(file.path).relative_to(place).as_posix() for file in files} - {".DS_Store"}
        if others := {name for name in names if name != SUCCESS and not run_of(name)}:
            raise DynaferryError(
                f"{self.path} holds other files, such as {min(others)}, which a query would read "
                "too. Choose an empty folder."
            )
        if len(runs_in(names)) > 1 or (names and SUCCESS not in names):
            raise DynaferryError(
                f"{self.path} holds other runs, or a part of one. Choose an empty folder."
            )
        if names and not self.overwrite:
            raise DynaferryError(
                f"{self.path} holds an earlier run. Give --overwrite to replace it. {_NIGHTLY}"
            )

    def clear(self) -> None:
        self._remove("new")

    def publish(self, names: list[str]) -> None:
        self.check()
        self._mark(f"{self._beside('new')}/")
        new, old = self._beside("new"), self._beside("old")
        # A query's glob enters hidden folders too, so the work moves to the job's state folder.
        # That cannot be done if the state is on another file system.
        with suppress(OSError):
            new, old = new.rename(self._in_state("new")), self._in_state("old")
        for number, name in enumerate(names):
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / Path(self._staged(number)).name).rename(new / name)
        for folder in sorted({parent for name in names for parent in Path(name).parents}):
            sync_folder(new / folder)
        if self._place.exists():
            self.tidy()
            shutil.copymode(self._place, new)
            self._place.rename(old)
        publish(new, self._place)

    def tidy(self) -> None:
        self._remove("old")

    def _remove(self, which: str) -> None:
        for folder in (self._beside(which), self._in_state(which)):
            shutil.rmtree(folder, ignore_errors=True)

    def _staged(self, number: int) -> str:
        return f"{self._beside('new')}/{number}.staged"

    @property
    def _place(self) -> Path:
        return Path(self.path).resolve()

    def _beside(self, which: str) -> Path:
        return self._place.with_name(f".dynaferry-{self.writer}.{which}")

    def _in_state(self, which: str) -> Path:
        assert self._job is not None
        return self._job.folder / which


class S3Folder(Folder):
    """A folder on S3. S3 cannot rename, so files are copied into place once all are staged."""

    store: S3Store

    def check(self) -> None:
        self.store.check_writable(self.path + SUCCESS)
        for file in self.store.under(self.path):
            if not self._is_ours(file.path):
                raise DynaferryError(
                    f"{self.path} is not empty, and on S3 a query would see old and new files "
                    f"together while they were replaced. Choose an empty folder. {_NIGHTLY}"
                )

    def clear(self) -> None:
        ours = [file.path for file in self.store.under(self.path) if self._is_ours(file.path)]
        # The staged files are removed last, because they show that the folder is not whole.
        self.store.remove(sorted(ours, key=lambda path: STAGED in path))

    def publish(self, names: list[str]) -> None:
        # Each job stages before it checks, so if two run at once, at least one gives way.
        try:
            self.check()
        except DynaferryError:
            self.tidy()
            raise
        staged, places = map(self._staged, range(len(names))), (self.path + name for name in names)
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            list(threads.map(self.store.copy, staged, places))
        self._mark(self.path)

    def tidy(self) -> None:
        staged = [[file.path] for file in self.store.under(f"{self.path}{STAGED}/{self.writer}")]
        with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            list(threads.map(self.store.remove, staged))

    def _staged(self, number: int) -> str:
        return f"{self.path}{STAGED}/{self.writer}/{number}.staged"

    def _is_ours(self, path: str) -> bool:
        run = run_of(path)
        return run.writer == self.writer if run else f"/{STAGED}/{self.writer}/" in path


def folder_at(store: Store, path: str, job: JobState | None, overwrite: bool) -> Folder:
    return (S3Folder if store.remote else LocalFolder)(store, path, job, overwrite)
