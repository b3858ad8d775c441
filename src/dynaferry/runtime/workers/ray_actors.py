"""Workers that are Ray actors."""

import asyncio
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any
from unittest import mock

from dynaferry.base.errors import DynaferryError
from dynaferry.base.extras import needs_extra
from dynaferry.runtime.workers.handle import WorkerLostError


@contextmanager
def ray_cluster(address: str, workers: int) -> Iterator[int]:
    """Connect to a cluster, or start one for `local`, and yield the number of workers to use."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    local = address == "local"
    if local:
        # Without this setting, Ray's processes swap 127.0.0.1 for an address that others can reach.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with needs_extra("ray", "--ray"):
        import ray
    ours = not ray.is_initialized()
    if ours:
        size = workers if workers > 1 else os.cpu_count()
        settings: dict[str, Any] = {
            "num_cpus": size,
            "include_dashboard": False,
            "_node_ip_address": "127.0.0.1",
        }
        settings["object_store_memory"] = 256 << 20
        try:
            with _kept_local() if local else nullcontext():
                ray.init(
                    address,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                    **(settings if local else {}),
                )
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise DynaferryError(
                f"The Ray cluster {address} cannot be used: {error}. Check --ray."
            ) from error
    try:
        # Ray prints its own messages to stdout, which is for results.
        with redirect_stdout(sys.stderr):
            yield workers if workers > 1 else max(1, int(ray.cluster_resources().get("CPU", 1)))
    finally:
        if ours:
            ray.shutdown()


@contextmanager
def _kept_local() -> Iterator[None]:
    with (
        # Even with no dashboard and no usage reports, Ray starts a server that probes the clouds'
        # metadata addresses.
        mock.patch("ray._private.node.Node.start_api_server"),
        # Ray reads the loopback setting when it is imported, which a transform or the caller may
        # have done already.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


class RayWorker:
    """An instance of `kind`, which has a `call` method, as a Ray actor."""

    def __init__(self, kind: type) -> None:
        import ray

        self._ray: Any = ray
        self._actor = (
            self._ray.remote(kind).options(num_cpus=1, scheduling_strategy="SPREAD").remote()
        )

    async def call(self, method: str, *arguments: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return await asyncio.wrap_future(self._actor.call.remote(method, *arguments).future())
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            raise WorkerLostError from error

    def stop(self) -> None:
        self._ray.kill(self._actor)
