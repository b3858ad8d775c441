"""What every target and its sink promise. The registry and the catalog of formats enrol them."""

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Format, Read, Write
from dynaferry.base.catalog import FORMATS, load
from dynaferry.engine.targets.registry import TARGETS
from support import sink_driver
from support.command import read_items
from support.db import bag, fresh_name
from support.iceberg import Lake
from support.sink_driver import BATCHES, KILLED, PIPED
from support.sql import execute


@dataclass
class Case:
    # Given a way to get fixtures, it returns the address of a new target.
    new_target: Callable
    options: dict = field(default_factory=dict)
    # A target with many steps is tested in several shares, so that no test is long.
    shares: int = 1
    resumable: bool = True


def local(ending):
    return lambda fixture: fresh_name() + ending


def table(fixture):
    return str(fixture("db").create())


def on_s3(fixture):
    return f"s3://{fixture('db').bucket()}/items.jsonl"


def in_database(name):
    def new_target(fixture):
        url = f"sqlite:///{fresh_name()}.db" if name == "sqlite" else fixture(f"{name}_url")
        execute(url, "DROP TABLE IF EXISTS contract")
        return url

    return Case(new_target, {"write": Write(create=True, key="id:S", to_table="contract")})


def in_lake(fixture):
    return Lake("sql", fixture("monkeypatch")).url


def written_as(name):
    return {"format": Format(to_format=name)}


CASES = {
    "table": {
        "replace": Case(table),
        "insert": Case(table, {"write": Write(mode="insert")}),
        "exactly once": Case(table, {"write": Write(update_expression="ADD #n :n")}),
    },
    "database": {name: in_database(name) for name in ("postgresql", "mariadb", "sqlite")},
    "iceberg://": {
        "SQL catalog": Case(in_lake, {"write": Write(create=True, key="id:S")}, shares=4)
    },
    "file": {
        **{name: Case(local(one.endings[0])) for name, one in FORMATS.items() if one.endings},
        "on S3": Case(on_s3, shares=2),
    },
    "pipe": {
        "lines": Case(lambda fixture: "-", resumable=False),
        "spooled": Case(lambda fixture: "-", written_as("json")),
    },
    "backup": {"local": Case(local("/"), shares=4)},
    "parquet folder": {"local": Case(local("/"), written_as("parquet"), shares=2)},
}
ENROLLED = [(kind, name) for kind in TARGETS for name in CASES[kind]]
SHARES = [
    (kind, name, share)
    for kind, name in ENROLLED
    for share in range(CASES[kind][name].shares)
    if CASES[kind][name].resumable
]

PROCESSES = multiprocessing.get_context("forkserver")


def run(case, target, state, fatal_step=None):
    state = Path(os.environ["DYNAFERRY_STATE_DIR"], str(state))
    environment = dict(os.environ, DYNAFERRY_STATE_DIR=str(state))
    arguments = target, case.options, environment, fatal_step
    process = PROCESSES.Process(target=sink_driver.drive, args=arguments)
    process.start()
    process.join()
    assert process.exitcode in (0, KILLED)
    return process.exitcode


def content(target):
    read = Read(table="contract" if "sql" in target.partition("://")[0] else None)
    source = PIPED if target == "-" else target
    dynaferry.copy(source, "read.jsonl", format=Format(overwrite=True), read=read)
    return read_items("read.jsonl")


@pytest.mark.parametrize(("kind", "name"), ENROLLED)
def test_a_delete_is_applied_or_else_rejected_and_never_stored_as_an_item(request, kind, name):
    case = CASES[kind][name]
    target = case.new_target(request.getfixturevalue)
    run(case, target, "only")

    ids = sorted(item["id"]["S"] for item in content(target))
    if load(TARGETS[kind]).abilities.deletes:
        assert ids == ["a", "c"]
    else:
        assert ids == sorted(item["id"]["S"] for batch in BATCHES for item in batch)


@pytest.mark.parametrize(("kind", "name", "share"), SHARES)
def test_a_kill_at_each_step_and_a_resume_give_the_undisturbed_result(request, kind, name, share):
    case = CASES[kind][name]
    target = case.new_target(request.getfixturevalue)
    run(case, target, "undisturbed")
    undisturbed = bag(content(target))

    for step in count(1 + share, case.shares):
        target = case.new_target(request.getfixturevalue)
        if run(case, target, step, fatal_step=step) != KILLED:
            break
        run(case, target, step)
        assert bag(content(target)) == undisturbed, f"killed at step {step}"
    assert step > 2 * len(BATCHES)
    assert not list(Path().rglob("*.partial"))
