"""The main loop of a worker's process, and the messages on its pipes."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import IO

_LENGTH_BYTES = 8
# Whatever Python printed as it started, such as a `sitecustomize` banner, comes before this line.
_GREETING = b"dynaferry worker\n"


def send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES) + message)
    pipe.flush()


def messages_in(pipe: IO[bytes]) -> Iterator[bytes]:
    """Yield each whole message, until the other process ends."""
    while size := int.from_bytes(pipe.read(_LENGTH_BYTES)):
        message = pipe.read(size)
        if len(message) < size:
            return
        yield message


def replies_in(pipe: IO[bytes]) -> Iterator[bytes]:
    if any(line.endswith(_GREETING) for line in pipe):
        yield from messages_in(pipe)


def serve() -> None:
    """Make an instance of the class in the first message, and answer each later one with it."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    # Only the coordinator writes items and results. All that a transform prints is a message.
    os.dup2(2 if sys.stderr else nothing, 1)
    sys.stdout = sys.stderr
    replies.write(_GREETING)
    waiting: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    instance = pickle.loads(waiting.get())()
    while True:
        try:
            result = instance.call(*pickle.loads(waiting.get()))
            reply = pickle.dumps((None, result), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            reply = pickle.dumps((error, None))
        try:
            send(replies, reply)
        except OSError:
            os._exit(1)


def _listen(requests: IO[bytes], waiting: SimpleQueue[bytes]) -> None:
    for request in messages_in(requests):
        waiting.put(request)
    # The coordinator has died, and this worker must not go on writing beside a resumed job.
    os._exit(1)
