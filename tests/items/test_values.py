import json
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import example, given, strategies as st

from dynaferry.base.errors import BadRecordError
from dynaferry.model.casts import cast_to
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.limits import check_size, check_values, item_size, value_size
from dynaferry.model.numbers import canonical, number
from dynaferry.model.values import from_plain, normalised, plain_json, to_plain
from dynaferry.state.repeats import count_repeats, key_digests
from support.db import bag
from support.generators import attributes, numbers, values


@given(values)
def test_plain_values_give_the_same_value_back(value):
    assert bag([{"v": from_plain(to_plain(value))}]) == bag([{"v": value}])


@given(values, values)
def test_normalised_values_are_equal_just_when_the_values_are(one, other):
    assert (normalised(one) == normalised(other)) == (bag([{"v": one}]) == bag([{"v": other}]))


@given(numbers, st.integers(0, 5))
def test_every_spelling_of_a_number_is_one_key(text, zeros):
    keys = KeySchema((KeyAttribute("id", "N"),))
    spellings = [text, f"{Decimal(text):E}", text + ("" if "." in text else ".") + "0" * zeros]
    assert len({keys.key({"id": {"N": spelling}}) for spelling in spellings}) == 1
    assert (
        Decimal(canonical(text))
        == Decimal(text)
        == json.loads(plain_json({"N": spellings[1]}), parse_float=Decimal)
    )


@given(st.text("-.010", max_size=6))
@example("-0")
@example("0.0")
def test_a_short_number_has_the_spelling_of_the_same_number_with_an_exponent(text):
    def spelling(text):
        with suppress(BadRecordError):
            return canonical(text)

    assert spelling(text) == spelling(text + "e0")


@given(attributes)
def test_an_item_never_weighs_more_than_its_json(item):
    check_values(item)
    assert item_size(item) <= len(
        json.dumps(item, ensure_ascii=False, separators=(",", ":")).encode()
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 1),
        ("12", 2),
        ("123", 3),
        ("100", 2),
        ("1.5", 3),
        ("100.5", 4),
        ("3.14159", 5),
        ("-42", 3),
        ("1E125", 2),
        ("9" * 38, 20),
    ],
)
def test_numbers_weigh_what_the_service_says(text, size):
    assert value_size({"N": text}) == size


@pytest.mark.parametrize(
    "text",
    ["1" * 39, "1E126", "1E-131", "NaN", "Infinity", "1_000", "١٢", "", "0x10", "1e" + "9" * 30],
)
def test_what_dynamodb_takes_for_no_number_is_refused(text):
    with pytest.raises(BadRecordError):
        number(text)


def test_the_size_limit_is_exact():
    check_size({"a": {"S": "x" * 409_599}})
    with pytest.raises(BadRecordError, match="409,601"):
        check_size({"a": {"S": "x" * 409_598 + "é"}})


def test_the_depth_limit_is_exact():
    value = {"N": "1"}
    for _ in range(31):
        value = {"M": {"a": value}}
    check_values({"v": value})
    with pytest.raises(BadRecordError, match="32 levels"):
        check_values({"v": {"L": [value]}})


@pytest.mark.parametrize(
    "value",
    [
        {"SS": []},
        {"NS": ["1", "1.0"]},
        {"NULL": False},
        {"N": 1},
        {"B": "!"},
        {"S": "a", "N": "1"},
        {"X": "a"},
        "a",
    ],
)
def test_values_that_the_service_refuses_are_refused(value):
    with pytest.raises(BadRecordError):
        check_values({"v": {"L": [value]}})


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("N", "7.000000000000000000001", {"N": "7.000000000000000000001"}),
        ("N", " 1,234.50 ", {"N": "1234.50"}),
        ("BOOL", "FALSE", {"BOOL": False}),
        ("SS", '["a,b", "c", "c"]', {"SS": ["a,b", "c"]}),
        ("NS", "1, 2, 1.0", {"NS": ["1", "2"]}),
        ("BS", "AP8=", {"BS": ["AP8="]}),
        ("json", '{"a": [0.1, null]}', {"M": {"a": {"L": [{"N": "0.1"}, {"NULL": True}]}}}),
        ("dynamodb-json", '[{"S":"x"}]', {"L": [{"S": "x"}]}),
        ("dynamodb-json", '{"N":{"N":"1"}}', {"M": {"N": {"N": "1"}}}),
        ("dynamodb-json", '{"SS":["x"]}', {"SS": ["x"]}),
        ("epoch", "2024-01-02", {"N": "1704153600"}),
        ("epoch", "20240102", {"N": "1704153600"}),
        ("epoch", "2024-01-02T01:00:00+01:00", {"N": "1704153600"}),
        ("epoch", "25/12/2024", {"N": "1735084800"}),
        ("epoch", "1704153600", {"N": "1704153600"}),
    ],
)
def test_casts(kind, text, value):
    assert cast_to(kind)({"S": text}) == value


def test_repeats_are_counted_in_a_file_too_large_for_one_pass(tmp_path):
    keys = [(str(n % 200_000),) for n in range(300_000)] + [("hot",)] * 150_000
    (tmp_path / "keys").write_bytes(key_digests(keys))
    assert count_repeats(tmp_path / "keys") == 100_000 + 149_999
