"""The details that a backup records about its table and about how it was made."""

import uuid
from dataclasses import fields, replace

from dynaferry.aws.definitions import Definition, definition_of
from dynaferry.base.options import Read, Shape, flag_of
from dynaferry.connectors.source import SourceInfo
from dynaferry.engine.checks.names import source_names
from dynaferry.engine.encoding.key_mapping import keeps_keys
from dynaferry.formats.manifests import Scope
from dynaferry.model.shaper import Shaper
from dynaferry.model.templates import parse_selector
from dynaferry.spec.commands import EXPRESSIONS
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.state.checkpointer import Checkpointer
from dynaferry.state.records import Checkpoint


async def shaped_definition(info: SourceInfo, shape: Shape) -> Definition | None:
    """Return the source's table definition, if it may still describe the items after shaping."""
    # A mask keeps names and types.
    shaper = Shaper(replace(shape, mask=()), None)
    if info.keys is None or not (shaper.transform or keeps_keys(shaper, info.keys, info.keys)):
        return None
    definition = await definition_of(info.table) if info.table else info.origin.definition
    if definition is None or definition.time_to_live is None:
        return definition
    name, *nested = shaper.renames.get(definition.time_to_live, (definition.time_to_live,))
    return replace(definition, time_to_live=None if nested else name)


def backup_scope(
    info: SourceInfo, read: Read, shape: Shape, totals: Checkpointer | Checkpoint
) -> Scope:
    """Work out what the backup lacks or has changed. Call this after the last record is handled."""
    partial = _given(read, "index", "filter_expression", "key_condition_expression")
    partial += _given(shape, "where")
    if not partial and (info.coverage.partial or info.of_rejects or totals.partial):
        partial.append("a partial source")
    if info.coverage.may_miss_records:
        # Backups store these words, and --keep compares them, so they must not change.
        partial.append("files that were passed over")
    if shape.limit is not None:
        partial.append("--limit")
    if totals.counts.rejected:
        partial.append("rejected records")
    if totals.counts.skipped and shape.where is None:
        partial.append("skipped records")

    projected = ["a source that lacks attributes"] if info.coverage.projected else []
    shaped = _given(shape, "types", "mask", "set", "rename", "transform")
    # The columns that are left out of a file were never attributes of a table.
    if info.keys:
        projected += _given(shape, "select", "drop")
    else:
        shaped += _given(shape, "select", "drop")
    return Scope(
        partial=tuple(partial),
        projected=tuple(projected),
        shaped=tuple(dict.fromkeys([*info.coverage.shaped, *shaped])),
        cut_maps=info.coverage.cut_maps or _cuts_maps(info, shape),
    )


def source_digest(info: SourceInfo) -> str:
    """Identify where a backup's items came from. No two pipes are known to be the same source."""
    return info.origin.source or digest_of(
        uuid.uuid4().hex if info.identity.transient else info.identity.location
    )


def options_digest(info: SourceInfo, read: Read, shape: Shape) -> str | None:
    """Return a digest that tells apart backups of one source made with different options."""
    reading = [getattr(read, name) for name in (*EXPRESSIONS, "index", "query")]
    # In a database or a file, --table says which data was read. A backup of a DynamoDB table
    # records that table's ARN instead.
    reading.append(None if info.origin.table_arn else read.table)
    shaping = shape_identity(shape)[0]
    own = any(reading) or shaping
    return digest_of(reading, shaping, info.origin.made_with) if own else info.origin.made_with


def _cuts_maps(info: SourceInfo, shape: Shape) -> bool:
    names = Shaper(replace(shape, select=(), drop=(), transform=None), None).outline(
        source_names(info)
    )
    for path in (*shape.select, *shape.drop):
        maps = [name for name, inner in parse_selector(path).items() if inner]
        # The dot may be part of an attribute's name.
        if maps and (path not in names or any(name in names for name in maps)):
            return True
    return False


def _given(options: Read | Shape, *names: str) -> list[str]:
    return [flag_of(f) for f in fields(options) if f.name in names and getattr(options, f.name)]
