import gc
import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

import dynaferry  # noqa: E402
from support import botocore_caches, forking, servers  # noqa: E402
from support.command import Command  # noqa: E402
from support.db import Db  # noqa: E402
from support.proxy import Proxy  # noqa: E402

servers.isolate()
botocore_caches.share()
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests of `make check`")


def pytest_collection_modifyitems(config, items):
    """With --quick, keep the first test of each file that is not `slow`, and every `quick` one."""
    if not config.getoption("--quick"):
        return
    first_of_file = {}
    for test in items:
        if not test.get_closest_marker("slow"):
            first_of_file.setdefault(test.path, test)
    kept = {*first_of_file.values(), *(test for test in items if test.get_closest_marker("quick"))}
    config.hook.pytest_deselected(items=[test for test in items if test not in kept])
    items[:] = [test for test in items if test in kept]


def pytest_collection_finish():
    # The modules and tests that exist by now stay, so each garbage collection can skip them.
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    forking.start_server()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("DYNAFERRY_STATE_DIR", str(tmp_path / "state"))


@pytest.fixture
def lasting_state(_own_folders):
    """The state folder is known to last, so --resume may start a job that is not safe to repeat."""
    dynaferry.init_state()


def _server(start):
    @pytest.fixture(scope="session")
    def fixture():
        with ExitStack() as stack:
            try:
                yield stack.enter_context(start())
            except servers.NotInstalledError as missing:
                (pytest.fail if servers.REQUIRED in os.environ else pytest.skip)(str(missing))

    return fixture


ministack_url = _server(servers.ministack)
dynalite_url = _server(servers.dynalite)
postgresql_url = _server(servers.postgresql)
mariadb_url = _server(servers.mariadb)


@pytest.fixture
def db(request, monkeypatch):
    """ministack, or the emulator that the test is parametrised with. Commands and library calls go
    to it.
    """
    url = request.getfixturevalue(f"{getattr(request, 'param', 'ministack')}_url")
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    return Db(url)


@pytest.fixture
def proxy(db, monkeypatch):
    """Commands and library calls go through it. The `db` fixture's own calls do not."""
    proxy = Proxy(db.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    yield proxy
    proxy.close()


@pytest.fixture
def cli():
    command = Command()
    yield command
    command.close()


@pytest.fixture
def samples():
    if not servers.SAMPLES.is_dir():
        pytest.skip("the folder of public samples is not beside the checkout")
    return servers.SAMPLES
