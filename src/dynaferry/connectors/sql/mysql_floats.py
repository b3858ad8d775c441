"""MySQL's 32-bit floats, with all of their digits.

MySQL sends a FLOAT rounded to six digits, so each is asked for again as a DOUBLE. A VECTOR comes as
the bytes of its floats.
"""

import re
import struct
from array import array
from typing import Any

from pymysql.constants import FIELD_TYPE

# A column that was declared without a scale has this one. FLOAT(9, 2) is sent with its two
# decimals.
_NO_SCALE = 31
ALL_ROWS = 2**64 - 1
# PyMySQL has no name for this type code.
VECTOR = 242

_NOT_SQL = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|/\*.*?\*/|(?:--(?=\s|\Z)|#)[^\n]*""", re.DOTALL
)
_ORDERS = re.compile(r"\b(ORDER|GROUP)\s+BY\b", re.IGNORECASE)
_LIMITS = re.compile(r"\bLIMIT\s+\d|\bFETCH\s+(FIRST|NEXT)\b", re.IGNORECASE)
_OFFSETS = re.compile(r"\bOFFSET\s+\d+\s+ROWS?\b", re.IGNORECASE)
_LOCKS = re.compile(r"\b(LOCK\s+IN\s+SHARE\s+MODE|FOR\s+SHARE)\b", re.IGNORECASE)


def is_rounded(field: Any) -> bool:
    return bool(field.type_code == FIELD_TYPE.FLOAT and field.scale >= _NO_SCALE)


def shortest(double: float) -> float:
    """Return the shortest number that is the same FLOAT: 0.1, and not 0.10000000149011612."""
    for digits in range(6, 10):
        rounded = float(f"{double:.{digits}g}")
        if array("f", [rounded])[0] == double:
            return rounded
    return double


def vector_numbers(packed: bytes) -> list[float]:
    return [shortest(element) for (element,) in struct.iter_unpack("<f", packed)]


def keeping_its_order(query: str) -> str:
    """Add a LIMIT to an ordered query, as the server may drop a subquery's order without one."""
    outline = _outline(query)
    if whole := re.fullmatch(r"\s*\((\s*)\)\s*", outline):
        return keeping_its_order(query[whole.start(1) : whole.end(1)])
    if not _ORDERS.search(outline) or _LIMITS.search(outline):
        return query
    return _ending_with(query, f"LIMIT {ALL_ROWS}")


def keeping_its_offset(query: str) -> str:
    """Add a FETCH to a query with an OFFSET, as MariaDB drops a subquery's OFFSET without one."""
    outline = _outline(query)
    if _OFFSETS.search(outline) and not _LIMITS.search(outline):
        return _ending_with(query, f"FETCH FIRST {ALL_ROWS} ROWS ONLY")
    return query


def _ending_with(query: str, clause: str) -> str:
    locking = _LOCKS.search(_outline(query))
    end = locking.start() if locking else len(query)
    return f"{query[:end]}\n{clause} {query[end:]}"


def _outline(query: str) -> str:
    """Replace a query's comments, quoted text and all that is in parentheses with spaces."""
    depth, kept = 0, []
    for character in _NOT_SQL.sub(lambda found: " " * len(found[0]), query):
        depth -= character == ")"
        kept.append(" " if depth > 0 else character)
        depth += character == "("
    return "".join(kept)
