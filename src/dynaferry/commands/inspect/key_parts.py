"""Splitting the text of a key into values, and words that may be constants."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

VALUE = "…"
_MOST_CHARACTERS = 300
_MOST_PARTS = 10

# This matches a UUID, a run of letters and digits with a digit in it, or hexadecimal that happens
# to have no digit.
_ID = re.compile(
    r"(?<![A-Za-z0-9])(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|[A-Za-z]*+[0-9][A-Za-z0-9]*|[a-fA-F]{8,}+(?![A-Za-z]))"
)
_WORD = re.compile(r"[$_!~@]{0,2}[^\W\d_]{1,40}(?:[_-][^\W\d_]{1,40}){0,4}_{0,2}")
# These are in order of preference, so `ORDER#2024-01-02` is split only at the `#`.
_SEPARATORS = [re.compile(f"({one}+)") for one in ("[#|]", ":", "/", "_", "-")]


class Role(Enum):
    """The position of a part in its key. Each example shows the part in capitals."""

    VALUE = auto()
    LABEL = auto()  # ORDER#1
    JOINED_LABEL = auto()  # ORDER-1, which may as well be the start of a name
    SECOND_LABEL = auto()  # shop#ORDER#1
    AFTER_LABEL = auto()  # user#PROFILE
    AFTER_VALUE = auto()  # user#1#PROFILE
    WHOLE = auto()  # PROFILE

    # Enum's own hash is written in Python, which is too slow for a hash of every item's parts.
    __hash__ = object.__hash__


class Part(NamedTuple):
    """A word or a value, and the separator after it."""

    role: Role
    text: str = VALUE
    separator: str = ""


Parts = tuple[Part, ...]
ONE_VALUE: Parts = (Part(Role.VALUE),)


def masked(key: str) -> str:
    """Replace each id with 0, so that most keys of an entity are equal and are split only once."""
    return _ID.sub("0", key[:_MOST_CHARACTERS])


@lru_cache(maxsize=4096)
def parts_of(key: str) -> Parts:
    """Split a key that `masked` has returned into its parts."""
    if key.isupper() and _WORD.fullmatch(key):
        return (Part(Role.WHOLE, key),)
    for separator in _SEPARATORS:
        pieces = separator.split(key, _MOST_PARTS)
        if len(pieces) == 1:
            continue
        texts, separators = pieces[::2], [*pieces[1::2], ""]
        if separators[0][0] not in "_-":
            if any(map(_WORD.fullmatch, texts)):
                return _with_roles(texts, separators, Role.LABEL)
        elif _WORD.fullmatch(texts[0]) and ("@" not in key or texts[0].isupper()):
            return _with_roles(texts, separators, Role.JOINED_LABEL)
    return (Part(Role.WHOLE, key),) if _WORD.fullmatch(key) else ONE_VALUE


def _with_roles(texts: list[str], separators: list[str], label: Role) -> Parts:
    parts: list[Part] = []
    previous = Part(Role.VALUE)
    for at, (text, separator) in enumerate(zip(texts, separators, strict=True)):
        if not text and not parts:
            parts.append(Part(Role.LABEL, text, separator))
            continue
        if not _WORD.fullmatch(text):
            role = Role.VALUE
        elif previous.role is Role.VALUE:
            role = label if separator else Role.AFTER_VALUE
        elif not (text.isupper() and previous.text.isupper()):
            role = Role.VALUE
        elif not separator:
            role = Role.AFTER_LABEL
        else:
            labels_a_value = not (texts[at + 1].isupper() and _WORD.fullmatch(texts[at + 1]))
            role = Role.SECOND_LABEL if labels_a_value else Role.VALUE
        if role is Role.VALUE and parts and parts[-1].role is Role.VALUE:
            parts.pop()
        previous = Part(role, VALUE if role is Role.VALUE else text, separator)
        parts.append(previous)
    return tuple(parts)


def spelled(parts: Parts) -> str:
    """Join the parts into the pattern that users see. Consecutive values are shown as one."""
    following = [*(part.role for part in parts[1:]), None]
    return "".join(
        part.text + part.separator
        for part, role in zip(parts, following, strict=False)
        if not (part.role is role is Role.VALUE)
    )
