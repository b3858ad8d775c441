"""A TCP relay on loopback to one of the tests' databases, which a test can cut."""

import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    """`url` reaches the database through the relay."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server, self._sockets, self._is_cut = (parts.hostname, parts.port), [], False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        """Drop every connection, and each new one until the block ends."""
        self._is_cut = True
        self._drop(*self._sockets)
        try:
            yield
        finally:
            self._is_cut = False

    def close(self):
        for one in (self._listener, *self._sockets):
            self._drop(one)
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._sockets += (pair := [client, socket.create_connection(self._server)])
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, sender, receiver):
        with suppress(OSError):
            while not self._is_cut and (data := sender.recv(1 << 16)):
                receiver.sendall(data)
        self._drop(sender, receiver)

    def _drop(self, *sockets):
        for one in sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
