from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

import dynaferry
from dynaferry import Format, Shape
from support.command import read_items, write
from support.db import item


def sheet(rows, formats=(), merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, number_format in dict(formats).items():
        book.active[cell].number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("a.xlsx")
    return "a.xlsx"


def converted(name, null=None, skip_rows=None, **shape):
    format = Format(overwrite=True, null=null, skip_rows=skip_rows)
    summary = dynaferry.copy(name, "out.jsonl", format=format, shape=Shape(**shape))
    return read_items("out.jsonl"), [reject["reason"] for reject in summary.first_rejects]


@pytest.mark.parametrize(
    ("number_format", "number", "text"),
    [
        ("00000", 501, "00501"),
        ("00000", 1234567, "1234567"),
        (r"000\-00\-0000", 1020304, "001-02-0304"),
        ('"P0-"000', 4, "P0-004"),
        ("0.00", 4, "4"),
        ("00000", 0.5, "0.5"),
    ],
)
def test_a_padded_number_as_text_is_as_shown(number_format, number, text):
    name = sheet([["id", "code"], ["a", number]], {"B2": number_format})
    assert converted(name, types={"code": "S"}) == ([item("a", code=text)], [])
    assert converted(name, set={"id": "#{code}"}, drop=["code"]) == ([item(f"#{text}")], [])
    assert converted(name) == ([item("a", code={"N": str(number)})], [])


def test_a_string_key_keeps_its_zeros_and_a_number_that_loses_them_is_named(cli, db):
    table, name = db.create(), sheet([["ID", "zip"], [42, 501]], {"A2": "0000", "B2": "00000"})
    cli("copy", name, table).says("'zip' shows 00501", "--type zip:S")
    table.holds(item("0042", zip=501))
    cli("verify", name, table)


def test_a_formula_needs_a_saved_result():
    items, (reason,) = converted(sheet([["id", "v"], ["a", "=1+1"], ["b", 2]]))
    assert items == [item("b", v=2)]
    assert "B2 holds a formula with no saved result" in reason

    with xlsxwriter.Workbook("b.xlsx") as book:
        page = book.add_worksheet()
        page.write_column(0, 0, ["id", "a", "b"])
        page.write_column(0, 1, ["v", "=1+1"])
        page.write_formula(2, 1, "=1+2", None, 3)
    Path("out.rejects.jsonl").unlink()
    assert converted("b.xlsx") == ([item("b", v=3)], [reason])


def test_a_merged_cell_fills_its_rows_but_a_heading_does_not():
    rows = [["id", "team", "n"], [], ["a", "red", 1], ["b", None, 2], ["c", None, 3], []]
    name = sheet(rows, merged=["A1:A2", "B1:B2", "B3:B4", "A5:A6"])
    expected = [item("a", team="red", n=1), item("b", team="red", n=2), item("c", n=3)]
    assert converted(name) == (expected, [])

    name = sheet([["id", "size"], [None, "w", "h"], ["a", 1, 2]], merged=["A1:A2", "B1:C1"])
    assert converted(name, skip_rows=1) == ([item("a", w=1, h=2)], [])


def test_text_that_looks_like_an_escape_stays_as_it_is():
    texts = ["Unit_x0020_Price", "box005F_1", "two\rlines"]
    with xlsxwriter.Workbook("a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", *texts])
    assert converted("a.xlsx") == (list(map(item, texts)), [])


def test_hidden_sheets_need_no_choice(cli):
    book = openpyxl.load_workbook(sheet([["id"], ["a"]]))
    book.create_sheet("lists").append(["choice"])
    book["lists"].sheet_state = "hidden"
    book.save("a.xlsx")
    cli("copy", "a.xlsx", "out.jsonl").says("hidden sheets were ignored: 'lists'")
    assert read_items("out.jsonl") == [item("a")]


@pytest.mark.parametrize("options", [{"drop": ["x"]}, {"select": ["id"]}, {"null": "#N/A"}])
def test_an_error_that_the_job_leaves_out_is_no_reject(options):
    assert converted(sheet([["id", "x"], ["a", "#N/A"]]), **options) == ([item("a")], [])


def test_an_error_in_a_dropped_column_that_the_job_reads_is_a_reject():
    name = sheet([["id", "x"], ["a", "#N/A"]])
    assert converted(name, drop=["x"], where="x = 'y'") == (
        [],
        ["the cell B2 holds the error #N/A"],
    )


def test_a_reject_keeps_its_types_and_loads_only_once_fixed():
    summary = dynaferry.copy(sheet([["id", "n", "x"], ["a", 5, "#REF!"]]), "first.jsonl")
    assert dynaferry.copy(summary.rejects_file, "second.jsonl").rejected == 1
    fixed = Path(summary.rejects_file).read_text().replace('{"ERROR":"#REF!"}', '{"N":"7"}')
    assert converted(write("fixed.jsonl", fixed)) == ([item("a", n=5, x=7)], [])


def test_a_row_with_a_stray_cell_keeps_its_types_and_zeros_when_fixed(db):
    table = db.create()
    path = sheet([["id", "n"], [7, 1], [8, 2, "note"]], {"A2": "00000", "A3": "00000"})
    rejects = Path(dynaferry.copy(path, str(table)).rejects_file).read_text()
    fixed = rejects.replace(',"column 3":{"ERROR":"note"}', "")
    dynaferry.copy(write("fixed.jsonl", fixed), str(table))
    table.holds(item("00007", n=1), item("00008", n=2))


def test_null_empties_an_error_in_a_reject_too():
    summary = dynaferry.copy(sheet([["id", "n"], ["a", "#N/A"]]), "first.jsonl")
    assert converted(summary.rejects_file, null="#N/A") == ([item("a")], [])


def test_a_total_counts_a_merged_amount_once():
    rows = [["id", "n"], ["a", 10], ["b", None], ["c", 5], ["Total", 15]]
    items, (reason,) = converted(sheet(rows, merged=["B2:B3"]))
    assert (len(items), "looks like a total" in reason) == (3, True)


def test_a_heading_that_is_merged_across_columns_is_a_reject():
    rows = [["id", "a", "b"], ["Trees"], ["ash", 1, 2], ["elm"], ["Birds"], ["owl", 3]]
    items, reasons = converted(sheet(rows, merged=["A2:C2", "A5:B5", "B6:C6"]))
    assert items == [item("ash", a=1, b=2), item("elm"), item("owl", a=3)]
    assert ["heading" in reason for reason in reasons] == [True, True]
