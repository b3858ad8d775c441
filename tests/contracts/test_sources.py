"""What every source promises.

The catalog enrols each format and database, and a test here fails for a class that has no case.
"""

import ast
import json
import multiprocessing
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

import dynaferry
from dynaferry import DynaferryError, Format, Job, Read, RefusedError, Write
from dynaferry.aws.storage.local import LocalStore
from dynaferry.base.catalog import DATABASES, FORMATS
from dynaferry.base.concurrency import alongside
from dynaferry.commands.embulk.job import read_embulk_job
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.continuous.following import BrokenLogError, LogSource, Place
from dynaferry.connectors.dynamodb.streams.follower import GapError
from dynaferry.connectors.rewinding import reading_ahead
from dynaferry.connectors.source import SourceRequest
from dynaferry.formats.undo_log import Header, LocalLogFile
from dynaferry.model.batches import BATCH_RECORDS
from dynaferry.runtime.runtime import with_runtime
from dynaferry.spec.addresses import (
    Address,
)
from support.command import rows_csv, write
from support.continuous import MadeUpBackup
from support.db import fresh_name, item, numbered
from support.exports import change, write_export
from support.iceberg import Lake
from support.servers import ROOT
from support.source_reader import UndoLogOpener, contents, read_after_each, read_part, with_source
from support.sql import execute
from support.stream_source import stream_of

COUNT = 2 * BATCH_RECORDS + 100


@dataclass
class Case:
    request: SourceRequest
    # Makes it another source under the same name.
    change: Callable[[], object]
    # Its rows are those of one moment, and a resume is meant to see newer ones.
    live: bool = False
    kind: str = ""


def rows(count):
    return [{"id": f"k{n}", "n": str(n)} for n in range(count)]


# For the formats that are only read.
LINES = {
    "mongodb-json": lambda row: json.dumps({**row, "n": {"$numberLong": row["n"]}}) + "\n",
    "emr": lambda row: "\x02".join(f'{k}\x03{{"s":"{v}"}}' for k, v in row.items()) + "\n",
}


def one_file(name, fixture):
    def save(count):
        if name in LINES:
            write("items.new", "".join(map(LINES[name], rows(count))))
        else:
            dynaferry.copy(rows(count), "items.new", format=Format(to_format=name))
        # In place, as an editor or `>` does it.
        write("items", Path("items.new").read_bytes())
        Path("items.new").unlink()

    save(COUNT)
    format = Format(from_format=name if name in LINES else None)
    return Case(
        SourceRequest(address=Address.parse("items"), format=format), partial(save, COUNT // 2)
    )


def folder(fixture):
    write("data/1.csv", "id,n\nshort\n" + "".join(f"k{n},{n}\n" for n in range(COUNT - 11)))
    write("data/2.csv", "")
    rows_csv(10, "data/3.csv")
    return Case(SourceRequest(address=Address.parse("data")), partial(rows_csv, 9, "data/3.csv"))


def s3_object(fixture):
    db = fixture("db")
    bucket = db.bucket()

    def save(count):
        body = Path(rows_csv(count)).read_bytes()
        db.client("s3").put_object(Bucket=bucket, Key="rows.csv", Body=body)

    save(COUNT)
    return Case(SourceRequest(address=Address.parse(f"s3://{bucket}/rows.csv")), partial(save, 5))


def table(fixture):
    db = fixture("db")
    source = db.create(items=numbered(COUNT))

    def recreate():
        source.call("DeleteTable")
        db.create(name=source.name, items=numbered(5))

    return Case(SourceRequest(address=Address.parse(str(source)), read=Read(segments=2)), recreate)


def backup(fixture):
    dynaferry.copy(rows(COUNT), "backup/")

    def replace_data():
        (data,) = Path("backup").rglob("*.json.gz")
        dynaferry.copy(rows(5), "other/")
        data.write_bytes(next(Path("other").rglob("*.json.gz")).read_bytes())

    return Case(SourceRequest(address=Address.parse("backup")), replace_data)


def export_chain(final_state, fixture):
    changes = [change(item(f"k{n}"), item(f"k{n}", n="new")) for n in range(COUNT // 2)]
    write_export("exports", numbered(COUNT - (0 if final_state else len(changes))), 1)
    write_export("exports", changes, 2, since=1)
    data = max(Path("exports").rglob("*.json.gz"), key=os.path.getsize)
    return Case(
        SourceRequest(address=Address.parse("exports"), final_state=final_state), data.unlink
    )


def continuous_backup(fixture):
    def save(count):
        made = MadeUpBackup()
        made.base(*numbered(count), ended=1)
        changes = ((2, item(f"k{n}"), item(f"k{n}", n="new")) for n in range(count // 2))
        made.segment(*changes, horizon=5)

    def remove_base():
        shutil.rmtree("backups/continuous/shop/bases")

    save(COUNT)
    return Case(SourceRequest(address=Address.parse("backups/")), remove_base)


def database(scheme, fixture):
    url, name = "sqlite:///rows.db", fresh_name()
    if scheme == "sqlite":
        execute(url, "PRAGMA journal_mode = WAL")
    else:
        url = fixture({"mysql": "mariadb_url"}.get(scheme, f"{scheme}_url"))
    values = ", ".join(f"({n}, {n // 3})" for n in range(COUNT))
    execute(url, f"CREATE TABLE {name} (id INTEGER, tied INTEGER)")
    execute(url, f"INSERT INTO {name} VALUES {values}")
    query = f"SELECT tied FROM {name}"
    request = SourceRequest(address=Address.parse(url), read=Read(query=query, order_key=["tied"]))
    return Case(request, partial(execute, url, f"DELETE FROM {name} WHERE id > 100"), live=True)


def own_table(fixture):
    url = "sqlite:///items.db"
    dynaferry.copy(rows(COUNT), url, write=Write(create=True, key="id", to_table="items"))
    request = SourceRequest(address=Address.parse(url), read=Read(table="items"))
    return Case(request, partial(execute, url, "DELETE FROM items WHERE id > 'k1'"), live=True)


def iceberg_table(fixture):
    lake = Lake("sql", fixture("monkeypatch"))
    dynaferry.copy(rows(COUNT), lake.url, write=Write(create=True, key="id"))
    dynaferry.copy(rows(300), lake.url)
    change = partial(dynaferry.copy, rows(5), lake.url, format=Format(overwrite=True))
    return Case(SourceRequest(address=Address.parse(lake.url)), change, live=True)


def change_records(fixture):
    def save(count):
        changes = ({"Keys": item(f"k{n}"), "NewImage": item(f"k{n}")} for n in range(count))
        records = [
            {"eventName": "INSERT", "dynamodb": {**change, "SequenceNumber": str(10**20 + number)}}
            for number, change in enumerate(changes)
        ]
        write("changes.jsonl", "".join(json.dumps(record) + "\n" for record in records))

    save(COUNT)
    return Case(SourceRequest(address=Address.parse("changes.jsonl")), partial(save, 5))


def embulk_filters(fixture):
    write(
        "job.yml",
        """
        in: {type: file, path_prefix: rows, parser: {type: csv, skip_header_lines: 1,
          columns: [{name: id, type: string}, {name: n, type: string}]}}
        filters: [{type: typecast, columns: [{name: n, type: long}]}]
        out: {type: dynamodb, table: orders, region: us-east-1}
        """,
    )
    rows_csv(COUNT, "rows.csv")
    opener = read_embulk_job(Path("job.yml"), None, ()).source
    return Case(SourceRequest(address=Address.parse(opener)), partial(rows_csv, 5, "rows.csv"))


def undo_log(fixture):
    table = fixture("db").create()

    def save(count):
        LocalLogFile("a.undo").create(Header(table=table.name, table_id="", region="", id=""))
        with Path("a.undo").open("a") as log:
            for n in range(count):
                log.write(json.dumps({"id": log.tell(), "after": item(f"k{n}")}) + "\n")

    save(COUNT)
    opener = UndoLogOpener("a.undo", str(table))
    # The source reads the job's own copy of the log, so a change to the log does not disturb it.
    # The job itself notices such a change, which a test of its own checks.
    return Case(SourceRequest(address=Address.parse(opener)), partial(save, 5), live=True)


# One scheme for each class.
SCHEMES = {reference: scheme for scheme, reference in reversed(DATABASES.items())}.values()
# For each class of source, these are its cases.
RESUMABLE = {
    "FileSource": {
        **{name: partial(one_file, name) for name in FORMATS},
        "folder": folder,
        "S3 object": s3_object,
    },
    "Replay": {"change records": change_records},
    "SqlSource": {scheme: partial(database, scheme) for scheme in SCHEMES},
    "StoredItems": {"table that dynaferry made": own_table},
    "IcebergSource": {"Iceberg table": iceberg_table},
    "TableSource": {"table": table},
    "ExportSource": {
        "backup": backup,
        "continuous backup": continuous_backup,
        "export chain": partial(export_chain, False),
        "export chain's final state": partial(export_chain, True),
    },
    "FilteredSource": {"Embulk filters": embulk_filters},
    "ReversalSource": {"undo log": undo_log},
}
# These can be read only once, and `RewindingSource` lets the checks read ahead in them.
TRANSIENT = {
    "IterableSource": lambda: iter(rows(COUNT)),
    "FrameSource": lambda: pa.Table.from_pylist(rows(COUNT)).to_reader(BATCH_RECORDS),
}
# These have no end, and changes to a table are their records, so each has a test of its own.
ENDLESS = {"StreamSource", "LogSource"}
# `inspect` reads a sample once and keeps no position.
OTHERS = {"RewindingSource", "Sample"}
CASES = {name: (kind, make) for kind, cases in RESUMABLE.items() for name, make in cases.items()}


def test_every_class_of_source_is_enrolled():
    classes = {
        node.name
        for path in (ROOT / "src").rglob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef) and node.name not in ("Source", "Table")
        if not node.name.endswith("Side")
        if any(isinstance(one, ast.AsyncFunctionDef) and one.name == "confirm" for one in node.body)
    }
    assert {name for name in classes if name[0] != "_"} == {
        *RESUMABLE,
        *TRANSIENT,
        *ENDLESS,
        *OTHERS,
    }


@pytest.mark.parametrize("kind", TRANSIENT)
def test_a_source_that_is_read_once_loses_nothing_to_reading_ahead(kind):
    async def read_ahead_and_then_all(source):
        assert type(source._inner).__name__ == kind
        assert source.info.identity.unresumable
        with reading_ahead(source):
            async with aclosing(source.read("all", None)) as batches:
                ahead = contents(await anext(batches)) + contents(await anext(batches))
        (batches,) = (await read_whole(source)).values()
        return ahead, [record for _, records in batches for record in records]

    request = SourceRequest(address=Address.parse(TRANSIENT[kind]()))
    ahead, records = with_source(request, read_ahead_and_then_all)
    assert len(set(records)) == len(records) == COUNT
    assert records[: len(ahead)] == ahead


def test_a_stream_gives_exactly_the_rest_after_each_position_and_notices_its_loss(db):
    table = db.create(stream="NEW_AND_OLD_IMAGES")

    def read(after, count):
        """Open the stream afresh, and return the first `count` changes and their last position."""

        async def take(source):
            records = []
            async with aclosing(source.read(source.part, after)) as batches:
                async for batch in batches:
                    records += contents(batch)
                    if len(records) >= count:
                        await source.confirm()
                        return records, json.loads(json.dumps(batch.position))

        async def main(runtime):
            async with stream_of(table, runtime) as source:
                return await alongside(take(source), source.fill_spool())

        return with_runtime(main)

    positions, changes = [None], []
    for number in range(3):
        table.put(item("a", n=number))
        (record,), position = read(positions[-1], 1)
        positions.append(position)
        changes.append(record)
    assert len(set(changes)) == 3
    for done in range(3):
        assert read(positions[done], 3 - done)[0] == changes[done:]

    table.call("UpdateTable", StreamSpecification={"StreamEnabled": False})
    with pytest.raises(GapError):
        read(positions[-1], 1)


def test_a_log_gives_exactly_the_rest_after_each_position_and_notices_its_loss():
    made = MadeUpBackup()
    start = Place.after(made.spans[0])
    for numbers in (range(COUNT - 1), (), [COUNT]):
        last = made.segment(*((1, None, item(f"k{n}")) for n in numbers), horizon=0)

    def read(after):
        """Open the log afresh, and return each batch's position and records, up to its end."""

        async def take(runtime):
            backup, found = ContinuousBackup(LocalStore(), str(made.folder)), []
            source = LogSource(backup, made.spans[0].id, start)
            async with aclosing(source.read(source.part, after)) as batches:
                async for batch in batches:
                    found.append((json.loads(json.dumps(batch.position)), contents(batch)))
                    if source.place == Place.after(made.spans[0]):
                        return found

        return with_runtime(take)

    batches = read(None)
    assert len({record for _, records in batches for record in records}) == COUNT
    for done, (position, _) in enumerate(batches[:-1], 1):
        assert read(position) == batches[done:]

    last.unlink()
    with pytest.raises(BrokenLogError):
        read(batches[-1][0])


@pytest.fixture(params=CASES)
def case(request):
    kind, make = CASES[request.param]
    return replace(make(request.getfixturevalue), kind=kind)


async def read_whole(source):
    parts = [part for stage in source.info.parts.stages for part in stage]
    read = {part: await read_part(source, part, None) for part in parts}
    await source.confirm()
    return read


def test_a_read_after_each_position_gives_exactly_the_rest_in_a_fresh_process(case):
    async def read_its_class(source):
        assert type(source).__name__ == case.kind
        return await read_whole(source)

    starts, rests = [], []
    for part, batches in with_source(case.request, read_its_class).items():
        positions = [None, *(position for position, _ in batches)]
        for number, position in enumerate(positions):
            starts.append((part, position))
            rests.append([record for _, records in batches[number:] for record in records])
    from_the_start = [
        rest for (_, position), rest in zip(starts, rests, strict=True) if not position
    ]
    assert sum(map(len, from_the_start)) == COUNT
    assert len(starts) > 3

    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        reading = process.submit(read_after_each, case.request, starts, dict(os.environ))
        assert reading.result() == rests


def test_a_change_while_it_is_read_is_noticed(case):
    undisturbed = with_source(case.request, read_whole)

    async def read_disturbed(source):
        records, changed = [], False
        for part in (part for stage in source.info.parts.stages for part in stage):
            async with aclosing(source.read(part, None)) as batches:
                async for batch in batches:
                    records += contents(batch)
                    if not changed:
                        changed = True
                        case.change()
        await source.confirm()
        return records

    if case.live:
        expected = [one for part in undisturbed.values() for _, records in part for one in records]
        assert with_source(case.request, read_disturbed) == expected
    else:
        with pytest.raises((DynaferryError, FileNotFoundError)):
            with_source(case.request, read_disturbed)


def test_a_change_between_two_runs_is_noticed(case):
    async def pinned(source):
        return source.info.identity.records, source.info.identity.fingerprint

    before = with_source(case.request, pinned)
    assert with_source(case.request, pinned) == before
    case.change()
    after = None
    with suppress(DynaferryError):
        after = with_source(case.request, pinned)
    assert (after == before) == case.live


def test_an_undo_notices_that_its_log_has_changed_during_a_run_or_between_two(db, proxy):
    table, log = db.create(items=numbered(2)), Path("a.undo")
    dynaferry.delete(table.name, where="n = 0", job=Job(undo_log="a.undo"))
    without_its_end = b"".join(log.read_bytes().splitlines(keepends=True)[:-1])

    def cut_the_log(call):
        log.write_bytes(without_its_end)

    for operation in ("PutItem", "UpdateItem"):
        proxy.on(operation, cut_the_log)

    with pytest.raises(DynaferryError, match="was changed or removed while the job ran"):
        dynaferry.undo("a.undo")
    with pytest.raises(RefusedError, match="changed"):
        dynaferry.undo("a.undo", job=Job(resume=True))
