"""The quick command, with a SQL catalog whose connection breaks after every second commit."""

from itertools import count

from pyiceberg.catalog.sql import SqlCatalog
from sqlalchemy.exc import OperationalError

from support import quick_backups


def main():
    commit, numbers = SqlCatalog.commit_table, count()

    def commit_table(*arguments):
        reply = commit(*arguments)
        if next(numbers) % 2:
            raise OperationalError("COMMIT", None, Exception("The connection is lost."))
        return reply

    SqlCatalog.commit_table = commit_table
    quick_backups.main()
