"""The `--entity` options that `inspect` prints, as `copy` takes them."""

import subprocess

import pytest

from support.command import json_lines, write
from support.sql import execute, select

SQLITE = "sqlite:///a.db"
SORT_KEY = 'it\'s "$(x)" `y`'
# Each table is to get the items whose keys have this form.
TABLES = {
    "user_profile": ("USER#{}", "PROFILE"),
    "user_order": ("USER#{}", "ORDER#{}"),
    "user_order_item": ("USER#{}", "ORDER#{0}#ITEM#{0}"),
    "entity_user": ("USER#{}", "{}"),
    "user_cart": ("USER#{}#CART", "{}"),
    "entity_order_2": ("ORDER#{}", "ORDER#{}"),
    "entity_order": ("$ORDER#{}", "{}"),
    "entity_dynaferry_jobs": ("DYNAFERRY#{}", "JOBS"),
    "rest": ("{}", "{}"),
}


def test_the_printed_options_pass_a_shell_and_put_each_item_in_its_entitys_table(cli):
    records = [
        {"pk": pk.format(n), SORT_KEY: sk.format(n), "belongs": table}
        for table, (pk, sk) in TABLES.items()
        for n in range(3)
    ]
    source, key = json_lines("items.jsonl", records), ("--key", "pk", "--sort-key", SORT_KEY)
    text = cli("inspect", source, *key).out
    printed = text[text.index("--entity ") : text.index("\n\nAttributes")]
    shell = subprocess.run(
        ["sh", "-c", f"printf '%s\\n' {printed}"], capture_output=True, check=True
    )
    options = shell.stdout.decode().splitlines()
    assert options[1:-2:2] == cli("inspect", source, *key, "--json").json["entity_options"]
    cli("copy", source, SQLITE, "--create", *key, *options)
    for table in TABLES:
        assert select(SQLITE, f"SELECT belongs FROM {table}") == [(table,)] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--entity", "big=totl > 5"], "Did you mean 'total'?"),
        (["--entity", "big=total > 5"], "give --type total:N"),
        (["--entity", "big=total = '9'", "--drop", "total"], "which take 'total' away"),
        (["--entity", "big=total = '9'", "--rename", "total=sum"], "use its new name"),
    ],
)
def test_an_entity_that_can_match_nothing_is_refused(cli, options, message):
    command = "copy", write("a.csv", "id,total\n1,9\n"), "sqlite:///a.db", "--create", "--key=id:N"
    cli(*command, "--to-table=rest", *options, status=2).says(message)
    right = "--entity", "big=sum > 5 AND id > 0", "--rename=total=sum", "--type=total:N"
    assert cli(*command, "--to-table=rest", *right, "--json").json["rows_by_table"]["big"] == 1


def test_a_pattern_of_tables_is_refused_with_advice_that_works(db, cli):
    cli("copy", f"{db.create()}*", "sqlite:///a.db", status=2).says("once for each table")


def test_a_job_that_forgets_an_entity_does_not_put_its_items_in_a_second_table(cli):
    ends = write("a.csv", "id,kind\n1,big\n2,small\n"), SQLITE, "--to-table=rest"
    cli("copy", *ends, "--create", "--key=id", "--entity", "big=kind = 'big'")
    cli("copy", *ends, "--restart", status=2).says("also wrote to big")
    cli("verify", *ends, "--repair", status=2).says("also wrote to big")
    assert select(SQLITE, "SELECT id FROM rest") == [("2",)]

    execute(SQLITE, "DROP TABLE big")
    cli("copy", *ends)
    assert select(SQLITE, "SELECT count(*) FROM rest") == [(2,)]


def test_one_entitys_table_is_no_reason_to_delete_the_items_of_another(cli):
    load = "copy", write("a.csv", "id,kind\n1,big\n2,small\n3,small\n"), "--create", "--key=id"
    cli(*load, SQLITE, "--to-table=rest", "--entity", "big=kind = 'big'")
    cli(*load, whole := "sqlite:///b.db", "--to-table=t")
    deleting = "--repair", "--delete-extra"
    cli("verify", SQLITE, whole, "--table=rest", "--to-table=t", *deleting, status=2).says("part")
    assert select(whole, "SELECT count(*) FROM t") == [(3,)]
