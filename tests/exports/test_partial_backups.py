"""A part of a table never passes for the whole."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Export, Job, Read, Shape
from dynaferry.commands.export_import.export_marks import export_scope
from dynaferry.connectors.exports import sink as backup
from dynaferry.connectors.source import SourceRequest
from dynaferry.spec.addresses import (
    Address,
)
from dynaferry.state.repeats import key_digests
from support.command import read_items, rows_csv, write
from support.db import bag, item, numbered
from support.exports import HOUR, ExportService, change, write_export
from support.proxy import error
from support.source_reader import with_source

FILTER = {"filter_expression": "n < :n", "expression_attribute_values": '{":n":{"N":"2"}}'}
DELETE = Check(repair=True, delete_extra=True)


def info_of(end):
    async def info(source):
        return source.info

    return with_source(SourceRequest(address=Address.parse(str(end))), info)


def newest():
    return max(Path("b/AWSDynamoDB").iterdir())


def advised_by_refusal(folder):
    with pytest.raises(dynaferry.RefusedError, match="out of date") as refusal:
        dynaferry.copy(folder, "out.jsonl")
    return Read(at=re.search(r"--at (\S+Z)", str(refusal.value))[1])


@pytest.mark.parametrize(
    ("options", "partial", "projected"),
    [
        ({"shape": Shape(limit=2)}, True, False),
        ({"read": Read(**FILTER)}, True, False),
        ({"shape": Shape(transform=lambda one: one if one["n"] else None)}, True, False),
        ({"shape": Shape(drop=["n"])}, False, True),
        ({"shape": Shape(set={"id": "new-{id}"})}, False, False),
    ],
)
def test_a_restore_takes_no_older_backup_unasked(db, options, partial, projected):
    table = db.create(items=numbered(6))
    dynaferry.copy(str(table), "b/")
    dynaferry.copy(str(table), "b/", **options)
    dynaferry.copy("b/", "out.jsonl", read=advised_by_refusal("b/"))
    assert bag(read_items("out.jsonl")) == bag(numbered(6))
    info = info_of(newest())
    assert (info.coverage.partial, info.coverage.projected) == (partial, projected)
    assert ":n" not in (newest() / "table-definition.json").read_text()


def test_a_newer_part_is_named_and_can_be_read_by_its_folder(cli):
    dynaferry.copy(rows_csv(5), "b/")
    dynaferry.copy("rows.csv", "b/", shape=Shape(limit=2))
    cli("copy", "b/", "-", status=2).says("(--limit)", f"{newest()}/ as the source")
    assert len(cli("copy", newest(), "-").says("only part").out.splitlines()) == 2
    dynaferry.copy("rows.csv", "b/")
    assert len(cli("copy", "b/", "-").out.splitlines()) == 5


def test_a_glob_of_a_backups_data_files_deletes_nothing(db):
    table = db.create(items=numbered(6))
    dynaferry.copy(str(table), "b/", shape=Shape(limit=5))
    with pytest.raises(dynaferry.RefusedError, match="part of"):
        dynaferry.verify("b/AWSDynamoDB/*/data/*.gz", str(table), check=DELETE)
    table.holds(*numbered(6))


def test_a_folder_with_only_a_part_is_read_but_deletes_nothing(db):
    table = db.create(items=numbered(6))
    dynaferry.copy(str(table), "b/", shape=Shape(limit=5))
    dynaferry.copy("b/", "again/")
    for folder in ("b/", "again/"):
        with pytest.raises(dynaferry.RefusedError, match="part of"):
            dynaferry.verify(folder, str(table), check=DELETE)
    table.holds(*numbered(6))
    dynaferry.copy(str(table), "b/", read=Read(**FILTER))
    with pytest.raises(dynaferry.RefusedError, match="different ways"):
        dynaferry.copy("b/", "out.jsonl")


def test_a_typed_backup_of_a_file_is_all_of_it_unless_records_were_rejected():
    typed = Shape(types={"n": "N"})
    dynaferry.copy(rows_csv(3), "b/", shape=typed)
    assert not info_of("b/").coverage.partial
    dynaferry.copy(write("rows.csv", "id,n\na,1\nb,x\n"), "b/", shape=typed)
    assert info_of(newest()).coverage.partial
    assert dynaferry.copy("b/", "out.jsonl", read=advised_by_refusal("b/")).written == 3


def test_keys_that_a_transform_merged_are_noticed_by_the_restore(db):
    table = db.create(items=numbered(9))
    dynaferry.copy(str(table), "b/", shape=Shape(transform=lambda one: one | {"id": "same"}))
    with pytest.raises(dynaferry.RefusedError, match="--allow-collisions"):
        dynaferry.copy("b/", str(db.create()))


@pytest.mark.parametrize(("path", "expected"), [("until", "until"), ("meta.until", None)])
def test_ttl_follows_a_rename(db, path, expected):
    table = db.create(items=[item("a", ttl=4_000_000_000)])
    table.call(
        "UpdateTimeToLive", TimeToLiveSpecification={"Enabled": True, "AttributeName": "ttl"}
    )
    dynaferry.copy(str(table), "b/", shape=Shape(rename={"ttl": path}))
    assert info_of("b/").origin.definition.time_to_live == expected


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_resumed_backup_that_lost_a_file_gets_no_manifest(monkeypatch, damage):
    monkeypatch.setattr(backup, "FILE_BYTES", 1)
    write("rows.csv", Path(rows_csv(3500)).read_text() + "short\n")
    with pytest.raises(dynaferry.StoppedError, match="max-rejects"):
        dynaferry.copy("rows.csv", "b/", job=Job(max_rejects=0))
    damage(newest() / "data/000000.json.gz")
    with pytest.raises(dynaferry.StoppedError, match=r"changed or removed.*--restart"):
        dynaferry.copy("rows.csv", "b/", job=Job(resume=True))
    assert not list(newest().glob("manifest*"))
    assert dynaferry.copy("rows.csv", "b/", job=Job(restart=True)).written == 3500


def test_a_backup_needs_no_permission_to_read(db, proxy):
    url = f"s3://{db.bucket()}/b/"
    proxy.on("HEAD", lambda call: error("AccessDenied", status=403))
    assert dynaferry.copy(rows_csv(3), url).written == 3


def test_a_replacement_worker_reads_the_backup_that_the_job_chose():
    dynaferry.copy(rows_csv(3), "b/")
    request = info_of("b/").parts.reopen
    dynaferry.copy(rows_csv(5), "b/")

    async def count(source):
        return sum([batch.count async for batch in source.read("0/0", None)])

    assert with_source(request, count) == 3


@pytest.mark.parametrize("how", ["waiting", "no-wait", "via-export", "projection"])
def test_a_filtered_export_is_marked_and_joins_no_whole_chain(db, proxy, how):
    service, url = ExportService(proxy, db), f"s3://{db.bucket()}/exports"
    table = str(service.table(items=numbered(5)))
    began = service.now = service.now - 2 * HOUR
    dynaferry.export(table, url)
    service.now += HOUR
    if how == "via-export":
        dynaferry.copy(table, "some.jsonl", read=Read(via_export=url, **FILTER))
    elif how == "projection":
        dynaferry.export(table, url, options=Export(projection_expression="id"))
    else:
        service.running = how == "no-wait"
        dynaferry.export(table, url, read=Read(**FILTER), options=Export(no_wait=service.running))
        service.running = False
    dynaferry.copy(url, "out.jsonl", read=advised_by_refusal(url))
    assert bag(read_items("out.jsonl")) == bag(numbered(5))

    service.now += HOUR
    dynaferry.export(table, url, options=Export(since="last"))
    request = proxy.made("ExportTableToPointInTime")[-1].json
    assert request["IncrementalExportSpecification"]["ExportFromTime"] == began
    with pytest.raises(dynaferry.RefusedError, match="same filter"):
        dynaferry.export(table, url, options=Export(since="last", projection_expression="n"))


def test_exports_with_one_filter_form_a_chain(db, proxy):
    service, url = ExportService(proxy, db), f"s3://{db.bucket()}/exports"
    table = str(service.table(items=numbered(5)))
    service.now -= HOUR
    dynaferry.export(table, url, read=Read(**FILTER))
    service.now += HOUR
    dynaferry.export(table, url, read=Read(**FILTER), options=Export(since="last"))
    info = info_of(url)
    assert (len(info.parts.stages), info.coverage.partial) == (2, True)


def test_short_keys_of_different_stages_have_different_digests():
    keys = [(str(number),) for number in range(1000)]
    digests = b"".join(key_digests(keys, stage) for stage in range(4))
    assert len(set(memoryview(digests).cast("Q"))) == 4000


@pytest.mark.parametrize(
    ("ending", "partial"),
    [
        ({"LastEvaluatedKey": item("k")}, True),
        ({"Count": 2500, "ScannedCount": 9000}, True),
        ({"Count": 2500, "ScannedCount": 2500}, False),
    ],
)
def test_a_long_page_of_a_scan_is_a_part(ending, partial):
    dynaferry.copy(write("page.json", json.dumps({"Items": numbered(2500), **ending})), "b/")
    assert info_of("b/").coverage.partial == partial


def test_only_known_markers_are_passed_over_and_all_are_counted():
    for name in ("a.csv", "_b.csv", "_2024/c.csv", "_temporary/d.csv", ".e.csv", "_SUCCESS"):
        write(f"data/{name}", f"id\n{name}\n")
    summary = dynaferry.copy("./data", "folder.jsonl")
    assert (summary.written, summary.files_passed_over) == (3, 3)
    assert dynaferry.copy("data/*.csv", "glob.jsonl").written == 2
    Path("data/gone.csv").symlink_to("nowhere")
    with pytest.raises(dynaferry.RefusedError, match=r"gone\.csv"):
        dynaferry.copy("./data", "link.jsonl")


def test_files_beside_a_backup_are_counted():
    dynaferry.copy(rows_csv(3), "b/")
    shutil.copy("rows.csv", "b")
    assert dynaferry.copy("b/", "out.jsonl").files_passed_over == 1


def test_a_full_temporary_folder_under_a_chain_is_named(monkeypatch):
    def small(path, **options):
        database = connect(path, **options)
        if not path:
            database.execute("PRAGMA max_page_count = 3")
        return database

    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", small)
    write_export("p", [change(item("a"), item("a", v="x" * 50_000))], 2 * HOUR, HOUR)
    with pytest.raises(dynaferry.RefusedError, match="TMPDIR"):
        dynaferry.copy("p", "out.jsonl")


@pytest.mark.parametrize(("projection", "cut"), [("id, a", False), ("id, a.b", True)])
def test_an_export_of_part_of_a_map_is_marked_so(projection, cut):
    request = {"FilterSpecification": {"ProjectionExpression": projection}}
    assert export_scope(request).cut_maps == cut
