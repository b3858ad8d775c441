"""The servers that tests start: one that fails must say why, and the fork server must be warm."""

import sys

import pytest

from dynaferry.cli.demo.emulator import free_port
from support import servers
from support.command import read_items, rows_csv, write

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


def test_a_forked_command_starts_with_the_product_imported(cli):
    """multiprocessing ignores a preload that fails, and every test would then only be slower."""
    write("t.py", "import sys\ndef f(item):\n    return {'id': ' '.join(sys.modules)}\n")
    cli("copy", rows_csv(1), "out.jsonl", "--transform", "t.py:f")
    imported = read_items("out.jsonl")[0]["id"]["S"].split()
    assert "support.preload" in imported
    assert "pandas" not in imported
