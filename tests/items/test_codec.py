"""Each fast path in `codec`, and each that uses one, gives what the general path gives."""

import enum
import io
import json
import random
from collections import OrderedDict
from contextlib import suppress
from datetime import date
from decimal import Decimal, getcontext

import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from dynaferry.base.errors import BadRecordError
from dynaferry.base.options import MaskKey, Shape
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.formats.ion import reader as ion_reader
from dynaferry.formats.ion.writer import ion_lines
from dynaferry.formats.json.reader import read_json
from dynaferry.formats.json.records import PLAIN, TYPED, decode, parse_record, parse_records
from dynaferry.formats.reading import Input
from dynaferry.formats.tabular.spreadsheets import cell_text, cell_texts
from dynaferry.model.batches import EncodedCells, Items, RawItems
from dynaferry.model.codec import known_shapes
from dynaferry.model.codec.from_plain import item_of_record
from dynaferry.model.codec.known_shapes import KnownShapes
from dynaferry.model.codec.normalising import normalised_bytes
from dynaferry.model.codec.numbers import has_non_plain_number, has_other_spelling
from dynaferry.model.codec.to_json import json_item
from dynaferry.model.codec.to_plain import plain_item
from dynaferry.model.codec.validation import are_valid_items
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.limits import check_values
from dynaferry.model.numbers import canonical, number
from dynaferry.model.values import item_from_plain, normalised_item, plain_json
from support.generators import ALL_TYPES, tables, values

encode = msgspec.json.encode
NAMES = ["a", "b", "S", "N", "M", "L", "Item", "Keys", ""]
TEXTS = ["", "x", "a,b", "{}", '"N":"1e5"', "é\n", "AQ==", "AR=="]
SINGLE_BYTES = [bytes([byte]) for byte in b'{}[],:"\\0=.-a\t ']
NUMBERS = ["0", "-0", "7", "07", "1.50", "0.0", "-0.5", "1e3", "1E+200", ".5", "9" * 39, "x", ""]


def pairs(chance, value):
    names = chance.choices(NAMES, [9, 9, 1, 1, 2, 1, 1, 1, 1], k=chance.randrange(3))
    return "{" + ",".join(f'"{name}":{value()}' for name in names) + "}"


def typed_text(chance, depth=0):
    """Mostly a value, and now and then one with a fault."""

    def some(choices):
        return json.dumps(chance.choices(choices, k=chance.randrange(3)), separators=(",", ":"))

    def inner():
        return typed_text(chance, depth + 1)

    def tagged():
        contents = {
            "S": lambda: encode(chance.choice(TEXTS)).decode(),
            "N": lambda: json.dumps(chance.choice(NUMBERS)),
            "B": lambda: json.dumps(chance.choice(TEXTS)),
            "BOOL": lambda: "true",
            "NULL": lambda: chance.choice(["true", "false"]),
            "SS": lambda: some(TEXTS[:3]),
            "NS": lambda: some(["0", "-0", "7", "7.0", "1e200"]),
            "BS": lambda: some(["AQ==", "AR==", "Ag==", "x"]),
            "X": lambda: "null",
        }
        if depth < 3:
            contents["M"] = lambda: pairs(chance, inner)
            contents["L"] = lambda: f"[{','.join(inner() for _ in range(chance.randrange(3)))}]"
        tag = chance.choice([*contents, "S", "S", *contents.keys() & {"M"}])
        content = chance.choice([*[contents[tag]] * 20, *contents.values()])
        return f'"{tag}":{content()}'

    return "{" + ",".join(tagged() for _ in range(chance.choice([0, 2, *[1] * 12]))) + "}"


def plain_text(chance, depth=0):
    def inner():
        return plain_text(chance, depth + 1)

    if depth < 3 and chance.random() < 0.3:
        return chance.choice([pairs(chance, inner), f"[{inner()},{inner()}]", "[]"])
    return chance.choice([*map(json.dumps, TEXTS), *NUMBERS[:-3], '"\\u002c"', "true", "null"])


@pytest.mark.parametrize(("form", "text_of"), [(TYPED, typed_text), (PLAIN, plain_text)])
def test_json_that_fits_the_fast_path_is_valid_and_read_alike(form, text_of):
    chance, taken = random.Random(0), 0
    for _ in range(20_000):
        text = pairs(chance, lambda: text_of(chance))
        text = chance.choice(["{}", '{{"Item":{}}}', '{{ "Item": {} }}']).format(text).encode()
        (quick,), slow = parse_records([text], form, KnownShapes()), parse_record(text, form)
        if isinstance(quick, bytes):
            taken += len(quick) > 2
            assert json.loads(quick) == slow, text
            check_values(slow)
    assert taken > 1500


def test_a_pattern_of_known_shapes_passes_only_valid_items(monkeypatch):
    chance, passed = random.Random(0), 0
    every_type = encode(
        {k: v for k, v in ALL_TYPES.items() if k not in ("n", "big", "keys", "box")}
    )
    texts = [pairs(chance, lambda: typed_text(chance)).encode() for _ in range(10_000)]
    texts += [b'{"ss":{"SS":%b}}' % encode([*"abcdefghi"[:n], "a"]) for n in range(10)]
    valid = [every_type, *(text for text in texts if are_valid_items([text]))]
    shapes = KnownShapes()
    shapes.learn(valid)
    for text in [every_type] * 5000 + valid * 5:
        at, gone = chance.randrange(len(text)), chance.randrange(3)
        added = chance.choice([b"", text[at : at + chance.randrange(30)], *SINGLE_BYTES])
        texts.append(text[:at] + added + text[at + gone :])
    monkeypatch.setattr(known_shapes, "are_valid_items", lambda texts: False)
    monkeypatch.setattr(known_shapes, "_FIRST_LESSON", len(texts))
    assert shapes.are_valid([every_type])
    for text in texts:
        if text.decode(errors="ignore").encode() == text and shapes.are_valid([text]):
            passed += len(text) > 2
            check_values(item := decode(text))
            assert encode(item) == text
    assert passed > 1000


def test_a_long_file_has_its_late_faults_rejected_with_their_lines():
    good = '{"Item":{"id":{"S":"%d"},"n":{"N":"1"},"ss":{"SS":["a","b"]}}}'
    lines = [good % n for n in range(6000)]
    faults = {4000: ('"1"', '"x"'), 4500: ('"b"', '"a"'), 5999: ('"ss"', '"n"')}
    for at, fault in faults.items():
        lines[at] = lines[at].replace(*fault)
    lines[10] = lines[3000] = " "
    stream = io.BufferedReader(io.BytesIO("\r\n".join(lines).encode()))
    batches = list(read_json(Input(name="a.jsonl", stream=stream)))
    assert [batch.lines[at] - 1 for batch in batches for at in batch.unreadable] == list(faults)
    assert sum(batch.count for batch in batches) == 5998


@pytest.mark.parametrize("depth", [7, 8, 9, 15, 16, 17, 30, 31, 32, 33, 2000])
@pytest.mark.parametrize("form", [TYPED, PLAIN])
def test_deep_json_is_read_alike(form, depth):
    opening, leaf, closing = ('{"L":[', '{"S":"x"}', "]}") if form == TYPED else ("[", "1", "]")
    text = f'{{"a":{opening * depth}{leaf}{closing * depth}}}'.encode()
    (quick,) = parse_records([text], form, KnownShapes())
    assert (json.loads(quick) if isinstance(quick, bytes) else quick) == parse_record(text, form)


@given(st.sampled_from(NUMBERS) | st.text("-.0019", max_size=6))
@settings(max_examples=1000)
def test_a_number_that_is_not_noticed_is_left_as_it_is(text):
    if not has_non_plain_number(encode({"a": {"N": text}})):
        assert number(text) == text
    for value in ({"N": text}, {"NS": [text, "1"]}, {"NS": ["1", text]}):
        if len(text) < 39 and not has_other_spelling(encode({"a": value})):
            assert canonical(text) == text


class Colour(enum.StrEnum):
    RED = "red"


leaves = st.sampled_from(
    [
        *("x", "\ud800", Colour.RED, 1, True, None, 10**38, 10**200, 0.1, 1e22, float("nan")),
        *(Decimal("1.50"), Decimal("1E-7"), Decimal("NaN"), b"\0", date(2026, 1, 1), object()),
        *(set(), {"b", "a"}, {1, 2}, {1, "a"}, (1, "a"), OrderedDict(a=1)),
    ]
)
names = st.sampled_from(["a", "b", "", 1, None, Colour.RED, "n" * 70_000])
plains = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2)
)


@given(st.dictionaries(names, plains, max_size=2))
@settings(max_examples=1000)
def test_a_record_that_fits_the_fast_path_is_valid_and_converted_alike(record):
    if item := item_of_record(record):
        assert json.loads(item) == item_from_plain(record)
        check_values(json.loads(item))


@given(tables(3), st.sampled_from([encode, lambda item: json.dumps(item).encode()]))
def test_items_are_written_alike(items, encoded):
    items, rare = [*items, ALL_TYPES], {"n": {"L": [{"N": "+1e2"}]}, "s": {"NS": [".5"]}}
    for some in (items, [rare]):
        lines, columns = list(map(encoded, some)), sorted({name for one in some for name in one})
        assert list(map(json_item, lines)) == [plain_json({"M": one}).encode() for one in some]
        expected = [[cell_text(one.get(name)) for one in some] for name in columns]
        assert cell_texts(lines, columns) == expected


@given(values, values)
def test_two_items_have_one_spelling_only_if_they_are_equal(first, second):
    def respelled(value):
        ((tag, content),) = value.items()
        if tag == "M":
            return {tag: {name: respelled(content[name]) for name in reversed(content)}}
        if tag in ("N", "NS"):
            numbers = [f"{Decimal(one):E}" for one in ([content] if tag == "N" else content)]
            return {tag: numbers[0] if tag == "N" else numbers[::-1]}
        if tag == "L":
            return {tag: list(map(respelled, content))}
        return {tag: content[::-1] if tag in ("SS", "BS") else content}

    item, swapped = {"a": first, "b": second}, {"a": second, "b": first}
    spelled = normalised_bytes(encode(item))
    assert normalised_bytes(json.dumps(respelled({"M": item})["M"]).encode()) == spelled
    is_equal = normalised_item(item) == normalised_item(swapped)
    assert (normalised_bytes(encode(swapped)) == spelled) == is_equal


ION_VALUES = [
    *('"x"', '"a,b"', '"\\x2c"', "'''a''' '''b'''", "sym", "1.", "1.50", "-0.", "1d3", "7", "1e0"),
    *("nan", "true", "null", "null.string", "null.list", "{{AQ==}}", '{{"a,b"}}', "2020T", "(1 2)"),
    *("[1.,]", 'x::"y"', "x::[1.]", "x::{a:1.}", '$dynamodb_SS::["a","b"]', "$dynamodb_SS::[]"),
    *('$dynamodb_SS::["a","a"]', '$dynamodb_SS::("a" "b")', "$dynamodb_SS::[a]", "{a:1.,a:2.}"),
    *("$dynamodb_NS::[1.,2.5]", "$dynamodb_NS::[1.,1.0]", "$dynamodb_BS::[{{AQ==}}]", "{$0:1.}"),
    *("$dynamodb_NS::null.list", "{a:[{b:2020-01-01T00:00:00.0000000001Z}]}", "1. /* , */"),
]


def test_ion_that_fits_the_fast_path_is_valid_and_read_alike():
    lines = [
        f"$ion_1_0 {{Item:{{a:{first},{name}:{second}}}}}\n"
        for first in ION_VALUES
        for second in ION_VALUES
        for name in "ab"
    ]
    lines += [
        ion_lines([encode({name: value})], None).decode() for name, value in ALL_TYPES.items()
    ]
    fast = {line: item for line in lines if (item := (ion_reader._fast_items([line]) or [0])[0])}
    for line, item in fast.items():
        assert json.loads(item) == ion_reader.parse_line(line.encode()), line
        check_values(json.loads(item))
    assert len(fast) > 100


@pytest.mark.parametrize(
    "middle", ["a:'''\n%s'''}}", "a:1. /*\n%s*/}}", "a:(\n%s)}}", "a:'\\\n%s'}}", "a:1.}} //\n%s"]
)
def test_ion_lines_are_not_taken_for_items_that_other_lines_hold(middle):
    start, whole = "$ion_1_0 {Item:{", "$ion_1_0 {Item:{a:2.}}"
    lines = f"{start}{middle % whole}\n{whole} {{Item:{{a:3.}}}}\n".splitlines(keepends=True)
    for line, item in zip(lines, ion_reader._fast_items(lines) or (), strict=False):
        assert not item or json.loads(item) == ion_reader.parse_line(line.encode())


def _twice(record):
    if "b" not in record:
        raise KeyError("b")
    yield record
    yield record | {"id": record["b"], "ttl": record.get("a")}


SHAPES = [
    Shape(set={"made": "{a}#{b.a}"}),
    Shape(set={"id": "{a}", "b.in": "x"}, drop=["a"]),
    Shape(set={"g": "{a}", "ttl": "5"}),
    Shape(rename={"a": "b"}),
    Shape(rename={"a": "b.c.d", "id": "g", "g": "id"}),
    Shape(rename={"a": "ttl"}),
    Shape(drop=["a", "b.a"]),
    Shape(select=["id", "b.a", "a"]),
    Shape(types={"a": "N", "b": "json"}, empty="null"),
    Shape(where="a = 'x' OR b.a > 1 OR g IS MISSING"),
    Shape(mask=["a", "b.a"], mask_key=MaskKey("k")),
    Shape(transform=_twice),
    Shape(transform=lambda record: {"id": record["id"], "n": float("inf")}, drop=["a"]),
    Shape(transform=lambda record: {} if "a" in record else None),
]
DEEP = json.loads('{"L":[' * 31 + '{"S":"x"}' + "]}" * 31)
cells = st.sampled_from(
    [{"S": "x"}, {"S": "7"}, {"S": ""}, {"N": "7.0"}, {"M": {"a": {"N": "2"}}}, DEEP]
)


@given(
    st.lists(
        st.fixed_dictionaries(
            {"id": st.sampled_from([{"S": "1"}, {"N": "1"}])},
            optional={"a": cells | values, "b": cells, "g": cells, "ttl": cells},
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(SHAPES),
    st.sampled_from([None, "S", "N"]),
    st.sampled_from([None, "ttl"]),
    st.sampled_from([None, ("id", "a", "b", "g", "ttl")]),
)
@settings(max_examples=1500)
def test_encoded_items_are_shaped_as_decoded_ones_are(items, shape, key_type, ttl, columns):
    keys = key_type and KeySchema((KeyAttribute("id", key_type),), (KeyAttribute("g", "S"),), ttl)
    lines, empty = list(map(encode, items)), dict.fromkeys(columns or ())

    def outcome(batch):
        writes = Encoder(Plan(shape=shape, keys=keys, rejects_text_ttl=True)).encode(batch)
        made = list(map(json.loads, writes.items))
        return made, writes.keys, list(writes.owners), writes.rejected, writes.dropped

    slow = outcome(Items(records=[empty | item for item in items], columns=columns))
    assert outcome(Items(records=EncodedCells(lines, columns or ()), columns=columns)) == slow
    if not columns and not ttl:
        assert outcome(RawItems.of(lines)) == slow


def test_each_record_gets_a_decimal_context_of_its_own():
    def third(record):
        value, getcontext().prec = record["n"] / 3, 2
        return {"n": value}

    writes = Encoder(Plan(shape=Shape(transform=third))).encode(
        RawItems.of([b'{"n":{"N":"1"}}'] * 2)
    )
    assert writes.items == [encode({"n": {"N": "0." + "3" * 38}})] * 2


def test_base64_with_spare_padding_is_a_value_or_a_bad_record():
    """Which of them depends on Python's version."""
    with suppress(BadRecordError):
        assert plain_item(b'{"v":{"B":"QUJD="}}') == {"v": b"ABC"}
        assert normalised_bytes(b'{"v":{"B":"QUJD="}}') == b'{"v":{"B":"QUJD"}}'
