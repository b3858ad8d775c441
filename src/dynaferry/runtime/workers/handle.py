"""The contract between a coordinator and a worker in another process."""

from concurrent.futures import Future
from typing import Any, Protocol


class WorkerLostError(Exception):
    """The worker died, or can no longer be reached."""


class WorkerHandle(Protocol):
    """What the coordinator needs of a worker, wherever it runs."""

    async def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the worker. Raises its error, or `WorkerLostError`."""

    def stop(self) -> None:
        """End the worker at once. Doing so twice is harmless."""


class LocalWorker(WorkerHandle, Protocol):
    """A worker on this machine, which any thread may use."""

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        """Begin a `call`. The worker answers its calls in order."""
