"""Arrow's rows encoded a batch at a time must be those that are converted one value at a time."""

import json
import math
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dynaferry.base.options import Shape
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.plan import Plan
from dynaferry.formats.arrow.columns import OVERFLOW, Column
from dynaferry.formats.arrow.layout import Layout, arrow_type
from dynaferry.formats.arrow.pandas_rows import PandasRows
from dynaferry.formats.arrow.to_items import rows_of
from dynaferry.formats.partitions import with_partition
from dynaferry.model.batches import Items
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.model.values import normalised_item

TEXTS = ["", "a", "7", 'q"\\', "\\n", "\x00\x1f\n\x7f", "é😀\u2028", "null", '{"left over":0}', "$"]
FLOATS = [0.0, -0.0, 7.0, 0.1, -2.5, 1e-7, 1e-5, 1e10, 1e15, 1e16, 1e22, 1 / 3, 123456789.125]
ODD_FLOATS = [math.nan, math.inf, 1e300, 5e-324]
COUNTS = [0, 7, -1, 1000, 1_000_000, 1_500_000_000, 86_399, -62_135_596_800]
UNITS = ("s", "ms", "us", "ns")
LEAVES = [
    *[(kind, TEXTS) for kind in (pa.string(), pa.large_string(), pa.string_view())],
    *[(kind, [b"", b"\xff", b"abc"]) for kind in (pa.binary(), pa.binary_view())],
    *[(kind, FLOATS * 3 + ODD_FLOATS) for kind in (pa.float32(), pa.float64())],
    *[(pa.timestamp(u, z), COUNTS) for u in UNITS for z in (None, "UTC", "Asia/Kolkata")],
    (pa.timestamp("ns"), [2**63 - 1, -(2**63) + 1, 0]),
    (pa.timestamp("s"), [253_402_300_799, 253_402_300_800]),
    (pa.date32(), [0, -719_162, 2_932_896, 19_000]),
    (pa.date32(), [0, -719_163, 2**31 - 1]),
    (pa.duration("ms"), COUNTS),
    (pa.dictionary(pa.int8(), pa.string()), TEXTS),
    (pa.bool_(), [True, False]),
    (pa.null(), [None]),
    (pa.int8(), [0, 7, -128]),
    (pa.uint64(), [7, 2**64 - 1]),
    (pa.decimal128(38, 9), list(map(Decimal, ["0", "7", "1.5", "-1E-9", "100", "9" * 29]))),
    (pa.decimal128(38, 0), list(map(Decimal, ["0", "70", "-" + "9" * 38]))),
    (pa.decimal256(76, 30), list(map(Decimal, ["0.1", "1E+40", "1" * 39]))),
]
LISTS = [pa.list_, pa.large_list, pa.list_view, lambda kind: pa.list_(kind, 2)]


def foreign_column(chance, depth=0):
    """A type, and what draws a cell of it."""
    form = chance.choice(["leaf"] * 3 + ["list", "struct", "struct", "map"] * (depth < 2))
    if form == "leaf":
        kind, cells = chance.choice(LEAVES)
        draw = lambda: chance.choice(cells)  # noqa: E731
    elif form == "struct":
        names = chance.sample(["a", 'b"', "", "ttl"], chance.randrange(4))
        fields = {name: foreign_column(chance, depth + 1) for name in names}
        kind = pa.struct({name: kind for name, (kind, _) in fields.items()})
        draw = lambda: {name: inner() for name, (_, inner) in fields.items()}  # noqa: E731
    else:
        of, inner = foreign_column(chance, depth + 1)
        kind = chance.choice(LISTS)(of) if form == "list" else pa.map_(pa.string(), of)

        def draw():
            cells = [inner() for _ in range(getattr(kind, "list_size", chance.randrange(3)))]
            return cells if form == "list" else [(chance.choice(TEXTS), one) for one in cells]

    nulls = chance.choice([0, 0.3])
    return kind, lambda: None if chance.random() < nulls else draw()


def outcome(batch, plan):
    writes = Encoder(plan).encode(batch)
    unreadable = {index: (one.form, one.content) for index, one in batch.unreadable.items()}
    items = list(map(json.loads, writes.items))
    return items, writes.keys, list(writes.owners), writes.rejected, unreadable, list(batch.records)


def both_paths(part, **settings):
    rows = rows_of(part.schema, "it", count=None, **settings)
    slow = Items.of(rows.general_path(part, part, 0), columns=rows.columns)
    return rows.batch(rows.records(part, part)), slow


def some_plan(chance):
    keys = KeySchema(
        (KeyAttribute("id", chance.choice("NNS")),),
        (KeyAttribute("g", chance.choice("SN")),) * chance.randrange(2),
        time_to_live=chance.choice([None, "ttl"]),
    )
    shapes = [Shape()] * 4 + [Shape(empty="null"), Shape(types={"a": "S"}), Shape(drop=["a"])]
    return Plan(shape=chance.choice(shapes), keys=chance.choice([keys, None]))


@pytest.mark.parametrize("seed", range(8))
def test_other_tools_columns_give_the_same_writes_and_rejects_on_both_paths(seed):
    chance, encoded = random.Random(seed), 0
    for _ in range(60):
        columns = {"id": pa.array(range(24))}
        for name in chance.sample(["a", "g", "ttl", 'q"\n'], chance.randrange(4)):
            kind, draw = foreign_column(chance)
            columns[name] = pa.array([draw() for _ in range(24)], kind)
        part = pa.record_batch(columns).select(chance.sample(list(columns), len(columns)))
        null = chance.choice([None, None, "7", "0.1", "NaN", "", "1970-01-01"])
        fast, slow = both_paths(part.slice(3, 19), null=null, leaves=chance.choice([None, ()]))
        encoded += sum(isinstance(one, bytes) for one in fast.records.records)
        partition = chance.choice([{}, {}, {"year": "2024", "none": "", "g": "5"}])
        fast, slow = (with_partition(batch, partition).slice(1) for batch in (fast, slow))
        plan = some_plan(chance)
        assert outcome(fast, plan) == outcome(slow, plan), part.schema
    assert encoded > 60 * 19 * 0.7


NUMBERS = ["0", "7", "100", "-1.5", "0.000000001", "0.0000001", "12345678901234567.25", "-0.5"]
CONTENTS = {"S": TEXTS, "B": ["", "AP8=", "YQ=="], "BOOL": [True, False]}


def own_column(chance, name, depth=0):
    """A column, and what draws a value for it."""
    kinds = ["S", "N", "N", "B", "BOOL", "SS", "NS", "BS", "JSON"] + ["M", "L"] * 2 * (depth < 2)
    kind, settings = chance.choice(kinds), {"null_is_value": not name or chance.random() < 0.3}
    contents = CONTENTS.get(kind) or CONTENTS.get(kind[0], NUMBERS)
    if kind[0] == "N":
        settings |= chance.choice([{}, {"scale": 9}, {"scale": 0}, {"stored_as": "double"}])
        contents = NUMBERS if settings.get("scale") or "stored_as" in settings else NUMBERS[:3]
    fields = [own_column(chance, one, depth + 1) for one in ("a", 'b"') if kind == "M"]
    element, draw_element = own_column(chance, "", depth + 1) if kind == "L" else (None, None)
    settings |= {"fields": tuple(field for field, _ in fields), "element": element}

    def draw():
        if chance.random() < 0.2:
            return {"NULL": True} if settings["null_is_value"] else None
        if kind == "M":
            return {"M": {one.attribute: v for one, inner in fields if (v := inner())}}
        if kind == "L":
            return {"L": [draw_element() for _ in range(chance.randrange(3))]}
        if kind == "JSON":
            return chance.choice([{"L": [{"N": "1.5"}, {"S": "é"}]}, {"M": {}}])
        if kind in ("SS", "NS", "BS"):
            return {kind: chance.sample(contents, chance.randint(1, 3))}
        return {kind: chance.choice(contents)}

    return Column(name and f"_{name}", name, kind, **settings), draw


def typed(column, cell):
    """With numbers in the place of their text."""
    if cell is None or column.stored_as == "text":
        return cell
    if column.kind == "M":
        return tuple(map(typed, column.fields, cell.values()))
    if isinstance(cell, list):
        return [typed(column.element or column, inner) for inner in cell]
    if column.kind not in ("N", "NS"):
        return cell
    return float(cell) if column.stored_as else int(cell) if column.scale is None else Decimal(cell)


def own_batch(layout, items):
    arrays, overflows = [], [{} for _ in items]
    for column in layout.columns:
        cells = []
        for item, overflow in zip(items, overflows, strict=True):
            cell, exact = column.cell(item.get(column.attribute))
            cells.append(cell)
            overflow |= {} if exact else {column.attribute: item[column.attribute]}
        arrays.append(pa.array([typed(column, cell) for cell in cells], arrow_type(column)))
    if any(overflows):
        arrays.append(pa.array([json.dumps(one) if one else None for one in overflows]))
    return pa.record_batch(arrays, schema=layout.schema(overflow=any(overflows)))


@pytest.mark.parametrize("seed", range(4))
def test_own_columns_give_their_items_on_both_paths_and_all_of_them_encoded(seed):
    chance = random.Random(seed)
    for _ in range(50):
        columns = [own_column(chance, name) for name in ("a", "g", "ttl")]
        mixed = Column("mixed", "mixed", chance.choice("SN"), stored_as="text")
        columns.append((mixed, lambda: chance.choice([None, {"N": "5"}, {"S": "n/a"}])))
        columns.insert(chance.randrange(4), (Column("id", "id", "N"), lambda: {"N": "1"}))
        constants = chance.choice([{}, {"year": {"N": "2024"}}])
        layout = Layout(version=2, columns=[column for column, _ in columns], constants=constants)
        items = [
            constants | {column.attribute: value for column, draw in columns if (value := draw())}
            for _ in range(20)
        ]
        fast, slow = both_paths(own_batch(layout, items).slice(2))
        assert list(map(normalised_item, fast.cells())) == list(map(normalised_item, items[2:]))
        assert all(isinstance(one, bytes) for one in fast.records.records)
        plan = some_plan(chance)
        assert outcome(fast, plan) == outcome(slow, plan)


OBJECTS = [
    [*TEXTS, "%b"],
    FLOATS,
    [0.1, 7.0, -0.0, 0.00001],
    [0.5, 7.0, 100.0],
    [0, -7, 10**20],
    [1, 2],
    [True, False],
    list(map(Decimal, ["1.50", "-0", "7"])),
    list(map(Decimal, ["1E+2", "0E-9", "1" * 38])),
    [None, math.nan, pd.NA, pd.NaT],
    [{"a"}, b"a", (1,), {}, [], np.float32(0.1), np.array([0.1], "f4"), np.array(1)],
]
BAD_OBJECTS = [math.inf, 10**200, Decimal("NaN"), "\ud800", set(), {1: 2}, object()]


def object_column(chance, depth=0):
    """What draws a cell."""
    form = chance.choice(["leaf"] * 2 + ["list", "array", "dict", "mixed"] * (depth < 3))
    if form == "leaf":
        cells = chance.choice(OBJECTS)
        return lambda: chance.choice(cells)
    inner, other = (object_column(chance, depth + 1) for _ in range(2))
    least = chance.randrange(2)

    def draw():
        cells = [inner() for _ in range(chance.randint(least, 2))]
        if form == "dict":
            return dict(zip(['%s"', ""], cells, strict=False)) | {"z": other()}
        if form == "mixed":
            return chance.choice([inner, other])()
        return cells if form == "list" else np.fromiter(cells, object)

    return draw


@pytest.mark.parametrize("seed", range(4))
def test_a_pandas_frame_gives_the_same_writes_and_rejects_on_both_paths(seed):
    chance = random.Random(seed)
    for _ in range(60):
        columns = {}
        for name in chance.sample(["a", "g", "ttl", '%"'], chance.randint(1, 3)):
            draw = object_column(chance)
            columns[name] = pd.Series([draw() for _ in range(24)], dtype=object)
        frame = pd.DataFrame(columns).assign(id=range(24))
        frame = chance.choice([frame, frame.infer_objects()])
        if is_bad := chance.random() < 0.1:
            frame["bad"] = pd.Series([[chance.choice(BAD_OBJECTS)]] * 24, dtype=object)
        rows = PandasRows(frame, chance.choice([None, None, None, "7"]), frozenset())
        fast = rows.fast_path(2, 24)
        assert (fast is None) == is_bad
        if fast:
            slow, plan = Items.of(rows.general_path(2, 24), columns=rows.columns), some_plan(chance)
            assert outcome(rows.batch(fast), plan) == outcome(slow, plan)


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("column", "cells", "reason"),
    [
        (Column("v", "v", "SS"), pa.array([["a"], []]), "must not be empty"),
        (Column("v", "v", "SS"), pa.array([["a", "b"], ["a", "a"]]), "a member twice"),
        (Column("v", "v", "SS"), pa.array([["a"], ["a", None]]), "'v': "),
        (Column("v", "v", "NS"), pa.array([[0.0, 1.0], [0.0, -0.0]]), "a member twice"),
        (Column("v", "v", "BS"), pa.array([[b"a"], [b"a", b"a"]]), "a member twice"),
        (Column("v", "v", "N"), pa.array([1.0, math.nan]), "not a number"),
        (Column("v", "v", "N"), pa.array([1.0, 1e200]), "outside DynamoDB's range"),
        (Column("v", "v", "N"), pa.array([Decimal(1), Decimal("1" * 39)]), "39 digits"),
        (Column("v", "v", "S"), pa.array([b"a", b"\xff"]).view(pa.string()), "not UTF-8"),
        (Column("v", "v", "S"), pa.array(["a", "x" * 409_600]), "400 KB"),
        (Column("v", "", "S"), pa.array([None, "a"]), "an attribute name must have"),
        (Column("v", "v", "JSON"), pa.array([str(nested(31)), str(nested(32))]), "32 levels"),
        (Column("v", "v", "JSON"), pa.array(["[]", "["]), "not JSON"),
        (None, pa.array([None, nested(32)]), "32 levels"),
        (None, pa.array([["a"], ["x" * 409_600]]), "400 KB"),
    ],
)
def test_what_dynamodb_would_refuse_rejects_only_its_row(column, cells, reason):
    part = pa.record_batch({"id": ["a", "b"], "v": cells, OVERFLOW: pa.nulls(2, pa.string())})
    if column:
        layout = Layout(version=2, columns=[Column("id", "id", "S"), column])
        part = part.replace_schema_metadata(layout.schema().metadata)
    writes = Encoder(Plan()).encode(both_paths(part)[0])
    assert list(writes.owners) == [0]
    assert reason in writes.rejected[1]
