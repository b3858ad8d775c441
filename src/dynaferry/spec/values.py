"""Checking the value of each option on its own."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Check, Write, flag_of
from dynaferry.spec.times import parse_time

_MAY_BE_ZERO = ("limit", "skip_rows", "max_rejects", "retry_for", "settle")

Limit = str | float | None


def parse_limit(limit: str | float, flag: str) -> tuple[float, bool]:
    """Return a limit's amount, and whether it is a percentage. `none` is an infinite amount."""
    text = str(limit).strip().lower()
    try:
        amount = math.inf if text == "none" else float(text.removesuffix("%"))
    except ValueError:
        amount = 0
    if not amount > 0:
        raise DynaferryError(
            f"{flag} {quoted(limit)} must be a positive number, a percentage or 'none'."
        )
    return amount, text.endswith("%")


def is_share(limit: str | int | None) -> bool:
    return str(limit).strip().endswith("%")


def most_deletes(limit: str | int, items: int) -> int:
    """Return how many deletes `--max-deletes` allows in a table with this many items."""
    given = re.fullmatch(r"([0-9]+)|([0-9]+(?:\.[0-9]+)?)%", str(limit).strip())
    if given is None:
        raise DynaferryError(f"--max-deletes {quoted(limit)} must be a count or a percentage.")
    return int(given[1]) if given[1] else int(Decimal(given[2]) * items / 100)


def check_values(group: Any, side: str | None = None) -> None:
    """Refuse a value that its option cannot take. `side` is the `from` of `--from-region`."""
    for option in fields(group):
        value, flag = getattr(group, option.name), flag_of(option)
        if value is None:
            continue
        if side:
            flag = flag.replace("--", f"--{side}-")
        if _is_empty(option.name, value):
            raise DynaferryError(
                f"{flag} has an empty value. If it comes from a variable, check that this is set. "
                "Otherwise give a value, or leave the option out."
            )
        if option.metadata.get("parse") in (int, float):
            if not isinstance(value, int | float):
                raise DynaferryError(f"{option.name} takes a number, not {quoted(value)}.")
            if value == math.inf and option.name == "settle":
                raise DynaferryError(f"{flag} cannot be {value}. Give a number of seconds.")
            if not (value > 0 or (value == 0 and option.name in _MAY_BE_ZERO)):
                raise DynaferryError(f"{flag} cannot be {value}. Give a larger number.")
        if value not in option.metadata.get("choices", [value]):
            raise DynaferryError(f"{flag} is one of {', '.join(option.metadata['choices'])}.")
        if option.default == () and isinstance(value, str):
            raise DynaferryError(f"{option.name} takes a list of names, not one string.")
        if option.name in ("max_wcu", "max_rcu"):
            parse_limit(value, flag)
        if option.name == "at":
            parse_time(value, flag)
        if option.name == "max_deletes":
            most_deletes(value, 0)


def _is_empty(name: str, value: object) -> bool:
    """Return whether the value is empty text, or holds some, where that has no meaning."""
    # A cell may be empty, and so may the text that an attribute is set to.
    if name in ("null", "set"):
        return False
    if isinstance(value, Mapping):
        return "" in value.values()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "" in value
    return value == ""


def given_keys(options: Write | Check) -> list[tuple[str, str | None]]:
    """Return the names in `--key` and `--sort-key`, each with its type if one is given."""
    keys: list[tuple[str, str | None]] = []
    for text in filter(None, (options.key, options.sort_key)):
        name, _, kind = text.rpartition(":")
        keys.append(
            (name, kind.upper()) if name and kind.upper() in ("S", "N", "B") else (text, None)
        )
    return keys
