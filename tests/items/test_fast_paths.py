"""Each fast path gives what the general path gives, and is taken only if the plan allows it."""

import csv
import io
import json
from dataclasses import dataclass, fields
from unittest import mock

import pytest
from hypothesis import example, given, settings, strategies as st

from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Format, Shape
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.fast_paths import FastPaths
from dynaferry.engine.encoding.general_path import GeneralPath
from dynaferry.engine.encoding.plan import Plan
from dynaferry.engine.encoding.row_template import RowTemplate
from dynaferry.engine.encoding.touches import Touches
from dynaferry.formats.csv import reader as csv_reader, rows as csv_rows
from dynaferry.formats.csv.reader import read_csv
from dynaferry.formats.reading import Input
from dynaferry.model.batches import (
    ChangeEvent,
    ChangeEvents,
    EncodedCells,
    Items,
    RawItems,
    TextColumns,
    Unreadable,
    row_cells,
)
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.write_mode import Mode
from support.generators import tables, texts, values

COLUMNS = ("id", "n", "g", "x%s")
cells = texts | st.sampled_from(
    ["", "7", "07", "1.0", "-2.50", "1e3", "9" * 39, '","', 'a",', "é" * 1100]
)
kinds = st.sampled_from("SN")
shapes = st.sampled_from(
    [
        Shape(),
        Shape(types={"x%s": "N"}, empty="null"),
        Shape(rename={"x%s": "box.in%side"}, empty="string"),
        Shape(set={"tag": '100% "{x%s}" {id}', "fixed": "1"}, drop=["x%s"]),
        Shape(rename={"id": "n", "n": "id"}, select=["id", "n"]),
        Shape(types={"x%s": "N"}, drop=["x%s"]),
        Shape(rename={"x%s": "box.in"}, set={"box.out": "{id}"}, drop=["box.in", "box.none"]),
        Shape(set={"box.a": "{x%s}", "box.b": "b"}, select=["id", "n", "box.a"]),
        Shape(set={"made": "{x%s}", "fixed": "5"}, types={"made": "N", "fixed": "N"}),
        Shape(set={"made": "{x%s}"}, types={"made": "N"}, drop=["made"]),
        Shape(rename={"x%s": "ttl"}, empty="string"),
        Shape(set={"ttl": "{x%s}"}),
        Shape(rename={"x%s": "box.in", "g": "box.g"}),
        Shape(rename={"x%s": "box.in"}, set={"box.fixed": "1"}, empty="null"),
        Shape(rename={"x%s": "g", "g": "other"}, empty="string"),
    ]
)


def outcome(changes):
    return (
        list(map(json.loads, changes.items)),
        changes.operations,
        changes.keys,
        list(changes.owners),
        changes.rejected,
        changes.dropped,
    )


@given(
    st.lists(
        st.lists(cells, min_size=4, max_size=4) | st.just(Unreadable("bad", "json", b"")),
        min_size=1,
        max_size=6,
    ),
    shapes,
    kinds,
    kinds,
    kinds,
)
def test_rows_through_the_template_equal_rows_through_the_shaper(
    rows, shape, hash_type, range_type, index_type
):
    keys = KeySchema(
        (KeyAttribute("id", hash_type), KeyAttribute("n", range_type, 1024)),
        (KeyAttribute("g", index_type),),
        time_to_live="ttl",
    )
    encoder = Encoder(Plan(shape=shape, keys=keys))
    assert RowTemplate.compile(encoder.shaper, COLUMNS)
    cells = [row_cells(COLUMNS, row) if isinstance(row, list) else row for row in rows]
    slow = encoder.encode(Items.of(cells, columns=COLUMNS))
    assert outcome(encoder.encode(TextColumns.of(rows, columns=COLUMNS))) == outcome(slow)


def test_a_number_that_is_built_from_a_cell_is_checked_in_each_row():
    encoder = Encoder(Plan(shape=Shape(set={"m": "0{n}"}, types={"m": "N"})))
    assert list(encoder.encode(TextColumns.of([["5"], ["-5"]], columns=("n",))).rejected) == [1]


@given(tables(5), kinds, st.sampled_from(["replace", "delete"]))
def test_encoded_items_get_the_keys_and_rejects_of_decoded_ones(items, index_type, mode):
    keys = KeySchema((KeyAttribute("id", "S"),), (KeyAttribute("a", index_type),))
    encoder = Encoder(Plan(keys=keys, mode=Mode(name=mode)))
    encoded = [json.dumps(item).encode() for item in items]
    assert outcome(encoder.encode(RawItems.of(encoded))) == outcome(encoder.encode(Items.of(items)))


@given(tables(5), kinds, st.randoms())
def test_a_streams_images_pass_as_decoded_ones_do(items, index_type, chance):
    keys = KeySchema((KeyAttribute("id", "S"),), (KeyAttribute("a", index_type),))
    events = []
    for item in items:
        image = json.dumps(item).encode()
        new, old = chance.choice([(image, None), (None, None), (image, b'{"id":{"S":"other"}}')])
        events.append(ChangeEvent(json.dumps({"id": item["id"]}).encode(), new, old))
    fast, slow = (
        Encoder(Plan(keys=keys)).encode(ChangeEvents.of(events, from_stream=from_stream))
        for from_stream in (True, False)
    )
    assert outcome(fast) == outcome(slow)


key_values = st.none() | st.sampled_from(
    [{"S": "1"}, {"S": ""}, {"N": "1.0"}, {"B": "AR=="}, {"S": "é" * 1100}]
)
rare_values = st.sampled_from([None, {"S": "\ud800"}, {"S": "x" * 409_600}])


@given(
    st.lists(
        st.fixed_dictionaries({"id": key_values, "a": key_values, "v": values | rare_values}),
        min_size=1,
        max_size=2,
    ),
    st.sampled_from([None, *"SNB"]),
    st.sampled_from([None, ("id", "a", "v")]),
)
@settings(max_examples=500)
def test_records_that_their_reader_has_checked_give_what_unchecked_ones_give(
    records, key_type, columns
):
    encoder = Encoder(
        Plan(
            keys=key_type
            and KeySchema((KeyAttribute("id", key_type),), (KeyAttribute("a", "S"),), "v")
        )
    )
    fast = encoder.encode(Items.of(records, columns=columns, checked=True))
    assert outcome(fast) == outcome(encoder.encode(Items.of(records, columns=columns)))


@dataclass(frozen=True, kw_only=True)
class NewerShape(Shape):
    rounding: int | None = None


@dataclass(frozen=True, kw_only=True)
class NewerMode(Mode):
    retries: int | None = None


ITEM = b'{"id":{"S":"a"}}'
BATCHES = [
    TextColumns.of([["a"]], columns=("id",)),
    RawItems.of([ITEM]),
    Items(records=EncodedCells([ITEM], ())),
    Items.of([json.loads(ITEM)], checked=True),
    ChangeEvents.of([ChangeEvent(ITEM, ITEM)], from_stream=True),
]


def fast_paths_taken(**options):
    plan = Plan(keys=KeySchema((KeyAttribute("id", "S"),)), **options)
    return sum(FastPaths(GeneralPath(plan)).encode(batch) is not None for batch in BATCHES)


def test_an_option_that_nobody_has_listed_rules_out_every_fast_path():
    assert fast_paths_taken(shape=NewerShape(drop=[]), mode=NewerMode()) == len(BATCHES)
    assert fast_paths_taken(shape=NewerShape(drop=["x"])) == 3
    assert fast_paths_taken(mode=NewerMode(name="delete")) == 1

    assert fast_paths_taken(shape=NewerShape(rounding=0)) == 0
    assert fast_paths_taken(shape=NewerShape(rounding=2, drop=["x"])) == 0
    assert fast_paths_taken(mode=NewerMode(name="delete", retries=1)) == 0
    assert fast_paths_taken(mode=Mode(name="upsert")) == 0


def test_every_option_that_exists_is_listed():
    shape = Shape(**{option.name: "given" for option in fields(Shape)})
    mode = Mode(**{option.name: "merge" for option in fields(Mode)})
    assert Touches.UNKNOWN not in Plan(shape=shape, mode=mode).touches


def csv_records(text):
    source = Input(
        name="a.csv", stream=io.BytesIO(text.encode()), format=Format(delimiter=",", skip_rows=0)
    )
    try:
        return [
            pair
            for batch in read_csv(source)
            for pair in zip(batch.lines, batch.in_order(), strict=True)
        ]
    except DynaferryError as error:
        return str(error)


rare_lines = st.sampled_from(
    ["", ",", " ,x", "id,n", "id,x", "a", "a,b,c", '"a\nb",c', '"a"b,c', '"open', 'shut",c']
)


@given(
    st.lists(st.sampled_from(["a,1", "c,", "d\x85,\0", '"b,""",2']) | rare_lines, max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(5, 30),
)
@example(["a", "a,b,c", ""], "\n", 30)
@settings(max_examples=500)
def test_csv_read_in_blocks_equals_csv_read_row_by_row(lines, line_end, block_characters):
    text = line_end.join(["id,n", *lines])
    with mock.patch.object(csv_rows.Rows, "_whole_block", return_value=None):
        slow = csv_records(text)
    with (
        mock.patch.object(csv_rows, "BLOCK_CHARACTERS", block_characters),
        mock.patch.object(csv_reader, "BLOCK_CHARACTERS", block_characters),
    ):
        assert csv_records(text) == slow


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_csv_rows_keep_their_line_numbers_across_blocks_and_batches(quoting):
    rows = [[f"key {n}", "two\nlines" if n % 7000 == 99 else "one line"] for n in range(20_000)]
    csv.writer(file := io.StringIO(), quoting=quoting).writerows([["id", "text"], *rows])
    numbers = [
        number for number, line in enumerate(file.getvalue().splitlines(), 1) if "key" in line
    ]
    assert csv_records(file.getvalue()) == list(zip(numbers, rows, strict=True))
