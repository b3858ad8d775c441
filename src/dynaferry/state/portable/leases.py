"""Leases: objects on S3 that say which run may work, for as long as it keeps rewriting them."""

import asyncio
import threading
import time
import uuid
from functools import partial
from itertools import chain

import msgspec

from dynaferry.base.concurrency import in_background, is_cancelled
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.state.json_files import refuse_newer
from dynaferry.state.portable.bucket import Bucket, Stored

VERSION = 1
RENEW_SECONDS = 10
LEASE_SECONDS = 30
# This is the lease, and the time in which a request that was sent under it may still land.
TAKEOVER_SECONDS = 45
_WATCH_SECONDS = 1
# A running job has usually changed its head by then, which saves the listing.
_WATCHES_BEFORE_LISTING = 3
# These hold all the leases: those of jobs, and the other locks.
FOLDERS = ("heads/", "locks/")


class LeaseLostError(DynaferryError):
    """Another run has taken this one's job over."""

    _code = "taken_over"


class Head(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The content of a lease. A job's lease is its checkpoint too, so both change together."""

    dynaferry_state: int
    # Every write raises this. Otherwise a renewal would leave the ETag as it was, and go unseen.
    counter: int
    # This is the run that wrote it, and whether that run still holds it.
    run: str
    held: bool = False
    content: msgspec.Raw = msgspec.Raw(b"null")


def head_in(stored: Stored, url: str) -> Head:
    try:
        refuse_newer(msgspec.json.decode(stored.body)["dynaferry_state"], VERSION, url)
        return msgspec.json.decode(stored.body, type=Head)
    except (msgspec.DecodeError, KeyError, TypeError):
        raise DynaferryError(
            f"{url} is not state that dynaferry wrote, or it is damaged. Put back an earlier "
            "version of it, or give --state a prefix of its own."
        ) from None


class Lease:
    """One lease that this run holds. Its methods block, and any thread may call them."""

    def __init__(self, leases: "Leases", name: str, head: Head, etag: str | None) -> None:
        self.name, self.head, self._etag = name, head, etag
        self.leases = leases
        self.took_over = head.held
        # Another run has released it since this one first asked.
        self.was_handed_over = False
        self._sent_at = (0.0, 0.0)
        self.is_released = False
        self.writing = threading.RLock()

    @property
    def age(self) -> float:
        """The seconds since its last renewal was sent."""
        # The first clock counts the time while the machine sleeps, and the second never goes back.
        return max(time.time() - self._sent_at[0], time.monotonic() - self._sent_at[1])

    def write(self, content: bytes | None = None) -> None:
        """Renew the lease, with new content if that is given."""
        if not self.try_write(content):
            raise self.leases.lose(self.name)

    def renew_if_due(self) -> None:
        with self.writing:
            if self.age >= RENEW_SECONDS and not self.is_released:
                self.write()

    def try_write(self, content: bytes | None = None, *, held: bool = True) -> bool:
        bucket, run = self.leases.bucket, self.leases.run
        with self.writing:
            sent_at = time.time(), time.monotonic()
            content = bytes(self.head.content) if content is None else content
            while True:
                self.head = Head(
                    dynaferry_state=VERSION,
                    counter=self.head.counter + 1,
                    run=run,
                    held=held,
                    content=msgspec.Raw(content),
                )
                body = msgspec.json.encode(self.head)
                if etag := bucket.replace(self.name, body, self._etag):
                    break
                # A write of ours whose reply was lost may have landed: this one, or an earlier one.
                stored = bucket.get(self.name)
                if stored is None or head_in(stored, bucket.url + self.name).run != run:
                    return False
                if stored.body == body:
                    etag = stored.etag
                    break
                self._etag = stored.etag
            self._etag, self._sent_at = etag, sent_at
            return True

    def release(self, content: bytes | None = None) -> None:
        """Let the next run have it at once."""
        with self.writing:
            try:
                # The run's other leases are not in question. This one may even have been released,
                # by an attempt whose reply was lost, and then taken.
                if not (self.is_released or self.try_write(content, held=False)):
                    raise LeaseLostError(
                        f"Another run has taken over {self.leases.bucket.url}{self.name}."
                    )
            finally:
                self.abandon()

    def abandon(self) -> None:
        """Stop renewing it."""
        with self.writing:
            self.is_released = True
            if self.leases.held.get(self.name) is self:
                del self.leases.held[self.name]

    def prove_conditions(self) -> None:
        """Refuse a store that would let two runs hold one lease."""
        bucket, body = self.leases.bucket, msgspec.json.encode(self.head)
        stale = '"' + "0" * 32 + '"'
        tries = [
            in_background(partial(bucket.replace, self.name, body, one)) for one in (stale, None)
        ]
        etags = [one.result() for one in tries]
        if any(etags):
            raise DynaferryError(
                f"The store at {bucket.url} ignores the conditions If-Match and If-None-Match, so "
                "it cannot keep two runs of one job apart. Keep the state on Amazon S3, or in a "
                "folder."
            )


class Leases:
    """All the leases of one run. It may work only while every one of them is in force."""

    def __init__(self, bucket: Bucket, reporter: Reporter) -> None:
        self.bucket, self._reporter = bucket, reporter
        self.run = uuid.uuid4().hex
        self.held: dict[str, Lease] = {}
        self._lost: LeaseLostError | None = None
        # This has an ETag of each lease that has been watched, and when it was first seen.
        self._seen: dict[str, tuple[str, float]] = {}

    def acquire(self, name: str, found: Stored | None) -> Lease | None:
        """Take the lease, or return `None` if its holder is alive. `found` is a recent read."""
        first_etag = found and found.etag
        while name not in self.held:
            is_held, stored = self._watch(name, found)
            if is_held:
                break
            head = stored and head_in(stored, self.bucket.url + name)
            first = Head(dynaferry_state=VERSION, counter=0, run=self.run)
            lease = Lease(self, name, head or first, stored.etag if stored else None)
            if lease.try_write():
                self.held[name] = lease
                lease.was_handed_over = (stored and stored.etag) != first_etag
                return lease
            found = self.bucket.get(name)
        return None

    def is_held(self, name: str) -> bool:
        """Say whether its holder is alive, which takes as long to find out as a takeover."""
        return name in self.held or self._watch(name, self.bucket.get(name))[0]

    def seems_held(self, stored: Stored, name: str) -> bool:
        """Say whether its holder may be alive. This never decides that it may be taken over."""
        head = head_in(stored, self.bucket.url + name)
        is_recent = time.monotonic() - stored.written_at < TAKEOVER_SECONDS
        return head.held and is_recent and not self._has_run_out(name, stored)

    @property
    def in_force(self) -> bool:
        ages = (lease.age for lease in list(self.held.values()))
        return self._lost is None and max(ages, default=0) < LEASE_SECONDS

    def renew(self) -> None:
        """Renew those that are due, and return once all are in force.

        One that has lapsed is in force again if it can be renewed, as a takeover would change it.
        """
        while True:
            self.raise_if_lost()
            for lease in list(self.held.values()):
                lease.renew_if_due()
            if self.in_force:
                return

    def keep_in_force(self) -> None:
        if not self.in_force:
            self.renew()

    def lose(self, name: str) -> LeaseLostError:
        self._lost = self._lost or LeaseLostError(
            f"Another run has taken over {self.bucket.url}{name}, because this one did not renew "
            f"it for {TAKEOVER_SECONDS} seconds. That run goes on with the job, so let it finish."
        )
        return self._lost

    def raise_if_lost(self) -> None:
        if self._lost:
            raise self._lost

    def _watch(self, name: str, seen: Stored | None) -> tuple[bool, Stored | None]:
        """Wait until the lease changes or runs out. Return whether it is held, and the lease."""
        if seen is None or not self._is_anothers(name, seen) or self._has_run_out(name, seen):
            return False, seen
        self._reporter.note(
            f"Another run holds {self.bucket.url}{name}. If it shows no sign of life within "
            f"{TAKEOVER_SECONDS} seconds, this one takes over."
        )
        self._note_seen(name, seen.etag)
        watched = 0
        while True:
            watched += 1
            time.sleep(_WATCH_SECONDS)
            # This blocks the job's event loop, which would otherwise see to both of these.
            if is_cancelled.get()():
                raise asyncio.CancelledError
            self.renew()
            now = self.bucket.get(name)
            if now is None or now.etag != seen.etag:
                return now is not None and self._is_anothers(name, now), now
            if self._has_run_out(name, now):
                return False, now
            if watched == _WATCHES_BEFORE_LISTING:
                # A run that was killed has often left several leases, and one wait serves for all.
                for listed in chain.from_iterable(map(self.bucket.starting_with, FOLDERS)):
                    self._note_seen(listed.name, listed.etag)

    def _is_anothers(self, name: str, stored: Stored) -> bool:
        head = head_in(stored, self.bucket.url + name)
        return head.held and head.run != self.run

    def _note_seen(self, name: str, etag: str) -> None:
        if name not in self._seen or self._seen[name][0] != etag:
            self._seen[name] = etag, time.monotonic()

    def _has_run_out(self, name: str, stored: Stored) -> bool:
        etag, since = self._seen.get(name, (None, 0.0))
        return etag == stored.etag and stored.asked_at - since >= TAKEOVER_SECONDS
