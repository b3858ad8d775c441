"""Watching libcurl's sockets from the event loop."""

import asyncio
import select
import sys
from collections.abc import Callable
from contextlib import suppress

import pycurl

# This is given the sockets that are ready, each with libcurl's mask of what it is ready for.
OnReady = Callable[[list[tuple[int, int]]], None]


class Sockets:
    """Has the running loop watch each socket."""

    def __init__(self, on_ready: OnReady) -> None:
        self._loop, self._on_ready = asyncio.get_running_loop(), on_ready
        self._watched: dict[int, int] = {}

    def watch(self, wanted: int, socket: int, *_: object) -> None:
        """Serve as libcurl's socket callback."""
        before = self._watched.pop(socket, pycurl.POLL_NONE)
        if wanted == pycurl.POLL_REMOVE:
            wanted = pycurl.POLL_NONE
        if wanted:
            self._watched[socket] = wanted
        if wanted != before:
            self._change(socket, before, wanted)

    def close(self) -> None:
        for socket in list(self._watched):
            self.watch(pycurl.POLL_REMOVE, socket)

    def _change(self, socket: int, before: int, wanted: int) -> None:
        changed = before ^ wanted
        if changed & wanted & pycurl.POLL_IN:
            self._loop.add_reader(socket, self._on_ready, [(socket, pycurl.CSELECT_IN)])
        elif changed & pycurl.POLL_IN:
            self._loop.remove_reader(socket)
        if changed & wanted & pycurl.POLL_OUT:
            self._loop.add_writer(socket, self._on_ready, [(socket, pycurl.CSELECT_OUT)])
        elif changed & pycurl.POLL_OUT:
            self._loop.remove_writer(socket)


if sys.platform == "linux":
    _EVENTS = {
        pycurl.POLL_IN: select.EPOLLIN,
        pycurl.POLL_OUT: select.EPOLLOUT,
        pycurl.POLL_INOUT: select.EPOLLIN | select.EPOLLOUT,
    }
    _MASKS = {select.EPOLLIN: pycurl.CSELECT_IN, select.EPOLLOUT: pycurl.CSELECT_OUT}
    # libcurl finds out about an error or a hang-up when it reads or writes.
    _EITHER = pycurl.CSELECT_IN | pycurl.CSELECT_OUT

    class _EpollSockets(Sockets):
        """Keeps the sockets in an epoll of their own, which is all that the loop watches.

        libcurl adds and removes a socket for every request, which costs far more in the loop.
        """

        def __init__(self, on_ready: OnReady) -> None:
            super().__init__(on_ready)
            self._epoll = select.epoll()
            self._loop.add_reader(self._epoll.fileno(), self._poll)

        def close(self) -> None:
            self._loop.remove_reader(self._epoll.fileno())
            self._epoll.close()

        def _change(self, socket: int, before: int, wanted: int) -> None:
            if before:
                # A socket that libcurl has closed already has left the epoll by itself.
                with suppress(OSError):
                    self._epoll.unregister(socket)
            if wanted:
                self._epoll.register(socket, _EVENTS[wanted])

        def _poll(self) -> None:
            ready = self._epoll.poll(0)
            self._on_ready([(socket, _MASKS.get(events, _EITHER)) for socket, events in ready])


def open_sockets(on_ready: OnReady) -> Sockets:
    if sys.platform == "linux":
        return _EpollSockets(on_ready)
    return Sockets(on_ready)
