"""SQL over any source."""

import asyncio
import json
from decimal import Decimal

import pytest

import dynaferry
from dynaferry import RefusedError
from support.command import json_lines, on_terminal, write
from support.db import item

ORDERS = [
    {"id": "a", "Status": "OPEN", "total": Decimal("0.1"), "to": {"city": "Oslo"}},
    {"id": "b", "Status": "OPEN", "total": Decimal("0.2")},
    {"id": "c", "Status": "PAID", "total": Decimal("12345678901234567890.5")},
    {"id": "d"},
]


def answer(sql, source=ORDERS, **options):
    table = dynaferry.query(source, sql, **options)
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def test_it_counts_a_table_and_its_backup_by_status(cli, db, proxy):
    table = db.create(items=[item(f"k{n}", status="AB"[n % 2], total=n) for n in range(5)])
    sql = f'SELECT status, count(*) AS n, sum(total) AS total FROM "{table.name}" GROUP BY 1'
    sql += " ORDER BY 1"
    cli("copy", table, "backup/")

    for source in (table.name, "backup/"):
        assert cli("query", source, sql).out == "status,n,total\nA,3,6\nB,2,4\n"
    proxy.calls.clear()
    one = cli("query", table, sql, "--where=id = 'k3'", "--max-rcu=100", "--json")
    assert one.counts("columns", "rows", "read") == (["status", "n", "total"], [["B", 1, 3]], 1)
    assert not proxy.made("Scan")
    shown = on_terminal("query", table, sql)
    assert "  status  n  total\n  A       3      6\n  B       2      4\n2 rows." in shown


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT count(*) FROM items", [(4,)]),
        ("SELECT sum(total) FROM items WHERE status = 'OPEN'", [(Decimal("0.3"),)]),
        ("SELECT max(total) FROM items", [(Decimal("12345678901234567890.5"),)]),
        ("SELECT \"to\".city FROM items WHERE id < 'c' ORDER BY id", [("Oslo",), (None,)]),
        ("SELECT count(*) FROM items a JOIN items b USING (Status)", [(5,)]),
        ("SELECT count(*) FROM items a NATURAL JOIN items b", [(1,)]),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM items)", [(4,)]),
        ("SELECT count(DISTINCT i) FROM items i", [(4,)]),
        ("SELECT max(COLUMNS('^St')) FROM items", [("PAID",)]),
        ("WITH o AS (SELECT id FROM items) SELECT min(id) FROM o", [("a",)]),
        ("SELECT count(*) FROM (DESCRIBE items)", [(4,)]),
        ("SELECT count(*) FROM (PIVOT items ON Status USING count(*))", [(4,)]),
        ("SET memory_limit = '2GB'; SELECT count(total) FROM items", [(3,)]),
    ],
)
def test_the_answer_is_exact_whichever_attributes_the_sql_names(sql, rows):
    assert answer(sql) == rows


def test_an_attribute_that_only_late_items_have_is_a_column():
    items = [{"id": n} for n in range(3000)] + [{"id": -1, "late": 5}]

    assert answer("SELECT count(*), sum(late) FROM items", items) == [(3001, 5)]


def test_a_name_stands_for_every_spelling_however_late_it_comes():
    early = [{"id": n, "kind": "a"} for n in range(3000)]
    assert answer("SELECT count(late) FROM items", [*early, {"id": -1, "Late": 5}]) == [(1,)]

    items, sql = [*early, {"id": -1, "Kind": "a"}], "SELECT count(kind) FROM items"
    with pytest.raises(RefusedError, match=r"both 'kind' and 'Kind'.*--rename"):
        answer(sql, items)
    assert answer(sql, items, rename={"Kind": "other"}) == [(3000,)]


def test_no_items_give_an_empty_answer_and_not_an_error():
    sql = "SELECT status, sum(total) FROM items WHERE status <> 'x' GROUP BY 1"

    assert answer(sql, where="id = 'nobody'") == []
    assert answer("SELECT count(*) FROM items", []) == [(0,)]


@pytest.mark.parametrize(
    ("sql", "phrase"),
    [
        ("DELETE FROM items", "only reads"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELEC 1", "syntax error"),
        ("SELECT count(*) FROM users", "reads 'users', and the source is called \"orders\""),
        ('SELECT count(*) FROM "orders.jsonl"', 'the source is called "orders"'),
        ("SELECT count(*) FROM orders.jsonl", 'the source is called "orders"'),
        ("SELECT di FROM orders", "names 'di', which no item has. The first items have 'id'"),
    ],
)
def test_a_mistake_in_the_sql_is_refused(sql, phrase):
    with pytest.raises(RefusedError, match=phrase):
        dynaferry.query(json_lines("orders.jsonl", [{"id": 1}]), sql)


def test_a_bad_record_is_an_error_and_mixed_types_are_named(cli):
    bad = write("bad.jsonl", '{"n": 1}\n{"n": \n{"n": 2}\n')
    failed = cli("query", bad, "SELECT sum(n) FROM bad", status=3).says("line 2")
    assert failed.out == ""

    mixed = json_lines("mixed.jsonl", [{"n": 10}, {"n": "9"}])
    cli("query", mixed, "SELECT sum(n) FROM mixed", status=2).says("several types", "VARCHAR")


def test_text_stays_text_in_a_spreadsheet_and_on_a_terminal_and_numbers_keep_their_digits(cli):
    number = "-0.12345678901234567890123456789"
    source = write("a.jsonl", f'{{"t": "=1+1", "e": "\\u001b[2J", "n": {number}}}\n')
    query = "query", source, "SELECT t, e, n, [n] AS l FROM a"

    assert cli(*query).out.split("\n")[1] == f"'=1+1,\x1b[2J,{number},[{number}]"
    rows = json.loads(cli(*query, "--json").out, parse_float=Decimal)["rows"]
    assert rows == [["=1+1", "\x1b[2J", Decimal(number), [Decimal(number)]]]
    assert "\\u001b[2J" in on_terminal(*query)


def test_the_numbers_of_a_csv_file_are_numbers_even_from_a_pipe(cli):
    sql = "SELECT max(total) AS total, min(zip) AS zip FROM items"

    done = cli("query", "-", sql, stdin=b"total,zip\n9,00501\n100,10001\n")
    assert done.out == "total,zip\n100,00501\n"


@pytest.mark.parametrize(
    "value", ["to_timestamp(1798761600000)", "CASE WHEN i < 900000 THEN 1 ELSE error('x') END"]
)
def test_an_answer_that_breaks_off_says_so(cli, value):
    sql = f"SELECT {value} FROM range(1000000) t(i)"

    cli("query", json_lines("a.jsonl", [{"n": 1}]), sql, status=3).says("is not whole")


def test_it_can_be_awaited():
    table = asyncio.run(dynaferry.aio.query(ORDERS, "SELECT count(*) AS n FROM items"))

    assert table.to_pylist() == [{"n": 4}]
