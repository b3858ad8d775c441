"""The range of time that a rewind reverses, and the ranges that it must refuse."""

import math
from typing import Self

import msgspec

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError
from dynaferry.base.options import Rewind
from dynaferry.spec.times import is_relative, shown_time, time_or_age
from dynaferry.state.jobs import recorded_jobs


class Range(msgspec.Struct, frozen=True):
    """The changes that are dated after the second `at`, and up to the second `until`."""

    at: int
    until: int

    @classmethod
    def of(cls, options: Rewind, now: float) -> Self:
        assert options.at is not None
        at = math.floor(time_or_age(options.at, "--at", now, last=True))
        until = math.floor(time_or_age(options.until or "0s", "--until", now, last=True))
        for flag, second in (("--at", at), ("--until", until)):
            if second > now:
                raise DynaferryError(
                    f"{flag} {shown_time(second)} is in the future: it is now {shown_time(now)}. "
                    "A time with no zone is in UTC, and a date means the end of that day.",
                    code="usage",
                )
        if at >= until:
            raise DynaferryError(
                f"--at {shown_time(at)} is not before the end of the range, {shown_time(until)}. "
                "Give the last second at which the items were right.",
                code="usage",
            )
        return cls(at, until)

    def __str__(self) -> str:
        return f"--at {shown_time(self.at)} --until {shown_time(self.until)}"

    @property
    def start(self) -> int:
        """The first moment of the range."""
        return self.at + 1

    @property
    def end(self) -> int:
        """The first moment after the range."""
        return self.until + 1


def moves_with_the_clock(options: Rewind) -> bool:
    """Return whether the options would give another range if the command were run again later."""
    return any(text is None or is_relative(text) for text in (options.at, options.until))


def refuse_against_migrations(table: Table, range: Range) -> None:
    """Refuse to rewind changes that a migration has made, and not the application.

    The table that the application uses can be rewound, as the migration copies those writes too.
    """
    for job, record in recorded_jobs():
        migration, named = record.migration, f"the migration {job.id} ({record.title})"
        if table.id not in migration.table_ids:
            continue
        is_new = migration.table_ids[1] == table.id
        if is_new != migration.has_moved and not migration.is_over:
            raise DynaferryError(
                f"{table} is kept up to date by {named}, so a rewind would make it differ from "
                "the table that the application uses. Rewind that table, and the migration will "
                "copy the result."
            )
        switch = migration.switch
        if is_new and migration.has_moved and switch and range.at < math.floor(switch.time):
            raise DynaferryError(
                f"--at {shown_time(range.at)} is before {named} made {table} the live table, so "
                "the rewind would take away what it copied. The earliest that works is --at "
                f"{shown_time(switch.time)}."
            )
