"""The columns of a table that holds items, and the names and types that attributes give them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from dynaferry.model.values import Item

OVERFLOW = "dynaferry_overflow"
LONGEST_NAME = 63
# Each of DynamoDB's types gives a column of this kind. A set is a JSON array.
KINDS = {
    **{"S": "text", "N": "number", "BOOL": "boolean", "B": "binary", "M": "json", "L": "json"},
    **{"SS": "text set", "NS": "number set", "BS": "binary set"},
}
_TAKEN = {OVERFLOW, "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "db_row_id", "db_trx_id"}
_TAKEN |= {"db_roll_ptr", "fts_doc_id"}


@dataclass(frozen=True)
class Column:
    """A column of a table that dynaferry made."""

    name: str
    attribute: str
    kind: str
    # This is 1 for the partition key, 2 for the sort key, and otherwise 0.
    key: int = 0


@dataclass(frozen=True, kw_only=True)
class Described:
    """A column as the database describes it."""

    name: str
    # This is in lower case, as in `numeric(12,2)`.
    type: str
    # This is its place in the primary key, from 1, or 0.
    key: int
    default: str | None
    # The database makes its values, as for an identity or a generated column.
    is_generated: bool


def plain_name(attribute: str) -> str:
    """Return the attribute's name in lower case, with `_` for all but letters and digits."""
    return re.sub("[^\\w]|[\U00010000-\U0010ffff]", "_", attribute.lower())


def new_name(attribute: str, others: Iterable[str]) -> str:
    """Return a name for the attribute's column that no database takes for one of the others."""
    taken, plain = set(map(_folded, [*others, *_TAKEN])), plain_name(attribute)
    for number in count(1):
        suffix = f"_{number}" if number > 1 else ""
        name = plain.encode()[: LONGEST_NAME - len(suffix)].decode(errors="ignore") + suffix
        if _folded(name) not in taken:
            break
    return name


def _folded(name: str) -> str:
    # MySQL ignores case and accents in the names of columns.
    parts = unicodedata.normalize("NFKD", name.replace("ß", "s"))
    return "".join(part for part in parts if not unicodedata.combining(part)).casefold()


def new_columns(
    items: Iterable[Item],
    columns: Collection[Column],
    given: Mapping[str, str],
    most: int,
    taken: Collection[str],
) -> list[Column]:
    """Return a column for each attribute of the items that has none, up to `most` in all.

    Each has the kind that is `given`, or else that of most of its values. NULL has no kind.
    """
    # An item that has an attribute with no name is a reject, but a sample can hold one.
    known, kinds = {"", *(column.attribute for column in columns)}, dict[str, Counter[str]]()
    for item in items if len(columns) < most else ():
        for name, value in item.items():
            if name not in known and (kind := given.get(name) or KINDS.get(next(iter(value)))):
                kinds.setdefault(name, Counter())[kind] += 1
    wanted = sorted(kinds, key=lambda name: (name not in given, -kinds[name].total()))
    chosen, names = set(wanted[: most - len(columns)]), dict[str, str]()
    taken = {*taken, *(column.name for column in columns)}
    # An attribute that is spelled as its column would be has the first claim to that name.
    for name in sorted(chosen, key=lambda name: (plain_name(name) != name, name)):
        names[name] = new_name(name, [*taken, *names.values()])
    return [Column(names[n], n, kinds[n].most_common(1)[0][0]) for n in kinds if n in chosen]
