"""What the SOURCE and TARGET of a command name."""

import re
from dataclasses import dataclass, replace

from dynaferry.base.catalog import DATABASES, FORMATS
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Connection
from dynaferry.base.redaction import is_connection_string, without_password as without_password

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


def is_table(end: object) -> bool:
    return isinstance(end, str) and (end.startswith("ddb://") or bool(_ARN.fullmatch(end)))


def is_database(end: object) -> bool:
    return isinstance(end, str) and bool(_DATABASE.match(end))


def looks_like_file(end: str) -> bool:
    return not is_table(end) and (end == "-" or "/" in end or end.lower().endswith(_FILE_ENDINGS))


def looks_like_table_name(end: str) -> bool:
    return bool(_NAME.fullmatch(end)) and not looks_like_file(end)


def table_address(end: str, connection: Connection) -> TableAddress:
    """For places where only a table can be meant, so that `ddb://` is optional."""
    reference = end.removeprefix("ddb://")
    if arn := _ARN.fullmatch(reference):
        return TableAddress(reference, replace(connection, region=arn[1]))
    if not _NAME.fullmatch(reference):
        raise DynaferryError(
            f"{quoted(without_password(end))} is not a table: a name has 3 to 255 letters, digits, "
            "'_', '-' or '.'. Write ddb://NAME or the table's ARN."
        )
    return TableAddress(reference, connection)


def table_pattern(end: str, connection: Connection) -> TableAddress:
    """As `table_address`, for a name in which `*` stands for any text."""
    pattern = end.removeprefix("ddb://")
    if not _PATTERN.fullmatch(pattern):
        raise DynaferryError(
            f"{quoted(without_password(end))} is not a pattern of tables: that has letters, "
            "digits, '_', '-', '.' and '*', as in 'ddb://prod-*'. The region and the account come "
            "from --region and --profile."
        )
    return TableAddress(pattern, connection)


def refuse_connection_string(end: object) -> None:
    """Otherwise it would be taken as the name of a file."""
    if isinstance(end, str) and is_connection_string(end):
        raise DynaferryError(
            f"{without_password(end)} is a connection string. A database can only be a source, "
            "and is named by a URL such as postgresql://USER@HOST/DATABASE."
        )
