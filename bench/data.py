"""The benchmarks' data."""

import base64
import csv
import gzip
import hashlib
import json
import os
import random
import subprocess
from functools import cache

import msgspec

from support.command import PROGRAM

DIFFERENT_ORDERS = 3003

RENAMES = [
    "--rename=column_a=myHashKey",
    "--rename=column_b=myRangeKey",
    "--rename=column_c=myAttributes.attributeA",
    "--rename=column_d=myAttributes.attributeB",
]

# Twelve attributes. Both holes take the item's number.
ITEM = (
    b'{"id":{"S":"user-%09d"},"n":{"N":"%d"},"name":{"S":"Ada Example"},'
    b'"email":{"S":"ada@example.com"},'
    b'"city":{"S":"Lyon"},"score":{"N":"1234.56"},"active":{"BOOL":true},'
    b'"created":{"S":"2026-01-02T03:04:05Z"},'
    b'"tags":{"SS":["new","paid"]},"token":{"B":"AAECAwQFBgc="},'
    b'"visits":{"L":[{"N":"1"},{"N":"2"}]},'
    b'"address":{"M":{"street":{"S":"1 Main Street"},"zip":{"S":"00501"}}}}'
)
ION_ITEM = (
    b'$ion_1_0 {Item:{id:"user-%09d",n:%d.,name:"Ada Example",'
    b'email:"ada@example.com",city:"Lyon",score:1234.56,'
    b'active:true,created:"2026-01-02T03:04:05Z",tags:$dynamodb_SS::["new","paid"],'
    b"token:{{AAECAwQFBgc=}},"
    b'visits:[1.,2.],address:{street:"1 Main Street",zip:"00501"}}}\n'
)


def rows_csv(folder, count, rows_per_key=1):
    path = folder / f"rows-{count}-{rows_per_key}.csv"
    if not path.exists():
        with path.open("w") as file:
            file.write("column_a,column_b,column_c,column_d\n")
            for n in range(count):
                key = n // rows_per_key * 2654435761 % 2**32
                file.write(f"key-{key:010},{n:09},first value {n % 977},second value {n}\n")
    return path


def export(folder, count, ion=False, files=16, line_of=None):
    root = folder / f"export-{count}-{ion}" / "AWSDynamoDB" / "01700000000000-00000000"
    if root.exists():
        return root
    (root / "data").mkdir(parents=True)
    line, entries = ION_ITEM if ion else b'{"Item":' + ITEM + b"}\n", []
    line_of = line_of or (lambda n: line % (n, n))
    for number in range(files):
        path, numbers = (
            root / "data" / f"{number}.{'ion' if ion else 'json'}.gz",
            range(number, count, files),
        )
        with gzip.open(path, "wb", compresslevel=1) as file:
            for start in range(0, len(numbers), 1000):
                file.write(b"".join(map(line_of, numbers[start : start + 1000])))
        checksum = base64.b64encode(hashlib.md5(path.read_bytes()).digest()).decode()
        entries.append(
            {"itemCount": len(numbers), "md5Checksum": checksum, "dataFileS3Key": str(path)}
        )
    (root / "manifest-files.json").write_text("\n".join(map(json.dumps, entries)))
    summary = {"itemCount": count, "outputFormat": "ION" if ion else "DYNAMODB_JSON"}
    (root / "manifest-summary.json").write_text(json.dumps(summary))
    return root


_CITIES = ["Zürich", "São Paulo", "Kraków", "Lyon", "Malmö", "Québec", "Austin"]
_STATUSES = ["PAID", "OPEN", "SHIPPED", "REFUNDED"]


def order(n):
    """About 580 bytes as DynamoDB JSON, with nesting, accents, quotes and an optional attribute."""
    mixed = n * 2654435761 % 2**32
    lines = [
        {
            "M": {
                "sku": {"S": f"SKU-{(mixed >> line) % 9973:05}"},
                "qty": {"N": str(1 + (mixed >> 4 + line) % 5)},
                "price": {"N": f"{(mixed >> line) % 200}.{1 + mixed % 9}"},
            }
        }
        for line in range(1 + n % 3)
    ]
    ship = {
        "street": {"S": f'{mixed % 900} Rue de l"Église'},
        "city": {"S": _CITIES[mixed % 7]},
        "zip": {"S": f"{mixed % 99991:05}"},
    }
    item = {
        "pk": {"S": f"CUSTOMER#{mixed % 1_000_003:07}"},
        "sk": {"S": f"ORDER#{n:09}"},
        "status": {"S": _STATUSES[mixed % 4]},
        "created": {"S": f"2026-{1 + n % 12:02}-{1 + n % 28:02}T{n % 24:02}:{n % 60:02}:07Z"},
        "total": {"N": f"{mixed % 5000}.{mixed % 10}{1 + n % 9}"},
        "gift": {"BOOL": n % 11 == 0},
        "email": {"S": f"customer{mixed % 1_000_003}@example.com"},
        "currency": {"S": "EUR"},
        "payment": {"S": f"pay_{mixed:08x}{n * 40503 % 2**32:08x}"},
        "tags": {"SS": ["web", f"campaign-{mixed % 40}"]},
        "ship": {"M": ship},
        "lines": {"L": lines},
    }
    return item | ({"note": {"S": f'Leave at the "back" door, n° {n % 97}'}} if n % 3 == 0 else {})


def messy(n):
    """An item of a single-table design, in which attributes change their types."""
    item = order(n)
    if n % 4 == 1:
        scores = {f"game-{n % 5003}-{k}": {"N": str(k)} for k in range(4)}
        kept = {name: item[name] for name in ("pk", "sk", "email", "created")}
        return kept | {"status": {"N": str(n % 3)}, "scores": {"M": scores}}
    if n % 4 == 2:
        return item | {"total": {"S": "n/a"}, "ship": {"S": "collect"}, "note": {"NULL": True}}
    return item


def encoded(item):
    return json.dumps(item, ensure_ascii=False, separators=(",", ":")).encode()


def one_data_file(folder, count):
    """An export of orders that has a single data file. Return that file."""
    root = export(folder / "one-file", count, files=1, line_of=_line_of(order))
    return root / "data" / "0.json.gz"


def _line_of(make):
    return lambda n: b'{"Item":%b}\n' % encoded(make(n))


def export_of(make, folder, count):
    """An export of `order` or `messy` items."""
    return export(folder / make.__name__, count, line_of=_line_of(make))


def served_order(n):
    """As the server has it, which makes only so many different orders."""
    return _different_order(n % DIFFERENT_ORDERS) | {"sk": {"S": f"ORDER#{n:09}"}}


_different_order = cache(order)


def scattered_changes(count, round):
    """Return 1,000 served orders with new values, each with whether it is deleted instead."""
    numbers = random.Random(f"{count} {round}").sample(range(count), 1000)
    changed = []
    for at, n in enumerate(numbers):
        keys = {name: served_order(n)[name] for name in ("pk", "sk")}
        changed.append((order(count + 1000 * round + at) | keys, at % 10 == 0))
    return changed


def orders_csv(folder, count):
    """Eight columns, with quotes, accents and empty cells."""
    path = folder / f"orders-{count}.csv"
    if not path.exists():
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["pk", "sk", "status", "created", "total", "email", "street", "note"])
            for item in map(order, range(count)):
                values = [item[name] for name in ("pk", "sk", "status", "created", "total")]
                values += [item["email"], item["ship"]["M"]["street"], item.get("note", {"S": ""})]
                writer.writerow(text for value in values for text in value.values())
    return path


def orders_file(folder, count, ending):
    """The orders as dynaferry writes them. With `plain.` in the ending, as plain JSON."""
    lines, path = folder / f"orders-{count}.jsonl", folder / f"orders-{count}.{ending}"
    if not lines.exists():
        with lines.open("wb") as file:
            items = map(served_order, range(count))
            file.writelines(msgspec.json.encode({"Item": item}) + b"\n" for item in items)
    if not path.exists():
        plain = ["--plain"] * ending.startswith("plain.")
        env = os.environ | {"DYNAFERRY_STATE_DIR": str(folder / "state")}
        subprocess.run([PROGRAM, "copy", lines, path, "--quiet", *plain], check=True, env=env)
    return path
