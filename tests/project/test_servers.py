"""A server that does not start must say why."""

import sys

import pytest

from dynaferry.cli.demo.emulator import free_port
from support import servers

FAILING = [sys.executable, "-c", "raise SystemExit('no such data folder')"]


def test_a_failed_start_shows_the_servers_output():
    with (
        pytest.raises(RuntimeError, match="no such data folder"),
        servers.running(FAILING, free_port()),
    ):
        pass


def test_a_failed_set_up_shows_the_programs_output():
    with pytest.raises(RuntimeError, match="no such data folder"):
        servers.set_up(FAILING)
