"""Running libcurl's transfers on the event loop.

pycurl's `AsyncCurlMulti` does the same, but it makes a load of single writes cost a tenth more.
"""

import asyncio
from concurrent import futures
from contextlib import suppress

import pycurl

from dynaferry.aws.sockets import Sockets, open_sockets
from dynaferry.base.concurrency import in_background

_CLOSING_SECONDS = 0.2


class Transfers:
    """Transfers that share connections. The loop tells libcurl when a socket or a timer is due."""

    def __init__(self, most_connections: int) -> None:
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, most_connections)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._outcomes: dict[pycurl.Curl, asyncio.Future[None]] = {}
        # These are opened by the first transfer, because this may be made on another thread.
        self._sockets: Sockets | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_due = False
        self._loop: asyncio.AbstractEventLoop

    def start(self, curl: pycurl.Curl) -> asyncio.Future[None]:
        """Start a transfer, and return a future that may fail with `pycurl.error`.

        If the future is cancelled, call `end`.
        """
        outcome: asyncio.Future[None] = asyncio.Future()
        if self._sockets is None:
            self._loop, self._sockets = outcome.get_loop(), open_sockets(self._advance)
            self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._sockets.watch)
        self._outcomes[curl] = outcome
        self._multi.add_handle(curl)
        return outcome

    def end(self, curl: pycurl.Curl, error: Exception | None = None) -> None:
        """Give the transfer its outcome, and close its connection if it is still under way."""
        if (outcome := self._outcomes.pop(curl, None)) is None:
            return
        self._multi.remove_handle(curl)
        if outcome.cancelled():
            return
        if error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def close(self) -> None:
        for curl, outcome in list(self._outcomes.items()):
            outcome.cancel()
            self.end(curl)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, None)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, None)
        if self._sockets:
            self._sockets.close()
            self._sockets = None
        self._set_timer(-1)
        # libcurl waits here for any DNS lookup that is under way, which the job no longer needs.
        # Python may refuse a new thread as it exits, and then the exit closes the connections.
        with suppress(RuntimeError):
            futures.wait([in_background(self._multi.close)], _CLOSING_SECONDS)

    def _advance(self, ready: list[tuple[int, int]]) -> None:
        running = len(self._outcomes)
        for socket, event in ready:
            _, running = self._multi.socket_action(socket, event)
        if running < len(self._outcomes):
            _, succeeded, failed = self._multi.info_read()
            for curl in succeeded:
                self.end(curl)
            for curl, code, reason in failed:
                self.end(curl, pycurl.error(code, reason))

    def _set_timer(self, milliseconds: int) -> None:
        # Each new transfer asks for a call at once, and one call serves them all.
        if milliseconds == 0 and self._is_due:
            return
        if self._timer:
            self._timer.cancel()
        self._is_due = milliseconds == 0
        if milliseconds >= 0:
            self._timer = self._loop.call_later(milliseconds / 1000, self._on_timer)

    def _on_timer(self) -> None:
        self._is_due = False
        self._advance([(pycurl.SOCKET_TIMEOUT, 0)])
