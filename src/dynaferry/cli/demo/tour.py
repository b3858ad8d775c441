"""Runs the demo: a load with bad rows, an undo, a bad edit's rewind, and a live migration."""

import csv
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from dynaferry.api.calls import copy, rewind, sync, undo, update
from dynaferry.api.jobs import jobs
from dynaferry.aws.session import Session
from dynaferry.base.errors import DynaferryError, before_writing
from dynaferry.base.options import Connection, Follow, Format, Job, Shape, Write
from dynaferry.base.reporting import Reporter
from dynaferry.cli import json_output, output
from dynaferry.cli.console import Console
from dynaferry.cli.demo.emulator import Emulator, isolated_environment
from dynaferry.cli.demo.installation import emulator_python
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES
from dynaferry.connectors.registry import open_source
from dynaferry.connectors.source import SourceRequest
from dynaferry.engine.checks.keys_and_types import shaped_sample
from dynaferry.model.shaper import Shaper
from dynaferry.runtime.runtime import Runtime, with_runtime
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.spec.times import shown_time

_ROWS = 2000


def demo(
    file: str | None, keep: bool, format: Format, shape: Shape, write: Write, console: Console
) -> int:
    """Run the demo, and return its exit status. Only a user's own bad rows count as a failure."""
    with ExitStack() as cleanup, ExitStack() as emulation:
        folder = Path(tempfile.mkdtemp(prefix="dynaferry-demo-"))
        emulation.callback(shutil.rmtree, folder, ignore_errors=True)
        with before_writing():
            if file and "://" in file:
                raise DynaferryError(
                    "The demo uses no credentials, so it reads only local files. Download a sample."
                )
            # pip needs the user's own proxy settings, so this comes before they are replaced.
            python = emulator_python(console.note)
            environment = isolated_environment() | {"DYNAFERRY_STATE_DIR": str(folder / "state")}
            cleanup.enter_context(mock.patch.dict(os.environ, environment, clear=True))
            if file is None:
                cleanup.enter_context(chdir(folder))
                _write_sample(Path("orders.csv"))
                shape, write = Shape(types={"total": "N", "paid": "BOOL"}), Write(key="order_id")
            elif not write.key:
                write = replace(
                    write, key=with_runtime(partial(_first_column, file, format, shape))
                )
            emulator = Emulator.start(folder, python)
        emulation.callback(emulator.stop)
        connection = Connection(endpoint_url=emulator.url)
        console.note(
            f"A DynamoDB emulator is running at {emulator.url}. No AWS account is involved."
        )
        flags = "".join(f" --type {column}:{kind}" for column, kind in shape.types.items())
        flags = f" --key {write.key}{flags}" if write.key else flags
        console.step(f"dynaferry copy {file or 'orders.csv'} ddb://demo --create{flags}")
        summary = copy(
            file or "orders.csv",
            "ddb://demo",
            connection=connection,
            format=format,
            shape=shape,
            write=replace(write, create=True),
            reporter=console,
        )
        output.show_summary(summary, console)
        client = Session(connection).client("dynamodb")
        console.step("The first items in the table")
        for item in client.scan(TableName="demo", Limit=3)["Items"]:
            console.result(json_output.json_text(item))
        undone = file is not None or (
            _edit_and_undo(connection, console) and _damage_and_rewind(client, connection, console)
        )
        safe = _migrate(client, connection, console) and undone
        if keep:
            emulation.pop_all()
            console.step("The emulator stays up. To point commands at it")
            console.result(
                "export AWS_ACCESS_KEY_ID=demo AWS_SECRET_ACCESS_KEY=demo AWS_REGION=us-east-1"
            )
            console.result(f"export AWS_ENDPOINT_URL={emulator.url} AWS_EC2_METADATA_DISABLED=true")
            console.result("dynaferry copy ddb://demo demo.jsonl")
            console.result(f"kill {emulator.process.pid}  # when you are done")
        return 0 if safe and (summary.ok or file is None) else 1


def _write_sample(path: Path) -> None:
    chance = random.Random(1)
    rows: list[list[Any]] = [
        [
            f"A-{n:05}",
            chance.choice(["Lyon", "Osaka", "Quito", "Tromsø"]),
            f"{chance.randrange(99999):05}",
            f"{chance.randrange(100, 50000) / 100:.2f}",
            chance.random() < 0.8,
        ]
        for n in range(1, _ROWS + 1)
    ]
    rows[16][3], rows[411][0], rows[1207][1:] = "$19.99", "", ["Lyon"]
    with path.open("w", newline="", encoding="utf-8") as sample:
        csv.writer(sample).writerows([["order_id", "city", "postcode", "total", "paid"], *rows])


async def _first_column(file: str, format: Format, shape: Shape, runtime: Runtime) -> str | None:
    """Return the default key, or `None` if the file has a table definition of its own."""
    if file == "-":
        raise DynaferryError(
            "A pipe is read once, so its key cannot be looked up first. Give --key."
        )
    async with open_source(
        SourceRequest(address=Address.parse(file), format=format), runtime, Reporter()
    ) as source:
        items = (
            [] if source.info.origin.definition else shaped_sample(source.info, Shaper(shape, None))
        )
        return next((name for item in items for name in item), None)


def _edit_and_undo(connection: Connection, console: Console) -> bool:
    where, log = "city = 'Lyon' AND total > 450", "edit.undo"
    console.step(
        f"dynaferry update demo --where \"{where}\" --set 'route=FR#{{postcode}}' --undo-log {log}"
    )
    shape = Shape(where=where, set={"route": "FR#{postcode}"})
    edited = update("demo", connection=connection, shape=shape, job=Job(undo_log=log))
    output.show_summary(edited, console)
    console.step(f"dynaferry undo {log}")
    undone = undo(log, connection=connection)
    output.show_summary(undone, console)
    return edited.ok and undone.ok


def _damage_and_rewind(client: Any, connection: Connection, console: Console) -> bool:
    """Make an edit that keeps no undo log, and reverse it from the table's stream."""
    stream = {"StreamEnabled": True, "StreamViewType": BOTH_IMAGES}
    client.update_table(TableName="demo", StreamSpecification=stream)
    at = int(time.time())
    # A rewind tells changes apart by their second, so the bad edit must fall in the next one.
    time.sleep(max(0, at + 1 - time.time()))
    where = "city = 'Osaka' AND total > 490"
    console.step(
        f'dynaferry update demo --where "{where}" --drop total  (a mistake, with no undo log; '
        "the table's stream is on)"
    )
    edited = update("demo", connection=connection, shape=Shape(where=where, drop=["total"]))
    output.show_summary(edited, console)
    console.step(f"dynaferry rewind demo --at {shown_time(at)} --settle 0 --yes")
    rewound = rewind(
        "demo", at=shown_time(at), settle=0, connection=connection, reporter=_Agreeing(console)
    )
    output.show_summary(rewound, console)
    return rewound.ok and rewound.written == edited.written


class _Agreeing(Reporter):
    """Shows a job's notes, and asks nothing."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def note(self, message: str) -> None:
        self._console.note(message)


def _migrate(client: Any, connection: Connection, console: Console) -> bool:
    """Sync while a pretend application keeps writing, then stop it and cut over."""
    console.step(
        "dynaferry sync ddb://demo ddb://demo-new --create --enable-stream  (while an "
        "application writes)"
    )
    stop, changes = threading.Event(), 0

    def application() -> None:
        nonlocal changes
        items = client.scan(TableName="demo", Limit=200)["Items"]
        while items and not stop.wait(0.01):
            changes += 1
            client.put_item(
                TableName="demo",
                Item=items[changes % len(items)] | {"demo_visits": {"N": str(changes)}},
            )

    def operator() -> None:
        while not stop.is_set() and not any(job.get("phase") == "Following" for job in jobs().jobs):
            time.sleep(0.05)
        if not stop.wait(1):
            stop.set()
            writing.result()
            console.step(
                "dynaferry sync ddb://demo ddb://demo-new --cutover  (the application made "
                f"{changes} changes, and has stopped)"
            )
            answer = sync("demo", "demo-new", connection=connection, follow=Follow(cutover=True))
            if not answer.safe:
                output.show_cutover(answer, console)
                os.kill(os.getpid(), signal.SIGINT)

    with ThreadPoolExecutor(2) as threads:
        writing = threads.submit(application)
        threads.submit(operator)
        try:
            result = sync(
                "demo",
                "demo-new",
                connection=connection,
                follow=Follow(enable_stream=True),
                write=Write(create=True),
                reporter=console,
            )
        finally:
            stop.set()
    output.show_cutover(result, console)
    return result.safe
