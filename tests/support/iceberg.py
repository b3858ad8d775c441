"""Iceberg catalogs for tests, and a reader that does not use PyIceberg."""

import json
from decimal import Decimal
from pathlib import Path

from boto3.dynamodb.types import TypeSerializer
from pyiceberg.catalog import load_catalog
from pyiceberg.table.snapshots import Operation, Summary

import dynaferry
from dynaferry import Format, Job, Shape, Write
from support.command import json_lines, read_items
from support.db import bag, fresh_name


class Lake:
    """One table's name in a catalog of this kind: "sql", "glue" or "rest".

    A SQL catalog is in the working folder. The others are ministack's, and need `db`.
    """

    def __init__(self, kind, monkeypatch, db=None):
        self.kind, self.db = kind, db
        self.identifier = f"{fresh_name().lower().replace('-', '_')}.shop"
        self.url = f"iceberg://{kind}/{self.identifier}"
        self.location = None
        if kind == "sql":
            self.settings = {
                "uri": f"sqlite:///{Path.cwd()}/catalog.db",
                "warehouse": f"file://{Path.cwd()}/lake",
            }
        elif kind == "glue":
            self.location = f"s3://{db.bucket()}/shop/"
            self.settings = {"type": "glue", "glue.endpoint": db.url}
        else:
            bucket = db.client("s3tables").create_table_bucket(name=fresh_name().lower())
            self.settings = {
                "uri": f"{db.url}/iceberg",
                "warehouse": bucket["arn"],
                "rest.sigv4-enabled": "true",
                "rest.signing-name": "s3tables",
            }
        for name, value in () if kind == "glue" else self.settings.items():
            variable = name.upper().replace(".", "__").replace("-", "_")
            monkeypatch.setenv(f"PYICEBERG_CATALOG__{kind.upper()}__{variable}", value)

    def __str__(self):
        return self.url

    @property
    def catalog(self):
        """The catalog as another engine reaches it, which is never through the proxy."""
        s3 = {"s3.endpoint": self.db.url, "s3.region": "us-east-1"} if self.db else {}
        return load_catalog(self.kind, **self.settings, **s3)

    def table(self):
        return self.catalog.load_table(self.identifier)

    def record(self):
        return json.loads(self.table().properties["dynaferry.record"])

    def position(self):
        return json.loads(self.table().properties["dynaferry.position"])

    def items(self):
        """Return the items that dynaferry reads back."""
        dynaferry.copy(self.url, "back.jsonl", format=Format(overwrite=True))
        return bag(read_items("back.jsonl"))

    def select(self, query="SELECT * FROM {}"):
        """Return the rows that ClickHouse finds in the current snapshot, with numbers as text."""
        import chdb

        table = self.table()
        root = table.location()
        metadata = table.metadata_location.removeprefix(f"{root}/")
        if root.startswith("s3://"):
            place = f"icebergS3('{self.db.url}/{root.removeprefix('s3://')}/', 'demo', 'demo'"
        else:
            place = f"icebergLocal('{root.removeprefix('file://')}/'"
        source = f"{place}, SETTINGS iceberg_metadata_file_path = '{metadata}')"
        found = chdb.query(query.replace("{}", source), "JSONEachRow").bytes()
        return [json.loads(line, parse_float=str, parse_int=str) for line in found.splitlines()]

    def rebuilt(self):
        """Return the items that ClickHouse's rows stand for, with none of dynaferry's code."""
        items, schema, meanings = [], self.table().schema().as_struct(), self.record()["meanings"]
        for row in self.select():
            exact = json.loads(row.pop("dynaferry_overflow") or "{}")
            # This entry is no attribute. It says which columns the table had then.
            exact.pop("", None)
            items.append(_value_of(row, "M", schema, meanings)["M"] | exact)
        return bag(items)

    def write(self, records, gone=(), **job):
        """Copy these records over the rows, and delete the ids that are `gone`."""
        name = json_lines(
            f"{fresh_name()}.jsonl", [*records, *({"id": i, "gone": 1} for i in gone)]
        )
        return dynaferry.copy(
            name,
            self.url,
            write=Write(create=True, key="id", location=self.location),
            shape=Shape(delete_where="gone = 1" if gone else None),
            job=Job(max_deletes="100%" if gone else None, **job),
        )

    def files(self, snapshot=None):
        """Return the live data files and delete files of a snapshot, or of the current one."""
        table = self.table()
        manifests = (snapshot or table.current_snapshot()).manifests(table.io)
        return [e.data_file for one in manifests for e in one.fetch_manifest_entry(table.io)]

    def named(self):
        """Return the path of each file that the table's metadata leads to."""
        table = self.table()
        paths = {table.metadata_location, *(e.metadata_file for e in table.metadata.metadata_log)}
        for snapshot in table.snapshots():
            paths.add(snapshot.manifest_list)
            paths.update(one.manifest_path for one in snapshot.manifests(table.io))
            paths.update(file.file_path for file in self.files(snapshot))
        return paths

    def on_disk(self):
        root = Path(self.table().location().removeprefix("file://"))
        return {f"file://{path}" for path in root.rglob("*") if path.is_file()}

    def compact(self):
        """Rewrite all rows in another order, as another engine's compaction may."""
        table = self.table()
        with table.transaction() as transaction:
            transaction.overwrite(table.scan().to_arrow().sort_by([("id", "descending")]))
            # PyIceberg has no compaction of its own.
            transaction._updates = tuple(map(_as_replace, transaction._updates))

    def roll_back(self, snapshots=1):
        table = self.table()
        earlier = table.metadata.snapshot_log[-1 - snapshots].snapshot_id
        table.manage_snapshots().rollback_to_snapshot(earlier).commit()


def _as_replace(update):
    if update.action != "add-snapshot":
        return update
    summary = Summary(Operation.REPLACE, **update.snapshot.summary.additional_properties)
    snapshot = update.snapshot.model_copy(update={"summary": summary})
    return update.model_copy(update={"snapshot": snapshot})


def _value_of(cell, kind, held, meanings):
    """ClickHouse shows a null list as an empty one, and a null struct as one of nulls."""

    def inner(cell, field):
        attribute, kind = meanings[str(field.field_id)]
        return attribute, _value_of(cell, kind, field.field_type, meanings)

    if cell is None:
        return None
    if kind == "M":
        pairs = (inner(cell[f.name], f) for f in held.fields if str(f.field_id) in meanings)
        return {"M": fields} if (fields := {name: one for name, one in pairs if one}) else None
    if kind == "L":
        return {"L": [inner(one, held.element_field)[1] for one in cell]} if cell else None
    if kind == "JSON":
        return TypeSerializer().serialize(json.loads(cell, parse_float=Decimal))
    return {kind: cell}
