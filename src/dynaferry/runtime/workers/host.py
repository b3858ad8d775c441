"""What runs in a worker's process: an event loop, and the objects that it has been given."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from dynaferry.aws.credentials import take_lent_keys
from dynaferry.aws.keys import Keys
from dynaferry.base.concurrency import new_event_loop


class Host:
    """Holds objects by number, and runs their coroutine methods for a coordinator."""

    def __init__(self) -> None:
        self._loop = new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._objects: dict[int, Any] = {}

    def call(
        self,
        method: str,
        number: int,
        kind: Callable[[], Any],
        lent: dict[str | None, Keys],
        *arguments: Any,
    ) -> Any:
        take_lent_keys(lent)

        async def run() -> Any:
            if number not in self._objects:
                self._objects[number] = kind()
            return await getattr(self._objects[number], method)(*arguments)

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()
