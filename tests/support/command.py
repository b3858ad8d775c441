"""Running the installed `dynaferry` command."""

import json
import os
import subprocess
import sys
import tempfile
import termios
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from support.forking import Forked

PROGRAM = str(Path(sys.executable).with_name("dynaferry"))
# These variables are read after Python has started, so they take effect in a fork too.
_READ_LATE = ("AWS_", "DYNAFERRY_", "COLUMNS", "XDG_STATE_HOME")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def counts(self, *names):
        return tuple(self.json[name] for name in names)

    def says(self, *phrases):
        for phrase in phrases:
            assert phrase in self.err
        return self


class Running:
    def __init__(self, arguments, env, stdin=subprocess.DEVNULL, through=(), main=None, **how):
        """`through` is a program that runs the command, such as a shell.

        `main` is a module to run in place of the command's own.
        """
        self._out, self._err = (tempfile.NamedTemporaryFile() for _ in range(2))  # noqa: SIM115
        command = [*through, PROGRAM, *map(str, arguments)]
        has_workers = {"--workers", "--ray"} & {*command}
        needs_new_python = how or through or not all(name.startswith(_READ_LATE) for name in env)
        if not (needs_new_python or stdin != subprocess.DEVNULL or has_workers):
            self.process = Forked(main or "dynaferry.cli.main", command, self._out, self._err, env)
            return
        self.process = subprocess.Popen(
            command, env=os.environ | env, stdin=stdin, stdout=self._out, stderr=self._err, **how
        )

    @property
    def err(self):
        return os.pread(self._err.fileno(), 1 << 24, 0).decode()

    def wait(self, status=0):
        self.process.wait(100)
        result = Result(
            self.process.returncode, os.pread(self._out.fileno(), 1 << 26, 0).decode(), self.err
        )
        assert status in (None, result.status), result.err
        assert "Traceback" not in result.err, result.err
        assert "Unexpected" not in result.err, result.err
        return result

    def kill(self):
        assert self.process.poll() is None, self.err
        self.process.kill()
        self.process.wait()


class Command:
    """Calling it runs the command to its end, and checks the exit status."""

    def __init__(self):
        self._started = []

    def __call__(self, *arguments, status=0, stdin=None, **how):
        if stdin is None:
            return self.start(*arguments, **how).wait(status)
        running = self.start(*arguments, stdin=subprocess.PIPE, **how)
        running.process.communicate(stdin)
        return running.wait(status)

    def start(self, *arguments, via=None, env=None, **how):
        """`via` is the server or proxy to talk to, if not the test's own."""
        endpoint = {"AWS_ENDPOINT_URL": via.url} if via else {}
        self._started.append(Running(arguments, endpoint | (env or {}), **how))
        return self._started[-1]

    def close(self):
        for running in self._started:
            if running.process.poll() is None:
                running.kill()


def on_terminal(*arguments, status=0, watch=lambda text: None):
    """What the command writes to a terminal of 80 columns. `watch` sees it grow."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (40, 80))
    command, shown = [PROGRAM, *map(str, arguments)], b""
    env = {name: text for name, text in os.environ.items() if name not in ("COLUMNS", "LINES")}
    env["TERM"] = "xterm"
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):
            while more := os.read(ours, 1 << 16):
                shown += more
                watch(shown.decode(errors="replace"))
    os.close(ours)
    assert process.returncode == status, shown
    return shown.decode().replace("\r\n", "\n")


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        if result := condition():
            return result
        now = time.monotonic()
        assert now < deadline, "the condition never held"
        # A costly check, such as a scan or a command, must leave CPU to the job that it waits for.
        time.sleep(min(max(0.05, 2 * (now - started)), 1))


def job_status():
    """The status of the one job in the state folder, as it was last saved."""
    files = list(Path(os.environ["DYNAFERRY_STATE_DIR"]).glob("jobs/*/status.json"))
    try:
        return json.loads(files[0].read_text()) | {"id": files[0].parent.name} if files else {}
    except FileNotFoundError:
        return {}


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def json_lines(name, documents):
    return write(name, "".join(json.dumps(document) + "\n" for document in documents))


def read_lines(name):
    return [json.loads(line) for line in Path(name).read_bytes().splitlines()]


def read_items(name):
    return [line["Item"] for line in read_lines(name)]


def rows_csv(count, name="rows.csv"):
    return write(name, "id,n\n" + "".join(f"k{n},{n}\n" for n in range(count)))
