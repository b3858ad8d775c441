"""Checking that the columns and attributes which a shape names are in the source."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from dynaferry.base.errors import BadRecordError, DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.witnesses import read_on_for
from dynaferry.model import selectors
from dynaferry.model.batches import TextColumns
from dynaferry.model.shaper import Shaper
from dynaferry.model.spellings import is_misspelling, is_spelling
from dynaferry.model.templates import parse_selector
from dynaferry.model.values import Item

# A map that is keyed by ids has an unbounded number of paths.
_MOST_PATHS = 10_000


def source_names(info: SourceInfo) -> list[str]:
    declared = info.keys.names if info.keys else ()
    return list(
        dict.fromkeys(
            [*(name for sample in info.evidence.batches for name in sample.names()), *declared]
        )
    )


def listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (" and more" if len(names) > 20 else "")


def require_column(
    info: SourceInfo, flag: str, name: str, known: list[str], reporter: Reporter
) -> None:
    if known and name not in known:
        _report_missing(info, flag, name, known, _all_names_known(info), reporter)


def check_partitions(
    info: SourceInfo, shape: Shape, names: Sequence[str], reporter: Reporter
) -> None:
    if len({name.lower() for name in names}) < len(names):
        raise DynaferryError("--partition-by names one attribute twice. Name each once.")
    if names and any(batch.records for batch in info.evidence.samples) and not shape.transform:
        shaper = Shaper(shape, None)
        known = list(filter(shaper.keeps, shaper.attributes_from(source_names(info))))
        for name in names:
            require_column(info, "--partition-by", name, known, reporter)


def check_columns(
    info: SourceInfo,
    shaper: Shaper,
    reporter: Reporter,
    made: Collection[str | None] = (),
    optional: Collection[str] = (),
) -> tuple[str, ...]:
    """Check the names in the shape, and return the paths that no record is known to have.

    The paths returned are those of `--select`, `--drop` and `--mask`. `--type COL:S` may name an
    attribute that a transform has `made`. The `optional` flags may name a path that no record has,
    as in a table that has no such items yet.
    """
    shape, names = shaper.shape, source_names(info)
    if info.evidence.lenient:
        return ()
    if info.of_rejects:
        _check_paths(info, shape, reporter, optional)
        return ()
    if not (names and any(sample.count or sample.columns for sample in info.evidence.batches)):
        named = [*shape.mask, *shape.drop, *(() if info.evidence.fully_known else shape.select)]
        if named:
            read_on_for(info, named[0])
        return tuple(named)
    typed = ShapedSample(info, replace(shape, set={}, rename={}))
    for column, kind in shape.types.items():
        if column not in shaper.set_types and not (column in made and kind.upper() == "S"):
            if column in names or "." not in column:
                require_column(info, "--type", column, names, reporter)
            elif typed.lacking([column]):
                _report_missing(
                    info, "--type", column, typed.paths(), typed.rules_out(column), reporter
                )
    for column in shape.rename:
        require_column(info, "--rename", column, names, reporter)
    read = [column for template in shaper.sets.values() for column in template.columns]
    for path in typed.lacking(read):
        _report_missing(info, "--set", path, typed.paths(), typed.rules_out(path), reporter)
    unseen = _check_paths(info, shape, reporter, optional)
    paths = list(shaper.renames.values())
    for column, place in shaper.renames.items():
        stays = len(place) == 1 and place[0] in names and place[0] not in shape.rename
        if (stays or paths.count(place) > 1) and all(
            sample.columns for sample in info.evidence.samples
        ):
            raise DynaferryError(
                f"--rename {column}={shape.rename[column]} lands on another column. Rename that "
                "one too."
            )
    return unseen


def lacking_paths(info: SourceInfo, shape: Shape) -> dict[str, bool]:
    """Find the paths in `--select`, `--drop` and `--mask` that the first records lack.

    Each path maps to whether all later records are known to lack it too.
    """
    lacking: dict[str, bool] = {}
    for _, paths, before in _named_paths(shape):
        placed = ShapedSample(info, before)
        lacking |= {
            path: info.evidence.surveyed or placed.rules_out(path) for path in placed.lacking(paths)
        }
    return lacking


def paths_found(paths: list[str], lacking: list[dict[str, bool]]) -> list[str]:
    """Return those of the shape's paths that any table has, given what each one is `lacking`."""
    found = [path for path in paths if any(path not in one for one in lacking)]
    for path in paths:
        if path in found:
            continue
        if all(one[path] for one in lacking):
            raise DynaferryError(
                f"No table has {quoted(path)}, which --select, --drop or --mask names. Correct it: "
                "`dynaferry inspect` lists a table's attributes."
            )
    return found


def _named_paths(shape: Shape) -> list[tuple[str, Sequence[str], Shape]]:
    """List each option that names paths, with its paths and the shaping that comes before it."""
    named = [
        ("--mask", shape.mask, replace(shape, set={}, rename={})),
        ("--select", shape.select, shape),
        ("--drop", shape.drop, shape),
    ]
    return [one for one in named if one[1]]


def _check_paths(
    info: SourceInfo, shape: Shape, reporter: Reporter, optional: Collection[str]
) -> tuple[str, ...]:
    """Check the paths that the shape names, and return those that no record is known to have."""
    lacking = []
    for flag, paths, before in _named_paths(shape):
        placed = ShapedSample(info, before)
        known, unseen = placed.paths(), placed.lacking(paths)
        named = {path.replace("\\", "") for path in paths}
        others = [other for other in known if other not in named and other not in paths]
        if flag == "--mask":
            others = [other for other in others if not _is_hidden(other, shape)]
        for path in paths:
            if path not in unseen:
                _refuse_other_spelling(
                    info, ShapedSample(info, before, chosen=True), flag, path, others
                )
                continue
            _refuse_old_name(before, flag, path)
            near = [other for other in others if is_misspelling(path, other)]
            is_one_of_many = info.evidence.paths_elsewhere is not None
            if not placed.rules_out(path):
                read_on_for(info, path)
            # A rejects file has only some of its job's records.
            certain = not info.of_rejects and (info.evidence.surveyed or placed.rules_out(path))
            if near and is_one_of_many and certain:
                raise DynaferryError(
                    f"{flag} names {quoted(path)}, and {info.name} has {quoted(near[0])} instead. "
                    "Name both, or give that table a job of its own."
                )
            is_needed = certain and not is_one_of_many and flag not in optional
            if near and certain and flag in optional:
                raise DynaferryError(
                    f"{flag} names {quoted(path)}, which no item of {info.name} has. If an earlier "
                    f"run has removed it, leave it out. Did you mean {quoted(near[0])}?"
                )
            if is_needed or (near and (certain or info.of_rejects)):
                _report_missing(info, flag, path, [*near, *known], True, reporter)
            elif certain and not is_one_of_many:
                reporter.note(f"{flag} names {quoted(path)}, which no item of {info.name} has.")
        lacking += unseen
    return tuple(lacking)


def _is_hidden(path: str, shape: Shape) -> bool:
    return any(f"{path}.".startswith(f"{other}.") for other in (*shape.mask, *shape.drop))


class ShapedSample:
    """A source's sampled records, shaped up to the point where `--select` and `--drop` apply."""

    def __init__(self, info: SourceInfo, shape: Shape, chosen: bool = False) -> None:
        """Shape the sample. With `chosen`, the records that `--where` leaves out do not count."""
        self._info, self._chosen, where = info, chosen, shape.where if chosen else None
        self._shaper = Shaper(
            replace(shape, where=where, mask=(), select=(), drop=(), transform=None), None
        )

    def lacking(self, paths: Iterable[str]) -> list[str]:
        left = {path: parse_selector(path) for path in paths}
        for item in self._items():
            left = {path: s for path, s in left.items() if selectors.without(item, s) is item}
            if not left:
                break
        return list(left)

    def paths(self) -> list[str]:
        found: dict[str, None] = {}
        for item in self._items():
            found |= dict.fromkeys(selectors.paths_in(item))
            if len(found) > _MOST_PATHS:
                break
        return list(found)

    def together(self, *paths: str) -> bool:
        """Return whether a single header or record has all of these paths."""
        headers = (
            self._shaper.outline(sample.columns or ()) for sample in self._info.evidence.samples
        )
        return any(
            all(selectors.without(item, parse_selector(path)) is not item for path in paths)
            for item in chain(headers, self._records())
        )

    def rules_out(self, path: str) -> bool:
        """Return whether a path that the sample lacks cannot appear in any later record."""
        info, shaper = self._info, self._shaper
        if info.evidence.fully_sampled or not _all_names_known(info):
            return info.evidence.fully_sampled
        columns = source_names(info)
        if all(isinstance(sample, TextColumns) for sample in info.evidence.samples):
            columns = [c for c in columns if "json" in shaper.shape.types.get(c, "").lower()]
        may_nest = {shaper.renames.get(column, (column,))[0] for column in columns}
        return may_nest.isdisjoint(parse_selector(path))

    def _items(self) -> Iterator[Item]:
        columns = (name for sample in self._info.evidence.samples for name in sample.columns or ())
        yield self._shaper.outline(columns if self._chosen else source_names(self._info))
        yield from self._records()

    def _records(self) -> Iterator[Item]:
        for sample in self._info.evidence.batches:
            for cells in sample.cells():
                try:
                    yield from self._shaper.items(cells)
                except BadRecordError:
                    continue


def _all_names_known(info: SourceInfo) -> bool:
    """Return whether the sample shows every name. Later items may have other attributes."""
    samples = [sample for sample in info.evidence.samples if sample.count] or info.evidence.samples
    tabular = [sample.columns is not None for sample in samples]
    return bool(source_names(info) and info.evidence.samples) and (
        info.evidence.fully_sampled or all(tabular)
    )


def _report_missing(
    info: SourceInfo, flag: str, name: str, known: list[str], certain: bool, reporter: Reporter
) -> None:
    """Refuse a name that is `certain` to be missing. Otherwise, only note a likely misspelling."""
    near = [other for other in known if is_misspelling(name, other)]
    if certain:
        near = near or difflib.get_close_matches(name, known)
        advice = f"Did you mean {quoted(near[0])}?" if near else f"There are {listed(known)}."
        lacks = (
            f"no record of {info.name} has"
            if info.evidence.surveyed
            else f"is not a column of {info.name}"
        )
        raise DynaferryError(f"{flag} names {quoted(name)}, which {lacks}. {advice}")
    if near:
        read_on_for(info, name)
        reporter.note(
            f"{flag} names {quoted(name)}, which no record of {info.name} is known to have. Did "
            f"you mean {quoted(near[0])}?"
        )


def _refuse_old_name(shape: Shape, flag: str, name: str) -> None:
    if name in shape.rename and name not in shape.rename.values():
        raise DynaferryError(
            f"{flag} names {quoted(name)}, which --rename has by then made "
            f"{quoted(shape.rename[name])}. Name that, or do not rename it."
        )


def _refuse_other_spelling(
    info: SourceInfo, placed: ShapedSample, flag: str, name: str, others: list[str]
) -> None:
    """Refuse a name that some records spell differently.

    Two spellings that appear in the same record are different attributes, and are accepted.
    """
    for other in others:
        if is_spelling(name, other) and not (
            placed.lacking([other]) or placed.together(name, other)
        ):
            raise DynaferryError(
                f"{flag} names {quoted(name)}, and some records of {info.name} have "
                f"{quoted(other)} instead. Name both, or if they differ in meaning, use a "
                f"--transform in place of {flag}."
            )
