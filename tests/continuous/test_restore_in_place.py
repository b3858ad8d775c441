"""A continuous backup as a source for the table that it follows."""

from support.continuous import caught_up, start_backup
from support.db import item


def test_its_end_is_not_written_over_the_tables_newer_writes(db, cli):
    table = db.create(items=[item("a", n=1)], stream="NEW_AND_OLD_IMAGES")
    second = caught_up(running := start_backup(cli, table, "backups/"))
    running.kill()
    table.put(*(newer := [item("a", n=2), item("b")]))

    cli("copy", "backups/", table, status=2).says("undo the newest writes")
    cli("verify", "backups/", table, "--repair", "--delete-extra", status=2).says("--at")
    table.holds(*newer)

    cli("copy", "backups/", table, "--at", second)
    table.holds(item("a", n=1), item("b"))
