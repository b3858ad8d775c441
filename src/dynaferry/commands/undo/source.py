"""The keys in an undo log as a source, and the writes that put their items back."""

import asyncio
from collections.abc import AsyncGenerator

import msgspec

from dynaferry.aws.storage.base import File
from dynaferry.base.errors import BadRecordError, ChangedError
from dynaferry.commands.undo.history import History
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.connectors.source import Parts, SourceIdentity, SourceInfo
from dynaferry.engine.encoding.edit_encoder import writes_of_changes
from dynaferry.formats.undo_log import LogFile
from dynaferry.model.batches import Position, RawItems
from dynaferry.model.changes import Change
from dynaferry.model.keys import Key
from dynaferry.model.writes import WriteBatch

# This is the most keys that one request reads.
_KEYS_AT_ONCE = 100
_PARTS = 16


class UndoSource:
    """A source that gives one key-only item for each key in the log.

    A position is a count of keys.
    """

    def __init__(self, log: LogFile, file: File, history: History, reads: PacedReads) -> None:
        self._log, self._file = log, file
        self._history = history
        self._reads = reads
        self.limiter = reads.limiter
        self.info = SourceInfo(
            name=file.path,
            identity=SourceIdentity(fingerprint=log.fingerprint(file)),
            size=history.count,
            parts=Parts(stages=[[str(part) for part in range(_PARTS)]], at_once=4, ordered=False),
        )

    async def read(self, part: str, after: Position) -> AsyncGenerator[RawItems, None]:
        start, end = (self._history.count * at // _PARTS for at in (int(part), int(part) + 1))
        for first in range(after or start, end, _KEYS_AT_ONCE):
            last = min(end, first + _KEYS_AT_ONCE)
            keys = map(self._reads.table.keys.key_item, self._history.keys(first, last))
            yield RawItems(
                records=list(map(msgspec.json.encode, keys)),
                position=last,
                origin=self.info.name,
                progress=last - first,
            )

    async def feed(self, part: str, after: Position) -> AsyncGenerator[WriteBatch, None]:
        """Read each item as it is now, and yield the writes that put the items back."""
        async for batch in self.read(part, after):
            keys = [self._reads.table.keys.key(msgspec.json.decode(one)) for one in batch.records]
            stored = await self._reads.get(keys)
            changes: dict[int, tuple[Key, Change | None]] = {}
            conflicts = {}
            for index, key in enumerate(keys):
                try:
                    if change := self._history.reversal(key, stored.get(key)):
                        changes[index] = key, change
                except BadRecordError as error:
                    conflicts[index] = str(error)
            writes = writes_of_changes(batch, changes, conflicts)
            # The images are attached because their size limits how many writes are held at once.
            writes.items = [
                msgspec.json.encode(one and (one.before, one.after)) for _, one in changes.values()
            ]
            yield writes

    async def confirm(self) -> None:
        if await asyncio.to_thread(self._log.find) != self._file:
            raise ChangedError(f"{self._log.name} was changed or removed while the job ran.")
