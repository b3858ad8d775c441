"""Running one whole process against a fresh server, and printing what it measured."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dynaferry.cli.demo.emulator import free_port, isolated_environment
from support.command import PROGRAM
from support.servers import ROOT, TOOLS, running

SCRIPTS = str(Path(__file__).with_name("scripts.py"))
PEERS = TOOLS / "peers" / "bin"
_USAGE = Path(__file__).with_name("usage.py")
misses = []


@dataclass
class Run:
    cpu: float
    seconds: float
    megabytes: float
    stats: dict

    def span(self, what):
        return self.stats[f"last {what}"] - self.stats[f"first {what}"]

    def __str__(self):
        return f"{self.cpu:.1f} s CPU, {self.seconds:.1f} s, {self.megabytes:.0f} MB"


@contextmanager
def server_with(settings):
    port = free_port()
    with running(
        [sys.executable, "-m", "bench.server", str(port), json.dumps(settings)], port, cwd=ROOT
    ):
        yield port


class _AbortError(Exception):
    pass


def measure(command, folder, written=None, until=None, env=None, **server):
    """Start-up is included. `written` is how many items the server must have been sent.

    A job with no end gets Ctrl-C once its status meets the condition `until`.
    """
    try:
        return _measure(command, folder, written, until, env or {}, server)
    except _AbortError:
        # pydynox's runtime now and then panics, which should not end an hour's run.
        if Path(command[0]).parent != PEERS:
            raise
        print("  The peer aborted, and runs once more.", flush=True)
        return _measure(command, folder, written, until, env or {}, server)


def _measure(command, folder, written, until, more_env, server):
    with (
        server_with(server) as port,
        tempfile.TemporaryDirectory(dir=folder) as work,
        tempfile.TemporaryFile() as log,
    ):
        url = f"http://127.0.0.1:{port}"
        env = isolated_environment() | {
            "AWS_ENDPOINT_URL": url,
            "DYNAFERRY_STATE_DIR": f"{work}/state",
            "XDG_STATE_HOME": f"{work}/home",
            **more_env,
        }
        usage = Path(work, "usage")
        words = [str(word).replace("{port}", str(port)) for word in command]
        how = {"env": env, "cwd": work, "stdout": log, "stderr": log}
        group = 0 if until else None
        with subprocess.Popen(
            [sys.executable, _USAGE, usage, *words], process_group=group, **how
        ) as process:
            if until:
                _interrupt_once(until, process, Path(work, "state"))
        log.seek(0)
        if process.returncode == 256 - signal.SIGABRT:
            raise _AbortError(log.read().decode()[-2000:])
        allowed = (130,) if until else (0, 1) if "sync" in command else (0,)
        assert process.returncode in allowed, log.read().decode()[-2000:]
        run = Run(*map(float, usage.read_text().split()), ask(url, "Stats"))
    assert written is None or run.stats["written"] == written, run.stats
    return run


def _interrupt_once(until, process, state):
    try:
        while process.poll() is None:
            statuses = (json.loads(path.read_bytes()) for path in state.glob("jobs/*/status.json"))
            if any(map(until, statuses)):
                break
            time.sleep(0.2)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGINT)


def median(runs, *arguments, **server):
    """By CPU."""
    measured = [measure(*arguments, **server) for _ in range(runs)]
    return sorted(measured, key=lambda run: run.cpu)[runs // 2]


def ask(url, operation):
    request = urllib.request.Request(url, b"{}", {"X-Amz-Target": operation})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def ours(*arguments):
    return [PROGRAM, *arguments]


def script(*arguments, python=sys.executable):
    return [python, SCRIPTS, *arguments]


def report(what, value, unit, at_least=None, at_most=None, detail=""):
    goal = "" if at_least is None else f"{at_least:g} or more"
    goal = (
        goal
        if at_most is None
        else f"{at_least:g} to {at_most:g}"
        if goal
        else f"{at_most:g} or less"
    )
    missed = (at_least is not None and value < at_least) or (
        at_most is not None and value > at_most
    )
    misses.extend([what] * missed)
    verdict = f"[{'MISSED' if missed else 'met'}: {goal}]" if goal else ""
    print(
        f"  {what}: {value:,.{0 if abs(value) >= 100 else 2}f}{unit} {verdict} {detail}".rstrip(),
        flush=True,
    )


def compare(what, our, their, at_least=None):
    report(
        what, their.cpu / our.cpu, "x less CPU", at_least, detail=f"(ours {our}; theirs {their})"
    )


def flat(what, small, large):
    report(
        f"{what}, memory at ten times the size",
        large.megabytes / small.megabytes,
        "x",
        at_most=1.3,
        detail=f"({small}; {large})",
    )
