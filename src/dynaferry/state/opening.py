"""Choosing the store that `--state` names, for the length of a job or of a library call."""

import asyncio
import os
import shutil
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dynaferry.aws.write_guard import write_guard
from dynaferry.base.reporting import Reporter
from dynaferry.spec.identity import movable_folder
from dynaferry.state.local_store import LocalStateStore, machine_store, state_address
from dynaferry.state.locks import exclusively
from dynaferry.state.store import chosen_store

if TYPE_CHECKING:
    from dynaferry.aws.session import Session

T = TypeVar("T")


@asynccontextmanager
async def using_state(
    given: str | os.PathLike[str] | None, open_session: Callable[[], "Session"], reporter: Reporter
) -> AsyncIterator[None]:
    """Have all state go to this place within the block, and keep its leases if it is on S3."""
    address = state_address(given)
    if address.kind == "local":
        with _setting(chosen_store, LocalStateStore(Path(address.given).absolute())):
            yield
        return
    from dynaferry.state.portable.bucket import Bucket
    from dynaferry.state.portable.store import S3StateStore

    with ExitStack() as stack:
        folder = stack.enter_context(working_folder())
        store = S3StateStore(Bucket(address.given, open_session()), folder, reporter)
        stack.enter_context(_setting(chosen_store, store))
        stack.enter_context(_setting(write_guard, store))
        stack.enter_context(_setting(movable_folder, Path.cwd().as_posix()))
        keeper = asyncio.create_task(store.keep_committing())
        stack.callback(keeper.cancel)
        yield


@contextmanager
def working_folder() -> Iterator[Path]:
    """Give an empty folder on this machine, and remove those that killed runs have left."""
    store, name = machine_store(), uuid.uuid4().hex
    for other in sorted(store.folder("working").iterdir()):
        if not store.is_locked(f"working-{other.name}"):
            shutil.rmtree(other, ignore_errors=True)
    with exclusively(f"working-{name}", "The working folder is in use.", store):
        folder = store.folder("working") / name
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
