"""Exit 2, with the cause and the next step, before anything is written."""

import sys

import pytest

import dynaferry
from support.command import rows_csv, write
from support.proxy import error


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--region", "eu-west-3"], ["no table", "eu-west-3", "--region"]),
        (
            ["--endpoint-url", "http://127.0.0.1:9"],
            ["No reply from http://127.0.0.1:9", "--endpoint-url"],
        ),
        (["--profile", "nobody"], ["nobody", "--profile"]),
        (["--type", "m:N"], ["'m'", "not a column", "'id', 'n'"]),
        (["--type", "n:int"], ["not a type"]),
        (["--rename", "nn=x"], ["Did you mean 'n'"]),
        (["--rename", "n=id"], ["lands on another column"]),
        (["--rename", "id=code"], ["has no 'id'", "--rename COLUMN=id"]),
        (["--select", "n"], ["leaves out 'id'"]),
        (["--set", "x={id"], ["stray {"]),
        (["--transform", "absent.py:f"], ["absent.py"]),
        (["--key", "n"], ["exists with the key id (S)"]),
        (["--query", "SELECT 1"], ["--query does not apply"]),
        (["--max-wcu", "fast"], ["positive number"]),
        (["--max-wcu", "50%"], ["on demand"]),
        (["--workers", "0"], ["--workers cannot be 0"]),
    ],
)
def test_a_wrong_option_is_refused(cli, db, options, phrases):
    table = db.create()
    cli("copy", rows_csv(3), table, *options, status=2).says(*phrases, "Nothing was written")
    table.holds()


def test_a_missing_table_names_create_and_create_needs_a_key(cli, db):
    table = db.absent()
    cli("copy", rows_csv(1), table, status=2).says(str(table), "--create")
    cli("copy", "rows.csv", table, "--create", status=2).says("--key")
    cli("copy", "rows.csv", table, "--create", "--key", "code", status=2).says("has no 'code'")
    assert not table.exists()


def test_no_credentials_and_no_region(cli, db, monkeypatch):
    table = db.create()
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    cli("copy", rows_csv(1), table, status=2).says("No AWS region", "--region")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    cli("copy", "rows.csv", table, "--region", "us-east-1", status=2).says(
        "No AWS credentials", "--profile"
    )


def test_access_denied_names_the_action_and_leaves_no_job_behind(cli, db, proxy):
    proxy.on("BatchWriteItem", lambda call: error("AccessDeniedException", "not allowed"))
    table = db.create()
    cli("copy", rows_csv(3), table, status=2).says(
        "Allow the IAM action dynamodb:BatchWriteItem", "Nothing was written"
    )
    proxy.heal()
    cli("copy", "rows.csv", table)


def test_a_later_file_without_the_key_is_found_before_the_first_is_written(cli, db):
    table = db.create()
    write("in/a.csv", "id,n\na,1\n")
    write("in/b.csv", "code,n\nb,1\n")
    cli("copy", "in", table, status=2).says("in/b.csv has no 'id'")
    table.holds()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["copy", "rows.csv", "my.users"], "dynaferry copy rows.csv ddb://my.users"),
        (["copy", "my.users", "out.csv"], "ddb://my.users"),
        (["export", "users", "out.csv"], "dynaferry copy ddb://users out.csv"),
        (["import", "rows.csv", "users"], "dynaferry copy rows.csv ddb://users"),
        (["sync", "rows.csv", "users"], "dynaferry copy rows.csv"),
        (["verify", "rows.csv", "sqlite:///a.db"], "--to-table"),
        (["copy", "rows.csv", "sqlite:///a.db", "--table=t"], "give --to-table"),
        (["sync", "users", "sqlite:///a.db", "--table=t"], "give --to-table"),
        (["copy", "rows.csv", "ddb://users", "--renam", "a=b"], "--rename"),
    ],
)
def test_a_likely_slip_gets_the_right_command(cli, arguments, hint):
    rows_csv(1)
    cli(*arguments, status=2).says(hint)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    # An earlier test in this process may have imported the writer.
    monkeypatch.delitem(sys.modules, "dynaferry.formats.xlsx.writer", raising=False)
    with pytest.raises(dynaferry.RefusedError, match=r"pip install 'dynaferry\[excel\]'"):
        dynaferry.copy(rows_csv(1), "out.xlsx")
