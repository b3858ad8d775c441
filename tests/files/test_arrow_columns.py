"""From items to Arrow: the fast path gives what the general path does, and loses nothing."""

import json
import random
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pytest

from dynaferry.formats.arrow import raw
from dynaferry.formats.arrow.choice import Choice
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.from_items import ItemColumns
from dynaferry.formats.arrow.layout import arrow_type
from dynaferry.formats.arrow.observed import ObservedItems
from dynaferry.formats.arrow.overflow import overflow_of
from dynaferry.formats.arrow.raw_columns import array_of
from support.db import bag, item

NUMBERS = [
    *("0", "-0", "7", "-12", "1.5", "1.50", "007", ".5", "5.", "+1", "1E+3", "25e-1"),
    *("0.000000001", "0.0000000001", "0.1234567891", "9" * 18, "9" * 19, "9" * 38, "1E+100"),
    *("9" * 28 + ".9999999995", "1.5" + "0" * 45),
]
TEXTS = ["", "a", "2026-01-02", 'é"\\\n\0😀']
NAMES = ["a", "A", "b", "S", "x y", OVERFLOW, ""]
CONTENTS = {
    "S": TEXTS,
    "N": NUMBERS,
    "B": ["", "AP8="],
    "BOOL": [True, False],
    "NULL": [True],
    "SS": [TEXTS, ["a"]],
    "NS": [["1", number] for number in NUMBERS if Decimal(number) != 1],
    "BS": [["AP8=", "YQ=="]],
}


def draw_form(chance, depth=0):
    """What makes the values of one attribute, so that they are steady in form."""
    kind = chance.choice([*CONTENTS, "N", "N", *["L", "M", "M", "either", "or NULL"] * (depth < 3)])
    if kind in CONTENTS:
        few = chance.choices(CONTENTS[kind], k=3)
        return lambda: {kind: chance.choice(few)}
    if kind == "M":
        fields = draw_fields(chance, NAMES, depth + 1)
        return lambda: {"M": fields()}
    inner = draw_form(chance, depth + 1)
    if kind == "L":
        return lambda: {"L": [inner() for _ in range(chance.randrange(3))]}
    other = draw_form(chance, depth + 1) if kind == "either" else lambda: {"NULL": True}
    return lambda: chance.choice([inner, other])()


def draw_fields(chance, names, depth):
    forms = {
        name: (draw_form(chance, depth), chance.choice([1, 0.6]))
        for name in chance.sample(names, chance.randrange(5))
    }
    return lambda: {
        name: form() for name, (form, share) in forms.items() if chance.random() < share
    }


def converted(items, compact=False, size=3):
    lines = [json.dumps(one).encode() for one in items]

    def blocks():
        return (lines[at : at + size] for at in range(0, len(lines), size))

    with closing(ItemColumns(blocks(), (), compact)) as columns:
        table = pa.Table.from_batches(columns.batches(), columns.schema)
    table.validate(full=True)
    return columns.layout.columns, table


def items_of(columns, table):
    for row in table.to_pylist():
        values = {column.attribute: column.value(row[column.name]) for column in columns}
        exact = overflow_of(row.get(OVERFLOW))[1]
        yield {name: value for name, value in values.items() if value} | exact


def test_the_fast_path_equals_the_general_path_and_both_are_exact():
    for seed in range(600):
        chance = random.Random(seed)
        fields = draw_fields(chance, NAMES[:-1], 0)
        items = [item("k") | fields() for _ in range(chance.randrange(1, 8))]
        # Twice over, so that the second time has no form that is new.
        check_on_both_paths(items * 2, compact=seed % 2)


def check_on_both_paths(items, compact):
    columns, table = converted(items, compact)

    observed = ObservedItems(len(items))
    observed.add(items)
    by_name = {column.attribute: column for column in Choice(compact=compact).columns(observed, ())}
    for column in columns:
        assert arrow_type(column).equals(arrow_type(by_name[column.attribute]))
        cells = [column.cell(one.get(column.attribute))[0] for one in items]
        slow = array_of(cells, column, arrow_type(column))
        assert table[column.name].to_pylist() == slow.to_pylist()
    assert [bag([one]) for one in items_of(columns, table)] == [bag([one]) for one in items]


def test_only_the_values_that_do_not_fit_are_seen_by_python(monkeypatch):
    def order(n, price):
        return item(f"k{n}", lines={"L": [{"M": {"price": {"N": price}}}]}, note={"NULL": True})

    seen, cell = [], Column.cell
    monkeypatch.setattr(Column, "cell", lambda self, v: (seen.append(v), cell(self, v))[1])
    rare = order(50, "0.1234567891")
    _, table = converted([order(n, "1.5") for n in range(50)] + [rare], size=20)
    assert seen[0] == rare["lines"]
    assert len(seen) == 3
    assert [bool(overflow_of(cell)[1]) for cell in table[OVERFLOW].to_pylist()].count(True) == 1


@pytest.mark.parametrize(
    "names",
    [
        lambda n: [f"user-{n}"],
        lambda n: [f"2026-{1 + n % 12:02}"],
        lambda n: [chr(97 + n % 26) + chr(97 + n // 26 % 3)],
    ],
    ids=["ids", "months", "sparse words"],
)
def test_a_map_that_is_keyed_by_data_is_one_column(names):
    items = [
        item(
            f"k{n}",
            m={"M": {"city": {"S": "x"}, "by": {"M": {name: {"N": "1"} for name in names(n)}}}},
        )
        for n in range(300)
    ]
    columns, table = converted(items, size=50)
    assert table.schema.field("m").type == pa.struct([("city", pa.string()), ("by", pa.string())])
    assert bag(items_of(columns, table)) == bag(items)


def test_attributes_without_end_and_deep_nesting_stay_bounded(monkeypatch):
    deep = {"S": "x"}
    for _ in range(30):
        deep = {"M": {"in": deep}}
    items = [item(f"k{n}", deep=deep, **{f"a{n}": n}) for n in range(1500)]
    widths, parse = [], raw.parse
    monkeypatch.setattr(raw, "parse", lambda b, s: (widths.append(len(s)), parse(b, s))[1])
    columns, table = converted(items, size=500)
    assert (len(columns), max(widths) < 400) == (1000, True)
    assert bag(items_of(columns, table)) == bag(items)
