"""Drawing items and tables."""

import base64

from simulation.dynamodb.tables import Table

_TEXTS = ["", "plain", "00501", "1.10", "é日本😀", 'a,"b"', "two\nlines", "\\u0041", "}},{", " x "]
_NUMBERS = ["0", "-7", "0.1", "1.50", "1E+20", "9007199254740993", "9" * 38, "1E-130", "-2.5e-3"]
_BINARIES = [base64.b64encode(raw).decode() for raw in (b"", b"\x00\xff", b"text", b"\xfb\xff\xfe")]
_SCALARS = {"S": _TEXTS, "N": _NUMBERS, "B": _BINARIES, "BOOL": [True, False], "NULL": [True]}
ALL_TYPES = (*_SCALARS, "SS", "NS", "BS", "L", "M")
ATTRIBUTES = ("name", "size", "extra", "a b")


def draw_value(chance, types=ALL_TYPES, depth=0):
    kind = chance.choice(types)
    if kind in _SCALARS:
        return {kind: chance.choice(_SCALARS[kind])}
    if kind not in ("L", "M"):
        return {kind: chance.sample(_SCALARS[kind[0]], chance.randint(1, 3))}
    count = chance.randint(0, 2) if depth < 3 else 0
    values = [draw_value(chance, types, depth + 1) for _ in range(count)]
    return {kind: values if kind == "L" else dict(zip(("x.y", "S"), values, strict=False))}


def draw_attributes(chance, types=ALL_TYPES):
    names = chance.sample(ATTRIBUTES, chance.randint(1, 3))
    return {name: draw_value(chance, types) for name in names}


class Keys:
    """A drawn key schema, and a key in it for each number."""

    def __init__(self, chance, types=None):
        self.types = types or chance.choice([{"id": "S"}, {"id": "N"}, {"id": "S", "part": "N"}])

    def item(self, number):
        if "part" in self.types:
            return {"id": {"S": f"k{number // 3}"}, "part": {"N": str(number % 3)}}
        return {"id": {"S": f"k{number}"} if self.types["id"] == "S" else {"N": str(number)}}

    def of(self, item):
        """The key of an item in its stored form, as a table's `items` has it."""
        return tuple((kind, item[name][kind]) for name, kind in self.types.items())


def create_table(world, name, keys, *, provisioned=False, stream_view=None, by_status=False):
    roles = zip(keys.types, ("HASH", "RANGE"), strict=False)
    request = {
        "TableName": name,
        "KeySchema": [{"AttributeName": key, "KeyType": role} for key, role in roles],
        "AttributeDefinitions": [
            {"AttributeName": key, "AttributeType": kind} for key, kind in keys.types.items()
        ],
        "BillingMode": "PROVISIONED" if provisioned else "PAY_PER_REQUEST",
    }
    if provisioned:
        units = {"ProvisionedThroughput": {"ReadCapacityUnits": 40, "WriteCapacityUnits": 50}}
        index = {
            "IndexName": "by-owner",
            "KeySchema": [{"AttributeName": "owner", "KeyType": "HASH"}],
            "Projection": {"ProjectionType": "KEYS_ONLY"},
        }
        request |= units | {"GlobalSecondaryIndexes": [index | units]}
        request["AttributeDefinitions"].append({"AttributeName": "owner", "AttributeType": "S"})
    if by_status:
        names = {"status": ("HASH", "S"), "price": ("RANGE", "N")}
        schema = [{"AttributeName": name, "KeyType": role} for name, (role, _) in names.items()]
        index = {"IndexName": "by-status", "Projection": {"ProjectionType": "KEYS_ONLY"}}
        request["GlobalSecondaryIndexes"] = [index | {"KeySchema": schema}]
        for key, (_, kind) in names.items():
            request["AttributeDefinitions"].append({"AttributeName": key, "AttributeType": kind})
    if stream_view:
        request["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": stream_view}
    table = world.service.tables[name] = Table(request, world.clock, world.timing)
    table.status = "ACTIVE"
    return table


def put(table, item):
    item = table.checked_item(item)
    table.store(table.key_of(item), item)


def fill(world, table, keys, numbers):
    for number in numbers:
        put(table, keys.item(number) | draw_attributes(world.chance))


def draw_size(chance):
    return chance.choice([1, 8, 30, 60, 100])
