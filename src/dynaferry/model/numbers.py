"""DynamoDB numbers, kept as text so that no digit is lost."""

import re
from decimal import Decimal

from dynaferry.base.errors import BadRecordError, quoted

MAX_DIGITS = 38
_TOO_LONG = 10**MAX_DIGITS
PLAIN = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_CANONICAL = re.compile(r"-?[1-9][0-9]*+(?:\.[0-9]*[1-9])?|0|-?0\.[0-9]*[1-9]")
_ANY = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?")


def number(text: str) -> str:
    """Return the number in a spelling that DynamoDB and JSON both accept, unchanged if possible."""
    if len(text) <= MAX_DIGITS and PLAIN.fullmatch(text):
        return text
    return canonical(text)


def whole_number(value: int) -> str:
    # `str` refuses an int of thousands of digits, and gives a name for some subclasses.
    return int.__repr__(value) if abs(value) < _TOO_LONG else canonical(str(Decimal(value)))


def canonical(text: str) -> str:
    """Spell the number as DynamoDB returns it, with no exponent and no spare zeros."""
    if len(text) <= MAX_DIGITS and _CANONICAL.fullmatch(text):
        return text
    if not _ANY.fullmatch(text):
        raise BadRecordError(f"{quoted(text)} is not a number")
    value = Decimal(text)
    if not value:
        return "0"
    if not -130 <= value.adjusted() <= 125:
        raise BadRecordError(f"{quoted(text)} is outside DynamoDB's range of 1E-130 to 9.99E+125")
    plain = format(value, "f")
    if "." in plain:
        plain = plain.rstrip("0").rstrip(".")
    digits = len(plain.replace(".", "").strip("-0"))
    if digits > MAX_DIGITS:
        raise BadRecordError(f"{quoted(text)} has {digits} digits, and DynamoDB keeps {MAX_DIGITS}")
    return plain


def stored_size(text: str) -> int:
    """Count the bytes that a number takes. DynamoDB stores pairs of digits, from the point out."""
    plain = canonical(text)
    if plain == "0":
        return 1
    whole, _, fraction = plain.lstrip("-").partition(".")
    pairs = (len(whole) + 1) // 2 + (len(fraction) + 1) // 2
    # Pairs of zeros at either end are not stored.
    if not fraction:
        pairs -= (len(whole) - len(whole.rstrip("0"))) // 2
    elif whole == "0":
        pairs -= 1 + (len(fraction) - len(fraction.lstrip("0"))) // 2
    return 1 + pairs + (plain[0] == "-")
