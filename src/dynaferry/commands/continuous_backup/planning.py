"""Checking that a table, its stream and the job's shape can give an exact continuous backup."""

from dataclasses import dataclass, replace
from functools import partial

from dynaferry.aws.tables import Table
from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Read, Shape
from dynaferry.commands.sync.checks import plan_for_stream
from dynaferry.connectors.continuous.backup import ContinuousBackup
from dynaferry.connectors.dynamodb.source import open_table_source
from dynaferry.connectors.dynamodb.streams.settings import BOTH_IMAGES, view_type
from dynaferry.connectors.source import SourceInfo, SourceRequest
from dynaferry.engine.checks.survey import Survey
from dynaferry.engine.encoding.key_mapping import keeps_keys
from dynaferry.engine.encoding.plan import Plan, check_live_table
from dynaferry.engine.runner.context import JobContext
from dynaferry.engine.runner.sources import source_request
from dynaferry.engine.targets.backup_details import backup_scope
from dynaferry.formats.manifests import Scope
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.spec.identity import exact_digest_of, mask_key_digest, portable_shape
from dynaferry.state.records import Checkpoint


@dataclass(frozen=True, kw_only=True)
class BackupPlan:
    """How one table's items and changes go into its backup."""

    table: Table
    request: SourceRequest
    info: SourceInfo
    encoding: Plan
    # These are as in `Span`.
    key: list[tuple[str, str]]
    scope: Scope
    options: str | None


async def plan_backup(
    job: JobContext, table: str, backup: ContinuousBackup, restarts: bool
) -> BackupPlan:
    """Check the table against the options and against what its backup holds. Change nothing."""
    spec, shape = job.spec, job.spec.shape
    request = replace(source_request(spec), address=replace(spec.source_address, given=table))
    options = _options_digest(shape)
    async with open_table_source(request, job.runtime, job.reporter) as source:
        found = source.info.table
        assert found is not None
        _check_stream(found, spec.follow.enable_stream)
        _check_earlier_runs(backup, found, options, restarts)
        key = _key_after_shaping(found, shape)
        if spec.source_address.has_wildcard:
            evidence = replace(source.info.evidence, paths_elsewhere=frozenset())
            source.info = replace(source.info, evidence=evidence)
        if restarts or not backup.spans:
            survey = Survey(source, spec.pace, job.reporter)
            await survey.check(shape, partial(check_live_table, shape=shape))
    encoding = plan_for_stream(source.info, shape, None, str(backup), job.reporter)
    guards = replace(encoding.guards, kept_key=tuple(name for name, _ in key))
    scope = backup_scope(source.info, Read(), shape, Checkpoint())
    return BackupPlan(
        table=found,
        request=request,
        info=source.info,
        encoding=replace(encoding, guards=guards, one_to_one=True),
        key=key,
        scope=scope,
        options=options,
    )


def _options_digest(shape: Shape) -> str | None:
    settings, _, code = portable_shape(shape)
    is_shaped = settings or shape.transform
    return exact_digest_of(settings, code, mask_key_digest(shape)) if is_shaped else None


def _check_stream(table: Table, may_switch_on: bool) -> None:
    view = view_type(table)
    if view is None and not may_switch_on:
        raise DynaferryError(
            f"The stream of {table} is off. Give --enable-stream to switch it on; it then stays on."
        )
    if view not in (None, BOTH_IMAGES):
        raise DynaferryError(
            f"The stream of {table} is {view}, and a continuous backup needs old and new images. "
            f"Switch it off, and on again as {BOTH_IMAGES}; that cuts off its other consumers."
        )


def _check_earlier_runs(
    backup: ContinuousBackup, table: Table, options: str | None, restart: bool
) -> None:
    if not backup.spans:
        if backup.log.last or backup.bases:
            raise DynaferryError(
                f"No segment in {backup}log/ can be read, so nothing shows how to continue that "
                "backup. Fetch its log again, or choose another folder."
            )
        return
    if backup.table_arn != table.arn:
        raise DynaferryError(
            f"{backup} is the backup of {backup.table_arn}, and not of {table.arn}. Check "
            "--profile and --region, or choose another folder."
        )
    if backup.spans[-1].options != options and not restart:
        was = backup.spans[-1].scope
        raise DynaferryError(
            f"{backup} is kept {'with no shape options' if was.whole else f'with {was}'}, and this "
            "run has other options, another transform or another mask key. Give the same ones. To "
            "change them, give --restart once, which leaves a gap and scans the table again."
        )


def _key_after_shaping(table: Table, shape: Shape) -> list[tuple[str, str]]:
    """Return the name and type of each key attribute, by which changes are matched with items."""
    # A mask gives different values different masks, and a transform is checked on each item.
    shaper = Shaper(replace(shape, mask=(), transform=None), None)
    paths = [shaper.renames.get(name, (name,)) for name in table.keys.names]
    pairs = zip(table.keys.primary, paths, strict=True)
    renamed = KeySchema(tuple(attribute._replace(name=path[0]) for attribute, path in pairs))
    is_kept = all(len(path) == 1 and shaper.keeps(path[0]) for path in paths)
    if not (is_kept and keeps_keys(shaper, table.keys, renamed)):
        raise DynaferryError(
            f"A continuous backup finds each item by the key of {table}, which is "
            f"{' and '.join(map(quoted, table.keys.names))}, and these options change or drop "
            "that. The key may only be renamed or masked. Give the items a new key when you "
            "restore them."
        )
    return [(attribute.name, attribute.type) for attribute in renamed.primary]
