"""What jobs share in one process: credentials, connections and workers."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, TypeVar

from dynaferry.aws.client import DynamoDB
from dynaferry.aws.storage.base import Store
from dynaferry.aws.storage.local import LocalStore
from dynaferry.aws.tables import Table, describe
from dynaferry.aws.transport import OpenTransport
from dynaferry.base import concurrency
from dynaferry.base.options import Connection, Pace
from dynaferry.base.reporting import Reporter
from dynaferry.runtime.workers.crew import Crew
from dynaferry.runtime.workers.group import WorkerGroup
from dynaferry.runtime.workers.handle import WorkerHandle
from dynaferry.runtime.workers.processes import ProcessWorker, can_start_workers
from dynaferry.spec.addresses import TableAddress
from dynaferry.spec.values import check_values

if TYPE_CHECKING:
    from dynaferry.aws.keyring import Keyring
    from dynaferry.aws.session import Session
    from dynaferry.aws.storage.s3 import S3Store

T = TypeVar("T")


class Runtime:
    """Makes each session, client and cluster once, and closes them all when its block ends."""

    def __init__(
        self,
        reporter: Reporter = Reporter(),
        *,
        open_transport: OpenTransport | None = None,
        open_session: Callable[[Connection, "Keyring"], "Session"] | None = None,
    ) -> None:
        self.reporter = reporter
        # This many jobs share the process's memory now.
        self.jobs = 1
        # Each of these says why something other than DynamoDB keeps failing, if it does.
        self.other_troubles: list[Callable[[], str | None]] = []
        self._open_transport = open_transport
        self._open_session = open_session
        self._sessions: dict[Connection, Session] = {}
        self._clients: dict[tuple[Connection, str, str | None], DynamoDB] = {}
        self._connecting = asyncio.Lock()
        self._ray_workers: int | None = None
        self._resources = AsyncExitStack()
        self.crew = Crew(reporter)
        self._resources.callback(self.crew.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        if "_keyring" in vars(self):
            self._keyring.close()
        await self._resources.aclose()

    @cached_property
    def _keyring(self) -> "Keyring":
        # AWS's libraries are imported on first use, as they are half of a job's start-up.
        from dynaferry.aws.keyring import Keyring

        return Keyring(self.reporter)

    def session(self, connection: Connection) -> "Session":
        from dynaferry.aws.session import Session

        if connection not in self._sessions:
            check_values(connection)
            self._sessions[connection] = (self._open_session or Session)(connection, self._keyring)
        return self._sessions[connection]

    async def client(self, address: TableAddress, service: str = "dynamodb") -> DynamoDB:
        """Return the client for a table or its stream. The tables of one account share a client."""
        arn = address.reference if address.reference.startswith("arn:") else None
        key = address.connection, service, arn and arn.split(":")[4]
        async with self._connecting:
            if key not in self._clients:
                from dynaferry.aws.http import HttpTransport

                session = self.session(address.connection)
                client = await asyncio.to_thread(
                    DynamoDB, session, service, self._open_transport or HttpTransport, arn
                )
                self._resources.push_async_callback(client.close)
                self._clients[key] = client
        return self._clients[key]

    async def table(self, address: TableAddress) -> Table:
        return await describe(await self.client(address), address.reference)

    def trouble(self) -> str | None:
        """Return why requests keep failing, if any do."""
        troubles = [*(client.trouble for client in self._clients.values()), *self.other_troubles]
        return next(filter(None, (trouble() for trouble in troubles)), None)

    def s3(self, connection: Connection) -> "S3Store":
        from dynaferry.aws.storage.s3 import S3Store

        return S3Store(self.session(connection))

    def store(self, path: str, connection: Connection) -> Store:
        return self.s3(connection) if path.startswith("s3://") else LocalStore()

    def has_workers(self, pace: Pace) -> bool:
        """Return whether the pace asks for workers, and this program can start them."""
        return pace.has_workers and (pace.ray is not None or can_start_workers())

    def start_workers(self, pace: Pace, reporter: Reporter) -> WorkerGroup:
        """Start the workers that the pace asks for. They stop with the runtime at the latest."""
        return WorkerGroup(
            partial(self._start_worker, pace.ray),
            self.worker_count(pace),
            reporter,
            self._keyring.to_lend,
        )

    def worker_count(self, pace: Pace) -> int:
        """Return how many workers a job gets.

        The first call with `ray` connects to that cluster.
        """
        if pace.ray is None:
            return pace.workers_asked if self.has_workers(pace) else 1
        if self._ray_workers is None:
            from dynaferry.runtime.workers.ray_actors import ray_cluster

            cluster = ray_cluster(pace.ray, pace.workers_asked)
            self._ray_workers = self._resources.enter_context(cluster)
        return self._ray_workers

    def _start_worker(self, ray: str | None) -> WorkerHandle:
        from dynaferry.runtime.workers.host import Host

        worker: WorkerHandle
        if ray is None:
            worker = ProcessWorker(Host)
        else:
            from dynaferry.runtime.workers.ray_actors import RayWorker

            worker = RayWorker(Host)
        self._resources.callback(worker.stop)
        return worker


async def on_runtime(work: Callable[[Runtime], Awaitable[T]], reporter: Reporter) -> T:
    async with Runtime(reporter) as runtime:
        return await work(runtime)


def with_runtime(work: Callable[[Runtime], Awaitable[T]], reporter: Reporter = Reporter()) -> T:
    """Do the work on a runtime and an event loop of its own, and block until it is done."""
    return concurrency.run(on_runtime(work, reporter))
