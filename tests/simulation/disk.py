"""The folders of a schedule: each change to them is a step, and they can be put back."""

import os
import re
import sqlite3
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

# The calls that change a folder, and which of their arguments names the file.
_CHANGES = {"replace": 1, "rename": 1, "link": 1, "unlink": 0, "remove": 0, "rmdir": 0}


@contextmanager
def watching(step):
    """Call `step` with a few words before each change to a file or database. Nothing is synced."""
    real_connect, real_write, databases = sqlite3.connect, os.write, []

    def announced(name, argument):
        real = getattr(os, name)

        def call(*arguments, **options):
            step(f"{name} {_kind_of(arguments[argument])}")
            return real(*arguments, **options)

        return call

    def write(descriptor, data):
        step("write")
        # Half of it, so that a kill can cut a line.
        return real_write(descriptor, data[: max(64, len(data) // 2)])

    def connect(path, *arguments, **options):
        def trace(statement):
            verb = statement.split(maxsplit=1)[0]
            if verb == "COMMIT" or (verb != "SELECT" and not database.in_transaction):
                step(f"{verb} {_kind_of(path)}")

        database = real_connect(path, *arguments, **options | {"check_same_thread": False})
        database.execute("PRAGMA synchronous = OFF")
        databases.append(database)
        # A database with no name goes with its process.
        if path:
            database.set_trace_callback(trace)
        return database

    calls = {name: announced(name, argument) for name, argument in _CHANGES.items()}
    calls |= {"write": write, "fsync": lambda descriptor: step("fsync")}
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(os, **calls))
        stack.enter_context(mock.patch.object(sqlite3, "connect", connect))
        try:
            yield
        finally:
            for database in databases:
                database.close()


def _kind_of(path):
    """The file's name, without what differs from one run to the next."""
    return re.sub(r"[0-9a-f]{12,}|\d+|^tmp\w+", "*", Path(path).name)


def snapshot(root):
    """The content and modification time of each file, and `None` for each folder."""
    return {
        path: None if path.is_dir() else (path.read_bytes(), path.stat().st_mtime_ns)
        for path in sorted(root.rglob("*"))
    }


def restore(root, saved):
    current = snapshot(root)
    for path in sorted(current.keys() - saved.keys(), reverse=True):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()
    for path, file in saved.items():
        if file is None:
            path.mkdir(mode=0o700, exist_ok=True)
        elif file != current.get(path):
            content, modified = file
            path.write_bytes(content)
            os.utime(path, ns=(modified, modified))
