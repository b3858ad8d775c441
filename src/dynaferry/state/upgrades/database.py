"""Rewriting a job's database of version 1 or 2 in today's form."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

VERSION = 3
# This document marks a checkpoint of version 1, until `complete_checkpoint` has been called.
UNCOUNTED = "checkpoint of version 1"
# Versions 1 and 2 kept these facts only in the status file.
_JOB_FACTS = (
    *("title", "ends", "source_path", "destination", "repeats_updates", "parent"),
    *("pattern", "target", "position", "position_end"),
)
_MIGRATION_FACTS = ("keeps_keys", "takes_every_key")


def upgrades(status: Mapping[str, Any]) -> list[Callable[[sqlite3.Connection], None]]:
    """Return the steps that upgrade a job's database, given the content of its status file."""
    return [_to_version_2, partial(_to_version_3, status=status)]


def upgraded_record(
    database: sqlite3.Connection, version: int, status: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Read the record from a database of version 1 or 2, and leave the database as it is."""
    if version == 1:
        record = _record_from(_facts(database))
    else:
        record = _document(database, "record")
        if record is None:
            return None
    record |= {name: status[name] for name in _JOB_FACTS if name in status}
    record["migration"] |= {name: status[name] for name in _MIGRATION_FACTS if name in status}
    return record


def stored_position(database: sqlite3.Connection, part: str) -> Any:
    """Read a part's position from a database of any version, and leave the database as it is."""
    query = "SELECT json FROM parts WHERE name = ?"
    if database.execute("PRAGMA user_version").fetchone()[0] == 1:
        query = "SELECT value FROM facts WHERE name = 'part ' || ?"
    row = database.execute(query, (part,)).fetchone()
    return json.loads(row[0])[0] if row else None


def _to_version_2(database: sqlite3.Connection) -> None:
    """Move the rows of version 1's one table, `facts`, to the tables of documents and parts."""
    database.execute(
        "INSERT INTO parts SELECT substr(name, 6), value FROM facts WHERE name GLOB 'part *'"
    )
    facts = _facts(database)
    checkpoint = facts["ledger"] | {"shaped": None} if "ledger" in facts else None
    documents = {
        "record": _record_from(facts),
        "checkpoint": checkpoint,
        "stages": facts.get("stages"),
    }
    for name, content in documents.items():
        if content:
            _store(database, name, content)
    database.execute("UPDATE updates SET outcome = 'condition failed' WHERE outcome = 'held'")
    database.execute("DROP TABLE facts")


def _to_version_3(database: sqlite3.Connection, status: Mapping[str, Any]) -> None:
    """Complete the record from the status file, and convert what is left of version 1."""
    record = upgraded_record(database, 2, status)
    if record is None:
        return
    migration = record["migration"]
    if migration.get("backfilled") and migration.get("backfilled_at") is None:
        # Version 1 did not record when the backfill ended, but it was before the job stopped.
        migration["backfilled_at"] = status.get("updated", time.time())
    if migration.get("wrote_back_at"):
        # Version 2 kept no log of its writes to the old table. Every later write is logged.
        migration["wrote_back_until"] = time.time()
    _store(database, "record", record)
    checkpoint = _document(database, "checkpoint")
    if checkpoint is None:
        return
    counts = checkpoint["counts"]
    if checkpoint.get("shaped", 0) is None:
        _store(
            database, "checkpoint", checkpoint | {"shaped": counts["written"] + counts["deleted"]}
        )
        _store(database, UNCOUNTED, True)
    if (length := checkpoint.get("rejects_length")) and not _document(database, "rejects file"):
        _adopt_rejects(database, record["rejects_file"], counts["rejected"], length)


def _adopt_rejects(database: sqlite3.Connection, path: str, count: int, length: int) -> None:
    """Copy the rejects into the database. Version 1 kept them only in their file."""
    document: dict[str, Any] = {"path": path}
    try:
        with Path(path).open("rb") as file:
            for line in islice(file, count):
                if not {"file", "line", "reason"} <= set(json.loads(line)):
                    raise ValueError("the line is not a reject")
                database.execute(
                    "INSERT INTO rejects VALUES (NULL, NULL, ?, ?)", (b"null", line.rstrip())
                )
            if file.tell() != length:
                raise ValueError("the file has been edited")
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        document["content"] = {"digest": digest, "last_row": count}
    except (OSError, ValueError, TypeError):
        # No file has this digest, so the job leaves the file to the user and begins another.
        database.execute("DELETE FROM rejects")
        document |= {"content": {"digest": "unknown", "last_row": 0}, "earlier_paths": [path]}
    _store(database, "rejects file", document)


def _document(database: sqlite3.Connection, name: str) -> Any:
    row = database.execute("SELECT json FROM documents WHERE name = ?", (name,)).fetchone()
    return json.loads(row[0]) if row else None


def _store(database: sqlite3.Connection, name: str, content: Any) -> None:
    database.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (name, json.dumps(content)))


def _facts(database: sqlite3.Connection) -> dict[str, Any]:
    rows = database.execute("SELECT name, value FROM facts WHERE name NOT GLOB 'part *'")
    return {name: json.loads(value) for name, value in rows}


def _record_from(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "started": bool(facts.get("started")),
        "fingerprint": facts.get("fingerprint"),
        "created_target": bool(facts.get("created")),
        "rejects_file": facts.get("rejects_file"),
        "earlier_rejects_file": facts.get("earlier_rejects_file"),
        "mark": facts.get("mark"),
        "output": {"backup_id": facts.get("backup"), "file_begun": bool(facts.get("file_begun"))},
        "server": {
            "requests": facts.get("server requests"),
            "arns": facts.get("server jobs", []),
            "detached": bool(facts.get("detached")),
        },
        "migration": {
            "lineage": facts.get("lineage"),
            "via_export": facts.get("via export"),
            "scan_begun": bool(facts.get("scan begun")),
            "backfilled": bool(facts.get("backfilled")),
            "cut_over": bool(facts.get("cut over")),
        },
    }
