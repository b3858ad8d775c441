"""A chain of exports, or one of our backups, as a source."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from dynaferry.aws.storage.base import Store, confirm_files
from dynaferry.base.catalog import FORMATS, load
from dynaferry.base.concurrency import Threaded
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Reporter
from dynaferry.base.scratch import scratch_database
from dynaferry.connectors.exports.chains import Chain
from dynaferry.connectors.exports.data_files import check, read_data
from dynaferry.connectors.exports.folders import locate_data
from dynaferry.connectors.source import (
    Content,
    Coverage,
    Origin,
    Parts,
    SourceIdentity,
    SourceInfo,
    SourceRequest,
    skipping,
)
from dynaferry.formats.batcher import batched
from dynaferry.model.batches import (
    Batch,
    ChangeEvent,
    Position,
    RawItems,
    Unreadable,
)
from dynaferry.model.keys import KeySchema
from dynaferry.model.values import Item, normalised
from dynaferry.runtime.ratelimit.limiter import RateLimiter
from dynaferry.runtime.runtime import Runtime
from dynaferry.spec.identity import digest_of

_FILES_AT_ONCE = 16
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


class ExportSource:
    """Reads exports. A part is one data file, named by its export's number and its own."""

    limiter: RateLimiter | None = None

    def __init__(self, store: Store, chain: Chain, reopen: SourceRequest) -> None:
        self._store, self._exports = store, chain.exports
        self._files = [locate_data(store, export) for export in chain.exports]
        stages = [[f"{e}/{f}" for f in range(len(files))] for e, files in enumerate(self._files)]
        first = chain.exports[0]
        definition, scope = first.details.definition, first.details.scope
        # These options may have given one key to several items.
        keyed = None if {"--transform", "--mask"} & {*scope.shaped} else definition
        items = sum(entry.item_count for export in chain.exports for entry in export.entries)
        checksums = digest_of(
            [[entry.md5_checksum for entry in export.entries] for export in chain.exports]
        )
        self.info = SourceInfo(
            name=chain.name,
            identity=SourceIdentity(
                location=store.absolute(chain.name),
                records=store.absolute(chain.name),
                fingerprint=checksums,
                content=lambda download: Content(checksums),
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
                at_once=_FILES_AT_ONCE if store.remote or not reopen.final_state else 1,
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
                as_of=chain.exports[-1].summary.reaches,
                definition=definition,
                table_arn=first.arn or None,
                source=first.details.source or (digest_of(first.arn) if first.arn else None),
                made_with=first.details.options or scope.expressions,
            ),
            size=items,
            estimated_items=items,
            keys=KeySchema.of(keyed.table) if keyed else None,
        )
        self._checked = False
        self._key_names: list[str] = []
        self._changed: sqlite3.Connection | None = None
        self._looking_up = threading.Lock()
        incremental = [
            stage
            for stage, export in zip(stages, chain.exports, strict=True)
            if export.summary.incremental
        ]
        if reopen.final_state and incremental:
            try:
                self._gather_changes([part for stage in incremental for part in stage])
            except DynaferryError:
                self.close()
                raise
            full = stages[: len(stages) - len(incremental)]
            self.info = replace(
                self.info, parts=replace(self.info.parts, stages=[*full, [_CHANGED]])
            )

    def inspect(self) -> None:
        if any(export.summary.output_format == "ION" for export in self._exports):
            # Loading the reader shows a missing extra now, and not when that export is reached.
            load(FORMATS["ion"].reader)
        for export, files in zip(self._exports, self._files, strict=True):
            for entry, file in zip(export.entries, files, strict=True):
                # On S3 this would mean a second download, so there each file is checked as it is
                # fetched.
                if not self._store.remote:
                    with self._store.open(file) as stream:
                        check(stream, file, entry)
        self._checked = not self._store.remote
        for export in [e for e in self._exports if any(entry.item_count for entry in e.entries)][
            :1
        ]:
            sizes = {
                f: entry.item_count for f, entry in enumerate(export.entries) if entry.item_count
            }
            batches = self._read_file(
                f"{self._exports.index(export)}/{min(sizes, key=sizes.__getitem__)}"
            )
            with closing(batches):
                sample = next(batches)
            everything = sample.count == self.info.size
            self.info = replace(
                self.info,
                evidence=replace(self.info.evidence, samples=[sample], fully_sampled=everything),
            )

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

    def _read_from(self, part: str, skip: int) -> Generator[Batch, None, None]:
        for batch, seen in skipping(
            self._latest_items() if part == _CHANGED else self._read_file(part), skip
        ):
            batch.position = seen
            yield self._unchanged(batch) if part != _CHANGED and self._key_names else batch

    def _read_file(self, part: str) -> Generator[Batch, None, None]:
        export, number = map(int, part.split("/"))
        held, file = self._exports[export], self._files[export][number]
        return read_data(self._store, file, held.entries[number], held.summary, self._checked)

    def _key(self, item: Item) -> bytes:
        return msgspec.json.encode([normalised(item[name]) for name in self._key_names])

    def _gather_changes(self, parts: list[str]) -> None:
        """Keep the last change to each key, in a temporary database on disk."""
        schema = "CREATE TABLE changed (key BLOB PRIMARY KEY, item BLOB)"
        database = self._changed = scratch_database(schema)
        for batch in (batch for part in parts for batch in self._read_file(part)):
            for line, event in zip(batch.lines, batch.in_order(), strict=True):
                if not isinstance(event, ChangeEvent) or event.keys is None:
                    reason = event.reason if isinstance(event, Unreadable) else "it has no Keys"
                    raise DynaferryError(
                        f"{batch.origin}, line {line}, is not a change: {reason}. Export again."
                    )
                keys = msgspec.json.decode(event.keys)
                self._key_names = self._key_names or sorted(keys)
                row = self._key(keys), event.new
                database.execute("INSERT OR REPLACE INTO changed VALUES (?, ?)", row)
        # Committing now leaves the reads nothing to write.
        database.commit()

    def _unchanged(self, batch: Batch) -> Batch:
        """Return the batch without the items that a later export changes."""
        kept = [
            (line, record)
            for line, record in zip(batch.lines, batch.in_order(), strict=True)
            if isinstance(record, Unreadable) or not self._is_changed(record)
        ]
        return type(batch).of(
            [record for _, record in kept],  # type: ignore[misc]
            lines=[line for line, _ in kept],
            origin=batch.origin,
            position=batch.position,
            progress=batch.progress,
        )

    def _is_changed(self, record: Any) -> bool:
        assert self._changed is not None
        key = self._key(msgspec.json.decode(record) if isinstance(record, bytes) else record)
        # From Python 3.12, threads that run one statement at once corrupt each other's result.
        with self._looking_up:
            found = self._changed.execute("SELECT 1 FROM changed WHERE key = ?", (key,))
            return bool(found.fetchall())

    def _latest_items(self) -> Iterator[Batch]:
        assert self._changed is not None
        rows = self._changed.execute("SELECT item FROM changed WHERE item IS NOT NULL ORDER BY key")
        runs = (((item,), (number,), len(item)) for number, (item,) in enumerate(rows, 1))
        for batch in batched(runs, RawItems.of, self.info.name):
            batch.progress = batch.count
            yield batch
