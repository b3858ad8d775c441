"""The plan of a job, by which any process turns its batches into writes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.conditions import check_conditions, check_entities
from dynaferry.engine.checks.date_orders import with_date_orders
from dynaferry.engine.checks.keys_and_types import (
    check_collisions,
    check_keys_present,
    shaped_sample,
    suggest_types,
    with_key_spelling,
)
from dynaferry.engine.checks.masks import check_masks, revealing_keys
from dynaferry.engine.checks.names import check_columns, require_column, source_names
from dynaferry.engine.checks.text_values import (
    check_newer_by,
    check_time_to_live,
    keeps_own_time_to_live,
)
from dynaferry.engine.encoding.digests import Digests
from dynaferry.engine.encoding.touches import Touches, touched_by
from dynaferry.model.edits import Edit
from dynaferry.model.keys import KeySchema
from dynaferry.model.record_guards import Guards
from dynaferry.model.server_filter import ServerFilter
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import parse_selector, path_of_name
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.write_mode import Mode


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How records become writes. It is sent to workers, so it holds no connection."""

    shape: Shape = field(default_factory=Shape)
    keys: KeySchema | None = None
    mode: Mode = field(default_factory=Mode)
    ordered: bool = True
    # This is false only if it is certain that no key can come twice.
    count_repeats: bool = False
    allow_collisions: bool = False
    # A record that gives several items is rejected.
    one_to_one: bool = False
    digests: Digests | None = None
    # The paths in `--select`, `--drop` and `--mask` that a record has yet to match.
    unseen_drops: tuple[str, ...] = ()
    guards: Guards = Guards()
    rejects_text_ttl: bool = False
    # A TTL that is already text in the source's item is copied, and not rejected.
    keeps_own_ttl: bool = False
    # These are set if the records are the target's own items. The filter is what chose them.
    edit: Edit | None = None
    filter: ServerFilter | None = None
    # The digests of the keys whose edit an earlier run has dealt with.
    journalled: frozenset[bytes] = frozenset()

    @cached_property
    def touches(self) -> Touches:
        """What the options do to each record, which is all that a fast path asks about them."""
        return touched_by(self.shape, self.mode, self.one_to_one)

    def unmatched(self, dropped: Collection[str]) -> list[str]:
        """List the paths that no record has matched, given those that some record has."""
        return [path for path in self.unseen_drops if path not in dropped]

    def collides(self, repeated_keys: int) -> bool:
        """Return whether repeated keys mean that chance decided which item was kept."""
        return (
            repeated_keys > 0
            and not self.ordered
            and not self.allow_collisions
            and self.mode.name != "delete"
        )


def make_plan(
    info: SourceInfo,
    shape: Shape,
    write: Write,
    keys: KeySchema | None,
    target: str,
    reporter: Reporter,
) -> Plan:
    """Check what is known of the source against the options and the target, and make the plan.

    `keys` are the target's, or `None` if it is not a table.
    """
    if keys:
        shape = with_key_spelling(info, shape, keys.names, reporter)
    shape = with_date_orders(info, shape)
    time_to_live = Shaper(shape, keys).time_to_live
    if keys and (write.mode == "delete" or write.update_expression is not None):
        # Such a record is not stored, so none of its columns is the TTL.
        keys = replace(keys, time_to_live=None)
    shaper = Shaper(shape, keys)
    made = (write.newer_by, keys.time_to_live if keys else None) if shaper.transform else ()
    unseen = check_columns(info, shaper, reporter, made)
    unseen_drops = tuple(
        path for path in unseen if path not in (info.evidence.paths_elsewhere or ())
    )
    guards = Guards(
        deletes=write.mode == "delete",
        source_keys=tuple(info.keys.types) if info.keys else (),
        revealing_keys=revealing_keys(info, shaper),
    )
    check_conditions(info, shaper, reporter, guards.deletes)
    suggest_types(info, shape, reporter)
    check_masks(info, shaper, write.newer_by, reporter)
    if keys is None:
        return Plan(
            shape=shape, ordered=info.parts.ordered, unseen_drops=unseen_drops, guards=guards
        )
    check_keys_present(info, shaper, keys, target)
    check_entities(info, shaper, keys, write.entity.values(), reporter)
    rejects_text_ttl = check_time_to_live(info, shaper, target)
    unique = check_collisions(info, shaper, keys, target, write.allow_collisions)
    if write.mode == "merge" and write.update_expression is None:
        refuse_part_of_a_map(info, shaper)
    return Plan(
        shape=shape,
        keys=keys,
        mode=_mode(info, shaper, write, keys, time_to_live, reporter),
        ordered=info.parts.ordered,
        count_repeats=not unique,
        allow_collisions=write.allow_collisions,
        unseen_drops=unseen_drops,
        guards=guards,
        rejects_text_ttl=rejects_text_ttl,
        keeps_own_ttl=keeps_own_time_to_live(info, shaper),
    )


def check_live_table(info: SourceInfo, reporter: Reporter, shape: Shape) -> None:
    """Check the names in a migration's options. A name that no item has yet may come later."""
    info, shaper = (
        replace(
            info,
            evidence=replace(
                info.evidence, fully_sampled=False, surveyed=info.evidence.fully_known
            ),
        ),
        Shaper(shape, None),
    )
    check_columns(info, shaper, reporter, optional=("--drop", "--select"))
    check_conditions(info, shaper, reporter, deletes=False)


def refuse_part_of_a_map(info: SourceInfo, shaper: Shaper) -> None:
    """Refuse a merge that would replace a stored map with only a part of it."""
    shape = shaper.shape
    given, written = shaper.attributes_from(source_names(info)), _attributes(info, shaper)
    if info.coverage.cut_maps:
        raise DynaferryError(
            f"{info.name} holds only parts of some maps, and --mode merge sets each map whole, so "
            "it would erase the rest. Copy it into a new or empty table without --mode merge, or "
            "set the parts with --update-expression."
        )
    for flag, paths in (("--select", shape.select), ("--drop", shape.drop)):
        for path in paths:
            selector = parse_selector(path)
            flat = any(name in given for name, inner in selector.items() if inner is None)
            maps = [name for name, inner in selector.items() if inner and shaper.keeps(name)]
            if flag == "--select":
                maps = [name for name in maps if not flat and path_of_name(name) not in paths]
            # Otherwise the map counts even if it comes only after the first records.
            if flat or shaper.transform:
                maps = [name for name in maps if name in written]
            if maps:
                raise DynaferryError(
                    f"--mode merge sets the whole of {quoted(maps[-1])}, so with {flag} {path} it "
                    "would erase what is left out from the target's. Keep or leave out all of it, "
                    "or set its parts with --update-expression."
                )


def _attributes(info: SourceInfo, shaper: Shaper) -> list[str]:
    """List the attributes that the first records have once they are shaped."""
    if shaper.transform:
        return list({name: None for item in shaped_sample(info, shaper) for name in item})
    names = source_names(info)
    return list(filter(shaper.keeps, shaper.attributes_from(names))) if names else []


def _mode(
    info: SourceInfo,
    shaper: Shaper,
    write: Write,
    keys: KeySchema,
    time_to_live: str | None,
    reporter: Reporter,
) -> Mode:
    attributes = _attributes(info, shaper)
    dates_only = False
    if write.newer_by:
        require_column(info, "--newer-by", write.newer_by, attributes, reporter)
        dates_only = check_newer_by(info, shaper, write.newer_by)
    update = None
    if write.update_expression is not None:
        update = UpdateExpression.parse(write.update_expression, attributes, time_to_live)
        for column in update.columns.values():
            require_column(info, "--update-expression", column, attributes, reporter)
        if changed := update.updated & set(keys.names):
            raise DynaferryError(
                f"--update-expression changes the key {quoted(min(changed))}, which no update can."
            )
    repeatable = update is None or update.idempotent
    return Mode(
        name=write.mode,
        newer_by=write.newer_by,
        newer_by_dates_only=dates_only,
        update=update,
        exactly_once=not repeatable and not write.at_least_once,
        batch_size=write.batch_size,
    )
