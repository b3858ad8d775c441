"""Telling whether two names are spellings of the same name."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from dynaferry.base.errors import BadRecordError, quoted
from dynaferry.model import selectors
from dynaferry.model.selectors import Selector
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Value

# The caches are bounded, because maps that are keyed by ids have any number of names.
_MAX_NAMES = 10_000
_MAX_LAYOUTS = 256


@lru_cache(maxsize=_MAX_NAMES)
def letters(name: str) -> str:
    """Return the name without its case, its punctuation and its list indexes."""
    return re.sub(r"\[\w*\]|[\W_]", "", name.casefold())


def is_misspelling(given: str, known: str) -> bool:
    """Return whether two names differ only by case, punctuation, one letter or a missing parent."""
    if known.endswith(f".{given}"):
        return True
    first, second = letters(given), letters(known)
    if first == second:
        return bool(first) or given == known
    if max(len(first), len(second)) < 4:
        return False
    while first and first[0] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1] == second[-1:]:
        first, second = first[:-1], second[:-1]
    # `phone2` beside `phone` or `phone1` is another attribute.
    if (first + second).isdigit():
        return False
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])


def is_spelling(given: str, known: str) -> bool:
    """Return whether two names differ at most by case and punctuation. `_id` is not `id`."""
    same_start = given.startswith("_") == known.startswith("_")
    return given == known or (same_start and letters(given) == letters(known) != "")


class SpellingGuard:
    """Rejects a record that has what an option names, in a form that the option does not reach.

    That form is another spelling of the path, or JSON text in the place of a map. Two spellings
    that stand side by side in a map are two attributes.
    """

    def __init__(
        self, flag: str, paths: Collection[str], covered: Collection[str], unseen: Collection[str]
    ) -> None:
        """Guard the `paths` of one option. The job also drops the `covered` paths, so they pass.

        An `unseen` path may be misspelt itself, so for that a difference of one letter counts too.
        """
        named = reduce(selectors.union, map(parse_selector, (*paths, *covered)))
        self._finders = {
            path: _Finder(
                flag,
                path,
                parse_selector(path),
                named,
                is_misspelling if path in unseen else is_spelling,
            )
            for path in paths
        }
        self._suspects = lru_cache(maxsize=_MAX_LAYOUTS)(self._find_suspects)

    def suspects(self, item: Mapping[str, Any]) -> frozenset[str]:
        """Return the top-level attributes whose values `check` looks into."""
        return self._suspects(tuple(item))

    def check(self, item: Mapping[str, Value], columns: Collection[str] = ()) -> None:
        """Raise `BadRecordError` if the option would miss something in the item.

        The `columns` count as attributes even where their cells are empty.
        """
        if self._suspects(tuple(item)):
            for path, finder in self._finders.items():
                if path not in columns:
                    finder.check(item)

    def _find_suspects(self, names: tuple[str, ...]) -> frozenset[str]:
        return frozenset(
            candidate.name
            for finder in self._finders.values()
            for candidate in finder.candidates(names)
        )


class _Candidate(NamedTuple):
    """An attribute that is, or is spelled like, the next part of a path."""

    name: str
    is_exact: bool
    # This is `None` at the end of the path.
    inside: "_Finder | None"


class _Finder:
    """Looks for the rest of one path in the maps at one place of the records."""

    def __init__(
        self,
        flag: str,
        path: str,
        rest: Selector,
        covered: Selector,
        alike: Callable[[str, str], bool],
        place: str = "",
    ) -> None:
        self._flag, self._path, self._place = flag, path, place
        self._rest, self._covered, self._alike = rest, covered, alike
        # Most maps have the names that an earlier one had.
        self.candidates = lru_cache(maxsize=_MAX_LAYOUTS)(self._find_candidates)
        self._candidate = lru_cache(maxsize=_MAX_LAYOUTS)(self._new_candidate)

    def check(self, item: Mapping[str, Value]) -> None:
        for name, is_exact, inside in self.candidates(tuple(item)):
            if not is_exact and selectors.without(dict(item), self._rest) != item:
                continue
            if inside is None:
                raise BadRecordError(
                    f"{self._flag} names {quoted(self._path)}, and would miss this record's "
                    f"{quoted(self._inside(name))}; name both"
                )
            inside._check_value(item[name])

    def _check_value(self, value: Value) -> None:
        if "M" in value:
            self.check(value["M"])
        # A path goes through a list into each of its elements.
        for element in value.get("L", ()):
            self._check_value(element)
        if "S" in value and any(_is_in_json(name, value["S"]) for name in self._rest):
            convert = "" if "." in self._place else f", or give --type {self._place}:json"
            raise BadRecordError(
                f"{quoted(self._place)} is JSON text, inside which {self._flag} does not reach; "
                f"name all of it{convert}"
            )

    def _find_candidates(self, names: tuple[str, ...]) -> list[_Candidate]:
        return [
            self._candidate(wanted, name)
            for wanted in self._rest
            for name in names
            if self._covered.get(name, {}) is not None and self._alike(wanted, name)
        ]

    def _new_candidate(self, wanted: str, name: str) -> _Candidate:
        rest, covered = self._rest[wanted], self._covered.get(name) or {}
        inside = None
        if rest:
            inside = _Finder(self._flag, self._path, rest, covered, self._alike, self._inside(name))
        return _Candidate(name, name == wanted, inside)

    def _inside(self, name: str) -> str:
        return f"{self._place}.{name}" if self._place else name


def _is_in_json(name: str, text: str) -> bool:
    """Say whether the text has the name as that of a member, in JSON or as Python prints a dict."""
    return bool(re.search(rf"""(?i)["']{re.escape(name)}\\?["']\s*:""", text))
