"""Runs a program in a fork of a process that has imported dynaferry, to save its start-up.

Tests that need stdin, limits or workers run the installed program instead.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

_CONTEXT = multiprocessing.get_context("forkserver")


def start_server():
    """Start the process that is forked. This returns while it is still importing."""
    # The server does not inherit sys.path before it preloads, and ignores a failed import.
    path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    settings = {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        # The simulation needs this seed.
        "PYTHONHASHSEED": "0",
        # Otherwise numpy would start threads, which a fork does not copy.
        "OPENBLAS_NUM_THREADS": "1",
    }
    _CONTEXT.set_forkserver_preload(["support.preload"])
    with mock.patch.dict(os.environ, settings):
        forkserver.ensure_running()


class Forked:
    """Runs the `main` function of a module, behind as much of `subprocess.Popen` as tests use."""

    def __init__(self, module, command, out, err, env=None):
        self.args = command
        arguments = module, command, os.environ | (env or {}), Path.cwd(), out.name, err.name
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(module, command, environment, folder, out, err):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for number, path, flags in (
        (0, os.devnull, os.O_RDONLY),
        (1, out, os.O_WRONLY | os.O_APPEND),
        (2, err, os.O_WRONLY | os.O_APPEND),
    ):
        os.dup2(os.open(path, flags), number)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
    sys.argv = command
    sys.exit(import_module(module).main())
