"""`--to-format parquet` into a folder."""

import json
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest

import dynaferry
from dynaferry import Format, Job
from dynaferry.aws.storage.local import LocalStore
from dynaferry.connectors.parquet_folders import chunks, publishing
from support.command import json_lines, read_items, write
from support.db import bag, item, numbered
from support.generators import ALL_TYPES

PARQUET = "--to-format", "parquet"


def loaded(folder):
    dynaferry.copy(folder, "back.jsonl", format=Format(overwrite=True))
    return bag(read_items("back.jsonl"))


def files_in(folder="."):
    return sorted(Path(folder).rglob("*.parquet"))


def keys_under(db, url):
    listed = db.client("s3").list_objects_v2(Bucket=url.split("/")[2]).get("Contents", ())
    return [entry["Key"] for entry in listed]


def test_each_worker_writes_files_and_all_have_the_same_columns(cli):
    items = [*numbered(6000, text="x" * 500), item("last", n="text", late=1), ALL_TYPES]
    cli("copy", json_lines("in.jsonl", items), "lake/", *PARQUET, "--workers", 2)
    schemas = [pq.read_schema(path) for path in files_in("lake")]
    assert len(schemas) > 1
    assert all(schema.equals(schemas[0]) for schema in schemas)
    assert duckdb.sql("SELECT count(*), sum(late) FROM 'lake/*.parquet'").fetchall() == [(6002, 1)]
    assert loaded("./lake") == bag(items)


def test_hive_folders_stand_for_their_values_exactly(cli):
    values = [
        "a/b=c",
        "A/B=C",
        "1",
        1,
        {"BOOL": True},
        "",
        {"NULL": True},
        {"SS": ["x"]},
        "y" * 300,
    ]
    items = [item(f"k{at}", Day=value, n=at) for at, value in enumerate(values)] + [item("none")]
    source = json_lines("in.jsonl", items)
    ddl = cli("copy", source, "orders/", *PARQUET, "--partition-by=Day", "--athena-ddl").out
    assert "PARTITIONED BY (`day` string)" in ddl
    assert (ddl.count("`day`"), ddl.count("TABLE `orders`")) == (1, 2)
    rows = duckdb.sql("SELECT day, count(*) FROM 'orders/*/*.parquet' GROUP BY ALL").fetchall()
    assert dict(rows) == {"a/b=c": 1, "A/B=C": 1, "1": 2, "true": 1, None: 5}
    assert loaded("./orders") == bag(items)
    cli("copy", source, "other/", *PARQUET, "--partition-by=day", status=2).says("'Day'")
    cli("copy", source, "a.parquet", "--partition-by=Day", status=2).says("does not apply")


def test_too_many_partitions_stop_the_job_early(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_PARTITIONS", 5)
    with pytest.raises(dynaferry.DynaferryError, match="over 5 folders"):
        dynaferry.copy(
            json_lines("in.jsonl", numbered(6)),
            "lake/",
            format=Format(to_format="parquet", partition_by=["id"]),
        )
    assert not Path("lake").exists()


def test_nightly_folders_agree_on_their_types_and_share_one_athena_table(cli, db):
    lake = f"s3://{db.bucket()}/orders"
    cli(
        "copy",
        json_lines("1.jsonl", [item("a", v="x", dt=1)]),
        f"{lake}/dt=01/",
        *PARQUET,
        "--athena-ddl",
    )
    second = json_lines("2.jsonl", [item("b", v=2, dt=1)])
    ddl = cli("copy", second, f"{lake}/dt=02/", *PARQUET, "--athena-ddl").out
    assert all(
        part in ddl for part in ("`v` string", "`dt_2` dec", f"'{lake}/'", "BY (`dt` string)")
    )
    assert loaded(lake) == bag([item("a", v="x", dt=1), item("b", v=2, dt=1)])
    cli("copy", second, f"{lake}/dt=02/", *PARQUET, "--overwrite", status=2).says("not empty")


def test_athena_is_told_each_folder_whose_name_it_would_not_find(cli, db):
    lake = f"s3://{db.bucket()}/orders"
    source = json_lines("1.jsonl", [item("a", City="it's/\n"), item("b")])
    options = *PARQUET, "--partition-by=City", "--athena-ddl"
    ddl = cli("copy", source, f"{lake}/runDate=01/", *options).out
    assert "MSCK" not in ddl
    assert "BY (`rundate` string, `city` string)" in ddl
    assert ddl.count("ALTER TABLE `orders` ADD IF NOT EXISTS") == 2
    assert r"PARTITION (`rundate` = '01', `city` = 'it\'s/\u000a') LOCATION" in ddl
    keys = db.client("s3").list_objects_v2(Bucket=lake.split("/")[2])["Contents"]
    folders = {key["Key"].split("/")[2] for key in keys if key["Key"].endswith(".parquet")}
    assert len(folders) == 2
    assert all(f"LOCATION '{lake}/runDate=01/{folder}/'" in ddl for folder in folders)


def test_only_our_own_earlier_run_is_replaced_and_only_on_request(cli):
    first, second = json_lines("1.jsonl", numbered(2)), json_lines("2.jsonl", [item("new")])
    cli("copy", first, "lake/", *PARQUET, "--partition-by=n")
    cli("copy", second, "lake/", *PARQUET, status=2).says("--overwrite")
    mine = Path(write("lake/n=1/notes.txt", "mine"))
    cli("copy", second, "lake/", *PARQUET, "--overwrite", status=2).says("n=1/notes.txt")
    mine.unlink()
    cli("copy", second, "lake/", *PARQUET, "--overwrite")
    assert loaded("./lake") == bag([item("new")])
    assert len(files_in()) == 1
    cli("copy", second, "./", *PARQUET, status=2).says("Name a folder inside it")


def test_an_empty_source_gives_a_folder_that_can_be_queried(cli, db):
    cli("copy", db.create(), "lake/", *PARQUET)
    assert duckdb.sql("SELECT count(*) FROM 'lake/*.parquet'").fetchall() == [(0,)]


@pytest.mark.parametrize("step", ["stage", "publish", "tidy"])
def test_a_local_folder_shows_the_old_run_or_the_new_one(monkeypatch, step):
    def run(items, **job):
        format = Format(to_format="parquet", partition_by=["n"], overwrite=True, athena_ddl=True)
        return dynaferry.copy(items, "lake/", format=format, job=Job(**job))

    run(json_lines("old.jsonl", numbered(2)))
    new, method = json_lines("new.jsonl", numbered(3, v=1)), getattr(publishing.LocalFolder, step)

    def failing(folder, *arguments):
        if step == "stage" and arguments[0] < 2:
            return method(folder, *arguments)
        if step == "tidy" and not folder._in_state("old").exists():
            return None
        raise OSError(5, "I/O error")

    with monkeypatch.context() as patches:
        patches.setattr(publishing.LocalFolder, step, failing)
        with pytest.raises(dynaferry.StoppedError):
            run(new)
    assert loaded("./lake") == bag(numbered(3, v=1) if step == "tidy" else numbered(2))
    everywhere = duckdb.sql("SELECT count(*) FROM './**/*.parquet'").fetchall()
    assert everywhere == [(3 if step == "tidy" else 2,)]
    assert "`v` decimal" in run(new, resume=True).athena_ddl
    assert loaded("./lake") == bag(numbered(3, v=1))
    assert not list(Path().glob(".*"))


def test_on_s3_nothing_shows_until_all_is_written_and_a_kill_is_made_good(cli, db, proxy):
    url, source = f"s3://{db.bucket()}/lake/", json_lines("in.jsonl", numbered(3))
    command = "copy", source, url, *PARQUET, "--partition-by=n", "--resume"
    for last in ("/2.staged", "part-00002"):
        gate = proxy.gate("PUT", lambda call, last=last: last in call.path)
        running = cli.start(*command)
        gate.wait()
        running.kill()
        proxy.heal()
        if last.endswith("staged"):
            assert not [key for key in keys_under(db, url) if key.endswith(".parquet")]
        assert "lake/_SUCCESS" not in keys_under(db, url)
        cli("copy", url, "-", status=2).says("is being written")
    cli(*command)
    assert len(keys_under(db, url)) == 4
    assert loaded(url) == bag(numbered(3))


def test_a_folder_that_has_lost_a_file_does_not_pass_for_whole(cli):
    cli("copy", json_lines("in.jsonl", numbered(2)), "lake/", *PARQUET, "--partition-by=n")
    assert len(pl.read_parquet("lake/")) == 2
    files_in()[0].unlink()
    for source in ("./lake", "lake/*/*.parquet"):
        cli("copy", source, "-", status=2).says("1 of its 2 files")
    Path("lake/_SUCCESS").unlink()
    cli("copy", "./lake", "-", status=2).says("1 of its 2 files")
    assert len(cli("copy", files_in()[0], "-").out.splitlines()) == 1


def test_some_of_a_runs_files_are_read_as_a_part_and_delete_nothing(cli, db):
    table, lake = db.create(items=numbered(4)), f"s3://{db.bucket()}/lake/"
    for folder in ("lake/", lake):
        cli("copy", table, folder, *PARQUET, "--partition-by=n")
    repair = table, "--repair", "--delete-extra", "--max-deletes=100%"
    for part in ("lake/n=[01]/*.parquet", f"{lake}n=[01]/*", f"{lake}n=1/", files_in()[0]):
        cli("verify", part, *repair, status=2).says("of the 4 Parquet files", "only part")
    cli("verify", "lake/*/*.parquet", *repair)
    table.holds(*numbered(4))
    assert dynaferry.copy("lake/n=[01]/*.parquet", "b/").written == 2
    assert dynaferry.ls("b/")[0].state == "partial"


def test_the_same_job_on_two_machines_does_not_mix_their_files(cli, db, proxy, monkeypatch):
    url, source = f"s3://{db.bucket()}/lake/", json_lines("in.jsonl", numbered(3))
    command = "copy", source, url, *PARQUET, "--partition-by=n"
    gate = proxy.gate("PUT", lambda call: "/2.staged" in call.path)
    running = cli.start(*command)
    gate.wait()
    running.kill()
    proxy.heal()
    staged = keys_under(db, url)
    monkeypatch.setenv("DYNAFERRY_STATE_DIR", str(Path("elsewhere").resolve()))
    cli(*command, status=2).says("not empty")
    assert keys_under(db, url) == staged


def test_staged_files_that_were_left_do_not_spoil_a_whole_run(cli):
    cli("copy", json_lines("in.jsonl", numbered(2)), "lake/", *PARQUET)
    write("lake/_dynaferry-staged/0123/0.staged", "left")
    assert loaded("./lake") == bag(numbered(2))


def test_a_night_with_no_items_leaves_the_partitions_of_the_others_alone(cli, db):
    source, by = json_lines("in.jsonl", [item("a", c="x")]), "--partition-by=c"
    cli("copy", source, "lake/dt=a1/", *PARQUET, by)
    cli("copy", source, "lake/dt=a2/", *PARQUET, by, "--where", "c = 'y'")
    cli("copy", db.create(), "lake/dt=a3/", *PARQUET, by)
    assert duckdb.sql("SELECT dt, c FROM 'lake/**/*.parquet'").fetchall() == [("a1", "x")]


@pytest.mark.parametrize(
    "nights",
    [
        ("y=2026/m=12/d=31/", "y=2027/m=01/d=01/"),
        ("dt=01/o.parquet", "dt=02/o.parquet"),
        ("2026-12-31/orders/", "2027-01-01/orders/"),
    ],
)
def test_types_carry_over_in_the_usual_nightly_layouts(cli, nights):
    for night, zip_code in zip(nights, ("N1", 75001), strict=True):
        cli("copy", json_lines("in.jsonl", [item("a", zip=zip_code)]), f"lake/{night}", *PARQUET)
    assert [str(pq.read_schema(path).field("zip").type) for path in files_in()] == ["string"] * 2


def test_a_column_that_a_new_option_renames_or_takes_away_is_named(cli):
    source = json_lines("in.jsonl", [item("a", c="x", **{"first-name": "Al"})])
    cli("copy", source, "lake/1/", *PARQUET)
    second = cli("copy", source, "lake/2/", *PARQUET, "--partition-by=c", "--athena-ddl", "--json")
    assert json.loads(second.out)["differing_columns"] == ["c", "first_name"]
    assert duckdb.sql("SELECT c FROM 'lake/2/*/*.parquet'").fetchall() == [("x",)]


def test_folders_get_names_that_hide_nothing(cli):
    long = "東京" * 20
    source = json_lines("in.jsonl", [item("a", dt="1999", __typename=long)])
    cli("copy", source, "lake/dt=x/", *PARQUET, "--partition-by=dt,__typename").says("'typename'")
    frame = pd.read_parquet("lake")
    assert (list(frame.dt_2), list(frame.typename)) == ([1999], [long])
    cli("copy", source, "files/dt=x/o.parquet").says("'dt' is the column 'dt_2'")
    assert duckdb.sql("SELECT dt, dt_2 FROM 'files/*/*.parquet'").fetchall() == [("x", "1999")]


def test_columns_stay_few_and_exact_as_attributes_come_and_go():
    def night(number, names, **others):
        items = [item("k", **dict.fromkeys(map("a{}".format, names), 1) | others)]
        dynaferry.copy(json_lines("in.jsonl", items), f"lake/{number}.parquet")
        assert len(pq.read_schema(f"lake/{number}.parquet")) <= 1001
        assert loaded(f"lake/{number}.parquet") == bag(items)

    night(1, range(600))
    night(2, range(600, 1200))
    night(3, range(1200), a1199="007", a0="007")


def test_many_rare_maps_do_not_each_cost_every_row():
    inner = {"M": {name: {"N": "1"} for name in "abcd"}}
    items = [item(f"k{n}", **{f"m{n}": inner}) for n in range(600)]
    dynaferry.copy(json_lines("in.jsonl", items), "out.parquet")
    assert pq.read_metadata("out.parquet").num_columns < 1300
    assert loaded("out.parquet") == bag(items)


def test_files_that_are_staged_at_the_same_time_both_stay():
    class Overlapping(LocalStore):
        @contextmanager
        def create(self, path, writer):
            with super().create(path, writer) as file:
                yield file
                if path.endswith("0.staged"):
                    folder.stage(1, b"second")

    folder = publishing.folder_at(Overlapping(), "lake/", None, overwrite=False)
    folder.stage(0, b"first")
    assert [path.read_bytes() for path in sorted(Path().rglob("*.staged"))] == [b"first", b"second"]
