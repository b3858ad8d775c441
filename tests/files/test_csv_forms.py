"""CSV as people save it: the same items as a clean file, or a message that names the cause."""

import gzip

import pytest

import dynaferry
from dynaferry import Format, Shape
from support.command import read_items, read_lines, write
from support.db import item

CLEAN = 'id,name,price\na,"Zoë, A",1.5\nb,Bo,2\n'
ITEMS = [item("a", name="Zoë, A", price="1.5"), item("b", name="Bo", price="2")]


def delimited(mark):
    return f"id{mark}name{mark}price\na{mark}Zoë, A{mark}1.5\nb{mark}Bo{mark}2\n"


FORMS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "semicolon": delimited(";"),
    "tab": delimited("\t"),
    "pipe": delimited("|"),
    "sep line": "sep=;\r\n" + delimited(";"),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n"),
    "all-empty rows": ",,\n" + CLEAN.replace("\n", "\n,,\n"),
    "trailing empty column": CLEAN.replace("\n", ",\n"),
    "leading empty column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Customers\n" + CLEAN,
    "padded titles": "Customers,,\nExported:,2024-01-02,\n,,\n" + CLEAN,
    "title with a comma": "Customers, by name\n\n" + delimited(";"),
    "spaces around names": CLEAN.replace("id,name,price", " id , name ,price "),
    "a space after each delimiter": "id; name; price\na; Zoë, A; 1.5\nb; Bo; 2\n",
    "a space after delimiters but before a quote": 'id, name, price\na,"Zoë, A", 1.5\nb, Bo, 2\n',
    "a space after only some delimiters": 'id, name, price\na, "Zoë, A", 1.5\nb, Bo,2\n',
    "a title with a key and a value": "Account,12345\nPeriod,March\n\n" + CLEAN,
    "a title of two lines in one cell": '"Customers\nby name"\n' + CLEAN,
    "pandas' row numbers": ',id,name,price\n0,a,"Zoë, A",1.5\n1,b,Bo,2\n',
    "R's row numbers": '"","id","name","price"\n"1","a","Zoë, A",1.5\n"2","b","Bo",2\n',
    "all quoted": '"id","name","price"\n"a","Zoë, A","1.5"\n"b","Bo","2"\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_gives_the_same_items_with_or_without_a_key_to_go_by(db, form):
    table = db.create()
    assert dynaferry.copy(write("a.csv", FORMS[form]), str(table)).ok
    table.holds(*ITEMS)
    assert dynaferry.copy("a.csv", "out.jsonl").ok
    assert read_items("out.jsonl") == ITEMS


@pytest.mark.parametrize(
    "name", ["A.CSV", "a.txt", "mes données/déjà vu [1].csv", "A.TSV.GZ", "no-ending"]
)
def test_names_and_endings(name):
    dynaferry.copy(
        write(f"./{name}", gzip.compress(CLEAN.encode()) if name.endswith("GZ") else CLEAN),
        "out.jsonl",
    )
    assert read_items("out.jsonl") == ITEMS


def test_a_key_column_in_another_letter_case(cli, db):
    table = db.create()
    cli("copy", write("a.csv", CLEAN.replace("id,", "ID,")), table).says(
        "Taking the column 'ID' for the key 'id'"
    )
    table.holds(*ITEMS)


def test_one_column_whose_values_hold_other_delimiters(db):
    table = db.create()
    dynaferry.copy(write("a.csv", "id\na;b\nc;d\n"), str(table))
    table.holds(item("a;b"), item("c;d"))


def test_a_cell_over_the_csv_modules_own_limit():
    dynaferry.copy(write("a.csv", "id\n" + "x" * 300_000), "out.jsonl")
    assert read_items("out.jsonl") == [item("x" * 300_000)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("id,n\na,1\n".encode("utf-16-le"), "--encoding"),
        ("id,n,n \na,1,2\n", "line 1: the header names 'n' 2 times"),
        ('id,n\na,1\nb,"open\nc,3\n', "line 3: a quote opens here"),
        ('id,n\na,"open\nb,"2"\nc,3\n', "line 2: a quote opens here"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        ("", "is empty"),
        ("\ufeff\r\n,,\r\n", "is empty"),
    ],
)
def test_what_cannot_be_read_names_its_cause(content, cause):
    with pytest.raises(dynaferry.RefusedError, match=cause):
        dynaferry.copy(write("a.csv", content), "out.jsonl")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_option_settles_it(encoding):
    dynaferry.copy(
        write("a.csv", CLEAN.encode(encoding)), "out.jsonl", format=Format(encoding=encoding)
    )
    assert read_items("out.jsonl") == ITEMS


def test_skip_rows_and_delimiter_settle_it():
    write("a.csv", "x:y:z\n1:2:3\n" + delimited(":"))
    dynaferry.copy("a.csv", "out.jsonl", format=Format(skip_rows=2, delimiter=":"))
    assert read_items("out.jsonl") == ITEMS


@pytest.mark.parametrize(
    ("cell", "kind", "option", "settled", "value"),
    [
        ("12,50", "N", "--decimal-comma", {"decimal_comma": True}, "12.50"),
        ("1,234", "N", "--decimal-comma", {"decimal_comma": True}, "1.234"),
        ("1.234,50", "N", "--decimal-comma", {"decimal_comma": True}, "1234.50"),
        ("01/02/2024", "epoch", "--date-format", {"date_format": "%d/%m/%Y"}, "1706745600"),
    ],
)
def test_an_ambiguous_value_names_the_option_that_settles_it(cell, kind, option, settled, value):
    summary = dynaferry.copy(
        write("a.csv", f"id;v\na;{cell}\n"), "first.jsonl", shape=Shape(types={"v": kind})
    )
    assert option in read_lines(summary.rejects_file)[0]["reason"]
    dynaferry.copy("a.csv", "out.jsonl", shape=Shape(types={"v": kind}, **settled))
    assert read_items("out.jsonl") == [item("a", v={"N": value})]


def test_a_repeated_header_and_a_value_under_no_name_are_rejects():
    summary = dynaferry.copy(write("a.csv", "id,,n\na,,1\nid,,n\nb,x,2\n"), "out.jsonl")
    assert [reject["reason"] for reject in summary.first_rejects] == [
        "the row repeats the header",
        "column 2 has a value but no name in the header",
    ]


def test_a_last_row_of_totals_and_a_spreadsheets_day_number_are_named():
    summary = dynaferry.copy(write("a.csv", CLEAN + "Total,,3.5\n"), "out.jsonl")
    assert (
        read_items("out.jsonl"),
        "looks like a total" in summary.first_rejects[0]["reason"],
    ) == (ITEMS, True)
    assert dynaferry.copy(summary.rejects_file, "total.jsonl").written == 1
    summary = dynaferry.copy(
        write("a.csv", "at\n45304\n"), "at.jsonl", shape=Shape(types={"at": "epoch"})
    )
    assert "day number" in summary.first_rejects[0]["reason"]


def test_the_consoles_download_is_recognised(cli):
    write(
        "results.csv",
        '"id","list","map","gone"\n"a","[{""S"":""x""}]","{""k"":{""N"":""1""}}",""\n',
    )
    flags = "--type list:dynamodb-json --type map:dynamodb-json"
    cli("copy", "results.csv", "-").says(flags)
    assert cli("copy", "results.csv", "-", *flags.split()).json["Item"] == item(
        "a", list={"L": [{"S": "x"}]}, map={"M": {"k": {"N": "1"}}}
    )


@pytest.mark.parametrize(
    "text",
    [
        "name,phone\nAnn,555 0100\nLee, Bob,unknown\nFox, Cy,5550102\nRay, Di,5550103\n",
        "name,phone\nLee, Bob,unknown\nFox, Cy,5550102\nRay, Di,5550103\n",
    ],
)
def test_a_row_with_a_stray_comma_is_not_taken_for_the_header(text):
    with pytest.raises(dynaferry.RefusedError, match="the header could be row 1"):
        dynaferry.copy(write("a.csv", text), "out.jsonl")


@pytest.mark.parametrize(
    ("rows", "rejected"),
    [
        ("a,10,12%\nb,20,15%\nGrand Total,30,14%", 1),
        ("a,10,2.5\nb,20,3.5\nTotal,30,3.0", 1),
        ("a,$10,1\nb,$10,1\nc,$10,1\nTotal,$31,3", 1),
        ("a,1,1\nSubtotal,1,1\nb,2,2\nSubtotal,2,2\nTotal,3,3", 1),
        ("a,10,5\nb,20,6\nTotal,30,90", 0),
        ("a,10,12%\nb,20,15%\nTotal,15,14%", 0),
    ],
)
def test_a_total_may_have_means_percentages_and_rounding(rows, rejected):
    assert dynaferry.copy(write("a.csv", f"id,x,y\n{rows}\n"), "out.jsonl").rejected == rejected


def test_given_columns_do_not_make_an_item_of_the_header():
    with pytest.raises(dynaferry.RefusedError, match="--skip-rows 1"):
        dynaferry.copy(write("a.csv", "id,n\na,1\n"), "-", format=Format(columns=["ID", "N"]))


def test_an_index_that_counts_can_be_dropped_by_name():
    dynaferry.copy(write("a.csv", ",id\n0,a\n1,b\n"), "out.jsonl", shape=Shape(drop=["index"]))
    assert read_items("out.jsonl") == [item("a"), item("b")]


def test_pairs_of_words_above_a_header_are_not_taken_for_the_table():
    with pytest.raises(dynaferry.RefusedError, match="--skip-rows 2 for the second"):
        dynaferry.copy(write("a.csv", "Name,Ann Lee\nAccount,Savings\nid,amt\n1,2\n2,3\n"), "-")
