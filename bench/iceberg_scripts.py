"""Scripts on PyIceberg and chdb. Run as `python FILE NAME ARGUMENTS`."""

import json
import os
import sys
import time
from itertools import islice
from pathlib import Path

TABLE = "lake.orders"


def _catalog():
    from pyiceberg.catalog import load_catalog

    return load_catalog("local")


def _schema():
    import pyarrow as pa

    text, number = pa.string(), pa.float64()
    texts = "pk", "sk", "status", "created", "email", "currency", "payment", "note"
    ship = pa.struct({"street": text, "city": text, "zip": text})
    line = pa.struct({"sku": text, "qty": number, "price": number})
    nested = {"tags": pa.list_(text), "ship": ship, "lines": pa.list_(line)}
    return pa.schema(dict.fromkeys(texts, text) | {"total": number, "gift": pa.bool_()} | nested)


def copy():
    """The script is told the columns, and numbers are floats. Small batches are the fastest."""
    import pyarrow as pa
    from pydynox import DynamoDBClient

    items = iter(DynamoDBClient(endpoint_url=os.environ["AWS_ENDPOINT_URL"]).sync_scan("orders"))
    schema, catalog, batches = _schema(), _catalog(), []
    row = pa.struct(schema)
    while some := list(islice(items, 1000)):
        batches.append(pa.RecordBatch.from_struct_array(pa.array(some, row)))
    catalog.create_namespace("lake")
    catalog.create_table(TABLE, schema).append(pa.Table.from_batches(batches))


def change(result, *paths):
    """Apply each file of changes, and write down the CPU of all but reading it.

    The sort key is unique here. Matching on it alone is much faster than on both keys.
    """
    import pyarrow as pa
    from pyiceberg.expressions import In

    table, seconds = _catalog().load_table(TABLE), []
    for path in paths:
        items = [json.loads(line) for line in Path(path).read_bytes().splitlines()]
        began = time.process_time()
        rows = pa.Table.from_pylist([one for one in items if "gone" not in one], _schema())
        with table.transaction() as transaction:
            transaction.upsert(rows, join_cols=["sk"])
            transaction.delete(In("sk", [one["sk"] for one in items if "gone" in one]))
        seconds.append(time.process_time() - began)
    Path(result).write_text(json.dumps(seconds))


def register(name, metadata):
    _catalog().register_table(name, metadata)


def read(result, metadata):
    """Read every column with chdb, and write down the rows and the least CPU of five queries."""
    from chdb.session import Session

    path, seconds = Path(metadata), []
    settings = f"SETTINGS iceberg_metadata_file_path = 'metadata/{path.name}'"
    source = f"icebergLocal('{path.parent.parent}/', {settings})"
    with Session() as session:
        for _ in range(5):
            began = time.process_time()
            rows = session.query(f"SELECT count() FROM {source} WHERE NOT ignore(*)", "CSV")
            seconds.append(time.process_time() - began)
    Path(result).write_text(json.dumps([int(rows.bytes()), min(seconds)]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
