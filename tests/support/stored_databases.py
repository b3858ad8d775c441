"""A SQLite database that jobs have written, which every later release must read and continue."""

import dynaferry
from dynaferry import Job, Write
from dynaferry.connectors.sql_tables.sqlite import SqliteTables
from support.db import item
from support.generators import ALL_TYPES

URL = "sqlite:///stored.db"
ITEMS = [ALL_TYPES, item("other", n="text", N=1, none=2)]
_CSV = "id,n\n,no key\n" + "".join(f"k{n},{n}\n" for n in range(1100))


def fix_location(monkeypatch):
    """A job's id holds the real path of its database, which differs from run to run."""
    connect = SqliteTables.__init__

    def connect_as_stored(self, *arguments):
        connect(self, *arguments)
        self.location = "stored.db"

    monkeypatch.setattr(SqliteTables, "__init__", connect_as_stored)


def load_rows(db, **job):
    """This job is stopped after its first 1,000 records."""
    db.client("s3").create_bucket(Bucket="stored-database")
    db.client("s3").put_object(Bucket="stored-database", Key="rows.csv", Body=_CSV)
    write = Write(create=True, key="id", to_table="stopped")
    return dynaferry.copy("s3://stored-database/rows.csv", URL, write=write, job=Job(**job))
