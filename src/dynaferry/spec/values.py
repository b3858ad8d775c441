"""Checking the value of each option on its own."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Check, Rewind, Write, flag_of
from dynaferry.spec.addresses import Address
from dynaferry.spec.times import parse_time

_MAY_BE_ZERO = ("limit", "skip_rows", "max_rejects", "retry_for", "settle")
# These options take a path. Each is listed with the kinds of address that it takes as well.
_PATH_OPTIONS = {
    "rejects": ("s3",),
    "undo_log": ("s3",),
    "diff": ("s3",),
    "errors_to": ("s3",),
    "like": ("s3", "table", "file://"),
    "transform": (),
    "reverse_transform": (),
}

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
        if option.name == "at" and not isinstance(group, Rewind):
            parse_time(value, flag)
        if option.name == "max_deletes":
            most_deletes(value, 0)
        if option.name in _PATH_OPTIONS:
            check_path(flag, value, _PATH_OPTIONS[option.name])
        if option.name in ("rejects", "undo_log", "diff"):
            _check_output_file(flag, value)
        if option.name == "state":
            refuse_broken_url(value)


def check_path(role: str, given: object, kinds: Collection[str] = ()) -> None:
    """Refuse a URL that is given for a path, unless it is one of these kinds of address."""
    refuse_broken_url(given)
    address = Address.parse(given)
    if address.kind not in ("local", "pipe", "object", *kinds):
        takes = "a file on this machine" + (", or s3://BUCKET/KEY" if "s3" in kinds else "")
        raise DynaferryError(f"{role} cannot be the URL {address}. Give {takes}.")


def refuse_broken_url(given: object) -> None:
    """Refuse a URL that has lost a slash, which would name a local folder such as `s3:`."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(text, str) and (start := re.match(r"(s3|ddb|https?):/(?!/)", text, re.I)):
        raise DynaferryError(
            f"A path starts with {start[0]}, which is a URL that lacks a slash. Write {start[0]}/. "
            "In Python, give a URL as text, because pathlib.Path removes that slash."
        )


def _check_output_file(flag: str, given: object) -> None:
    address = Address.parse(given)
    if address.kind == "pipe":
        raise DynaferryError(f"{flag} cannot write to standard output. Give the name of a file.")
    if address.kind == "s3" and not re.fullmatch(r"s3://[^/]+/.*[^/]", address.given):
        raise DynaferryError(f"{flag} {address} does not name an object. Give s3://BUCKET/KEY.")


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
