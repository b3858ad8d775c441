"""Values that are written in place in an update expression, such as `true` and `['a', 1]`."""

import json
import re
from decimal import Decimal
from typing import Any

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.model.limits import check_values
from dynaferry.model.values import Value, from_plain, normalised

_PIECE = re.compile(
    r"""(?P<text>'(?:[^']|'')*+')
      | "(?:[^"\\]|\\.)*+"
      | (?P<name>\w+(?=\s*:))
      | (?P<number>-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?)
      | (?P<word>\w+)
      | \S""",
    re.VERBOSE,
)


def end_of_brackets(text: str, start: int) -> int:
    """Return where the list or the map that opens at `start` ends."""
    depth = 0
    for piece in _PIECE.finditer(text, start):
        depth += (piece[0] in ("[", "{")) - (piece[0] in ("]", "}"))
        if not depth:
            return piece.end()
    return len(text)


def literal(text: str) -> Value:
    """Parse JSON in which a text may be in single quotes, and a map's names may be bare."""
    try:
        value = from_plain(_decode(_PIECE.sub(_as_json, text)))
        # This refuses half of a surrogate pair, which an escape can spell.
        json.dumps(value, ensure_ascii=False).encode()
        check_values({"value": value})
    except BadRecordError as error:
        raise DynaferryError(f"--update-expression: {error}.") from None
    except (ValueError, RecursionError):
        raise DynaferryError(
            f"--update-expression cannot be read at {quoted(text)}. A list or a map holds only "
            "values that are written in place, as in ['a', 1] or {'paid': true}."
        ) from None
    return normalised(value)


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(members)) < len(members):
        raise BadRecordError("a map has the same name twice")
    return dict(members)


_decode = json.JSONDecoder(
    parse_float=Decimal, parse_int=Decimal, object_pairs_hook=_without_repeats
).decode


def _as_json(piece: re.Match[str]) -> str:
    match piece.lastgroup:
        case "text":
            return json.dumps(piece[0][1:-1].replace("''", "'"))
        case "name":
            return json.dumps(piece[0])
        case "number":
            return str(Decimal(piece[0]))
        case "word":
            return piece[0].lower()
    return piece[0]
