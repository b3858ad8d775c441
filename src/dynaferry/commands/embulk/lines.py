"""Splitting a line of a log into cells, for the `ltsv` and `regex` parsers."""

import re
import warnings
from collections.abc import Callable, Mapping

from dynaferry.base.errors import DynaferryError, quoted

# A splitter returns `None` for a line that does not have its form.
LineSplitter = Callable[[str], Mapping[str, str | None] | None]


def regex_splitter(regex: str, groups: Mapping[str, str]) -> LineSplitter:
    """Make a splitter from a pattern. `groups` maps each column to the name of its group."""
    pattern = compiled_pattern(regex, "parser")
    for group in groups.values():
        if group not in pattern.groupindex:
            raise DynaferryError(
                f"In `parser`, `regex` has no group {quoted(group)}. Add it, or give its column "
                "a `regex_name`."
            )

    def split(line: str) -> Mapping[str, str | None] | None:
        match = pattern.fullmatch(line)
        return {name: match[group] for name, group in groups.items()} if match else None

    return split


def ltsv_splitter(
    delimiter: str, label_delimiter: str, null_pattern: str | None, empty_is_null: bool
) -> LineSplitter:
    if not (delimiter and label_delimiter):
        raise DynaferryError("In `parser`, `delimiter` and `label_delimiter` must not be empty.")
    null = compiled_pattern(null_pattern, "parser") if null_pattern else None

    def split(line: str) -> Mapping[str, str | None] | None:
        cells: dict[str, str | None] = {}
        for field in filter(None, line.split(delimiter)):
            label, found, text = field.partition(label_delimiter)
            if not found:
                return None
            is_null = (empty_is_null and not text) or (null and null.search(text))
            cells[label] = None if is_null else text
        return cells

    return split


def compiled_pattern(regex: str, section: str) -> re.Pattern[str]:
    """Compile a regular expression that is written in Java's or Ruby's syntax."""
    translated = re.sub(r"(\\.)|\(\?<(?=\w)", lambda match: match[1] or "(?P<", regex)
    try:
        with warnings.catch_warnings():
            # Python only warns of the nested classes that it would read differently.
            warnings.simplefilter("error", FutureWarning)
            return re.compile(translated, re.ASCII)
    except (re.error, FutureWarning) as error:
        raise DynaferryError(
            f"In `{section}`, the pattern {quoted(regex)} is not supported: {error}. Write it as "
            "Python's `re` takes it."
        ) from None
