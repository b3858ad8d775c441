"""The stored Iceberg table. It names its files by their URLs, so each test puts them there."""

from pathlib import Path

import dynaferry
from support.db import item, numbered
from support.exports import change, write_export
from support.generators import ALL_TYPES

BUCKET = "stored-iceberg"
CHANGED = item("k1", n="text", box={"M": {"later": {"N": "1"}}})
ITEMS = [ALL_TYPES, CHANGED, *numbered(12)[2:]]


def write_table(url):
    """Make the table from a full export and an incremental one."""
    write_export("first", [ALL_TYPES, *numbered(12)], 100)
    write_export("first", [change(item("k0")), change(item("k1"), CHANGED)], 200, since=100)
    write = dynaferry.Write(create=True, key="id", location=f"s3://{BUCKET}/shop")
    dynaferry.copy("first/", url, write=write, format=dynaferry.Format(partition_by=["yes"]))


def restore(lake, folder):
    s3 = lake.db.client("s3")
    s3.create_bucket(Bucket=BUCKET)
    for path in Path(folder).glob("*/*"):
        key = f"shop/{path.relative_to(folder)}"
        s3.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
    (metadata,) = Path(folder).glob("metadata/*.json")
    lake.catalog.create_namespace(lake.identifier.partition(".")[0])
    lake.catalog.register_table(lake.identifier, f"s3://{BUCKET}/shop/metadata/{metadata.name}")
