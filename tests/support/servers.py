"""The real servers that tests and benchmarks start, all on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from dynaferry.cli.demo.emulator import Emulator, free_port, isolated_environment, wait_for_port
from dynaferry.cli.demo.installation import emulator_python
from dynaferry.state.lasting import PLATFORM_VARIABLES

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools"
SAMPLES = ROOT.parent / "shared" / "samples"
# While this variable is set, a missing server fails its tests instead of skipping them.
REQUIRED = "DYNAFERRY_TEST_SERVERS_REQUIRED"
PASSWORD = "s3cret-pw"


class NotInstalledError(Exception):
    pass


def isolate():
    """From here on, every client in this process and its children has dummy keys and a dead
    loopback endpoint.
    """
    environment = isolated_environment() | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    # As for users, the command starts from compiled modules. pytest's workers share theirs too.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    for variable in PLATFORM_VARIABLES:
        environment.pop(variable, None)
    # The product must not take the tests for a retried run in CI, but they need to know.
    if os.environ.get("CI"):
        environment[REQUIRED] = "1"
    os.environ.clear()
    os.environ.update(environment)


def find(program, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    if found := shutil.which(program, path=path):
        return found
    raise NotInstalledError(f"{program} is not installed")


def set_up(command, **how):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **how
    )
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed. It said:\n{done.stdout}")


@contextmanager
def running(command, port, **how):
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **how)
        try:
            if not wait_for_port(port, process):
                said = os.pread(output.fileno(), 1 << 16, 0).decode(errors="replace")
                raise RuntimeError(f"{command[0]} did not start. It said:\n{said}")
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def ministack():
    with tempfile.TemporaryDirectory() as folder:
        emulator = Emulator.start(Path(folder), emulator_python(print))
        try:
            yield emulator.url
        finally:
            emulator.stop()


@contextmanager
def dynalite():
    port = free_port()
    find("node")
    program = find("dynalite", TOOLS / "node_modules" / ".bin")
    delays = ["--createTableMs", "0", "--updateTableMs", "300"]
    with running([program, "--host", "127.0.0.1", "--port", str(port), *delays], port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def moto():
    program, port = find("moto_server", TOOLS / "moto" / "bin"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            # With a Docker daemon in reach, moto would pull images and run them.
            "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
            "MOTO_IAM_LOAD_MANAGED_POLICIES": "true",
        }
        command = [program, "-H", "127.0.0.1", "-p", str(port)]
        with running(command, port, env=isolated_environment() | settings):
            yield f"http://127.0.0.1:{port}"


@contextmanager
def postgresql():
    """Gives a URL with a password."""
    initdb = find("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, "postgres")
        data = f"{folder}/data"
        setup = [initdb, "-D", data, "-U", "app", "-E", "UTF8", "--locale=C", "-A", "md5", "-N"]
        set_up([*setup, f"--pwfile={folder}/password"], **user)
        server = [
            str(Path(initdb).resolve().with_name("postgres")),
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-k",
            folder,
            "-F",
        ]
        with running([*server, "-p", str(port)], port, **user):
            ready = [
                str(Path(initdb).resolve().with_name("pg_isready")),
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(port),
            ]
            assert any(subprocess.run(ready).returncode == 0 for _ in range(2000))
            yield f"postgresql://app:{PASSWORD}@127.0.0.1:{port}/postgres"


@contextmanager
def mariadb():
    server, install, port = find("mariadbd"), find("mariadb-install-db"), free_port()
    # The installer runs it, and Debian ships it in another package.
    find("my_print_defaults")
    with tempfile.TemporaryDirectory() as folder:
        common = [
            "--no-defaults",
            f"--datadir={folder}/data",
            # A server that starts removes the temporary tables of any other in its folder.
            f"--tmpdir={folder}",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        set_up([install, *common, "--skip-test-db"])
        Path(folder, "init.sql").write_text(
            "CREATE DATABASE shop CHARACTER SET utf8mb4;\nCREATE USER app@'127.0.0.1' IDENTIFIED "
            f"BY '{PASSWORD}';\nGRANT ALL ON shop.* TO app@'127.0.0.1';\n"
        )
        network = [
            "--bind-address=127.0.0.1",
            f"--port={port}",
            f"--socket={folder}/socket",
            "--skip-name-resolve",
        ]
        with running([server, *common, *network, f"--init-file={folder}/init.sql"], port):
            yield f"mysql://app:{PASSWORD}@127.0.0.1:{port}/shop"
