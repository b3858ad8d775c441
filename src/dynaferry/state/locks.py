"""Locks that keep a second run out."""

from collections.abc import Iterator
from contextlib import contextmanager

from dynaferry.aws.write_guard import write_guard
from dynaferry.base.errors import DynaferryError
from dynaferry.spec.addresses import Address
from dynaferry.spec.identity import exact_digest_of
from dynaferry.state.local_store import current_store, machine_store
from dynaferry.state.store import Lock, StateStore


def try_lock(name: str, wait: float = 0) -> Lock | None:
    """Return the lock, or `None` if another run holds it."""
    return current_store().try_lock(name, wait)


def is_locked(name: str, *, fresh: bool = True) -> bool:
    return current_store().is_locked(name, fresh=fresh)


@contextmanager
def exclusively(name: str, refusal: str, store: StateStore | None = None) -> Iterator[None]:
    """Hold the lock for the block. Raise the `refusal` if another run holds it."""
    lock = (store or current_store()).try_lock(name)
    if lock is None:
        raise DynaferryError(refusal, code="already_running")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def only_writer_of(path: str) -> Iterator[None]:
    """Refuse while another job is writing the file at this absolute path or URL."""
    refusal = f"Another running job writes {path}. Wait, or choose another name."
    store = machine_store() if Address.parse(path).kind == "local" else current_store()
    with exclusively(f"file-{exact_digest_of(path)}", refusal, store):
        # If this run has stalled, the file may by now be that of the run that took its job over.
        if guard := write_guard.get():
            guard.before_effect()
        yield
