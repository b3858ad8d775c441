"""The state store on S3, and the guard that holds a job's requests to its leases."""

import asyncio
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from dynaferry.base.durable_files import open_private
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.state.portable.bucket import Bucket, Stored
from dynaferry.state.portable.leases import (
    LEASE_SECONDS,
    TAKEOVER_SECONDS,
    Lease,
    LeaseLostError,
    Leases,
    head_in,
)
from dynaferry.state.portable.replica import JobHead, Replica, download, job_head_in
from dynaferry.state.store import (
    TEMPORARY,
    Claim,
    DamagedStateError,
    FolderWatcher,
    Lock,
    StateStore,
    controls_name,
)

T = TypeVar("T")

# A kill loses the work of at most this long, which the next run does again.
COMMIT_SECONDS = 2.0
# A read that need not be fresh may be this old.
_CACHE_SECONDS = 2.0
# The head of a job that has ended holds nothing but its lease, so a listing shows that by its size.
_MOST_FINAL_BYTES = 110
# A sink makes these folders again from its spool.
_DERIVED_FOLDERS = ("chunks", "new", "old")


class S3StateStore(StateStore):
    """Keeps each job under a head, each lock as a lease, and each shared file as an object."""

    portable = True

    def __init__(self, bucket: Bucket, working_folder: Path, reporter: Reporter) -> None:
        self.location = bucket.url.rstrip("/")
        self.bucket, self._folder, self._reporter = bucket, working_folder, reporter
        self.leases = Leases(bucket, reporter)
        self._shared_files = bucket.guarded_by(self)
        self.claims: dict[str, _JobClaim] = {}
        # This has each object as it was last read, and when that read was sent.
        self._cache: dict[str, tuple[Stored | None, float]] = {}
        # This has the segments that have been applied to the copy of each other job's files.
        self._applied: dict[str, list[str]] = {}
        self._appended = count()
        self._thread = threading.get_ident()
        self._committing = asyncio.Lock()
        self._has_proved_conditions = False
        # A job lists the others once it has opened its tables, which takes as long.
        bucket.read_ahead("heads/")

    def fetch(self, name: str, *, fresh: bool = True) -> Path:
        return self._copy_of(name, self._get(name, fresh))

    def change(self, name: str, edit: Callable[[Path], T], *, lock: str | None = None) -> T:
        while True:
            stored = self._get(name, fresh=True)
            path = self._copy_of(name, stored)
            result = edit(path)
            # A removed file stays as an empty object, as only a write can be made conditional on
            # every store.
            body = path.read_bytes() if path.exists() else b""
            if body == (stored.body if stored else b""):
                return result
            del self._cache[name]
            if self._shared_files.replace(name, body, stored.etag if stored else None):
                return result

    def append(self, name: str, data: bytes) -> None:
        self._shared_files.put(f"{name}-{next(self._appended)}", data)

    def names(self, start: str) -> list[str]:
        return [one.name for one in self.bucket.starting_with(start) if one.size]

    def try_lock(self, name: str, wait: float = 0) -> Lock | None:
        lease = self._acquire(f"locks/{name}.json")
        return lease and _NamedLock(lease)

    def is_locked(self, name: str, *, fresh: bool = True) -> bool:
        return self._is_held(f"locks/{name}.json", fresh)

    def job_ids(self) -> list[str]:
        asked_at, ids = time.monotonic(), set(self.claims)
        cached = {name: self._cache.pop(name) for name in list(self._cache) if "heads/" in name}
        for listed in self.bucket.starting_with("heads/"):
            if listed.size > _MOST_FINAL_BYTES:
                ids.add(listed.name.removeprefix("heads/").removesuffix(".json"))
                stored, _ = cached.get(listed.name, (None, 0))
                if stored and stored.etag == listed.etag:
                    self._cache[listed.name] = stored, asked_at
        return sorted(ids)

    def is_running(self, job: str) -> bool:
        return self._is_held(_head_name(job), fresh=False)

    def is_alive(self, job: str) -> bool:
        if not self.is_running(job):
            return False
        try:
            return self.leases.is_held(_head_name(job))
        finally:
            self._cache.clear()

    def status_of(self, job: str) -> dict[str, Any]:
        if claim := self.claims.get(job):
            return dict(claim.replica.status)
        return dict(self._job_head(job, fresh=False).status)

    def record_of(self, job: str) -> Any:
        if claim := self.claims.get(job):
            return claim.replica.record
        return bytes(self._job_head(job, fresh=False).record)

    def files_of(self, job: str) -> Path:
        if claim := self.claims.get(job):
            return claim.folder
        folder, head = self._folder / "others" / job, self._job_head(job, fresh=True)
        while True:
            names, applied = head.segment_names(job), self._applied.pop(job, [])
            if not applied or names[: len(applied)] != applied:
                shutil.rmtree(folder, ignore_errors=True)
                applied = []
            try:
                download(self.bucket, job, head, folder, skip=len(applied))
            except DamagedStateError:
                # Its own run may have dropped some segments meanwhile.
                head = self._job_head(job, fresh=True)
                if head.segment_names(job)[:1] == names[:1]:
                    raise
            else:
                self._applied[job] = names
                return folder

    def claim(self, job: str, wait: float = 0, then_read: Sequence[str] = ()) -> Claim | None:
        lease = self._acquire(_head_name(job), "heads/", *then_read)
        if lease is None:
            return None
        folder = self._folder / "jobs" / job
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            # What this run has found out about the target is out of date, and the work is done.
            if lease.was_handed_over and bytes(lease.head.content) == b"null":
                raise DynaferryError(
                    f"Another run of this job ({job}) ended while this one was waiting for it. "
                    "Look at that run's result before you run the job again.",
                    code="already_running",
                )
            self.claims[job] = _JobClaim(self, Replica(self.bucket, job, lease, folder), lease)
        except BaseException:
            with suppress(DynaferryError):
                lease.release()
            raise
        return self.claims[job]

    def forget(self, job: str) -> bool:
        # This run may have taken over what that job knew, and must not lose it.
        self.before_effect()
        if lease := self._acquire(_head_name(job)):
            self.remove_job(job, lease)
        return lease is not None

    def remove_temporary(self, job: str) -> None:
        # If its run has only stalled, that run finds afterwards that it has lost the job.
        with suppress(DynaferryError):
            self.bucket.remove([_head_name(job), controls_name(job)])

    def remove_job(self, job: str, lease: Lease) -> None:
        # They are listed while this run holds the job, so that none of them is a later run's.
        files = [listed.name for listed in self.bucket.starting_with(f"jobs/{job}/")]
        # The head stays, because a stalled run that removed it could remove its successor's. No
        # other run has a temporary job's id.
        lease.release(b"null")
        self._cache.pop(lease.name, None)
        try:
            self.bucket.remove([*files, lease.name] if job.startswith(TEMPORARY) else files)
        except DynaferryError as error:
            self._reporter.note(f"The job's files stay in {self.location}/jobs/{job}/. {error}")

    def watcher_of(self, path: Path) -> FolderWatcher | None:
        claims = list(self.claims.values())
        return next((claim for claim in claims if path.is_relative_to(claim.folder)), None)

    async def before_write(self) -> None:
        """Return once all that the jobs have recorded before this write is in committed heads."""
        needed = [(claim.replica, claim.replica.made) for claim in self.claims.values()]
        for replica, made in needed:
            if replica.committed < made:
                # The writes that wait here share one commit.
                async with self._committing:
                    if replica.committed < made and replica.job in self.claims:
                        replica.capture()
                        await asyncio.to_thread(replica.commit)

    async def before_request(self) -> None:
        """Return while this run's leases are in force."""
        while not self.leases.in_force:
            await asyncio.to_thread(self.leases.renew)

    def before_effect(self) -> None:
        """Do both of those for a write that blocks. Only the job's own thread can capture."""
        for claim in list(self.claims.values()):
            replica = claim.replica
            if replica.committed < replica.made:
                if threading.get_ident() == self._thread:
                    replica.capture()
                replica.commit()
        self.leases.keep_in_force()

    async def keep_committing(self) -> None:
        """Commit each job's progress, and renew the leases, until cancelled or taken over."""
        while True:
            await asyncio.sleep(COMMIT_SECONDS)
            try:
                for claim in list(self.claims.values()):
                    async with self._committing:
                        if claim.replica.job in self.claims:
                            claim.replica.capture(tidy=True)
                            await asyncio.to_thread(claim.replica.commit)
                    await asyncio.to_thread(self.leases.renew)
                await asyncio.to_thread(self.leases.renew)
            except LeaseLostError:
                return
            except (DynaferryError, OSError):
                # If this lasts, the leases lapse, and the job's next request fails with the reason.
                continue

    def _acquire(self, name: str, *then_read: str) -> Lease | None:
        lease = self.leases.acquire(name, self._get(name, fresh=False))
        # Whatever the lock protects may have changed just before.
        self._cache.clear()
        self.bucket.read_ahead(*then_read)
        if lease and not self._has_proved_conditions:
            try:
                lease.prove_conditions()
            except BaseException:
                lease.release()
                raise
            self._has_proved_conditions = True
        return lease

    def _is_held(self, name: str, fresh: bool) -> bool:
        if name in self.leases.held:
            return True
        stored = self._get(name, fresh)
        return stored is not None and self.leases.seems_held(stored, name)

    def _job_head(self, job: str, fresh: bool) -> JobHead:
        stored = self._get(_head_name(job), fresh)
        return job_head_in(head_in(stored, self.bucket.url + _head_name(job)) if stored else None)

    def _get(self, name: str, fresh: bool) -> Stored | None:
        stored, asked_at = self._cache.get(name, (None, -_CACHE_SECONDS))
        if fresh or name not in self._cache or time.monotonic() - asked_at > _CACHE_SECONDS:
            asked_at = time.monotonic()
            stored = self.bucket.get(name)
            self._cache[name] = stored, asked_at
        return stored

    def _copy_of(self, name: str, stored: Stored | None) -> Path:
        path = self._folder / "shared" / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if stored and stored.body:
            with open_private(path, "wb") as file:
                file.write(stored.body)
        else:
            path.unlink(missing_ok=True)
        return path


def _head_name(job: str) -> str:
    return f"heads/{job}.json"


class _NamedLock:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    def release(self) -> None:
        # A lease that stays held lapses by itself.
        with suppress(DynaferryError):
            self._lease.release()


class _JobClaim(Claim):
    """Passes what happens in a job's folder on to its replica."""

    def __init__(self, store: S3StateStore, replica: Replica, lease: Lease) -> None:
        super().__init__(replica.folder, lease)
        self._store, self.replica, self._lease = store, replica, lease
        self.quiet_seconds = TAKEOVER_SECONDS - LEASE_SECONDS if lease.took_over else 0
        # Other threads sync files meanwhile, and those are no checkpoints.
        self._checkpointing_thread: int | None = None
        self._is_temporary = replica.job.startswith(TEMPORARY)
        replica.changes.is_wanted = lambda name: (
            not (self._is_temporary or name in _DERIVED_FOLDERS)
        )

    def note_record(self, record: bytes) -> None:
        self.replica.record = record

    def note_status(self, status: dict[str, Any]) -> None:
        self._store.leases.raise_if_lost()
        self.replica.status = status

    def keep_only_record(self) -> None:
        self.replica.changes.is_wanted = lambda name: name == "state.db"

    @contextmanager
    def checkpointing(self) -> Iterator[None]:
        self._checkpointing_thread = threading.get_ident()
        try:
            yield
        finally:
            self._checkpointing_thread = None

    def flush_before_writes(self) -> None:
        # A thread that writes cannot capture the folder for itself.
        self.replica.require()
        self.replica.capture()

    def flush(self) -> None:
        self.replica.capture()
        self.replica.commit()

    async def flushed(self) -> None:
        await self._store.before_write()
        await self._store.before_request()

    def release(self, *, keep: bool) -> None:
        try:
            if keep:
                self.replica.capture()
                self.replica.commit(release=True)
            else:
                # A job of many tables must know that this one is done before it is forgotten.
                self.replica.committed = self.replica.made
                self._store.before_effect()
                self.replica.wait_for_upload()
                self._store.remove_job(self.replica.job, self._lease)
        finally:
            del self._store.claims[self.replica.job]
            self._lease.abandon()
            shutil.rmtree(self.folder, ignore_errors=True)

    def will_append(self, path: Path, length: int) -> None:
        self.replica.changes.will_append(path, length)

    def opened_database(self, path: Path, database: sqlite3.Connection, is_new: bool) -> None:
        self.replica.changes.opened_database(path, database, is_new)

    def synced(self, path: Path) -> None:
        if not (self._checkpointing_thread == threading.get_ident() or self._is_temporary):
            self.replica.require()
        if self.replica.changes.has_long_log(path):
            self.replica.capture()

    def close_database(self, path: Path, close: Callable[[], None]) -> None:
        self.replica.capture()
        close()
        self.replica.changes.closed_database(path)
