"""A chain of exports, one of our backups, or a continuous backup at one time, as a source."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from dynaferry.aws.storage.base import File, Store, confirm_files
from dynaferry.base.catalog import FORMATS, load
from dynaferry.base.concurrency import Threaded
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.base.threads import map_on_threads
from dynaferry.connectors.exports.chains import Chain
from dynaferry.connectors.exports.changed_items import ChangedItems
from dynaferry.connectors.exports.data_files import check, read_data
from dynaferry.connectors.exports.folders import locate_data
from dynaferry.connectors.source import (
    Content,
    Coverage,
    Evidence,
    ExportStages,
    Origin,
    Parts,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
    skipping,
)
from dynaferry.formats.manifests import DataFile
from dynaferry.model.batches import (
    Batch,
    ChangeEvent,
    Position,
    Unreadable,
)
from dynaferry.model.keys import KeyAttribute, KeySchema
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import digest_of

_FILES_AT_ONCE = 16
# Each file of a base already mixes the segments of a scan.
_BASE_FILES_AT_ONCE = 2
_CHANGED = "changed"


@dataclass(frozen=True)
class ExportChain:
    """Exports that have been chosen. A worker gets these, and does not list the folder again."""

    chain: Chain

    @asynccontextmanager
    async def open_source(
        self, request: SourceRequest, runtime: Runtime, reporter: Reporter
    ) -> AsyncIterator["ExportSource"]:
        store = runtime.store(self.chain.name, request.address.connection)
        reopen = replace(
            request, address=replace(request.address, kind="object", given=self), inspect=False
        )
        source = await asyncio.to_thread(ExportSource, store, self.chain, reopen)
        with closing(source):
            if request.inspect:
                for note in self.chain.notes:
                    reporter.note(note)
                if request.final_state and self.chain.exports[0].summary.incremental:
                    reporter.note(
                        "With no full export, this reads only the items that these changes leave."
                    )
                await asyncio.to_thread(source.inspect)
            yield source


def _as_stages(chain: Chain) -> ExportStages | None:
    """Describe the chain, if it is all of some exports that DynamoDB made of a whole table."""
    summaries = [export.summary for export in chain.exports]
    is_whole = all(
        export.summary.export_arn
        and export.details.scope.whole
        and export.summary.item_count == sum(entry.item_count for entry in export.entries)
        for export in chain.exports
    )
    if not (is_whole or chain.continues):
        return None
    return ExportStages(
        table_id=summaries[0].table_id,
        ends=[summary.reaches for summary in summaries],
        begins=summaries[0].begins if summaries[0].incremental else None,
        continues=chain.continues,
        has_old_images=all(summary.output_view != "NEW_IMAGE" for summary in summaries),
        first=digest_of([entry.md5_checksum for entry in chain.exports[0].entries]),
    )


class ExportSource:
    """Reads exports. A part is one data file, named by its export's number and its own."""

    limiter: RateLimiter | None = None

    def __init__(self, store: Store, chain: Chain, reopen: SourceRequest) -> None:
        self._store, self._exports = store, chain.exports
        self._files = [locate_data(store, export) for export in chain.exports]
        stages = [[f"{e}/{f}" for f in range(len(files))] for e, files in enumerate(self._files)]
        first, restore = chain.exports[0], chain.restore
        definition, scope = first.details.definition, first.details.scope
        if restore and restore.span.scope.partial:
            scope = restore.span.scope
        # These options may have given one key to several items.
        keyed = None if {"--transform", "--mask"} & {*scope.shaped} else definition
        items = sum(entry.item_count for export in chain.exports for entry in export.entries)
        checksums = digest_of(
            [[entry.md5_checksum for entry in export.entries] for export in chain.exports]
        )
        at_once = _BASE_FILES_AT_ONCE if restore else _FILES_AT_ONCE
        if restore:
            # The base and the end of the log move on while a job is stopped. Its `view` has those.
            checksums = digest_of(restore.backup_id, restore.at)
        export_stages = _as_stages(chain) if reopen.applied else None
        self.info = SourceInfo(
            name=chain.name,
            identity=SourceIdentity(
                location=store.absolute(chain.name),
                records=store.absolute(chain.name),
                # If the target knows which exports it has, a resume may find others.
                fingerprint=export_stages.table_id if export_stages else checksums,
                content=None if export_stages else lambda download: Content(checksums),
                view=restore and restore.view,
            ),
            parts=Parts(
                reopen=reopen,
                stages=stages,
                ordered=False,
                change_stages=frozenset()
                if reopen.final_state
                else frozenset(
                    n for n, export in enumerate(chain.exports) if export.summary.incremental
                ),
                # Reading many files at once hides S3's delays, and spreads writes over a table's
                # partitions.
                at_once=at_once if store.remote or not reopen.final_state else 1,
            ),
            options=frozenset({"table", "at", *(["from_connection"] if store.remote else [])}),
            coverage=Coverage(
                partial=bool(scope.partial)
                or first.summary.incremental
                or first.summary.item_count != sum(e.item_count for e in first.entries),
                projected=bool(scope.projected),
                cut_maps=scope.cut_maps,
                shaped=scope.shaped,
                files_ignored=chain.files_ignored,
            ),
            origin=Origin(
                as_of=restore.as_of if restore else chain.exports[-1].summary.reaches,
                definition=definition,
                table_arn=first.arn or None,
                source=first.details.source or (digest_of(first.arn) if first.arn else None),
                made_with=first.details.options or scope.expressions,
                exports=export_stages,
            ),
            size=items,
            estimated_items=items,
            keys=KeySchema.of(keyed.table) if keyed else None,
        )
        self._checked = False
        self._changed: ChangedItems | None = None
        full = [stage for n, stage in enumerate(stages) if not chain.exports[n].summary.incremental]
        if restore:
            self._lay_over(full, restore.changes(store))
        elif reopen.final_state and len(full) < len(stages):
            parts = (part for stage in stages[len(full) :] for part in stage)
            self._lay_over(full, (events for part in parts for events in self._changes_in(part)))

    def inspect(self) -> None:
        if any(export.summary.output_format == "ION" for export in self._exports):
            # Loading the reader shows a missing extra now, and not when that export is reached.
            load(FORMATS["ion"].reader)
        # On S3 this would mean a second download, so there each file is checked as it is fetched.
        if not self._store.remote:
            files = (file for files in self._files for file in files)
            entries = (entry for export in self._exports for entry in export.entries)
            list(map_on_threads(self._check, zip(files, entries, strict=True)))
        self._checked = not self._store.remote
        if stages := self.info.origin.exports:
            origin = replace(self.info.origin, exports=replace(stages, keys=self._key_of_changes()))
            self.info = replace(self.info, origin=origin)
            if stages.continues:
                # The options were checked against a full export, and changes may lack any name.
                self.info = replace(self.info, evidence=Evidence(lenient=True))
                return
        for part in self._parts_to_sample():
            with closing(self._read_from(part, 0)) as batches:
                sample = next((batch for batch in batches if batch.count), None)
            if sample:
                everything = sample.count == self.info.size and not self._changed
                evidence = replace(self.info.evidence, samples=[sample], fully_sampled=everything)
                self.info = replace(self.info, evidence=evidence)
                return

    def read(self, part: str, after: Position) -> AsyncGenerator[Batch, None]:
        return Threaded(self._read_from(part, after or 0)).values()

    async def confirm(self) -> None:
        # An object on S3 is read from a private copy, whose checksum has been checked.
        if not self._store.remote:
            files = [file for files in self._files for file in files]
            await asyncio.to_thread(confirm_files, self._store, files)

    def close(self) -> None:
        if self._changed:
            self._changed.close()

    def _check(self, data: tuple[File, DataFile]) -> None:
        with self._store.open(data[0]) as stream:
            check(stream, *data)

    def _key_of_changes(self) -> KeySchema | None:
        parts = self.info.parts
        changes = (part for stage in parts.change_stages for part in parts.stages[stage])
        for part in islice(filter(self._count_in, changes), 1):
            with closing(self._read_file(part)) as batches:
                for event in islice(next(batches).records, 1):
                    if isinstance(event, ChangeEvent) and event.keys:
                        named = msgspec.json.decode(event.keys).items()
                        return KeySchema(tuple(KeyAttribute(name, *tag) for name, tag in named))
        return None

    def _parts_to_sample(self) -> Iterator[str]:
        """Yield the parts that have records, stage by stage, and the smallest file first."""
        for stage in self.info.parts.stages:
            yield from sorted(filter(self._count_in, stage), key=self._count_in)

    def _count_in(self, part: str) -> int:
        if part == _CHANGED:
            return self._changed.count if self._changed else 0
        export, number = map(int, part.split("/"))
        return self._exports[export].entries[number].item_count

    def _read_from(self, part: str, skip: int) -> Generator[Batch, None, None]:
        changed = self._changed
        if changed and part == _CHANGED:
            batches, changed = changed.latest_items(self.info.name), None
        else:
            batches = self._read_file(part)
        with closing(batches):
            for batch, seen in skipping(batches, skip):
                batch.position = seen
                yield changed.without_changed(batch) if changed else batch

    def _read_file(self, part: str) -> Generator[Batch, None, None]:
        export, number = map(int, part.split("/"))
        held, file = self._exports[export], self._files[export][number]
        return read_data(self._store, file, held.entries[number], held.summary, self._checked)

    def _lay_over(self, full: list[list[str]], changes: Iterator[Sequence[ChangeEvent]]) -> None:
        """Read these stages without the items that are changed, and then those as they end up."""
        changed = self._changed = ChangedItems()
        try:
            for events in changes:
                changed.add(events)
            changed.finish()
        except BaseException:
            changed.close()
            raise
        stages = [*full, [_CHANGED]]
        size = sum(self._count_in(part) for stage in stages for part in stage)
        parts = replace(self.info.parts, stages=stages)
        self.info = replace(self.info, parts=parts, size=size, estimated_items=size)

    def _changes_in(self, part: str) -> Iterator[list[ChangeEvent]]:
        for batch in self._read_file(part):
            events = []
            for line, event in zip(batch.lines, batch.in_order(), strict=True):
                if not isinstance(event, ChangeEvent) or event.keys is None:
                    reason = event.reason if isinstance(event, Unreadable) else "it has no Keys"
                    raise DynaferryError(
                        f"{batch.origin}, line {line}, is not a change: {reason}. Export again."
                    )
                events.append(event)
            yield events
