"""The rules for a job whose source and target are the same table."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read, Shape, non_defaults
from dynaferry.base.reporting import Reporter
from dynaferry.connectors.dynamodb.source import TableSource, index_of
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.names import source_names
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.checks.witnesses import read_on_for
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.model.batches import Position
from dynaferry.model.choosing import outcome_without
from dynaferry.model.conditions import Condition, names_in
from dynaferry.model.shaper import Shaper
from dynaferry.model.updates import UpdateExpression
from dynaferry.model.writes import WriteBatch
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.job import JobSpec
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.quotas import Quota

_EDITS = {"types", "mask", "set", "rename", "select", "drop", "transform"}
# This matches an attribute name that is written out on the left of <>, and not given as a #name.
_UNEQUAL_NAME = re.compile(r"(?<![#:.\w])([A-Za-z]\w*)\s*<>")


def is_in_place(source: SourceInfo, target: Table) -> bool:
    """Return whether source and target are one table, whatever names and endpoints led to it."""
    table = source.table
    return table is not None and (table.id, table.arn) == (target.id, target.arn)


def check_in_place(spec: JobSpec, table: Table) -> None:
    write, read, shape = spec.write, spec.read, spec.shape
    if spec.command == "copy" and write.mode == "replace" and write.update_expression is None:
        # A copy that was meant for another account would otherwise edit the original.
        raise DynaferryError(
            f"{table} is both source and target. To change its items, use `dynaferry update "
            f"{table.name}`. If the target is elsewhere, give --to-profile or --to-region."
        )
    if read.index and spec.command == "copy":
        raise DynaferryError(
            f"{table} is both source and target. To change the items that --index finds, use "
            "`dynaferry update` or `dynaferry delete`."
        )
    conflicts = {
        "--mode insert would write nothing": write.mode == "insert",
        "--newer-by would compare each item with itself": write.newer_by,
        "--verify would compare the table with itself": spec.verify,
        "--workers could each meet an item that moves in --index": (
            read.index and spec.pace.has_workers
        ),
        "--key-condition-expression would not hold for an item that has moved in --index; "
        "--where does": read.index and read.key_condition_expression,
        "--via-export would give old items": read.via_export,
        "--eventually-consistent could miss an item that matches": read.eventually_consistent,
        "a dry run counts all of it, and not what is left for --resume": (
            spec.job.dry_run and spec.job.resume
        ),
    }
    for reason, given in conflicts.items():
        if given:
            raise DynaferryError(f"{table} is both source and target, so {reason}. Leave it out.")
    if read.index:
        _refuse_matches_outside_index(table, read.index, Shaper(shape, None).where)
    chooses = (
        shape.where or shape.transform or read.filter_expression or read.key_condition_expression
    )
    if write.mode == "delete" and not chooses and not spec.all_items:
        command = (
            "give" if spec.command == "delete" else f"run `dynaferry delete {table.name}` with"
        )
        raise DynaferryError(
            f"This would delete every item of {table}. Choose items with --where, or if all "
            f"should go, {command} --all."
        )
    if chooses and spec.all_items:
        raise DynaferryError("--all contradicts a condition. Choose one.")
    edits = non_defaults(shape).keys() & _EDITS
    if write.mode == "replace" and write.update_expression is None and not edits:
        raise DynaferryError(
            f"Nothing says how the items of {table} should change. Give --set, --rename, --drop, "
            "--type, --mask, --transform or --update-expression."
        )
    if spec.command == "update" and write.update_expression is not None:
        _check_only_values(shape, write.update_expression)


def _refuse_matches_outside_index(table: Table, index: str, where: Condition | None) -> None:
    """Refuse a condition that can match an item which lacks the index's partition key."""
    for key in index_of(table, index)[0]["KeySchema"]:
        name = key["AttributeName"]
        if key["KeyType"] != "HASH" or name in table.keys.names:
            continue
        others = [test for test in where.tests() if name not in names_in(test)] if where else []
        if where is None or outcome_without(where, {}, others) is not False:
            raise DynaferryError(
                f"--index {index} lacks the items that have no {quoted(name)}, and the job would "
                "miss those. Leave --index out, or make --where require that attribute, as with "
                f"{name} = … or {name} IS NOT MISSING."
            )


async def check_filter_names(spec: JobSpec, table: Table, reporter: Reporter) -> None:
    """Refuse a delete whose `--filter-expression` takes every item, for a name that none has.

    The filter hides the items that have the name, so the table is read without it.
    """
    names = _UNEQUAL_NAME.findall(spec.read.filter_expression or "")

    def check(info: SourceInfo, _: Reporter) -> None:
        for name in (name for name in names if name not in source_names(info)):
            read_on_for(info, name)
            if any(batch.count for batch in info.evidence.batches):
                raise DynaferryError(
                    f"No item of {table} has {quoted(name)}, and --filter-expression would delete "
                    "items for that. Check its spelling, and if it is right, write it as a #name."
                )

    if names:
        whole = TableSource(table, Read(), reporter)
        await whole.take_sample()
        await Survey(whole, spec.pace, reporter).check(Shape(), check)


async def refuse_read_of_target(source: object, target: Table, runtime: Runtime) -> None:
    """Refuse a source from `dynaferry.read` that would scan the job's own target."""
    live_table = getattr(type(source), "live_table", None)
    address = live_table(source) if live_table else None
    if address and (await runtime.table(address)).id == target.id:
        raise DynaferryError(
            f"{target} is both what is read and the target, so the read would meet the job's own "
            "writes. To change its items, use dynaferry.update. To add others made from them, "
            "read them first, as with to_arrow()."
        )


def _check_only_values(shape: Shape, expression: str) -> None:
    used = UpdateExpression.parse(expression, [*shape.set, *shape.types]).columns.values()
    unused = {*shape.set, *shape.types}.difference(used)
    if shape.rename or shape.drop or shape.select or shape.mask or shape.transform or unused:
        raise DynaferryError(
            "With --update-expression, only the expression changes the item, and --set and "
            "--type only make its :values. Put the other changes in the expression, or run them "
            "as a second job."
        )


async def confirm_delete(spec: JobSpec, tables: str, arn: str, reporter: Reporter) -> None:
    """Ask the user. `tables` names them in words, and `arn` is that of any of them."""
    _, _, _, region, account, *_ = arn.split(":")
    read = spec.read
    conditions = (spec.shape.where, read.key_condition_expression, read.filter_expression)
    condition = " AND ".join(filter(None, conditions))
    which = "EVERY item" if spec.all_items else "the items"
    question = f"Delete {which} of {tables}, in {region}, account {account}" + (
        f", where {condition}?" if condition else "?"
    )
    if not await asyncio.to_thread(reporter.confirm, question):
        raise DynaferryError("The delete was not confirmed.")


def saving_entries_found(checkpointer: Checkpointer, feed: Feed) -> Feed:
    """Save which entries of an `IN @FILE` were found before their items are changed.

    A resumed job would not find those items again.
    """

    async def saving(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        async with aclosing(feed(part, position)) as pieces:
            async for writes in pieces:
                checkpointer.save_entries_found(writes.entries_found)
                yield writes

    return saving


def with_edit_limit(quota: Quota, feed: Feed) -> Feed:
    """Apply `--limit` to an edit, by a quota of keys that is saved with the job.

    Counting alone would not do, because a resumed job no longer finds the items that a killed run
    changed last.
    """

    async def limited(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
        async with aclosing(feed(part, position)) as pieces:
            async for writes in pieces:
                over = quota.take(writes.keys, in_part=True)
                yield writes.only([at for at, key in enumerate(writes.keys) if key not in over])

    return limited
