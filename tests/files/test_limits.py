"""Input past a limit is refused in bounded memory, and data never acts as anything but data."""

import gzip
import os
import pty
import zipfile
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynaferry
from dynaferry.aws.storage.compression import zstd
from support.command import PROGRAM, rows_csv, write


@pytest.mark.parametrize(
    ("name", "start", "filling"),
    [
        ("a.csv.zst", b"id\n", b"x"),
        ("a.csv.zst", b"id\n", b"\n"),
        ("a.csv.zst", b'id,n\na,"', b"x\n"),
        ("a.jsonl.zst", b'{"id":"a"}\n{"id":"', b"x"),
        ("a.json.zst", b'[{"id":"', b"x"),
        ("a.json.zst", b"[", b" "),
        ("a.ion.zst", b"$ion_1_0 ", b"{"),
    ],
)
def test_a_compression_bomb_is_refused_without_being_unpacked(name, start, filling):
    # A terabyte, which no test could wait for.
    write(name, zstd.compress(start) + zstd.compress(filling * (1 << 26)) * (1 << 14))
    with pytest.raises(dynaferry.RefusedError, match="over 16 MB without ending a record"):
        dynaferry.copy(name, "out.jsonl")


def test_a_workbook_bomb_is_refused():
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * (64 << 20))
    with pytest.raises(dynaferry.RefusedError, match="unpacks to 64 MB"):
        dynaferry.copy("a.xlsx", "out.jsonl")


def repeated(length, times):
    return pa.DictionaryArray.from_arrays([0] * times, ["x" * length])


def write_parquet(column):
    settings = {
        "store_schema": False,
        "write_statistics": False,
        "dictionary_pagesize_limit": 1 << 30,
    }
    pq.write_table(pa.table({"v": column}), "a.parquet", compression="zstd", **settings)


def in_the_last_of_many_lists(values):
    return pa.ListArray.from_arrays([0] * 100_000 + [len(values)], values)


BOMBS = {
    "text": lambda: repeated(17 << 20, 5000),
    "struct": lambda: pa.StructArray.from_arrays([repeated(17 << 20, 5000)], ["inner"]),
    "list": lambda: in_the_last_of_many_lists(repeated(1 << 20, 100_000)),
    "list of lists": lambda: in_the_last_of_many_lists(
        pa.ListArray.from_arrays(range(5001), repeated(1 << 20, 5000))
    ),
    "map": lambda: pa.MapArray.from_arrays(
        [0, 5000], list(map(str, range(5000))), repeated(1 << 20, 5000)
    ),
}


@pytest.mark.parametrize("place", BOMBS)
def test_a_parquet_dictionary_bomb_is_refused(place):
    write_parquet(BOMBS[place]())
    with pytest.raises(dynaferry.RefusedError, match="rows of over 16 MB"):
        dynaferry.copy("a.parquet", "out.jsonl")


def test_one_long_value_among_many_short_ones_in_parquet_lists_is_no_bomb():
    write_parquet([["x" * 300_000], [], ["short"] * 2000])
    assert dynaferry.copy("a.parquet", "out.jsonl").written == 3


def test_long_parquet_values_in_different_rows_do_not_add_up():
    columns = {
        f"c{n}": ["x" * 350_000 if row == n else None for row in range(50)] for n in range(50)
    }
    pq.write_table(pa.table(columns), "a.parquet", compression="zstd")
    assert dynaferry.copy("a.parquet", "out.jsonl").written == 50


def test_too_many_columns_are_refused():
    with pytest.raises(dynaferry.RefusedError, match="200,000 columns"):
        dynaferry.copy(write("a.csv.gz", gzip.compress(b"c," * 200_001)), "out.jsonl")


@pytest.mark.parametrize("depth", [33, 100_000])
@pytest.mark.parametrize(
    ("name", "line"),
    [("a.jsonl", '{"id":"a","v":%s}'), ("a.ion", "{Item:{v:%s}}"), ("a.csv", "v\n%s")],
)
def test_nesting_past_the_limit_is_one_reject(name, line, depth):
    shape = dynaferry.Shape(types={"v": "json"})
    assert (
        dynaferry.copy(
            write(name, line % ("[" * depth + "]" * depth)), "out.jsonl", shape=shape
        ).rejected
        == 1
    )


@pytest.mark.parametrize("name", ["", "n" * 65_536], ids=["empty", "long"])
def test_a_json_name_past_the_limit_is_a_reject_unless_it_is_left_out(name):
    write("a.jsonl", f'{{"id": "a", "{name}": 1}}\n')
    assert "attribute name" in dynaferry.copy("a.jsonl", "all.jsonl").first_rejects[0]["reason"]
    assert (
        dynaferry.copy("a.jsonl", "some.jsonl", shape=dynaferry.Shape(select=["id"])).written == 1
    )


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = os.posix_spawn(
        PROGRAM,
        [PROGRAM, *map(str, arguments)],
        os.environ | {"TERM": "xterm"},
        file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 2)],
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while data := os.read(ours, 65536):
            shown += data
    os.waitpid(process, 0)
    return shown.decode()


def test_text_from_data_is_neither_markup_nor_control_codes(db):
    name = write("[red]\x1b]0;x\x07.csv", "id,n\na,[bold]\x1b[31m\x9b\n")
    shown = on_a_terminal("copy", name, "[blink]out.jsonl", "--type", "n:N")
    assert "[red]\\u001b]0;x\\u0007.csv, line 2: 'n': '[bold]\\x1b[31m\\x9b'" in shown
    assert "Writing [blink]out.jsonl" in shown
    assert "\x07" not in shown


def test_a_terminal_gets_a_bar_with_rate_and_time_left(db):
    shown = on_a_terminal("copy", rows_csv(4000), db.create(), "--max-wcu", 1000)
    assert all(part in shown for part in ("Copying", "━", "/s, ", " left"))
