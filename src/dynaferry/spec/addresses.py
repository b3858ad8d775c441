"""Parsing a SOURCE or a TARGET into an address, which says what kind of thing it names."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from dynaferry.base.catalog import DATABASES, FORMATS
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Connection
from dynaferry.base.redaction import is_connection_string, without_password

ICEBERG = "iceberg://"

_ARN = re.compile(r"arn:[\w-]+:dynamodb:([\w-]+):\d+:table/([^/]+)")
_NAME = re.compile(r"[A-Za-z0-9_.-]{3,255}")
_PATTERN = re.compile(r"[A-Za-z0-9_.*-]{1,255}")
_DATABASE = re.compile(rf"({'|'.join(DATABASES)})(\+\w+)?://", re.IGNORECASE)
_FILE_ENDINGS = (
    ".txt",
    ".gz",
    ".zst",
    ".bz2",
    ".xz",
    *(e for format in FORMATS.values() for e in format.endings),
)


@dataclass(frozen=True)
class TableAddress:
    """A table's name or ARN, and the way to reach it."""

    reference: str
    connection: Connection

    @property
    def name(self) -> str:
        return self.reference.rpartition("/")[2]


@dataclass(frozen=True)
class Address:
    """A source or a target as it was given, with its kind and the way to reach it."""

    # This is "table", "database", "local", "s3", "pipe", or "object" for a Python object. Any
    # other URL has its scheme here, as in "https://".
    kind: str
    given: Any
    connection: Connection = Connection()

    @classmethod
    def parse(
        cls, given: Any, connection: Connection = Connection(), *, bare_tables: bool = False
    ) -> Self:
        """Parse a source or a target.

        With `bare_tables`, a table's name or pattern needs no `ddb://`.
        """
        return cls(_kind_of(given, bare_tables), given, connection)

    def __str__(self) -> str:
        """Return the address without its password, for use in a message."""
        return "SOURCE" if self.kind == "object" else without_password(self.given)

    @property
    def is_table(self) -> bool:
        return self.kind == "table"

    @property
    def holds_position(self) -> bool:
        """Whether the address names a database or an Iceberg table."""
        return self.kind in ("database", ICEBERG)

    @property
    def is_path(self) -> bool:
        """Whether the address names a pipe, or a local or S3 file, folder or glob."""
        return self.kind in ("local", "s3", "pipe")

    @property
    def is_folder(self) -> bool:
        """Whether the address is written as a folder, with a final `/`."""
        return self.is_path and self.given.endswith("/")

    @property
    def has_wildcard(self) -> bool:
        return not (self.kind == "object" or self.holds_position) and "*" in self.given

    @property
    def reference(self) -> str:
        """The text without `ddb://`."""
        return str(self).removeprefix("ddb://")

    def table(self) -> TableAddress:
        """Return the table that the address names, or raise if it cannot name one."""
        if arn := _ARN.fullmatch(self.reference):
            return TableAddress(self.reference, replace(self.connection, region=arn[1]))
        if not _NAME.fullmatch(self.reference):
            raise DynaferryError(
                f"{quoted(self)} is not a table: a name has 3 to 255 letters, digits, "
                "'_', '-' or '.'. Write ddb://NAME or the table's ARN."
            )
        return TableAddress(self.reference, self.connection)

    def table_pattern(self) -> TableAddress:
        """Return the address as a table's name in which `*` stands for any text, or raise."""
        if not _PATTERN.fullmatch(self.reference):
            raise DynaferryError(
                f"{quoted(self)} is not a pattern of tables: that has letters, digits, '_', '-', "
                "'.' and '*', as in 'ddb://prod-*'. The region and the account come from --region "
                "and --profile."
            )
        return TableAddress(self.reference, self.connection)


def _kind_of(given: Any, bare_tables: bool) -> str:
    if not isinstance(given, str):
        return "object"
    if given.startswith("ddb://") or _ARN.fullmatch(given):
        return "table"
    if _DATABASE.match(given):
        return "database"
    if given.startswith("s3://"):
        return "s3"
    if "://" in given:
        return given.partition("://")[0] + "://"
    if given == "-":
        return "pipe"
    is_name = _NAME.fullmatch(given) or "*" in given
    return "table" if bare_tables and is_name and not _looks_like_file(given) else "local"


def _looks_like_file(text: str) -> bool:
    return "/" in text or text.lower().endswith(_FILE_ENDINGS)


def could_name_table(text: str) -> bool:
    """Whether a path may be a table's name that lacks its `ddb://`."""
    return bool(_NAME.fullmatch(text)) and not _looks_like_file(text)


def is_bare_word(given: object) -> bool:
    """Whether the text could be a table's name or pattern as well as a path.

    A word with a dot is not, because it is more often a file's name that is misspelt.
    """
    if not isinstance(given, str) or "." in given:
        return False
    return bool(_NAME.fullmatch(given) or ("*" in given and _PATTERN.fullmatch(given)))


def table_address(text: str, connection: Connection) -> TableAddress:
    """Parse a name where only a table can be meant, so that `ddb://` is optional."""
    return Address("table", text, connection).table()


def refuse_connection_string(given: object) -> None:
    """Refuse a database's connection string, which would be taken as the name of a file."""
    if isinstance(given, str) and is_connection_string(given):
        raise DynaferryError(
            f"{without_password(given)} is a connection string. A database "
            "is named by a URL such as postgresql://USER@HOST/DATABASE."
        )


def refusal_for_source(flag: str, source: str, target: Address) -> str:
    """Return the message for an option that the source does not use."""
    may_mean_target = flag == "--table" and target.kind == "database"
    advice = "To name the target's table, give --to-table" if may_mean_target else "Leave it out"
    return f"{flag} does not apply to the source {source}. {advice}."
