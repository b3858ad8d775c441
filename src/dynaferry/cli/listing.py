"""Prints the tables or backups that `ls` found."""

import posixpath
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from shutil import get_terminal_size
from typing import Any

from dynaferry.base.wording import size
from dynaferry.cli.console import Console, escape_controls
from dynaferry.model.results import ListedBackup, ListedTable


def tables_json(tables: Sequence[ListedTable]) -> dict[str, Any]:
    return {"tables": list(map(asdict, tables))}


def backups_json(backups: Sequence[ListedBackup]) -> dict[str, Any]:
    return {"backups": [asdict(backup) | {"whole": backup.whole} for backup in backups]}


def show_tables(tables: Sequence[ListedTable], console: Console) -> None:
    if not tables:
        console.note("No table matches. Check --region and --profile.")
        return
    _show_columns(["TABLE", "KEY", "ITEMS", "SIZE", "BILLING"], map(_row, tables), (2, 3), console)
    for error in list(filter(None, (table.error for table in tables)))[:1]:
        console.say(error)


def show_backups(backups: Sequence[ListedBackup], console: Console) -> None:
    if not backups:
        console.note("There is no backup or export under it.")
        return
    parents = {posixpath.dirname(backup.folder.rstrip("/")) + "/" for backup in backups}
    common = posixpath.commonprefix(list(parents)).rpartition("/")[0] + "/"
    names = Counter(table for table, _ in {(one.table, one.table_arn) for one in backups})
    shared = {name for name, count in names.items() if count > 1}
    rows = [
        [
            (backup.table_arn if backup.table in shared else backup.table) or "-",
            _times_of(backup),
            "-" if backup.items is None else f"{backup.items:,}",
            "changes" if backup.kind == "incremental export" and backup.whole else backup.state,
            backup.folder.removeprefix(common).rstrip("/"),
        ]
        for backup in backups
    ]
    console.note(f"In {common}")
    _show_columns(["TABLE", "TIME", "ITEMS", "STATE", "FOLDER"], rows, (2,), console)
    reasons = {(b.state, b.reason): None for b in backups if b.reason and b.state != "unfinished"}
    for state, reason in reasons:
        console.note(f"{state}: {reason}")


def _times_of(backup: ListedBackup) -> str:
    if backup.kind == "continuous backup" and backup.since:
        return f"{backup.since} to {backup.time or 'now'}"
    return f"{backup.time[:19]}Z" if backup.time else "-"


def _row(table: ListedTable) -> list[str]:
    billing: str = table.billing or "-"
    if table.billing == "provisioned":
        billing = f"{table.read_units:,} RCU, {table.write_units:,} WCU"
    if table.status not in ("ACTIVE", None):
        billing += f" ({(table.status or '').lower()})"
    return [
        table.name,
        " ".join(filter(None, (table.key, table.sort_key))) or "-",
        "-" if table.items is None else f"{table.items:,}",
        "-" if table.bytes is None else size(table.bytes),
        billing,
    ]


def _show_columns(
    head: list[str], body: Iterable[list[str]], numeric: Collection[int], console: Console
) -> None:
    rows = [head, *([escape_controls(cell) for cell in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    too_wide = sys.stdout.isatty() and sum(widths) + 2 * len(widths) - 2 > get_terminal_size()[0]
    name = None
    for row in rows:
        cells = [
            cell.rjust(width) if at in numeric else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        # A name gets a line of its own and is never cut short, so that it can be copied.
        if too_wide:
            if row[0] != name:
                console.result(name := row[0])
            cells[0] = ""
        console.result("  ".join(cells).rstrip())
