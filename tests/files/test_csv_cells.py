"""Quotes, escapes, nulls, guards and types in the cells of CSV."""

import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings, strategies as st

import dynaferry
from dynaferry import Format, Shape
from dynaferry.formats.reading import Input
from dynaferry.formats.registry import read_file, writer_for
from dynaferry.formats.writing import Output
from support.command import json_lines, read_items, write
from support.db import item


def load(name, shape=None, **format):
    target = f"{Path(name).name}.out.jsonl"
    summary = dynaferry.copy(
        name, target, shape=shape or Shape(), format=Format(overwrite=True, **format)
    )
    return read_items(target), summary


def fix(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_stray_quote_does_not_merge_the_rows_of_a_tsv():
    name = write("a.tsv", 'id\tpart\na\t"long\nb\tpipe 3"\n')
    with pytest.raises(dynaferry.RefusedError, match=r"line 2.*--quote none"):
        load(name)
    assert load(name, quote="none")[0] == [item("a", part='"long'), item("b", part='pipe 3"')]
    assert load(name, quote='"')[0] == [item("a", part="long\nb\tpipe 3")]


def test_a_tsv_cell_may_still_have_several_lines():
    assert load(write("a.tsv", 'id\tv\na\t"x\ny"\n'))[0] == [item("a", v="x\ny")]


@pytest.mark.parametrize(
    ("cell", "advice", "options", "text"),
    [
        (r'"a \"b\", c"', "--escape '\\'", {"escape": "\\"}, 'a "b", c'),
        ('"big" bolt', "--quote none", {"quote": "none"}, '"big" bolt'),
    ],
)
def test_the_option_that_a_reject_names_loads_the_file_or_its_rejects(cell, advice, options, text):
    name = write("a.csv", f",id,v\n0,a,x\n1,b,{cell}\n")
    _, summary = load(name)
    assert advice in summary.first_rejects[0]["reason"]
    assert load(summary.rejects_file, **options)[0] == [item("b", v=text)]
    assert load(name, **options)[0] == [item("a", v="x"), item("b", v=text)]


def test_an_escape_before_an_ordinary_character_stays():
    name = write("a.csv", "id,v\na,C:\\temp\nb,\\N\nc,x\\,y\\\\\nd,x\\\ny\n")
    assert load(name, escape="\\", null="\\N")[0] == [
        item("a", v="C:\\temp"),
        item("b"),
        item("c", v="x,y\\"),
        item("d", v="x\ny"),
    ]


def test_another_quote_character():
    assert load(write("a.csv", "id,v\na,'x, ''y'''\n"), quote="'")[0] == [item("a", v="x, 'y'")]


@pytest.mark.parametrize(
    "option", [{"quote": "ab"}, {"quote": ","}, {"escape": "ab"}, {"columns": ["a", "a"]}]
)
def test_an_option_that_cannot_work_is_refused(option):
    with pytest.raises(dynaferry.RefusedError, match=f"--{next(iter(option))} .* must"):
        load(write("a.csv", "id,v\na,x\n"), **option)


def test_null_empties_a_cell_in_a_file_and_in_rejects():
    name, shape = write("a.csv", 'id,n\na,1\nb,"null"\n'), Shape(types={"n": "N"})
    _, summary = load(name, shape)
    assert load(summary.rejects_file, shape, null="null")[0] == [item("b")]
    assert load(name, shape, null="null")[0] == [item("a", n=1), item("b")]


def test_the_rejects_of_a_job_load_with_its_options():
    options = {"columns": ["id", "v", "w"], "null": "NA", "quote": "'"}
    name = write("a.csv", "a;1;2\nb;NA;x;extra\nc;NA;'p;q'!\nd;3;4\n")
    _, summary = load(name, **options)
    fix(summary.rejects_file, ',"extra"', "")
    fix(summary.rejects_file, "'!", "'")
    assert load(summary.rejects_file, **options)[0] == [item("b", w="x"), item("c", w="p;q")]


def test_reading_removes_and_counts_the_guards_that_writing_added():
    items = [item("=a", key={"B": "+w=="}, said="'tis", twice="'-x", **{"@at": "+44 20"})]
    written = dynaferry.copy(json_lines("in.jsonl", items), "a.csv")
    back, summary = load("a.csv", Shape(types={"key": "B"}))
    assert (back, written.formulas_guarded, summary.guards_removed) == (items, 5, 5)


CONSOLE = (
    '"id (S)","n (N)","n (S)","on (BOOL)","to (SS)","at (NS)","l (L)","m (M)","no (NULL)"\n'
    '"a","4","","false","{ ""p, q"", ""r"" } ","{ 1, 2 }","[ { ""N"" : ""1"" } ]",'
    '"{ ""k"" : { ""S"" : ""v"" } }","true"\n'
    '"b","","four","","","","","",""\n'
    '"c","4x","","","","","","",""\n'
    '"d","5","","","","","","","","extra"\n'
)


def test_the_consoles_typed_names_give_types_to_the_file_and_its_rejects():
    items, summary = load(write("a.csv", CONSOLE))
    sets = {"to": {"SS": ["p, q", "r"]}, "at": {"NS": ["1", "2"]}}
    nested = {"l": {"L": [{"N": "1"}]}, "m": {"M": {"k": {"S": "v"}}}}
    assert items == [
        item("a", n=4, on={"BOOL": False}, no={"NULL": True}, **sets, **nested),
        item("b", n="four"),
    ]
    fix(summary.rejects_file, '"4x"', '"4"')
    fix(summary.rejects_file, ',"extra"', "")
    assert load(summary.rejects_file)[0] == [item("c", n=4), item("d", n=5)]


def test_units_and_names_that_the_job_uses_are_not_types():
    assert load(write("a.csv", "pull (N)\n5\n"))[0] == [{"pull (N)": {"S": "5"}}]
    renamed = Shape(rename={"k (S)": "id"})
    assert load(write("b.csv", '"k (S)"\n"a"\n'), renamed)[0] == [item("a")]


pieces = st.sampled_from([*",;|\t\n\r \"'\\=+-@#", "a", "US", "7", "2024", "é", "sep=", " (S)"])
texts = st.lists(pieces, max_size=4).map("".join)


@st.composite
def tables(draw):
    # Reading trims names, and takes a first name of just `sep=X` for Excel's line.
    name = texts.map(str.strip).filter(lambda text: text and not text.startswith("sep="))
    names = draw(st.lists(name, min_size=1, max_size=3, unique=True))
    row = st.lists(texts, min_size=len(names), max_size=len(names)).filter(any)
    return names, draw(st.lists(row, min_size=1, max_size=5))


def read_back(content, ending, **format):
    stream = io.BufferedReader(io.BytesIO(content))
    return list(read_file(Input(name=f"a.{ending}", stream=stream, format=Format(**format))))


@pytest.mark.parametrize("format", ["csv", "tsv"])
@given(tables())
@example((["pk"], [["USER|a"], ["USER|b"]]))
@example((["k1", "ISO"], [["k2", "PER"]]))
@example((["a;b", "c"], [["1;2", "3"]]))
@example((["id", "v"], [["a", "x\nb\ty"], [" ", ""]]))
@settings(max_examples=200)
def test_an_awkward_table_comes_back_unchanged(format, table):
    names, rows = table
    assume(names not in rows and not all(name.endswith(" (S)") for name in names))
    items = [{n: {"S": cell} for n, cell in zip(names, row, strict=True)} for row in rows]
    file = io.BytesIO()
    blocks = [[json.dumps(one).encode() for one in items]]
    writer_for(format)(lambda: iter(blocks), file, Output(name="a", format=Format()))
    try:
        (batch,) = read_back(file.getvalue(), format)
    except dynaferry.DynaferryError:
        # Quotes cannot set the header off from a first row that needs them too.
        assert re.search('[,;|\t\r\n"]|^ *$', "".join(rows[0]))
        (batch,) = read_back(file.getvalue(), format, skip_rows=0)
    assert (list(batch.columns), batch.in_order()) == (names, rows)
