"""An option that a job would ignore is refused, and nothing is written."""

from pathlib import Path

import pytest

import dynaferry
from dynaferry import Check, Connection, Job, Pace, Read, Shape, Write
from support.command import json_lines, rows_csv, write
from support.db import item, numbered


def test_a_dry_run_of_a_repair_changes_nothing(db):
    table = db.create(items=[item("k0", n="other"), item("extra")])
    check = Check(repair=True, delete_extra=True)

    found = dynaferry.verify(rows_csv(2), table.name, check=check, job=Job(dry_run=True))

    assert (found.different, found.missing, found.extra, found.ok) == (1, 1, 1, False)
    table.holds(item("k0", n="other"), item("extra"))


@pytest.mark.parametrize(
    ("call", "ends", "options", "flag"),
    [
        ("mark", ["users"], {"job": Job(dry_run=True)}, "--dry-run"),
        ("export", ["users", "s3://b/p"], {"job": Job(dry_run=True)}, "--dry-run"),
        ("import_from_s3", ["s3://b/p", "users"], {"job": Job(dry_run=True)}, "--dry-run"),
        ("sync", ["users", "other"], {"write": Write(mode="insert")}, "--mode"),
        ("mark", ["users"], {"pace": Pace(workers=2)}, "--workers"),
        ("export", ["users", "s3://b/p"], {"read": Read(index="by_g")}, "--index"),
        ("verify", ["a.csv", "users"], {"job": Job(resume=True)}, "--resume"),
    ],
)
def test_the_library_refuses_what_the_command_does_not_offer(proxy, call, ends, options, flag):
    with pytest.raises(dynaferry.RefusedError, match=f"does not take {flag}"):
        getattr(dynaferry, call)(*ends, **options)
    assert proxy.calls == []


@pytest.mark.parametrize(
    "command",
    [
        "copy rows.csv TABLE --sheet one",
        "copy rows.csv TABLE --from-profile staging",
        "copy rows.csv TABLE --overwrite",
        "copy rows.csv TABLE --plain",
        "copy rows.csv TABLE --max-rcu 5",
        "copy rows.csv TABLE --create-wcu 5",
        "copy rows.csv TABLE --at-least-once",
        "copy rows.csv TABLE --date-format %d",
        "copy rows.jsonl TABLE --delimiter ;",
        "copy rows.jsonl TABLE --infer",
        "copy TABLE out.jsonl --encoding cp1252",
        "copy TABLE out.jsonl --raise-wcu 5",
        "copy TABLE out.jsonl --no-formula-guard",
        "copy TABLE out.jsonl --to-region eu-west-1",
        "copy TABLE out/ --overwrite",
        "copy TABLE out.jsonl --decimal-comma",
        "verify rows.csv TABLE --max-wcu 5",
    ],
)
def test_an_option_that_neither_end_uses_is_refused(cli, db, command):
    table = db.create(items=[item("a")])
    rows_csv(2)
    json_lines("rows.jsonl", [{"id": "b"}])
    words = command.replace("TABLE", str(table)).split()

    cli(*words, status=2).says(words[3], "" if words[0] == "verify" else "Nothing was written")

    table.holds(item("a"))
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "rows.jsonl"]


def test_a_rejects_file_takes_the_options_of_its_job(cli, db):
    source, target = db.create(items=[*numbered(2), item("bad", n="x")]), db.create()
    options = ["--type", "n:N", "--segments", "2", "--max-rcu", "100", "--from-region", "us-east-1"]
    rejects = Path(cli("copy", source, target, *options, "--json", status=1).json["rejects_file"])

    cli("copy", write("mended.jsonl", rejects.read_text().replace('"x"', '"7"')), target, *options)

    target.holds(*numbered(2), item("bad", n=7))


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("delete t --filter-expression= --yes", "--filter-expression has an empty value"),
        ("copy ddb://t out.jsonl --mask email,", "--mask has an empty value"),
        ("copy ddb://t ddb://u --to-profile=", "--to-profile has an empty value"),
        ("lambda remove t u --region=", "--region has an empty value"),
        ("run job.yml --config-diff=", "--config-diff has an empty value"),
        ("copy rows.csv ddb://t --create --key id --key sk:N", "with --sort-key"),
        ("delete t --where a=1 --where b=2 --yes", "Join the conditions"),
        ("copy ddb://t ddb://u --to-region a --to-region b", "--to-region takes one value"),
        ("copy rows.csv ddb://t --type n:N --type n:S", "--type gives 'n' two values"),
        ("update t --set a=1 --set a=2", "--set gives 'a' two values"),
        ("copy rows.csv ddb://t --rename n=a --rename n=b", "--rename gives 'n' two values"),
    ],
)
def test_an_empty_value_or_a_second_one_is_refused(cli, proxy, command, said):
    rows_csv(2)
    cli(*command.split(), status=2).says(said)
    assert proxy.calls == []


@pytest.mark.parametrize(
    "options",
    [
        {"read": Read(filter_expression="")},
        {"read": Read(index="")},
        {"shape": Shape(drop=[""])},
        {"job": Job(undo_log="")},
        {"write": Write(newer_by="")},
        {"to_connection": Connection(endpoint_url="")},
    ],
)
def test_the_library_refuses_an_empty_value(proxy, options):
    with pytest.raises(dynaferry.RefusedError, match="has an empty value"):
        dynaferry.copy("ddb://users", "ddb://other", **options)
    assert proxy.calls == []


def test_empty_text_and_repeats_that_have_a_meaning_are_taken(cli):
    options = "--null= --set note= --type n:N --type n:N --select id,n --select note"
    copied = cli("copy", write("a.csv", "id,n,x\na,1,2\n"), "-", *options.split())
    assert copied.json["Item"] == item("a", n=1, note="")
