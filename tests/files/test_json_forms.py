import gzip
import json

import pytest

import dynaferry
from dynaferry import Format, Read, RefusedError, Shape
from support.command import json_lines, read_items, read_lines, write
from support.db import item

AB = [item("a"), item("b")]
PLAIN = [{"id": "a"}, {"id": "b"}]


def convert(name, **options):
    return dynaferry.copy(name, "out.jsonl", format=Format(overwrite=True, **options))


def items_of(name, **options):
    assert convert(name, **options).rejected == 0
    return read_items("out.jsonl")


def saved(document, name="a.json", **how):
    return write(name, json.dumps(document, **how))


JAVA = {
    "id": {"s": "a"},
    "raw": {"bS": ["AAE="]},
    "box": {"m": {"s": {"l": [{"n": "1.50"}, {"bOOL": False}, {"nULLValue": True}]}}},
}
FROM_JAVA = item(
    "a",
    raw={"BS": ["AAE="]},
    box={"M": {"s": {"L": [{"N": "1.50"}, {"BOOL": False}, {"NULL": True}]}}},
)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(JAVA).encode(),
        "\x02".join(f"{name}\x03{json.dumps(value)}" for name, value in JAVA.items()).encode(),
    ],
)
def test_an_emr_export_keeps_its_types(content):
    assert items_of(write("./000000_0", content + b"\n")) == [FROM_JAVA]
    assert items_of(write("000000_0.gz", gzip.compress(content))) == [FROM_JAVA]


def test_a_damaged_line_of_hive_is_a_reject_that_loads_once_fixed():
    summary = convert(write("./part", 'id\x03{"s":"a"}\nid\x03{"s":"b"}\x02n\x03{"n":"1x"}\n'))
    (reject,) = read_lines(summary.rejects_file)
    reject["record"]["n"]["n"] = "1"
    assert items_of(json_lines("fixed.jsonl", [reject])) == [item("b", n=1)]


def test_plain_maps_with_short_names_are_not_taken_for_types():
    assert items_of(saved([{"size": {"n": 3}}])) == [{"size": {"M": {"n": {"N": "3"}}}}]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"$metadata": {"retries": [{"n": 1}]}, "Count": 2, "Items": AB},
        {"ResponseMetadata": {"HTTPHeaders": {"a": {"b": {"c": "}"}}}}, "Items": AB},
        {"Items": PLAIN, "Count": 2, "ScannedCount": 2},
        {"t": [{"PutRequest": {"Item": one}} for one in PLAIN]},
        {
            "ReturnConsumedCapacity": "NONE",
            "RequestItems": {"t": [{"PutRequest": {"Item": one}} for one in AB]},
        },
        {"TransactItems": [{"Put": {"TableName": "t", "Item": one}} for one in AB]},
        [{"TableName": "t", "Item": one} for one in PLAIN],
        [{"Item": one, "ConsumedCapacity": {}} for one in AB],
    ],
)
def test_the_items_inside_an_answer_or_a_request(document, indent):
    assert items_of(saved(document, indent=indent)) == AB


@pytest.mark.parametrize("spell", [item, lambda id: {"id": id}])
def test_a_transaction_puts_and_deletes_and_rejects_the_rest(db, spell):
    def entry(action, id, table="t", **more):
        return {
            action: {"TableName": table, "Item" if action == "Put" else "Key": spell(id), **more}
        }

    entries = [
        entry("Put", "a"),
        entry("Delete", "old"),
        entry("Put", "b", ConditionExpression="attribute_exists(id)"),
        entry("Update", "kept", UpdateExpression="REMOVE v"),
        entry("ConditionCheck", "kept", ConditionExpression="attribute_exists(id)"),
        {"TableName": "t", "Key": spell("kept")},
        entry("Delete", "kept", table="other"),
    ]
    table = db.create(items=[item("old"), item("kept")])
    with pytest.raises(RefusedError, match=r"'t', 'other'.*--table"):
        dynaferry.copy(saved(entries), str(table))
    summary = dynaferry.copy("a.json", str(table), read=Read(table="t"))
    table.holds(item("a"), item("kept"))
    assert (summary.rejected, summary.rows_passed_over) == (4, 1)

    conditional, *_, unsure = read_lines(summary.rejects_file)
    del conditional["record"]["Put"]["ConditionExpression"]
    unsure["record"] = {"Delete": unsure["record"]}
    fixed = json_lines("fixed.jsonl", [conditional])
    dynaferry.copy(fixed, str(table), read=Read(table="t"))
    dynaferry.copy(saved(unsure["record"], "delete.json"), str(table))
    table.holds(*AB)


def test_a_buffer_is_binary_in_dynamodb_json_and_a_map_in_plain_json(cli):
    buffer = {"type": "Buffer", "data": [1, 254]}
    typed = item("a", b={"B": buffer}, l={"L": [{"BS": [buffer, {"0": 7}]}]})
    summary = convert(saved([typed, item("b", b={"B": buffer | {"data": [256]}})]))
    assert summary.rejected == 1
    assert read_items("out.jsonl") == [
        item("a", b={"B": "Af4="}, l={"L": [{"BS": ["Af4=", "Bw=="]}]})
    ]
    cli("copy", saved([{"id": "a", "b": buffer}]), "plain.jsonl").says("stays a map", "--transform")
    assert "M" in read_items("plain.jsonl")[0]["b"]


def test_mongodb_json_is_converted_only_when_it_is_named():
    good = {
        "_id": {"$oid": "0123456789abcdef01234567"},
        "n": [{"$numberLong": "9223372036854775807"}, {"$numberDecimal": "1.10"}],
        "at": {"$date": {"$numberLong": "-1500"}},
        "on": {"$date": "2020-05-06T07:08:09Z"},
        "raw": {"$binary": {"base64": "AAE=", "subType": "00"}},
        "uuid": {"$binary": {"base64": "A" * 22 + "==", "subType": "04"}},
    }
    name = json_lines("a.json", [good, {"_id": "b", "n": {"$numberDouble": "NaN"}}])
    with pytest.raises(RefusedError, match="--from-format mongodb-json"):
        convert(name)
    assert "M" in items_of(name, from_format="json")[0]["_id"]

    summary = convert(name, from_format="mongodb-json")
    assert read_items("out.jsonl") == [
        {
            "_id": {"S": "0123456789abcdef01234567"},
            "n": {"L": [{"N": "9223372036854775807"}, {"N": "1.10"}]},
            "at": {"S": "1969-12-31T23:59:58.500Z"},
            "on": {"S": "2020-05-06T07:08:09Z"},
            "raw": {"B": "AAE="},
            "uuid": {"S": "00000000-0000-0000-0000-000000000000"},
        }
    ]
    (reject,) = read_lines(summary.rejects_file)
    reject["record"]["n"]["$numberDouble"] = "2.5"
    assert items_of(json_lines("fixed.jsonl", [reject]), from_format="mongodb-json") == [
        {"_id": {"S": "b"}, "n": {"N": "2.5"}}
    ]


@pytest.mark.parametrize("format", ["mongodb-json", "emr"])
def test_a_format_that_is_only_read_is_no_target(format):
    with pytest.raises(RefusedError, match="--to-format"):
        convert(saved(PLAIN), to_format=format)


@pytest.mark.parametrize(
    ("content", "path", "beside"),
    [
        (json.dumps({"rows": PLAIN, "next": None}), "rows", ["next"]),
        ('{"kind":"k","rows":[\n{"id":"a"},\n{"id":"b"}\n]}\n', "rows", ["kind"]),
        (json.dumps({"r": {"n": [1], "a.b": PLAIN}}, indent=0), r"r.a\.b", ["r.n"]),
    ],
)
def test_an_object_round_an_array_needs_the_array_named(content, path, beside):
    with pytest.raises(RefusedError, match="--array") as refusal:
        convert(write("a.json", content))
    assert path in str(refusal.value)
    assert convert("a.json", array=path).columns_passed_over == beside
    assert read_items("out.jsonl") == AB
    assert len(items_of("a.json", from_format="json")) == 1
    with pytest.raises(RefusedError, match="an array at 'other'"):
        convert("a.json", array="other")


def test_a_large_wrapper_is_named_and_read_by_element():
    rows = [{"id": f"k{n}", "pad": "x" * 100_000} for n in range(180)]
    with pytest.raises(RefusedError, match="--array skipped"):
        convert(saved({"skipped": rows + rows[:20], "rows": PLAIN}))
    assert items_of("a.json", array="rows") == AB


def test_a_record_with_a_list_of_maps_stays_a_record(db):
    order, table = {"id": "o", "Items": PLAIN}, db.create()
    assert len(items_of(saved(order, "a.jsonl"))) == 1
    assert len(items_of(json_lines("a.json", [order, order]))) == 2
    dynaferry.copy(saved(order, indent=2), str(table), shape=Shape(select=["id"]))
    table.holds(item("o"))


def test_long_records_that_share_a_line_are_not_one_record():
    assert len(items_of(write("./part", json.dumps({"id": "x" * 40_000}) * 3))) == 3


def test_a_document_that_is_cut_off_is_not_read_as_lines():
    with pytest.raises(RefusedError, match="ends early"):
        convert(write("a.json", '{"rows":[\n{"id":"a"},\n{"id":"b"}\n'))
