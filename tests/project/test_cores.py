"""Counting the cores that a container really has."""

import os
from pathlib import Path

import pytest

from dynaferry.base import cores
from support.command import write


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 10),
        ({"cpu.max": "max 100000\n"}, 10),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "6400000 100000\n"}, 10),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 10),
        ({"cpu/cpu.cfs_quota_us": "25000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_quota_limits_the_cores(monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(10)), raising=False)
    monkeypatch.setattr(cores, "_CGROUPS", Path.cwd())
    for name, text in files.items():
        write(name, text)
    assert cores.usable_cores() == expected
