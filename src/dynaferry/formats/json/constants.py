"""`NaN` and `Infinity`, which Python writes in JSON although JSON has no such values."""

import re

CONSTANTS = ("NaN", "Infinity", "-Infinity")
# Strings are matched so that nothing inside one is. One that never closes takes the rest.
_STRING_OR_CONSTANT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(?<![\w-])(NaN|-?Infinity)\b')


def constant_reason(text: bytes) -> str | None:
    """Return the reason for rejecting a record that holds `NaN` or `Infinity`, if it does."""
    name = next(filter(None, _STRING_OR_CONSTANT.findall(text)), b"").decode()
    if not name:
        return None
    option = f"--null={name}" if name.startswith("-") else f"--null {name}"
    return f"it holds {name}, which is no number in DynamoDB; to read it as null, give {option}"


def with_null_for(null: str | None, text: bytes) -> bytes:
    """Return the text with `null` in place of the constant that `--null` names."""
    if null not in CONSTANTS or (name := str(null).encode()) not in text:
        return text
    return _STRING_OR_CONSTANT.sub(lambda found: b"null" if found[1] == name else found[0], text)
