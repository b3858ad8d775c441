"""The event loop. While other threads keep calling it, it takes their calls in groups."""

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import Any

import uvloop

_POLL_SECONDS = 0.001

_thread = threading.local()


def _keep_thread_state() -> None:
    """Python makes a thread that it did not start a new state and stack for every call, which costs
    a tenth of a load's CPU. With no release to match this, the first ones stay.
    """
    ctypes.pythonapi.PyGILState_Ensure()
    _thread.is_kept = True


class GroupingLoop(uvloop.Loop):
    """Each reply comes from the transport's thread. Waking for every one costs a tenth more CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: deque[tuple[Callable[..., Any], tuple[Any, ...], Context | None]] = deque()
        self._polling = False

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., Any], *arguments: Any, context: Context | None = None
    ) -> Any:
        """Gives no handle, so the call cannot be cancelled."""
        if self.is_closed():
            raise RuntimeError("Event loop is closed")
        if not hasattr(_thread, "is_kept"):
            _keep_thread_state()
        self._calls.append((callback, arguments, context))
        if not self._polling:
            self._polling = True
            super().call_soon_threadsafe(self._poll)

    def _poll(self) -> None:
        # Cleared before the look, so that a call is either seen here or wakes the loop itself.
        self._polling = False
        if not self._calls:
            return
        self._polling = True
        while self._calls:
            callback, arguments, context = self._calls.popleft()
            self.call_soon(callback, *arguments, context=context)
        self.call_later(_POLL_SECONDS, self._poll)
