"""Making sure that a migration replaces or deletes only the items that it has written."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from dynaferry.base.concurrency import all_of
from dynaferry.base.errors import DynaferryError
from dynaferry.base.reporting import Progress
from dynaferry.commands.sync.lineage import have_one_target
from dynaferry.commands.sync.written import WrittenKeys
from dynaferry.commands.verify.pairs import BLOCK_KEYS
from dynaferry.connectors.dynamodb.reads import PacedReads
from dynaferry.engine.pipeline.transfer import Transfer
from dynaferry.model.keys import Key
from dynaferry.state.jobs import JobFiles, JobState, recorded_jobs
from dynaferry.state.migration_records import MigrationRecord
from dynaferry.state.upgrades.questions import has_unrecorded_writes

_LISTING_SECONDS = 1


@dataclass(kw_only=True)
class Ownership:
    """Claims each key before its first write: the target must have no item there.

    Two syncs can both find a key free. So each puts its keys on record first, and then looks for
    them in the other's record, which means that at least one of the two stops.
    """

    job: JobState
    written: WrittenKeys
    reads: PacedReads
    target_is_empty: Callable[[], Awaitable[bool]]
    # The backfill reads nothing while the target holds only what this run has put there.
    _has_target_to_itself: bool | None = None
    _listed_at: float = 0
    _looking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _comparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def _record(self) -> MigrationRecord:
        return self.job.record.migration

    def may_be_ours(self, key: Key) -> bool:
        """Return whether an item that only the target has must block the cut-over."""
        record = self._record
        return (record.took_over and not record.one_way) or key in self.written

    async def claim_for_backfill(self, keys: Sequence[Key]) -> None:
        if not (has_unrecorded_writes(self._record) or await self._may_skip_reading()):
            await self.check(keys)
        await self.written.append(keys)

    async def end_backfill(self, transfer: Transfer) -> None:
        """Index the backfill's keys, and raise if another sync has claimed one of them."""

        def show(keys: int) -> None:
            phase = "Indexing the written keys"
            transfer.job.publish(phase=phase)
            transfer.reporter.progress(Progress(phase, keys))

        await self.written.index(show)
        await self.refuse_shared_keys()

    async def claim(self, keys: Sequence[Key]) -> None:
        """Claim the keys of changes. `end_backfill` must have been called."""
        if new := self.written.unknown(keys):
            await self.check(new)
            self.written.add(new)
            try:
                await self.refuse_shared_keys(new)
            except DynaferryError:
                self.written.discard(new)
                raise

    async def check(self, keys: Sequence[Key]) -> None:
        """Raise if the target has an item under one of the keys that the job has not written."""
        if self._record.overwrites:
            return
        keys, found = self.written.unknown(keys), list[Key]()

        async def read(start: int) -> None:
            found.extend(await self.reads.get(list(keys[start : start + BLOCK_KEYS])))

        await all_of(*map(read, range(0, len(keys), BLOCK_KEYS)))
        if found:
            await self.written.index()
        for key in self.written.unknown(found):
            table = self.reads.table
            raise DynaferryError(
                f"{table} already has the item {table.keys.show(key)}, and this job has no record "
                "of writing it, so it leaves that item alone. An earlier migration, another sync "
                "or an application has put it there. If a migration to this table was cut over, "
                "the table is live, and syncing again would revert the application's writes. If "
                "one is unfinished, give the --state that it runs with. If the item should go, "
                "delete it, or give --overwrite to replace all such items with the source's."
            )

    async def refuse_shared_keys(self, keys: Sequence[Key] | None = None) -> None:
        """Raise if another sync has claimed one of these keys, by default any of this job's."""
        if self._record.overwrites:
            return
        await self.job.claim.flushed()
        for other in self._other_syncs():
            # The copy of the other job's files must not change while it is being read.
            async with self._comparing:
                overlaps = await self.written.overlaps(other.files(), keys)
            if overlaps:
                raise DynaferryError(
                    f"This job ({self.job.id}) and the job {other.id} both write some of the same "
                    f"keys in {self.reads.table}, so each would replace the other's items. Stop "
                    "one of the two, run `dynaferry jobs forget` with its id, and delete its items "
                    "from that table. Then give its source keys of its own, with --set."
                )

    async def _may_skip_reading(self) -> bool:
        async with self._looking:
            # The target is looked at only now, because an export can take hours.
            if self._has_target_to_itself is None:
                self._has_target_to_itself = await self.target_is_empty()
            if self._has_target_to_itself and time.time() > self._listed_at + _LISTING_SECONDS:
                self._has_target_to_itself, self._listed_at = not self._other_syncs(), time.time()
            return self._has_target_to_itself

    def _other_syncs(self) -> list[JobFiles]:
        """List the syncs into the same table that had not ended when this one began."""
        began = self.job.record.began or 0
        return [
            other
            for other, record in recorded_jobs()
            if other.id != self.job.id and have_one_target(record.migration, self._record)
            if not record.migration.cut_over
            or (record.migration.switch and record.migration.switch.time > began)
        ]
