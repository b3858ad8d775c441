from pathlib import Path

import pytest

import dynaferry
from dynaferry.base.errors import DynaferryError, RefusedError
from dynaferry.base.options import Pace
from dynaferry.commands.embulk.typecasts import caster
from dynaferry.commands.embulk.values import DEFAULT_FORMAT, Column
from support.command import write
from support.db import item
from support.embulk import NULL, columns, file_job, job

PARSER = {"columns": columns(id="string", n="long", v="string")}
MOMENT = {"S": "2024-01-02 03:04:05.250 UTC"}


def test_column_keeps_copies_adds_and_gives_defaults(db):
    table = db.create()
    day = {"name": "day", "type": "timestamp", "default": "2024-01-02", "format": "%Y-%m-%d"}
    filter = {
        "type": "column",
        "columns": [{"name": "id"}, {"name": "count", "src": "n", "default": 0}],
        "add_columns": [{"name": "copy", "src": "v"}, day],
        "default_timezone": "Asia/Tokyo",
    }
    dynaferry.run(file_job(table, "a,1,x\nb,,\n", PARSER, [filter]))
    day = "2024-01-01 15:00:00 UTC"
    table.holds(item("a", count=1, copy="x", day=day), item("b", count=0, copy=NULL, day=day))


def test_filters_run_in_their_order(db):
    table = db.create()
    fields = columns(**{"user.id": "string", "tags[1]": "long", "tags[5]": "long", "user": "json"})
    filters = [
        {"type": "rename", "columns": {"v": "doc"}},
        {"type": "column", "drop_columns": [{"name": "id"}]},
        {
            "type": "expand_json",
            "json_column_name": "doc",
            "root": "$.a.",
            "expanded_columns": fields,
        },
        {"type": "rename", "columns": {"user.id": "id"}},
        {"type": "typecast", "columns": columns(n="string")},
        {"type": "remove_columns", "remove": ["user"]},
    ]
    row = 'old|1|{"a": {"user": {"id": 7}, "tags": [1, "2"]}}\n'
    dynaferry.run(file_job(table, row, PARSER | {"delimiter": "|"}, filters))
    table.holds(item("7", n="1", **{"tags[1]": 2, "tags[5]": NULL}))


def test_expand_json_finds_the_json_parsers_record(db):
    table = db.create()
    fields = columns(id="string", a="string")
    filter = {"type": "expand_json", "json_column_name": "record", "expanded_columns": fields}
    dynaferry.run(file_job(table, '{"id": "a", "a": [1], "b": 2}', {"type": "json"}, [filter]))
    table.holds(item("a", a="[1]"))


@pytest.mark.parametrize(
    ("value", "before", "column", "expected"),
    [
        ({"S": "12"}, "string", {"type": "long"}, {"N": "12"}),
        ({"N": "-2.9"}, "double", {"type": "long"}, {"N": "-2"}),
        ({"N": "1"}, "long", {"type": "boolean"}, {"BOOL": True}),
        ({"BOOL": True}, "boolean", {"type": "long"}, {"N": "1"}),
        ({"S": "[1]"}, "string", {"type": "json"}, {"L": [{"N": "1"}]}),
        ({"N": "1704164645.25"}, "double", {"type": "timestamp"}, MOMENT),
        (MOMENT, "timestamp", {"type": "long"}, {"N": "1704164645"}),
        (MOMENT, None, {"type": "double"}, {"N": "1704164645.25"}),
        (MOMENT, "string", {"type": "string"}, MOMENT),
        (MOMENT, None, {"type": "string"}, {"S": "2024-01-02 03:04:05.250000000 +0000"}),
        (
            MOMENT,
            "timestamp",
            {"type": "string", "format": "%-d.%m. %T.%L%:z", "timezone": "JST"},
            {"S": "2.01. 12:04:05.250+09:00"},
        ),
    ],
)
def test_typecast(value, before, column, expected):
    assert caster(Column("c", **column), before, DEFAULT_FORMAT, "UTC")(value) == expected


def test_mended_rejects_go_through_the_filters_once(db):
    table = db.create()
    filters = [
        {"type": "typecast", "columns": columns(v="long")},
        {"type": "rename", "columns": {"n": "v", "v": "n"}},
    ]
    # Refused by the filter, by the parser, and for want of a key.
    path = file_job(table, "a,1,2\nb,1,x2\nc,1,2,x\n,1,2\n", PARSER, filters)
    rejects = Path(dynaferry.run(path).rejects_file)
    text = rejects.read_text().replace('"x2"', '"2"').replace(',"x"]', "]")
    rejects.write_text(text.replace('"id":null', '"id":{"S":"d"}'))
    dynaferry.run(path, rejects)
    table.holds(*(item(key, v=1, n=2) for key in "abcd"))


def test_a_filter_can_stop_the_job_at_an_invalid_record(db):
    filter = {"type": "typecast", "columns": columns(v="long"), "stop_on_invalid_record": True}
    with pytest.raises(DynaferryError, match="max-rejects"):
        dynaferry.run(file_job(db.create(), "a,1,2\nb,1,2\nc,1,x\n", PARSER, [filter]))


@pytest.mark.parametrize("workers", [1, 2])
def test_filters_apply_to_a_table_that_stands_in(db, workers):
    source, table = db.create(items=[item("a", n="1", secret="x")]), db.create()
    filters = [
        {"type": "typecast", "columns": columns(n="long")},
        {"type": "column", "drop_columns": [{"name": "secret"}]},
    ]
    dynaferry.run(job(table, filters=filters), f"ddb://{source.name}", pace=Pace(workers=workers))
    table.holds(item("a", n=1))


@pytest.mark.parametrize(
    ("filter", "message"),
    [
        ({"type": "column", "columns": [{"name": "idd"}]}, "Did you mean 'id'"),
        ({"type": "column", "drop_columns": [{"name": "V"}]}, "Did you mean 'v'"),
        ({"type": "typecast", "columns": columns(w="long")}, "'w', which is not a column"),
        ({"type": "column", "add_columns": [{"name": "v", "src": "n"}]}, "two columns named 'v'"),
        ({"type": "column", "add_columns": [{"name": "w", "default": 1}]}, "needs a `type`"),
    ],
)
def test_a_filter_that_does_not_fit_the_columns_is_refused(db, filter, message):
    with pytest.raises(RefusedError, match=message):
        dynaferry.run(file_job(db.create(), "a,1,x\n", PARSER, [filter]))


def test_changes_are_refused_rather_than_left_unfiltered(db):
    source = write("changes.jsonl", '{"Keys": {"id": {"S": "a"}}, "OldImage": {"id": {"S": "a"}}}')
    filters = [{"type": "typecast", "columns": columns(id="string")}]
    with pytest.raises(RefusedError, match="holds changes"):
        dynaferry.run(job(db.create(), filters=filters), source)
