"""Iceberg catalogs for tests, and a reader that does not use PyIceberg."""

import json
from pathlib import Path

from pyiceberg.catalog import load_catalog

import dynaferry
from dynaferry import Format
from support.command import read_items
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
