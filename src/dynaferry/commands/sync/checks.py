"""Checking that a source table and a shape let a stream keep the target exact."""

from dataclasses import replace
from typing import Protocol

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape, Write
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, view_type
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.encoding.key_mapping import (
    keeps_keys,
    needs_old_images,
    refuse_key_that_merges_items,
)
from dynaferry.engine.encoding.plan import Plan, make_plan
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper

# This margin covers an export's delay, and the 15 minutes by which AWS lets a clock be wrong.
REPLAY_MARGIN_SECONDS = 1800


class Keyed(Protocol):
    """The target of a sync."""

    @property
    def keys(self) -> KeySchema:
        """Its primary key."""


def plan_migration(
    info: SourceInfo, target: Keyed, shape: Shape, enable_stream: bool, reporter: Reporter
) -> Plan:
    source = info.table
    assert source is not None
    if (
        isinstance(target, Table)
        and source.description.get("TableArn") == target.description.get("TableArn")
        and source.id == target.id
    ):
        raise DynaferryError(f"{source} is both source and target. Name another table.")
    view = view_type(source) or (BOTH_IMAGES if enable_stream else None)
    if view is None:
        raise DynaferryError(
            f"The stream of {source} is off. Give --enable-stream to switch it on; it then stays "
            "on."
        )
    return plan_for_changes(
        info, source.keys, target, shape, reporter, has_old_images="OLD" in view
    )


def plan_for_changes(
    info: SourceInfo,
    source: KeySchema,
    target: Keyed,
    shape: Shape,
    reporter: Reporter,
    *,
    has_old_images: bool,
) -> Plan:
    """Make a sync's plan, or refuse a shape under which changes cannot keep the target exact."""
    shaper = Shaper(shape, target.keys)
    refuse_key_that_merges_items(shaper, source, target.keys)
    if not has_old_images and needs_old_images(shaper, source, target.keys):
        raise DynaferryError(
            "The stream has no old images, so with --where, a transform or a new key it cannot "
            f"tell what to delete. Switch the stream off, and on again as {BOTH_IMAGES}."
        )
    # The backfill's keys are always recorded, because a restart needs them.
    plan = plan_for_stream(info, shape, target.keys, str(target), reporter)
    return replace(plan, count_repeats=True)


def plan_for_stream(
    info: SourceInfo, shape: Shape, keys: KeySchema | None, target: str, reporter: Reporter
) -> Plan:
    """Make the plan for a table whose later items may have other attributes than today's."""
    # `check_live_table` has judged the names that today's items lack, when the job began.
    fully_known, info = (
        info.evidence.fully_known,
        replace(info, evidence=replace(info.evidence, fully_sampled=False, surveyed=False)),
    )
    plan = make_plan(info, shape, Write(), keys, target, reporter)
    # A name that no item has yet may be misspelt, so each later item is checked for one like it.
    guards = replace(plan.guards, unseen=plan.unseen_drops if fully_known else ())
    return replace(plan, unseen_drops=(), guards=guards)


def has_same_keys(shape: Shape, source: KeySchema, target: KeySchema) -> bool:
    """Return whether each item gets the very key in the target that it has in the source."""
    shaper = Shaper(shape, target)
    same_columns = [shaper.columns_behind(name) for name in target.names] == [*zip(source.names)]
    return same_columns and keeps_keys(shaper, source, target)


def check_stream_can_close(table: Table) -> None:
    if table.regions > 1:
        raise DynaferryError(
            f"{table} is a global table, and AWS does not let a replica's stream be switched off. "
            "Nothing was changed. Leave --close-stream out: the switch then waits for late "
            "changes, for as long as --settle says."
        )


def check_separators(info: SourceInfo, plan: Plan) -> None:
    """Refuse a key template whose separator occurs in a sampled value.

    In `{a}#{b}`, nothing shows where `a` ends if its value holds a `#` too.
    """
    assert plan.keys is not None
    shaper = Shaper(plan.shape, plan.keys)
    templates = [shaper.sets[name,] for name in plan.keys.names if (name,) in shaper.sets]
    alone = [shaper.columns_behind(name) for name in plan.keys.names]
    separators = [
        (column, literal)
        for template in templates
        for column, literal in zip(template.columns[:-1], template.literals[1:], strict=False)
        if (column,) not in alone
    ]
    for cells in (cells for sample in info.evidence.samples for cells in sample.cells()):
        for column, literal in separators if not shaper.transform else ():
            text = next((v for v in (cells.get(column) or {}).values() if isinstance(v, str)), "")
            if (text + literal).index(literal) < len(text):
                raise DynaferryError(
                    f"In the new key, {quoted(literal)} ends {{{column}}}, and its value "
                    f"{quoted(text)} holds that too, so two items could get one key. Choose a "
                    "separator that its values never hold."
                )
