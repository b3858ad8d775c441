"""Catching mistakes in a job's conditions that would match all records or none."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.witnesses import read_on_for
from dynaferry.model.batches import TextColumns
from dynaferry.model.choosing import IN_WORDS, matching_if_missing, outcome_without
from dynaferry.model.conditions import LISTED_TYPES, Condition, Constant, Path, Size, Test
from dynaferry.model.keys import KeySchema
from dynaferry.model.selectors import paths_in
from dynaferry.model.shaper import Shaper, without_empty
from dynaferry.model.templates import parse_path
from dynaferry.model.values import Item


def check_conditions(info: SourceInfo, shaper: Shaper, reporter: Reporter, deletes: bool) -> None:
    """Refuse a condition that the source's records show to be mistaken.

    `deletes` says that the job deletes the item of each record that matches `--where`.
    """
    if info.of_rejects or not (shaper.where or shaper.delete_where):
        return
    items = list(_typed_evidence(info, shaper))
    conditions = (("--where", shaper.where, deletes), ("--delete-where", shaper.delete_where, True))
    for flag, condition, deleting in conditions:
        if condition:
            _ConditionCheck(info, shaper.shape, items, flag, condition, deleting, reporter).run()


def check_entities(
    info: SourceInfo,
    shaper: Shaper,
    keys: KeySchema,
    conditions: Collection[str],
    reporter: Reporter,
) -> None:
    """Check each `--entity`, as far as it names attributes that the shape leaves as they are."""
    if info.of_rejects or shaper.transform or not conditions:
        return
    items = list(_typed_evidence(info, shaper))
    made = {path[0] for path in (*shaper.sets, *shaper.renames.values())}
    # A key in a text file takes its type later than the conditions see it.
    changed = {*made, *(parse_path(path)[0] for path in shaper.shape.mask)}
    changed |= set() if info.keys else set(keys.names)
    for condition in filter(None, (Shaper(Shape(where=one), None).where for one in conditions)):
        names = {path.name for test in condition.tests() for path in test.paths()}
        for name in sorted(names - made):
            if name in shaper.renames or not shaper.keeps(name):
                raise DynaferryError(
                    f"--entity sees each item after the shape options, which take {quoted(name)} "
                    "away. Keep that attribute, or use its new name."
                )
        if changed.isdisjoint(names):
            _ConditionCheck(info, shaper.shape, items, "--entity", condition, False, reporter).run()


def _typed_evidence(info: SourceInfo, shaper: Shaper) -> Iterator[Item]:
    for cells in (cells for batch in info.evidence.batches for cells in batch.cells()):
        with suppress(BadRecordError):
            yield without_empty(shaper.typed(cells))


@dataclass
class _ConditionCheck:
    info: SourceInfo
    shape: Shape
    items: list[Item]
    flag: str
    condition: Condition
    deletes: bool
    reporter: Reporter

    def run(self) -> None:
        tests = list(self.condition.tests())
        # A test of an attribute's type shows that the user expects it to have several types.
        of_any_type = {str(test.operands[0]) for test in tests if test.name == "attribute_type"}
        for test in tests:
            self._check_empty_text(test)
            for path in test.paths():
                if not self._exists(path):
                    self._check_unseen(test, path)
            if str(test.operands[0]) not in of_any_type and test.name != "sample":
                self._check_types(test)
        if self.deletes:
            self._refuse_deleting_for_a_missing_name()
            self._refuse_a_list_that_keeps_nothing()

    @property
    def _record(self) -> str:
        return (
            f"record {'that is read from' if self.info.coverage.partial else 'of'} {self.info.name}"
        )

    def _exists(self, path: Path) -> bool:
        declared = [*self._columns(), *(self.info.keys.types if self.info.keys else ())]
        return (path.name in declared and not path.steps) or any(map(path.of, self.items))

    def _columns(self) -> list[str]:
        return [name for sample in self.info.evidence.samples for name in sample.columns or ()]

    def _check_empty_text(self, test: Test) -> None:
        is_text = any(isinstance(sample, TextColumns) for sample in self.info.evidence.samples)
        if is_text and Constant({"S": ""}) in test.operands and test.name in ("=", "<>", "in"):
            raise DynaferryError(
                f"In {self.info.name} an empty cell is NULL, and never ''. In {self.flag}, write "
                "IS NULL or IS NOT NULL."
            )

    def _check_unseen(self, test: Test, path: Path) -> None:
        info, columns = self.info, self._columns()
        known = list(dict.fromkeys([*columns, *(n for item in self.items for n in paths_in(item))]))
        near = [name for name in known if name.casefold() == str(path).casefold()]
        # A backfill looks for a missing attribute, whose name is often close to an existing one.
        if test.name != "is missing":
            near += difflib.get_close_matches(str(path), known, cutoff=0.8)
        near = [name for name in near if not str(path).startswith((f"{name}.", f"{name}["))]
        tabular = all(
            sample.columns is not None for sample in info.evidence.samples if sample.count
        )
        lacks_column = columns and tabular and path.name not in columns
        # Double quotes confirm that the name is intended, unless they may have been meant to
        # enclose text.
        has_two_names = len(test.paths()) > 1 and not test.file
        if not lacks_column and (not path.quoted or has_two_names):
            read_on_for(info, path)
        if not (lacks_column or (info.evidence.fully_known and self.items)):
            return
        lacks = f"{self.flag} names {quoted(path)}, which no {self._record} has."
        if lacks_column:
            lacks = f"{self.flag} names {quoted(path.name)}, which is not a column of {info.name}."
        if has_two_names and not path.steps:
            raise DynaferryError(f"{lacks} If it is meant as text, put it in single quotes.")
        if lacks_column:
            advice = f"Did you mean {quoted(near[0])}?" if near else "Check its spelling."
            raise DynaferryError(f"{lacks} {advice}")
        if near and not path.quoted:
            raise DynaferryError(
                f"{lacks} Did you mean {quoted(near[0])}? If not, put its first name in double "
                "quotes."
            )
        if test.name != "is missing":
            self.reporter.note(lacks)

    def _refuse_deleting_for_a_missing_name(self) -> None:
        unseen = [
            (test, path)
            for test in matching_if_missing(self.condition)
            for path in test.paths()
            if not (path.quoted or self._exists(path))
        ]
        for item in self.items if unseen and self.info.evidence.fully_known else ():
            if outcome_without(self.condition, item, [test for test, _ in unseen]) is None:
                raise DynaferryError(
                    f"No {self._record} has {quoted(unseen[0][1])}, and "
                    f"{self.flag} would delete items for that. Check its spelling, and if it is "
                    "right, put its first name in double quotes."
                )

    def _refuse_a_list_that_keeps_nothing(self) -> None:
        for test in (test for test in matching_if_missing(self.condition) if test.file):
            if not any(map(test.matches, self.items)):
                read_on_for(self.info, f"a value of {test.file}")
                if self.info.evidence.fully_known and any(map(self.condition.matches, self.items)):
                    raise DynaferryError(
                        f"No {self._record} has a value of {test.file}, so NOT IN would keep no "
                        "item from being deleted. Check that file, or leave the test out."
                    )

    def _check_types(self, test: Test) -> None:
        info = self.info
        for size in (one for one in test.operands if isinstance(one, Size)):
            if (
                (tags := self._types_at(size.path))
                and tags <= {"N", "BOOL"}
                and self._all_types_known(size.path)
            ):
                raise DynaferryError(
                    f"{self.flag} takes the size of {quoted(size.path)}, which has none."
                )
        paths = [one for one in test.operands if isinstance(one, Path)]
        for path in paths if test.file else ():
            tags = self._types_at(path)
            if tags and tags.isdisjoint(LISTED_TYPES) and self._all_types_known(path):
                raise DynaferryError(
                    f"{self.flag} looks up {quoted(path)} in {test.file}, but in {info.name} it is "
                    f"of type {' or '.join(sorted(tags))}, which no value in a list matches. Use "
                    "contains(), or name a value inside it."
                )
        given = {tag for one in test.operands if isinstance(one, Constant) for tag in one.value}
        if len(paths) != 1 or not given - {"NULL"} or test.name == "attribute_type":
            return
        (path,) = paths
        found = self._types_at(path)
        wrong = sorted(given - found - {"NULL"})
        if test.name == "contains":
            members = {tag[0] for tag in found if tag in ("S", "SS", "NS", "BS")}
            wrong = [] if "L" in found else sorted(given - members)
        # If no value has been seen, the source is not searched for a name in double quotes.
        if not wrong or (path.quoted and not (found or self.deletes)):
            return
        if not self._all_types_known(path) or not found:
            return
        if test.name == "contains":
            raise DynaferryError(
                f"{self.flag} looks in {quoted(path)}, which is of type "
                f"{' or '.join(sorted(found))} in {info.name}, for a value that it can never "
                "contain. Write the value in its type."
            )
        has = " or ".join(IN_WORDS.get(tag, f"of type {tag}") for tag in sorted(found))
        advice = (
            "Write the value in single quotes" if "S" in found else "Write the value in its type"
        )
        if not path.steps and info.table is None:
            advice += f", or give --type {path.name}:{wrong[0]}"
        raise DynaferryError(
            f"{self.flag} compares {quoted(path)}, which is {has} in {info.name}, with "
            f"{IN_WORDS[wrong[0]]}, and those never match. {advice}. To find stray values of that "
            f"type, add AND attribute_type({path}, '{wrong[0]}')."
        )

    def _declared_type(self, path: Path) -> str | None:
        """Return the type that a key or a text file gives every value at the path."""
        info = self.info
        if path.steps or path.name in self.shape.types:
            kind = self.shape.types.get(str(path), "").upper()
            return kind if kind in ("S", "N", "B", "BOOL") and not path.steps else None
        if info.keys and path.name in info.keys.types:
            return info.keys.types[path.name]
        is_text = info.evidence.samples and all(
            isinstance(one, TextColumns) for one in info.evidence.samples
        )
        return "S" if is_text else None

    def _types_at(self, path: Path) -> set[str]:
        if declared := self._declared_type(path):
            return {declared}
        return {tag for item in self.items for tag in path.of(item) or ()} - {"NULL"}

    def _all_types_known(self, path: Path) -> bool:
        """Read on for the types at the path, and return whether all of them are now known."""
        if self._declared_type(path):
            return True
        read_on_for(self.info, path)
        return self.info.evidence.fully_known
