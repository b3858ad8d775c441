"""Recording each replayed write to the target, before it is sent and once it is stored."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

import msgspec

from dynaferry.base.errors import BadRecordError
from dynaferry.commands.sync.ownership import Ownership
from dynaferry.commands.sync.verification.dirty_keys import HOLD_SECONDS, DirtyKeys
from dynaferry.commands.verify.matcher import Side
from dynaferry.engine.encoding.encoder import Encoder
from dynaferry.engine.encoding.key_mapping import KeyMapping
from dynaferry.engine.pipeline.pipeline import Feed
from dynaferry.model.batches import ChangeEvent, ChangeEvents, Position
from dynaferry.model.keys import Key
from dynaferry.model.writes import WriteBatch
from dynaferry.state.jobs import JobState
from dynaferry.state.upgrades.questions import has_unrecorded_writes


@dataclass(kw_only=True)
class Marker:
    """Marks the keys of each replayed write as dirty, once that write is acknowledged."""

    job: JobState
    dirty: DirtyKeys
    encoder: Encoder
    mapping: KeyMapping
    # This holds the keys of each batch in flight, by the batch's id.
    _sending: dict[int, list[Key]] = field(default_factory=dict)

    def feed(self, plain: Feed) -> Feed:
        async def tracked(part: str, position: Position) -> AsyncGenerator[WriteBatch, None]:
            async with aclosing(plain(part, position)) as batches:
                async for writes in batches:
                    await self._before_writing(writes, position)
                    position = position if writes.unfinished else writes.batch.position
                    yield writes

        return tracked

    def after_writing(self, writes: WriteBatch) -> None:
        keys = self._sending.pop(id(writes))
        if self.job.record.migration.baseline is None:
            # With a baseline the verifier releases the holds, because it must first check each key
            # once more.
            self.dirty.release_expired()
            self.dirty.commit()
            return
        events = _events(writes)
        self.dirty.mark(Side.TARGET, keys)
        self.dirty.mark(Side.SOURCE, [self._source_key(events[at]) for at in writes.rejected])
        shaper = self.encoder.shaper
        if not self.mapping.keeps_keys or shaper.transform or shaper.masker:
            pairs = (
                (key, self._source_key(events[owner]))
                for key, owner in zip(writes.keys, writes.owners, strict=True)
            )
            self.dirty.add_owners(pair for pair in pairs if not self.mapping.leads_back(*pair))
        self.dirty.commit()

    async def _before_writing(self, writes: WriteBatch, after: Position) -> None:
        # When a change is rejected, the item's previous version stays in the target, so its keys
        # are tracked too.
        events = _events(writes)
        left = [key for at in writes.rejected for key in self._keys_before(events[at])]
        self._sending[id(writes)] = writes.keys + left

    def _keys_before(self, event: ChangeEvent) -> list[Key]:
        with suppress(BadRecordError):
            return [write.key for write in self.encoder.writes_of_event(replace(event, new=None))]
        return []

    def _source_key(self, event: ChangeEvent) -> Key:
        return self.mapping.source.key(msgspec.json.decode(event.keys or b"{}"))


@dataclass(kw_only=True)
class Tracker(Marker):
    """Also claims each key of a DynamoDB table, and holds it while a write may land late."""

    ownership: Ownership
    # A stopped run may have sent the spool's pages up to this one.
    resent_through: int
    # This is the time of this run's last unacknowledged write.
    last_unacknowledged: float = 0

    def on_unacknowledged(self, keys: list[Key]) -> None:
        record, self.last_unacknowledged = self.job.record.migration, time.time()
        if not record.backfilled:
            record.backfill_doubt = self.last_unacknowledged
            self.job.save()
            return
        self.dirty.hold(Side.TARGET, keys, time.time() + HOLD_SECONDS)
        if record.baseline:
            self.dirty.mark(Side.TARGET, keys)
        self.dirty.commit()

    def forget(self, keys: list[Key]) -> None:
        """Drop keys that neither table has from the record, except those with a write in flight."""
        sending = {key for some in self._sending.values() for key in some}
        self.ownership.written.discard([key for key in keys if key not in sending])

    async def _before_writing(self, writes: WriteBatch, after: Position) -> None:
        await super()._before_writing(writes, after)
        events, record = _events(writes), self.job.record.migration
        keys, resent = self._sending[id(writes)], (after or 0) < self.resent_through
        if has_unrecorded_writes(record):
            # The job may already have written the older changes, so they cannot be checked.
            since, pairs = record.backfilled_at or 0, zip(writes.keys, writes.owners, strict=True)
            self.ownership.written.add([k for k, at in pairs if (events[at].time or 0) <= since])
        await self.ownership.claim(writes.keys)
        # The keys of the backfill's unacknowledged writes are not known, so any key may be one.
        sent_at = max(record.backfill_doubt, self.job.last_seen if resent else 0)
        if sent_at + HOLD_SECONDS > time.time():
            self.dirty.hold(Side.TARGET, keys, sent_at + HOLD_SECONDS)
            self.dirty.commit()


def _events(writes: WriteBatch) -> Sequence[ChangeEvent]:
    assert isinstance(writes.batch, ChangeEvents)
    return writes.batch.records
