from datetime import UTC, date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynaferry
from dynaferry.base.errors import RefusedError
from dynaferry.base.options import Format
from dynaferry.commands.embulk.charsets import codec_of
from dynaferry.commands.embulk.values import timestamp_parser, zone
from support.command import read_lines, write
from support.db import item
from support.embulk import NULL, columns, file_job, job

TEXTS = {"columns": columns(id="string", v="string")}
DAY = {"name": "day", "type": "timestamp", "format": "%d/%m/%Y"}
TYPED = {"skip_header_lines": 1, "columns": [*columns(id="string", n="long"), DAY]}
MIDNIGHT = "2024-03-15 00:00:00 UTC"


def test_jsonl_takes_its_columns_and_casts_unless_told_not_to(db):
    table, strict = db.create(), {"name": "m", "type": "long", "typecast": False}
    parser = {"type": "jsonl", "columns": [*columns(id="string", n="long"), strict]}
    lines = '{"id": 1, "n": "2", "other": 0}\n{"id": "b", "m": "3"}\n'
    (reject,) = read_lines(dynaferry.run(file_job(table, lines, parser)).rejects_file)
    table.holds(item("1", n=2, m=NULL))
    assert "`typecast` is off" in reject["reason"]


def test_stray_quotes_are_kept_when_the_job_accepts_them(db):
    table = db.create()
    stray = {"quotes_in_quoted_fields": "ACCEPT_STRAY_QUOTES_ASSUMING_NO_DELIMITERS_IN_FIELDS"}
    rows = '"a"b","5" disk"\nc,"x""y"\n"d"",""\ne,"two\n"lines""'
    dynaferry.run(file_job(table, rows, TEXTS | stray))
    table.holds(
        item('a"b', v='5" disk'), item("c", v='x"y'), item('d"', v=""), item("e", v='two\n"lines"')
    )


@pytest.mark.parametrize(
    "option", [{"quotes_in_quoted_fields": "ACCEPT_ONLY_RFC4180_ESCAPED"}, {"quote": ""}]
)
def test_otherwise_quotes_are_strict(db, option):
    table = db.create()
    summary = dynaferry.run(file_job(table, 'a,"x,""y"\nb,"5" disk"\n', TEXTS | option))
    table.holds(item("a", v='x,"y'))
    assert len(read_lines(summary.rejects_file)) == 1


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [
        ("Windows-31J", "cp932", "①髙"),
        ("MS932", "cp932", "①髙"),
        ("x-windows-874", "cp874", "ไทย"),
        ("x-windows-949", "cp949", "똠"),
        ("IBM00858", "cp858", "€"),
        ("x-MacRoman", "mac_roman", "é"),
    ],
)
def test_javas_names_for_charsets(charset, codec, text):
    assert text.encode(codec).decode(codec_of(charset)) == text


def test_the_wrong_charset_is_mended_in_the_job(db):
    table, content = db.create(), "a,①".encode("cp932")
    with pytest.raises(RefusedError, match="`charset` in `parser`, such as Windows-31J"):
        dynaferry.run(file_job(table, content, TEXTS))
    dynaferry.run(file_job(table, content, TEXTS | {"charset": "Windows-31J"}))
    table.holds(item("a", v="①"))


@pytest.mark.parametrize(
    ("name", "utc"), [("JST", "03:00"), ("PDT", "19:00"), ("IST", "06:30"), ("CET", "11:00")]
)
def test_a_zones_abbreviation_is_a_fixed_offset(name, utc):
    parse = timestamp_parser("%F %R %Z", UTC)
    assert parse(f"2024-07-01 12:00 {name}") == f"2024-07-01 {utc}:00 UTC"


def test_an_abbreviation_can_be_the_default_zone():
    assert timestamp_parser("%F", zone("JST"))("2024-07-01") == "2024-06-30 15:00:00 UTC"


def test_a_source_goes_through_the_jobs_parser(cli, db):
    table = db.create()
    path = file_job(table, "", TYPED | {"delimiter": "|"})
    cli("run", path, write("new.csv", "ID|Count|When\na|1|15/03/2024\n"))
    table.holds(item("a", n=1, day=MIDNIGHT))


@pytest.mark.parametrize("header_lines", [0, 1])
def test_a_source_with_an_unexpected_header_is_read_by_name_on_request(db, header_lines):
    table = db.create()
    path = file_job(table, "", TYPED | {"skip_header_lines": header_lines})
    source = write("new.csv", "n,id,day\n1,2,15/03/2024\n")
    with pytest.raises(RefusedError, match="Give --from-format csv"):
        dynaferry.run(path, source)
    dynaferry.run(path, source, format=Format(from_format="csv"))
    table.holds(item("2", n=1, day=MIDNIGHT))


def test_a_source_of_another_format_takes_the_column_types(db):
    table = db.create()
    pq.write_table(pa.table({"id": ["a"], "n": ["1"], "day": [date(2024, 3, 15)]}), "new.parquet")
    dynaferry.run(file_job(table, "", TYPED), "new.parquet")
    table.holds(item("a", n=1, day=MIDNIGHT))


def test_a_backup_can_stand_in_for_json(db):
    table = db.create()
    source = write("backup.jsonl", '{"Item": {"id": {"S": "a"}, "v": {"S": "x"}}}\n')
    dynaferry.run(file_job(table, "", TEXTS | {"type": "jsonl"}), source)
    table.holds(item("a", v="x"))


def test_a_source_stands_in_for_a_parser_that_is_not_supported(cli, db):
    table = db.create()
    path = job(table, **{"in": {"type": "gcs", "parser": {"type": "avro"}}})
    cli("run", path, status=2).says("'gcs'", "'avro'", "SOURCE can replace")
    cli("run", path, write("new.csv", "id\na\n")).says("column types are not used")
    table.holds(item("a"))


@pytest.mark.parametrize("skips", [True, False])
def test_a_regex_reads_whole_lines(db, skips):
    table, count = db.create(), {"name": "n", "type": "long", "regex_name": "count"}
    parser = {
        "type": "regex",
        "regex": r"(?<id>\w+)(?: \((?<count>\d+)\))?",
        "columns": [*columns(id="string"), count],
        "skip_if_unmatch": skips,
    }
    summary = dynaferry.run(file_job(table, "a (1)\nb\nc (1) more\n", parser))
    table.holds(item("a", n=1), item("b", n=NULL))
    assert (summary.rejects_file is None) == skips


def test_ltsv(db):
    table, day = db.create(), {"name": "day", "type": "timestamp", "time_format": "%d/%m/%Y"}
    schema = [*columns(id="string", n="long", at="timestamp"), day]
    parser = {"type": "ltsv", "schema": schema, "null_value_pattern": "^-$"}
    lines = "n:-\tid:a:b\tat:2024-03-15T09:00:00+09:00\tday:15/03/2024\tother:1\nno label\n"
    (reject,) = read_lines(dynaferry.run(file_job(table, lines, parser)).rejects_file)
    table.holds(item("a:b", n=NULL, at=MIDNIGHT, day=MIDNIGHT))
    assert reject["line"] == 2
