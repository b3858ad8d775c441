"""The fast path for checking that texts are valid items, with no name given twice."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

import msgspec

from dynaferry.model.codec.numbers import has_non_plain_number
from dynaferry.model.limits import MAX_NAME_BYTES
from dynaferry.model.values import TAGS

_MAX_DEPTH = 8
_TAG = b'"(?:%b)":' % "|".join(sorted(TAGS)).encode()
# This also finds an attribute that is named like a tag, which then takes the general path.
_has_second_tag = re.compile(b"," + _TAG).search
_starts_with_tag = re.compile(rb"\{" + _TAG).match
# An empty map is the only `{}` in an item, and an attribute named M must not pass for one.
_has_no_tag = re.compile(rb'\{\}(?:(?<!\{"M":\{\})|(?<=\{"M":\{"M":\{\}))').search
_NOT_EMPTY = msgspec.Meta(min_length=1)
_WHOLE_NUMBER = msgspec.Meta(pattern=r"\A(?:0|-?[1-9][0-9]{0,37})\Z")


def _value_type(depth: int) -> Any:
    tags: dict[str, Any] = {
        "S": str,
        "N": str,
        "BOOL": bool,
        "SS": Annotated[set[str], _NOT_EMPTY],
        "B": bytes,
        "NS": Annotated[set[Annotated[str, _WHOLE_NUMBER]], _NOT_EMPTY],
        "BS": Annotated[set[bytes], _NOT_EMPTY],
        "NULL": bool,
    }
    if depth < _MAX_DEPTH:
        inner = _value_type(depth + 1)
        tags |= {"M": dict[str, inner], "L": list[inner]}  # type: ignore[valid-type]
    return TypedDict("Value", tags, total=False)  # type: ignore[operator]


_decode = msgspec.json.Decoder(dict[Annotated[str, _NOT_EMPTY], _value_type(1)]).decode  # type: ignore[misc]
_encode = msgspec.json.Encoder().encode


def are_valid_items(texts: Sequence[bytes]) -> bool:
    """Return true only if `check_values` would pass every text.

    It also returns false for some valid items, such as those with spaces or needless escapes.
    """
    sizes = list(map(len, texts))
    try:
        # An unknown tag, a repeated name and a repeated member of a set each shorten the text.
        if (
            max(sizes) > MAX_NAME_BYTES
            or list(map(len, map(_encode, map(_decode, texts)))) != sizes
        ):
            return False
    except (ValueError, RecursionError):
        return False
    joined = b",".join(texts)
    return not (
        any(map(_starts_with_tag, texts))
        or has_non_plain_number(joined)
        or _has_second_tag(joined)
        or _has_no_tag(joined)
        or b'"NULL":false' in joined
    )
