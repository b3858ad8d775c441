"""What every sink promises. A new format is enrolled by its entry in the catalog."""

import multiprocessing
import os
from functools import partial
from itertools import count
from pathlib import Path

import pytest

import dynaferry
from dynaferry.base.catalog import FORMATS
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.write_mode import Mode
from support import sink_driver
from support.command import read_items
from support.db import bag, fresh_name, item
from support.sink_driver import KILLED, backup_sink, file_sink, table_sink

BATCHES = [[item("a", n=1), item("b", n=2)], [item("a", n=3)], [item("b", n=4), item("c", n=5)]]
ADD = Mode(update=UpdateExpression.parse("ADD #n :n"), exactly_once=True)


def local(ending):
    return lambda fixture: fresh_name() + ending


def table(fixture):
    return str(fixture("db").create())


def on_s3(fixture):
    return f"s3://{fixture('db').bucket()}/items.jsonl"


# How to open the sink, and how to name a new target for it.
SINKS = {
    **{
        name: (partial(file_sink, name), local(format.endings[0]))
        for name, format in FORMATS.items()
        if format.endings
    },
    "S3 object": (partial(file_sink, "jsonl"), on_s3),
    "backup": (backup_sink, local("/")),
    "table": (partial(table_sink, Mode()), table),
    "table, insert": (partial(table_sink, Mode(name="insert")), table),
    "table, exactly once": (partial(table_sink, ADD), table),
}

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        *("dynaferry.engine.runner.run", "dynaferry.formats.xlsx.writer", "dynaferry.api.jobs"),
        *("dynaferry.connectors.exports.sink", "dynaferry.connectors.dynamodb.senders"),
        *("dynaferry.aws.http", "botocore.session", "pytest"),
    ]
)


def run(open_sink, target, fatal_step=None):
    state = Path(os.environ["DYNAFERRY_STATE_DIR"], str(hash(target)))
    environment = dict(os.environ, DYNAFERRY_STATE_DIR=str(state))
    arguments = open_sink, target, BATCHES, environment, fatal_step
    process = PROCESSES.Process(target=sink_driver.drive, args=arguments)
    process.start()
    process.join()
    assert process.exitcode in (0, KILLED)
    return process.exitcode


def content(target):
    dynaferry.copy(target, "read.jsonl", format=dynaferry.Format(overwrite=True))
    return bag(read_items("read.jsonl"))


@pytest.mark.parametrize("name", SINKS)
def test_a_kill_at_each_step_and_a_resume_give_the_undisturbed_result(request, name):
    open_sink, new_target = SINKS[name]
    target = new_target(request.getfixturevalue)
    run(open_sink, target)
    undisturbed = content(target)
    assert len(undisturbed) >= 3

    for step in count(1):
        target = new_target(request.getfixturevalue)
        if run(open_sink, target, fatal_step=step) != KILLED:
            break
        run(open_sink, target)
        assert content(target) == undisturbed, f"killed at step {step}"
    assert step > 2 * len(BATCHES)
    assert not list(Path().rglob("*.partial"))
