"""What a source does to the rows of an Iceberg table, and when it may not.

All of a DynamoDB table's items replace the rows, since only that removes deleted items. Its later
changes keep them a mirror of that table. Any other source is written over them by key.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from dynaferry.base.errors import DynaferryError, quoted
from dynaferry.base.options import Shape
from dynaferry.connectors.exports.folders import moment
from dynaferry.connectors.iceberg.pending import Pending
from dynaferry.connectors.iceberg.records import Exported, Record
from dynaferry.connectors.iceberg.writer import Publication
from dynaferry.connectors.source import ExportStages, SourceInfo
from dynaferry.engine.encoding.key_mapping import needs_old_images, refuse_key_that_merges_items
from dynaferry.engine.targets.backup_details import backup_scope
from dynaferry.engine.targets.planned_iceberg import Found
from dynaferry.formats.manifests import Scope
from dynaferry.model.keys import KeySchema
from dynaferry.model.shaper import Shaper
from dynaferry.spec.commands import EXPRESSIONS
from dynaferry.spec.identity import digest_of, shape_identity
from dynaferry.spec.job import JobSpec
from dynaferry.state.checkpointer import Checkpointer


def shaping_of(shape: Shape) -> str:
    return digest_of(shape_identity(shape), shape.mask_key and shape.mask_key.secret)


@dataclass
class Load:
    """One job's source, as it bears on the table."""

    spec: JobSpec
    source: SourceInfo
    id_of_sync: Callable[[str, Shape], str]
    overwrites: bool
    _began: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def _is_sync(self) -> bool:
        return self.spec.command == "sync"

    @property
    def _arn(self) -> str | None:
        return self.source.table.arn if self.source.table else self.source.origin.table_arn

    @property
    def _mirrored(self) -> str | None:
        """The id of the sync whose rows this job writes, if its source is all of a table."""
        coverage, spec = self.source.coverage, self.spec
        lacks = coverage.partial or coverage.projected or bool(coverage.shaped)
        if self.source.table:
            # A --where is part of the shape, also where it has turned the scan into a query.
            lacks = any(getattr(spec.read, name) for name in (*EXPRESSIONS, "index"))
        is_whole = self._is_sync or self._continues or not lacks
        if self._arn and is_whole and spec.shape.limit is None:
            return self.id_of_sync(self._arn, spec.shape)
        return None

    @property
    def _continues(self) -> bool:
        return bool(self.source.origin.exports and self.source.origin.exports.continues)

    @property
    def replaces(self) -> bool:
        """Whether the job's first writes are all that the table is to hold."""
        is_asked = self.overwrites and not self.source.of_rejects
        return not self._continues and bool(self._is_sync or self._mirrored or is_asked)

    def check(self, found: Found, keys: KeySchema) -> None:
        """Refuse a copy that would miss changes, or spoil the rows that the table has."""
        source, record = self.source, found.record
        if source.origin.exports:
            self._check_exports(source.origin.exports, found.name, keys)
        if record is None or (self.overwrites and self.replaces):
            return
        if source.of_rejects and record.exported:
            raise DynaferryError(
                f"{found.name} follows a table's exports, and a later one may have changed or "
                "deleted these items. Fix them in that table, so that the next export brings them."
            )
        if (
            self._mirrored
            and found.mirrors != self._mirrored
            and (found.has_rows or self._continues)
        ):
            raise DynaferryError(
                f"The rows of {found.name} are not all from this table with these options: another "
                "source, other options or another engine has changed them. Check the options. To "
                "replace all rows, give --overwrite, with a scan or a full export as the source."
            )
        as_of = source.origin.as_of
        if self.replaces and as_of and record.as_of and as_of < record.as_of:
            raise DynaferryError(
                f"{found.name} has the table as of {moment(record.as_of)}, and {source.name} only "
                f"as of {moment(as_of)}. To put it back to that time, give --overwrite."
            )
        if self._arn and self._arn == record.table_arn and "--mask" not in source.coverage.shaped:
            for path in (path for path in record.masked if path not in self.spec.shape.mask):
                raise DynaferryError(
                    f"{found.name} has {quoted(path)} masked, and this job would write its real "
                    "values. Give the same --mask."
                )

    def _check_exports(self, exports: ExportStages, table: str, keys: KeySchema) -> None:
        if exports.begins and not exports.continues:
            raise DynaferryError(
                f"The first export in {self.source.name} has only the changes from "
                f"{moment(exports.begins)} on, and {table} does not hold the table as of that time "
                "with these options. Put a full export in that folder, and make each incremental "
                "one from the end of the last."
            )
        if exports.keys is None:
            return
        shaper = Shaper(self.spec.shape, keys)
        if not self.spec.write.allow_collisions:
            refuse_key_that_merges_items(shaper, exports.keys, keys)
        if not exports.has_old_images and needs_old_images(shaper, exports.keys, keys):
            raise DynaferryError(
                f"An export in {self.source.name} has no old images, so with --where, a transform "
                "or a new key it cannot tell what to delete. Make a full export, and then "
                "incremental ones with both images."
            )

    def publication(
        self,
        pending: Pending,
        record: Record,
        totals: Checkpointer,
        export: int | None,
        has_rows: bool,
    ) -> Publication:
        """Say what the next commit does. `export` is set if each export is committed by itself."""
        spec, source, exports = self.spec, self.source, self.source.origin.exports
        is_first = not record.published if export is None else export == 0 and not self._continues
        replaces = is_first and (self.replaces or not has_rows)
        scope = backup_scope(source, spec.read, spec.shape, totals)
        describes: dict[str, object] = {}
        if replaces:
            describes = {
                "mirrors": self._mirrored,
                "scope": scope,
                "exported": None,
                "table_arn": self._arn,
                "masked": tuple(spec.shape.mask),
                "as_of": source.origin.as_of or self._began,
            }
        elif is_first:
            describes = {"scope": _with_added(record.scope, scope, source.of_rejects)}
            if not source.of_rejects:
                describes |= {"mirrors": None, "table_arn": record.table_arn or self._arn}
        elif self._is_sync:
            describes = {"as_of": datetime.now(UTC)}
        if exports and self._mirrored:
            # If no export is new, the newest may be older than the table.
            applied = [record.exported.until] if record.exported and exports.continues else []
            until = max([exports.ends[export or 0], *applied])
            exported = Exported(
                table_id=exports.table_id, until=until, shaping=shaping_of(spec.shape)
            )
            describes |= {"exported": exported, "as_of": until}
        # After its scan, a sync counts its deletes as they come.
        given = None if self._is_sync and not is_first else spec.job.max_deletes
        default = "50%" if spec.shape.delete_where and not replaces else None
        return Publication(
            pending=pending,
            replaces=replaces,
            max_deletes=default if given is None else given,
            is_given=given is not None,
            describes=describes,
        )


def _with_added(scope: Scope, added: Scope, are_rejects: bool) -> Scope:
    """Return how the rows differ from their table, once some from another source are among them."""
    others = () if are_rejects else ("rows from another source",)
    return Scope(
        partial=scope.partial,
        projected=tuple(dict.fromkeys([*scope.projected, *added.projected])),
        shaped=tuple(dict.fromkeys([*scope.shaped, *added.shaped, *others])),
        cut_maps=scope.cut_maps or added.cut_maps,
    )
